"""The scripts that a hook's command names, found by their spelling. All of it blocks."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from subagentd.config.rules.definitions import Hook
from subagentd.policy.known_places import PROTECTED_NAMES
from subagentd.policy.rules import is_within

_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php", ".jq")
_PROJECT = r"\$\{?(?:CLAUDE_PROJECT_DIR|PWD)\b(?::-[^}]*)?\}?|\$\(git rev-parse --show-toplevel\)"
_HOME = r"\$\{?HOME\b\}?|~"


class Script(NamedTuple):
    path: str
    span: tuple[int, int]
    """Where the command names it."""
    quotes: str
    """Those within that span, as in `"$CLAUDE_PROJECT_DIR"/guard.sh`."""


def scripts_in(command: str, project: str, home: str) -> Iterator[Script]:
    """Those that exist. A hook starts in its project, so a relative path does too."""
    bases = f"(?P<project>{_PROJECT}|{re.escape(project)})|(?P<home>{_HOME})"
    for found in re.finditer(rf"(?:(?:{bases})(?P<quotes>[\"']*)/)?(?P<name>[\w@+./-]+)", command):
        path = os.path.normpath(os.path.join(home if found["home"] else project, found["name"]))
        if _is_script(path):
            yield Script(path, found.span(), found["quotes"] or "")


def _is_script(path: str) -> bool:
    if path.endswith("/.claude/hooks"):  # as in `cd .claude/hooks && ./guard.sh`
        return os.path.isdir(path)
    return os.path.isfile(path) and (path.endswith(_SUFFIXES) or os.access(path, os.X_OK))


def of_guards(hooks: Iterable[Hook], project: str, home: str) -> list[str]:
    """An agent must not be able to change these."""
    guards = (hook.command for hook in hooks if hook.event == "PreToolUse")
    return [script.path for command in guards for script in scripts_in(command, project, home)]


def from_checkout(hook: Hook, checkout: str, alias: str, home: str) -> str:
    """Its command for an agent in a tree, where a script may be missing, or changed by that agent.

    Only a guard's scripts are moved wherever they lie: `prettier -w main.js` is about the tree's.
    """
    command = hook.command
    for path, (start, end), quotes in reversed(list(scripts_in(command, checkout, home))):
        name = os.path.relpath(path, checkout)
        is_moved = hook.event == "PreToolUse" or name.partition("/")[0] in PROTECTED_NAMES
        if is_moved and is_within(path, checkout):
            command = f"{command[:start]}{alias}{quotes}/{name}{command[end:]}"
    return command


def with_its_folder(script: str, home: str) -> str:
    """A script in ~/.claude/hooks often imports its neighbours."""
    parts = os.path.relpath(script, home).split("/")
    return os.path.join(home, *parts[:2]) if parts[0] == ".claude" else script
