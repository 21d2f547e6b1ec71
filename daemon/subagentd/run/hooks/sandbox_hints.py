"""Signs in a hook's output that its surroundings stopped it. Pure."""

import re
from typing import NamedTuple


class _Hint(NamedTuple):
    sign: re.Pattern[str]
    way_out: str


_LACKING = _Hint(
    re.compile(
        r": (?:command )?not found$|command not found: |No module named "
        r"|Cannot find (?:module|package)|^env: .*: No such file|cannot load such file|in @INC",
        re.M,
    ),
    "It lacks a program or a module. The user can install that or, if the sandbox hides it, "
    "list its folder in readablePaths.",
)
_ALL = (
    _LACKING,
    _Hint(
        re.compile(r"(?i)read-only file ?system|\bEROFS\b"),
        "Its sandbox is read-only there. The user can have it write under $TMPDIR, or go on if the "
        "write fails, or can list a folder for it in writablePaths.",
    ),
    _Hint(
        re.compile(
            r"(?i)no such file or directory|permission denied|operation not permitted"
            r"|\bE(?:NOENT|ACCES|PERM)\b"
        ),
        "A file is missing, or closed to its sandbox. The user can have it write under $TMPDIR, or "
        "list the folder in readablePaths or writablePaths.",
    ),
    _Hint(
        re.compile(
            r"(?i)could not resolve|name resolution|name or service not known"
            r"|network is unreachable|connection refused|tunnel (?:connection )?failed"
            r"|\bE(?:AI_AGAIN|NOTFOUND|CONNREFUSED)\b"
        ),
        "It could not reach a host. The user can list that in allowedHosts or localPorts.",
    ),
)


def way_out(said: str, *, has_failed: bool) -> str:
    """Empty if nothing shows that the sandbox was in the way.

    A script that ends well has got over a log that it could not write. Without a program it also
    ends well, but only because its test found nothing.
    """
    hints = _ALL if has_failed else (_LACKING,)
    return next((each.way_out for each in hints if each.sign.search(said)), "")
