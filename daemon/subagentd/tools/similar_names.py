"""Paths that differ from a given one only in spaces or Unicode form. All of it blocks."""

import contextlib
import json
import re
import unicodedata

from subagentd.policy.access import Denied, PrivatePath
from subagentd.tools.base import ToolError
from subagentd.util.shortage import suppress_unless_shortage
from subagentd.workspace.local.file_view import FileView

_SPACES = re.compile(r"[\s\u200b\u2060\ufeff]+")
_MAX_SUGGESTED = 3
# Each part is resolved from the top, so the work grows with the square of this.
_MAX_DEPTH = 100


def suggestion(files: FileView, path: str) -> str:
    """Empty unless the path is missing, and another is like it."""
    if path.count("/") > _MAX_DEPTH or exists(files, path):
        return ""
    found = _spellings(files, path)
    if not found and path.strip() not in ("", path):
        found = _spellings(files, path.strip())
    return _did_you_mean(found) if found else ""


def refuse_near_twin(files: FileView, path: str) -> None:
    """Raises if writing there would make a file or folder that looks like one beside it."""
    parts = path.split("/")
    have, deepest = 0, min(len(parts) - 1, _MAX_DEPTH)
    while have < deepest and _leads_on(files, "/".join(parts[: have + 1]) or "/"):
        have += 1
    folder = "".join(f"{part}/" for part in parts[:have])
    twins = [
        "/".join([folder + name, *parts[have + 1 :]])
        for name in _names_like(files, folder, parts[have])
    ]
    if not twins and path.strip() not in ("", path) and exists(files, path.strip()):
        twins = [path.strip()]
    if twins:
        raise ToolError(
            f"Nothing was written. {_did_you_mean(twins[:_MAX_SUGGESTED])} "
            "If you do want both names, create yours with bash first."
        )


def _did_you_mean(paths: list[str]) -> str:
    # With escapes, since the difference cannot be seen otherwise.
    listed = " or ".join(map(json.dumps, paths))
    return f"Did you mean {listed} (as JSON)? It differs only in spaces or Unicode form."


def _spellings(files: FileView, path: str) -> list[str]:
    folders, found = [""], list[str]()
    for wanted in path.split("/"):
        candidates = (
            folder + name
            for folder in folders
            for name in (wanted, *_names_like(files, folder, wanted))
        )
        found = [each for each in candidates if _leads_on(files, each or "/")][:_MAX_SUGGESTED]
        if not (folders := [f"{each}/" for each in found]):
            break
    return [each for each in found if exists(files, each)]


def _names_like(files: FileView, folder: str, wanted: str) -> list[str]:
    if key := _loosely(wanted):
        with suppress_unless_shortage(), contextlib.suppress(Denied):
            names = files.list_folder(folder or ".")
            alike = (name for name in names if name != wanted and _loosely(name) == key)
            return sorted(name for name in alike if exists(files, folder + name))
    return []


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", _SPACES.sub("", name))


def _leads_on(files: FileView, path: str) -> bool:
    """The way to a project in the home goes through hidden folders."""
    with suppress_unless_shortage(), contextlib.suppress(Denied):
        try:
            files.resolve(path)
        except PrivatePath:
            return True
    return exists(files, path)


def exists(files: FileView, path: str) -> bool:
    """Not if it is hidden, or a link to what is."""
    with suppress_unless_shortage(), contextlib.suppress(Denied):
        seen = files.resolve(path)
        return seen == "/tmp" or bool(files.status(files.on_host(seen)))
    return False
