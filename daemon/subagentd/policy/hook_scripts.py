"""The scripts that a hook's command names, found by their spelling. All of it blocks."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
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
        if is_script(path):
            yield Script(path, found.span(), found["quotes"] or "")


def is_script(path: str) -> bool:
    if path.endswith("/.claude/hooks"):  # as in `cd .claude/hooks && ./guard.sh`
        return os.path.isdir(path)
    return os.path.isfile(path) and (path.endswith(_SUFFIXES) or os.access(path, os.X_OK))


def of_guards(hooks: Iterable[Hook], project: str, home: str) -> list[str]:
    """An agent must not be able to change these."""
    guards = (hook.command for hook in hooks if hook.event == "PreToolUse")
    return [script.path for command in guards for script in scripts_in(command, project, home)]


def is_the_checkouts(hook: Hook, path: str, checkout: str) -> bool:
    """Whether an agent in a tree must not supply this script, which it may lack or have changed.

    Only a guard's count wherever they lie: `prettier -w main.js` is about the tree's.
    """
    top = os.path.relpath(path, checkout).partition("/")[0]
    return is_within(path, checkout) and (hook.event == "PreToolUse" or top in PROTECTED_NAMES)


def from_checkout(hook: Hook, checkout: str, alias: str, home: str) -> str:
    """Its command for an agent in a tree."""

    def place_of(path: str) -> tuple[str, str] | None:
        is_moved = is_the_checkouts(hook, path, checkout)
        return (alias, os.path.relpath(path, checkout)) if is_moved else None

    return moved(hook.command, checkout, home, place_of)


def moved(
    command: str, project: str, home: str, place_of: Callable[[str], tuple[str, str] | None]
) -> str:
    """`place_of` gives a script's new folder, and its name from there."""
    for path, (start, end), quotes in reversed(list(scripts_in(command, project, home))):
        if place := place_of(path):
            command = f"{command[:start]}{place[0]}{quotes}/{place[1]}{command[end:]}"
    return command


def with_its_folder(script: str, home: str) -> str:
    """A script in ~/.claude/hooks often imports its neighbours."""
    parts = os.path.relpath(script, home).split("/")
    return os.path.join(home, *parts[:2]) if parts[0] == ".claude" else script
