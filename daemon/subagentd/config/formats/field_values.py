"""A frontmatter value as people type it. Each reader raises InvalidValue, saying what it needs."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from subagent_protocol.errors import quote
from subagent_protocol.spelling import fold

T = TypeVar("T")

MAX_LIST_ITEMS = 500
FLAGS = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
_ITEM = re.compile(r"""[^\s,;()\[\]{}"'`]++(?:[ \t]*+\((?:[^()]|\([^()]*+\))*+\))?""")
_BETWEEN = re.compile(r"""[\s,;\[\]"'`]*+""")


class InvalidValue(Exception):
    pass


def text(value: object) -> str:
    if not isinstance(value, str):
        raise InvalidValue("must be text; put it in quotes")
    return value.strip()


def keyword(value: object) -> str:
    """The folded word that a value consists of, if it is one."""
    return fold(value) if isinstance(value, str) and len(value) < 40 else ""


def choice(value: object, options: Mapping[str, T], shown: str) -> T:
    if keyword(value) not in options:
        found = f", not {quote(value)}" if isinstance(value, str) else ""
        raise InvalidValue(f"must be {shown}{found}")
    return options[keyword(value)]


def flag(value: object) -> bool:
    return choice(value, FLAGS, "true or false")


def count(value: object, most: int = 1_000_000) -> int:
    found = isinstance(value, str) and re.fullmatch(r"\+?([0-9]{1,15})(\.0+)?", value.strip())
    # 1.000 is a thousand to some.
    if not found or found[2] == ".000" or int(found[1]) > most:
        raise InvalidValue(f"must be a whole number from 0 (unlimited) to {most}, in plain digits")
    return int(found[1])


def dollars(value: object) -> float:
    found = isinstance(value, str) and re.fullmatch(r"\$?([0-9]{0,9}\.?[0-9]{1,20})", value.strip())
    if not found or float(found[1]) > 1e9:
        raise InvalidValue("must be a number of dollars such as 2.50, or 0 for unlimited")
    return float(found[1])


def items(value: object) -> list[str]:
    """From a YAML list, or apart by commas or spaces. `Bash(git add, rm)` is one item."""
    parts: list[Any] = [
        part for part in (value if isinstance(value, list) else [value]) if part is not None
    ]
    if not all(isinstance(part, str) for part in parts):
        raise InvalidValue("must be a list of names")
    joined = re.sub(r"(?<!\S)#.*", "", ",".join(parts))
    found: list[str] = []
    position = 0
    while (gap := _BETWEEN.match(joined, position)) and gap.end() < len(joined):
        if not (item := _ITEM.match(joined, gap.end())):
            raise InvalidValue(f"has an unmatched bracket at {quote(joined[gap.end() :], 20)}")
        if len(found) == MAX_LIST_ITEMS:
            raise InvalidValue(f"has over {MAX_LIST_ITEMS} items")
        found.append(item[0])
        position = item.end()
    return list(dict.fromkeys(item for item in found if item != "-"))


def misspelling_of(word: str, known: Iterable[str]) -> str | None:
    """The known word that is one slip of the finger away, or a few if it is long."""
    for other in known:
        if abs(len(word) - len(other)) > 3:
            continue
        if _one_edit_apart(word, other) or (
            len(other) >= 12 and difflib.get_close_matches(word, [other], cutoff=0.85)
        ):
            return other
    return None


def _one_edit_apart(a: str, b: str) -> bool:
    same = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), None)
    if same is None:
        return abs(len(a) - len(b)) <= 1
    a, b = a[same:], b[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or a == b[1::-1] + b[2:]
