"""Globs with `**` and braces, matched in a time that no pattern can blow up."""

import fnmatch
import re
from collections.abc import Callable, Iterable

from subagentd.util.braces import expand_braces

_MAX_LENGTH = 1000

# None stands for `**`.
_Segments = list[Callable[[str], object] | None]


class Glob:
    """Without a slash it matches a name at any depth. A leading `!` inverts it.

    It may begin with one of `roots`, the other spellings of the folder that is searched.
    """

    def __init__(self, pattern: str, roots: Iterable[str]) -> None:
        if len(pattern) > _MAX_LENGTH:
            raise ValueError(f"a glob may have at most {_MAX_LENGTH} characters")
        self._inverted = pattern.startswith("!")
        self._patterns = expand_braces(pattern.removeprefix("!") or "*")
        self._patterns += [
            "/" + each.removeprefix(root)
            for root in roots
            for each in self._patterns
            if root and each.startswith(root)
        ]
        self._alternatives = [_compile(each) for each in self._patterns]

    def matches(self, relative_path: str) -> bool:
        names = relative_path.split("/")
        return any(_matches(segments, names) for segments in self._alternatives) != self._inverted

    def plain_names(self) -> list[str]:
        """Simple globs, one of which every matching file's name fits; or none, if unsure."""
        names = [pattern.rpartition("/")[2] for pattern in self._patterns]
        plain = all(re.fullmatch(r"[\w.*-]+", name) and "**" not in name for name in names)
        return names if plain and not self._inverted and "*" not in names else []


def _compile(pattern: str) -> _Segments:
    names = [name for name in pattern.split("/") if name not in ("", ".")]
    if "/" not in pattern.rstrip("/"):
        names.insert(0, "**")
    if names[-1:] == ["**"]:
        names.append("*")
    return [None if name == "**" else _name_matcher(name) for name in names]


def _name_matcher(name: str) -> Callable[[str], object]:
    # fnmatch does not backtrack exponentially, but knows neither backslashes nor `[^`.
    name = re.sub(r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], name)
    return re.compile(fnmatch.translate(name.replace("[^", "[!"))).match


def _matches(segments: _Segments, names: list[str]) -> bool:
    if segments and segments[-1] and not segments[-1](names[-1]):
        return False
    if len(segments) == 2 and segments[0] is None and segments[1]:
        return True  # The usual glob, which asks only about the name.
    # Every count of names that the segments so far can have consumed, in rising order.
    reached = [0]
    for segment in segments:
        if segment is None:
            reached = list(range(reached[0], len(names) + 1))
        else:
            reached = [n + 1 for n in reached if n < len(names) and segment(names[n])]
        if not reached:
            return False
    return reached[-1] == len(names)
