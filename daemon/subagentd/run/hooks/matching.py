"""Whether a hook's matcher takes a tool or an agent type."""

import json
import re
import signal
import sys
from collections.abc import Sequence

from subagentd.config.rules.hook_conditions import NAMES, takes_all
from subagentd.util.child_process import ChildFailed, ask_module

PATTERN_SECONDS = 5
_MAX_REMEMBERED = 1000
_remembered: dict[bytes, list[str] | str] = {}


class BadMatcher(Exception):
    """The message follows "its matcher" in a sentence."""


async def matched(matcher: str, names: Sequence[str]) -> set[str]:
    """Those of `names` that it takes. Raises BadMatcher."""
    if takes_all(matcher):
        return set(names)
    if NAMES.fullmatch(matcher):
        return {name.strip() for name in re.split("[|,]", matcher)}.intersection(names)
    question = json.dumps([matcher, names]).encode()
    if (answer := _remembered.get(question)) is None:
        try:
            # A regular expression can hold the GIL for ever.
            said = await ask_module(__name__, given=question, seconds=PATTERN_SECONDS)
        except ChildFailed as error:
            raise BadMatcher(str(error)) from None
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        answer = _remembered[question] = json.loads(said)
    if isinstance(answer, str):
        raise BadMatcher(answer)
    return set(answer)


def _search(pattern: str, names: list[str]) -> list[str] | str:
    try:
        return list(filter(re.compile(pattern).search, names))
    except re.error as error:
        return f"is not a regular expression ({error})"


if __name__ == "__main__":
    signal.alarm(PATTERN_SECONDS + 1)  # for when the daemon has been killed
    json.dump(_search(*json.load(sys.stdin)), sys.stdout)
