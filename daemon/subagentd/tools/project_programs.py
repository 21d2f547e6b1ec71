"""Pointing a model at the project's own copy of a program that its command did not find."""

import re

from subagentd.tools.similar_names import exists
from subagentd.workspace.local.file_view import FileView

_FOLDERS = (".venv/bin", "venv/bin", "node_modules/.bin")
_NOT_FOUND = re.compile(
    r"^\S*bash: line \d+: ([\w.-]+): command not found$|^/usr/\S*/(python)[\d.]*: No module named ",
    re.MULTILINE,
)
_LAST_CHARACTERS = 2000


def missing_program(output: str) -> str | None:
    found = _NOT_FOUND.search(output[-_LAST_CHARACTERS:])
    return found[1] or found[2] if found else None


def where_is(files: FileView, program: str) -> str:
    """Blocks. Empty if the project does not have it."""
    for folder in _FOLDERS:
        if exists(files, path := f"{folder}/{program}"):
            return f"The project has {path}."
    return ""
