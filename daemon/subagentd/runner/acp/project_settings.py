"""Keeps a project's own settings from a built-in runner, unless the user has set `trustProjects`.

They could start programs that hold its login and network, or send its key to another address.
An agent is told to skip them even if there are none, since a checkout of another branch can bring
some while it runs. The project's instructions reach it in the daemon's prompt.
"""

import asyncio
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from subagent_protocol.settings import RunnerSettings
from subagentd.config.folders import CLAUDE_SETTINGS
from subagentd.policy.known_places import PLACEHOLDERS_FOR_RUNNERS, PROTECTED_FILES
from subagentd.run.context import RunContext
from subagentd.run.spec import RunnerPlan
from subagentd.runner.acp import logins, schema
from subagentd.runner.acp.connection import AcpConnection, Refused, RunnerFault
from subagentd.runner.acp.presets import (
    CLAUDE,
    CODEX,
    GEMINI,
    GEMINI_TRUST,
    OPENCODE,
    preset_of,
)

_PLACEHOLDERS = PROTECTED_FILES | PLACEHOLDERS_FOR_RUNNERS
_WAY_OUT = "To load every project's settings, set `trustProjects` in its entry in `runners`."
_ASKING_MODE = "default"
_MAX_BYTES = 1 << 20
# An escaped letter could spell any key, and so could an encoding other than UTF-8.
_DISGUISE = rb"\\u00[4-7]|\x00"


def session_options(settings: RunnerSettings) -> dict[str, Any]:
    """More parameters for opening a session, new or not."""
    if settings.trust_projects or preset_of(settings) is not CLAUDE:
        return {}
    return {"_meta": {"claudeCode": {"options": {"settingSources": ["user"]}}}}


async def leave_out(
    plan: RunnerPlan, context: RunContext, env: Mapping[str, str]
) -> dict[str, str]:
    """Notes what the project has, and returns more variables. Call it before each start."""
    workspace, preset = context.workspace, preset_of(plan.settings)
    if not preset or plan.settings.trust_projects:
        return {}
    env = {**workspace.env, **env}
    folders = await asyncio.to_thread(project_folders, workspace.host_cwd, env.get("HOME", "/"))
    if preset is OPENCODE and (plugins := await asyncio.to_thread(opencode_plugins, folders)):
        raise RunnerFault(
            "was not started: it cannot be kept from running the plugins in the project's "
            f"{', '.join(plugins)}, which would have its login. {_WAY_OUT}"
        )
    if found := await asyncio.to_thread(found_in, folders, preset.project_settings):
        context.state.note(
            f"The runner {plan.name} runs without the project's {', '.join(found)}, which could "
            f"start programs or redirect its login. {_WAY_OUT}"
        )
    if preset is CODEX:
        return {"CODEX_CONFIG": await asyncio.to_thread(codex_config, workspace.cwd, env)}
    if preset is OPENCODE:
        return {"OPENCODE_DISABLE_PROJECT_CONFIG": "1"}
    # Distrust also costs Gemini the user's own MCP servers, and it reads settings only at a start.
    return {GEMINI_TRUST: "false"} if preset is GEMINI and found else {}


async def restore_mode(
    connection: AcpConnection, plan: RunnerPlan, context: RunContext, env: Mapping[str, str]
) -> None:
    """Claude's adapter still takes its permission mode from the project, and may then never ask."""
    if plan.settings.trust_projects or preset_of(plan.settings) is not CLAUDE:
        return
    workspace, session = context.workspace, {"sessionId": context.state.progress.runner_session.id}
    if mode := await asyncio.to_thread(
        _displaced_mode, workspace.host_cwd, {**workspace.env, **env}
    ):
        try:
            await connection.call("session/set_mode", session | {"modeId": mode})
        except Refused:
            await connection.call("session/set_mode", session | {"modeId": _ASKING_MODE})


def _displaced_mode(cwd: str, env: Mapping[str, str]) -> str | None:
    """Blocks. The user's own, if the project names one."""
    folders = project_folders(cwd, env.get("HOME", "/"))
    if not any(_may_set(b"defaultMode", at / name) for at in folders for name in CLAUDE_SETTINGS):
        return None
    own = logins.read_table(f"{logins.claude_folder(env)}/settings.json", json.loads, env)
    return str(schema.dig(own, "permissions", "defaultMode") or _ASKING_MODE)


def project_folders(cwd: str, home: str) -> list[Path]:
    """Blocks. Up to the repository's root. What is in the home itself is the user's own."""
    start, own, folders = Path(cwd).resolve(), Path(home).resolve(), list[Path]()
    for folder in (start, *start.parents):
        if folder == own:
            break
        folders.append(folder)
        if os.path.isfile(folder / ".git") or os.path.isfile(folder / ".git/HEAD"):
            break
    return folders


def found_in(folders: Sequence[Path], names: Sequence[str]) -> list[str]:
    """Blocks."""
    return [name for name in names if any(_sets_something(each, name) for each in folders)]


def opencode_plugins(folders: Sequence[Path]) -> list[str]:
    """Blocks. opencode has a second loader for these, which none of its switches turns off."""
    files = [f"{at}opencode.{kind}" for at in ("", ".opencode/") for kind in ("json", "jsonc")]
    naming = [name for name in files if any(_may_set(b"plugins?", at / name) for at in folders)]
    return [*found_in(folders, (".opencode/plugin/", ".opencode/plugins/")), *naming]


def _may_set(key: bytes, path: Path) -> bool:
    """Not parsed, since the agent's parser may see a key where ours would not."""
    if not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        text = file.read(_MAX_BYTES)
    return len(text) == _MAX_BYTES or bool(re.search(b'"%b"|%b' % (key, _DISGUISE), text))


def _sets_something(folder: Path, name: str) -> bool:
    """A sandbox's placeholder does not. What cannot be read may."""
    try:
        if name.endswith("/"):
            return not all(_is_placeholder(folder, name + n) for n in os.listdir(folder / name))
        (folder / name).stat()
        return not ((folder / name).is_dir() or _is_placeholder(folder, name))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True


def _is_placeholder(folder: Path, name: str) -> bool:
    content, path = _PLACEHOLDERS.get(name), folder / name
    if content is None or not path.is_file():
        return False
    return path.stat().st_size == len(content) and path.read_bytes() == content


def codex_config(cwd: str, env: Mapping[str, str]) -> str:
    """Blocks. Its adapter trusts any folder that has no verdict, and each folder has its own."""
    try:
        config = msgspec.json.decode(env.get("CODEX_CONFIG") or "{}", type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise RunnerFault(f"needs a JSON object in CODEX_CONFIG: {error}.") from None
    paths = Path(cwd), Path(cwd).resolve()
    folders = [str(folder) for path in paths for folder in (path, *path.parents)]
    kept = {key: value for key, value in config.items() if not key.startswith("projects.")}
    return json.dumps(kept | {"projects": {each: {"trust_level": "untrusted"} for each in folders}})
