"""What counts as a project's settings. test_real_agents.py shows that they start nothing."""

import json
import os

import pytest

from subagentd.policy.known_places import PLACEHOLDERS_FOR_RUNNERS, PROTECTED_FILES
from subagentd.runner.acp import presets
from subagentd.runner.acp.connection import RunnerFault
from subagentd.runner.acp.project_settings import (
    codex_config,
    found_in,
    opencode_plugins,
    project_folders,
)
from tests.support.repo import write_files

NAMES = [name for preset in presets.PRESETS.values() for name in preset.project_settings]


def test_settings_count_up_to_the_repositorys_root_but_not_in_the_home(tmp_path):
    def found(cwd):
        return found_in(project_folders(str(tmp_path / cwd), str(tmp_path)), NAMES)

    files = (".gemini/settings.json", "a/.env", "a/b/.git/HEAD", "a/b/.codex/x", "a/b/c/.mcp.json")
    write_files(tmp_path, dict.fromkeys(files, "x"))
    assert found("a/b/c") == [".mcp.json", ".codex/"]
    assert found("a") == [".env"]


def test_placeholders_and_a_virtual_environment_are_no_settings(tmp_path):
    placeholders = PROTECTED_FILES | PLACEHOLDERS_FOR_RUNNERS
    write_files(tmp_path, {name: content.decode() for name, content in placeholders.items()})
    write_files(tmp_path, {".env/pyvenv.cfg": ""})
    (tmp_path / ".gemini").mkdir()
    assert found_in([tmp_path], NAMES) == []
    (tmp_path / "opencode.json").unlink()
    os.mkfifo(tmp_path / "opencode.json")
    assert (found_in([tmp_path], NAMES), opencode_plugins([tmp_path])) == (["opencode.json"], [])


def test_opencodes_plugins_are_found_however_the_key_is_written(tmp_path):
    path, long = ".opencode/opencode.jsonc", " " * (1 << 20) + '{"plugin": []}'
    for text in ('{"plugin" /**/ : []}', '{"plugins": []}', r'{"p\u006Cugin": []}', long):
        write_files(tmp_path, {path: text})
        assert opencode_plugins([tmp_path]) == [path]
    write_files(tmp_path, {path: '{"instructions": ["docs/plugins.md", "caf\\u00e9.md"]}'})
    assert opencode_plugins([tmp_path]) == []


def test_codex_keeps_the_users_own_overrides_apart_from_trust():
    own = {"model": "m", "projects./a.trust_level": "trusted"}
    distrusted = {path: {"trust_level": "untrusted"} for path in ("/a/b", "/a", "/")}
    config = codex_config("/a/b", {"CODEX_CONFIG": json.dumps(own)})
    assert json.loads(config) == {"model": "m", "projects": distrusted}
    with pytest.raises(RunnerFault, match="JSON object in CODEX_CONFIG"):
        codex_config("/a", {"CODEX_CONFIG": "[]"})
