"""The reading that instructions, skills and memory share."""

import os

from subagentd.config.formats.json_file import BadFile, decode, read_small


def resolve(path: str, root: str | None) -> str:
    """Blocks. The real path, which must lie among the project's files. A user's has no `root`."""
    real = os.path.realpath(path)
    if root is not None:
        top = root.rstrip("/") + "/"
        if not (real + "/").startswith(top) or ".git" in real[len(top) :].lower().split("/"):
            raise BadFile(path, "leads outside the project's files, so it is not used")
    return real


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
