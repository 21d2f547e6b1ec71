"""The paths that a tool call plainly names. Pure, and no guard: a miss only delays instructions."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from subagent_protocol.messages import ToolCall
from subagent_protocol.patches import APPLY_PATCH, patch_in, paths_in

_FILE_TOOLS = ("read", "write", "edit", APPLY_PATCH)
_SEARCH_TOOLS = ("ls", "find", "grep")
_MAX_COMMAND_CHARS = 10_000
_MAX_PATHS = 200
_MAX_PATH_CHARS = 1000
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?\s*\\?['\"]?(\w+)['\"]?(.*)(?s:.*?)(?:\n\t*\1$|\Z)", re.M)
_TOKEN = re.compile(r"""#.*|[;&|()`\n]|(?:"[^"]*"|'[^']*'|\\.|[^\s;&|()<>`"'\\])+""")
_QUOTING = re.compile(r"""["']|\\(.)""")
_SEPARATORS = frozenset(";&|()`\n")


class Touched(NamedTuple):
    path: str
    may_be_folder: bool


def touched_by(call: ToolCall, cwd: str) -> list[Touched]:
    """Absolute, as the agent names them. They need not exist."""
    given = call.arguments
    if call.name == "bash" and isinstance(command := given.get("command"), str):
        paths = dict.fromkeys(islice(_named_in(command, cwd), _MAX_PATHS))
    elif call.name == APPLY_PATCH:
        named = paths_in(patch_in(given))[: 2 * _MAX_PATHS]
        paths = dict.fromkeys(os.path.join(cwd, path) for path in named)
    elif call.name in _FILE_TOOLS or call.name in _SEARCH_TOOLS:
        path = given.get("path") or given.get("file_path") or given.get("filePath")
        paths = {os.path.join(cwd, path): None} if isinstance(path, str) else {}
    else:
        return []
    return [
        Touched(os.path.normpath(path), call.name not in _FILE_TOOLS)
        for path in paths
        if len(path) <= _MAX_PATH_CHARS
    ]


def _named_in(command: str, cwd: str) -> Iterator[str]:
    program, outer = "", list[str]()
    for token in _TOKEN.findall(_HERE_DOCUMENT.sub(r"\2", command[:_MAX_COMMAND_CHARS])):
        if token in _SEPARATORS or token[0] == "#":
            program = ""
            if token == "(":
                outer.append(cwd)
            elif token == ")" and outer:
                cwd = outer.pop()
            continue
        word = _QUOTING.sub(r"\1", token)
        if not program:
            program = word
            if "/" not in word:
                continue
        elif program in ("cd", "pushd") and not word.startswith("-"):
            yield (cwd := os.path.join(cwd, word))
            continue
        # As in --config=web/app.json, and tests/test_a.py::test_one.
        if (word := word.rpartition("=")[2].partition(":")[0]) and word[0] != "-":
            yield os.path.join(cwd, word)
