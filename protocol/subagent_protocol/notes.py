"""How a record's notes begin, which tells their kinds apart."""

import re

DENIED = "Denied: "
UNANSWERED = "Unanswered: "
NOTICE = "Notice: "
FROM_SUBAGENT = "Subagent: "
"""A child's note that is of none of the kinds above."""
EARLIER = "Earlier run: "
"""It stands before the kind."""

WAITED = "It waited for a provider"
NOTHING_CHECKED = "Nothing was checked. Give --check, or set the project's `check`."

_TALLY = re.compile(r"(?:[A-Z][a-z ]+: )*(\d+) more, repeated or left out here\.")


def tally(start: str, count: int) -> str:
    return f"{start}{count} more, repeated or left out here."


def tallied(note: str) -> int:
    """How many notes it stands for, or 0 if it is no tally."""
    found = _TALLY.fullmatch(note)
    return int(found[1]) if found else 0
