"""The reading that instructions, skills, memory and saved prompts share."""

import os
from collections import deque
from collections.abc import Iterator

from subagentd.config.formats.json_file import BadFile, decode, read_small
from subagentd.util.shortage import is_shortage


def resolve(path: str, root: str | None) -> str:
    """Blocks. The real path, which must lie among the project's files. A user's has no `root`."""
    real = os.path.realpath(path)
    if root is not None:
        top = root.rstrip("/") + "/"
        if not (real + "/").startswith(top) or ".git" in real[len(top) :].lower().split("/"):
            raise BadFile(path, "leads outside the project's files, so it is not used")
    return real


def markdown_files(top: str, root: str | None, max_folders: int, notes: list[str]) -> Iterator[str]:
    """Blocks. Shallowest first, then by name. A user's folder has no `root`."""
    pending, seen = deque([top]), set[str]()
    while pending and len(seen) < max_folders:
        folder = pending.popleft()
        try:
            if (real := resolve(folder, root)) in seen:
                continue
            seen.add(real)
            names = sorted(os.listdir(folder))
        except BadFile as error:
            notes.append(str(error))
            continue
        except OSError as error:
            if is_shortage(error):
                raise
            notes.append(str(BadFile(folder, f"cannot be read: {error.strerror}")))
            continue
        for path in (f"{folder}/{name}" for name in names if name[0] != "."):
            if os.path.isdir(path):
                pending.append(path)
            elif path.lower().endswith(".md"):
                yield path
    if pending:
        notes.append(str(BadFile(top, f"holds over {max_folders} folders; the rest are unread")))


def read_text(path: str, root: str | None) -> str:
    """Blocks. Empty if there is no such file."""
    if not os.access(path, os.F_OK):
        return ""
    return tidy(read_as_saved(resolve(path, root)))


def read_as_saved(real: str) -> str:
    """Blocks."""
    return decode(read_small(real, is_real=True) or b"", errors="replace")


def tidy(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").strip()
