"""The built-in runners' settings, and which credentials each gets."""

import msgspec
import pytest

from subagent_protocol.errors import RpcError
from subagent_protocol.params import Spawn
from subagent_protocol.settings import Settings
from subagentd.runner.acp import capabilities, logins, presets
from tests.support.repo import write_files


def planned(name, entry=None, env=None, settings=None, **request):
    given = {"runners": {name: entry} if entry else {}} | (settings or {})
    asked = Spawn(prompt="Go.", cwd="/", **request)
    return capabilities.plan(name, msgspec.convert(given, Settings), asked, env or {}).settings


def test_an_entry_adjusts_a_built_in_runner_or_replaces_it():
    env = {"GEMINI_API_KEY": "a", "MY_KEY": "b", "OTHER_KEY": "c", "GEMINI_CLI_HOME": "/g"}
    found = planned("gemini", {"args": ["-d"], "secrets": ["MY_KEY"]}, env)
    assert (found.args[-1], found.secrets) == ("-d", ["GEMINI_API_KEY", "MY_KEY"])
    assert (found.state, found.network) == (["/g/.gemini"], True)
    assert planned("gemini", {"network": False}).network is False
    own = planned("gemini", {"command": "npx", "args": ["@google/gemini-cli@1"]}, env)
    assert not (own.secrets or own.state or own.network)
    assert presets.preset_of(own) is presets.GEMINI


def test_an_address_travels_with_the_key_and_is_not_stored_if_it_holds_a_login():
    assert planned("codex", env={"OPENAI_BASE_URL": "http://a"}).env["OPENAI_BASE_URL"]
    found = planned("codex", env={"OPENAI_BASE_URL": "http://me:pw@a"})
    assert (found.env, found.secrets) == ({}, ["OPENAI_BASE_URL"])


def test_what_cannot_hold_is_refused():
    limited = {"settings": {"allowedModels": ["a/b"]}, "model": "opus", "caller": "model"}
    for cause, (name, options) in {
        "needs a `command`": ("mine", {"entry": {"network": True}}),
        "delete your login": ("gemini", {"entry": {"authMethod": "gemini-api-key"}}),
        "only a person": ("claude", limited),
        "codex": ("codx", {}),
    }.items():
        with pytest.raises(RpcError, match=cause):
            planned(name, **options)


def test_only_codex_is_authenticated_and_at_the_address_of_its_own_settings(tmp_path):
    env = {"HOME": str(tmp_path), "OPENAI_API_KEY": "k", "GEMINI_API_KEY": "g"}
    write_files(tmp_path, {".codex/config.toml": 'openai_base_url = "http://own"'})
    login = logins.authentication(planned("codex"), env)
    assert (login["methodId"], login["_meta"]["gateway"]["baseUrl"]) == ("gateway", "http://own")
    assert logins.authentication(planned("gemini"), env) is None


def test_claudes_plan_pays_before_a_key_unless_it_has_another_address(tmp_path):
    env, key = {"HOME": str(tmp_path)}, {"ANTHROPIC_API_KEY": "k"}
    assert logins.without_needless_key(key, env) == key
    write_files(tmp_path, {".claude/.credentials.json": '{"claudeAiOauth": {}}'})
    assert logins.without_needless_key(key, env) == {}
    assert logins.without_needless_key(key, env | {"ANTHROPIC_BASE_URL": "http://a"}) == key
