"""Whether a hook's matcher takes a tool or an agent type."""

import contextlib
import json
import re
import signal
import sys
from collections.abc import Iterable, Sequence

from subagentd.config.rules.hook_conditions import NAMES, takes_all
from subagentd.util.child_process import ChildFailed, ask_module

PATTERN_SECONDS = 5
_MAX_REMEMBERED = 1000
_remembered: dict[tuple[str, tuple[str, ...]], list[str] | str] = {}


class BadMatcher(Exception):
    """The message follows "its matcher" in a sentence."""


async def matched(matcher: str, names: Sequence[str]) -> set[str]:
    """Those of `names` that it takes. Raises BadMatcher."""
    if takes_all(matcher):
        return set(names)
    if NAMES.fullmatch(matcher):
        return {name.strip() for name in re.split("[|,]", matcher)}.intersection(names)
    key = (matcher, tuple(names))
    if key not in _remembered:
        await _ask([matcher], key[1])
    if isinstance(answer := _remembered[key], str):
        raise BadMatcher(answer)
    return set(answer)


async def prepare(matchers: Iterable[str], names: Sequence[str]) -> None:
    """One process answers for them all. If it fails, `matched` finds the one at fault."""
    patterns = [m for m in dict.fromkeys(matchers) if not (takes_all(m) or NAMES.fullmatch(m))]
    asked = tuple(names)
    if sum((pattern, asked) not in _remembered for pattern in patterns) > 1:
        with contextlib.suppress(BadMatcher):
            await _ask(patterns, asked)


async def _ask(patterns: list[str], names: tuple[str, ...]) -> None:
    question = json.dumps([patterns, names]).encode()
    try:
        # A regular expression can hold the GIL for ever.
        said = await ask_module(__name__, given=question, seconds=PATTERN_SECONDS)
    except ChildFailed as error:
        raise BadMatcher(str(error)) from None
    if len(_remembered) >= _MAX_REMEMBERED:
        _remembered.clear()
    for pattern, answer in zip(patterns, json.loads(said), strict=True):
        _remembered[pattern, names] = answer


def _search(pattern: str, names: list[str]) -> list[str] | str:
    try:
        return list(filter(re.compile(pattern).search, names))
    except re.error as error:
        return f"is not a regular expression ({error})"


if __name__ == "__main__":
    signal.alarm(PATTERN_SECONDS + 1)  # for when the daemon has been killed
    patterns, names = json.load(sys.stdin)
    json.dump([_search(pattern, names) for pattern in patterns], sys.stdout)
