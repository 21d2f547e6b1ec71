"""Which old tool results the model is no longer sent, and when clearing more of them pays. Pure.

A result that stays is paid for in every request. Clearing it makes the server write all that
follows to its cache again, once. Sizes are in bytes.
"""

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from subagent_protocol.messages import AssistantMessage, Message, ToolCall, ToolResult
from subagentd.config.models import Prices
from subagentd.providers.usage import BYTES_A_TOKEN, IMAGE_BYTES
from subagentd.runner.shortening import output_size
from subagentd.tools.output import shorten
from subagentd.util.unicode import encode_json

LEAST_CONTEXT_TOKENS = 40_000
LEAST_BATCH_TOKENS = 10_000
KEPT_RESULTS = 10
MARGIN = 2
"""The run may end sooner than hoped, and the model may want a result again."""

CLEARED = (
    "[Cleared to save room: {what}, {lines} line(s). To see it again, read cleared:{position}]"
)
_CLEARED_PATH = re.compile(r"cleared:(\d{1,9})")
_LEAST_RESULT_BYTES = 500  # a few times what stands in for one
_PATHS = ("path", "file_path", "filePath")
_SUBJECTS = ("command", "pattern", "url", *_PATHS, "description")


class CacheRates(NamedTuple):
    """What a token costs when it is cached and when it is not, in any one unit."""

    read: float
    write: float


USUAL_RATES = CacheRates(0.1, 1.25)
# A free model is paid for in time, and a cached token takes next to none.
TIME_RATES = CacheRates(0.02, 1)


def cache_rates(prices: Prices | None, *, has_read_cache: bool) -> CacheRates:
    if not prices or (prices.input and prices.cache_read is None and has_read_cache):
        return USUAL_RATES
    if not prices.input:
        return TIME_RATES
    read = prices.input if prices.cache_read is None else prices.cache_read
    return CacheRates(read, prices.cache_write or prices.input)


def position_asked_for(arguments: dict[str, object]) -> int | None:
    """That of the cleared result which a `read` names, if it names one."""
    found = _CLEARED_PATH.fullmatch(_first_of(_PATHS, arguments))
    return int(found[1]) if found else None


def with_results_cleared(
    history: Iterable[tuple[int, Message]], end: int
) -> Iterator[tuple[int, Message]]:
    """Those before position `end`. The instructions that came with one stay."""
    calls: list[ToolCall] = []
    for position, message in history:
        if position < end and isinstance(message, AssistantMessage):
            calls = message.calls
        if position < end and isinstance(message, ToolResult) and _may_go(message, calls):
            yield position, replace(message, content=_stub(position, message, calls), images=())
        else:
            yield position, message


def _first_of(names: Iterable[str], arguments: dict[str, object]) -> str:
    return next((str(arguments[name]) for name in names if arguments.get(name)), "")


def _arguments(result: ToolResult, calls: list[ToolCall]) -> dict[str, object]:
    return next((call.arguments for call in calls if call.id == result.tool_call_id), {})


def _may_go(result: ToolResult, calls: list[ToolCall]) -> bool:
    """Answers and skills are instructions. What the model asked for again it evidently needs."""
    given = _arguments(result, calls)
    return (
        output_size(result) >= _LEAST_RESULT_BYTES
        and result.tool_name != "ask_parent"
        and not _first_of(_PATHS, given).endswith("/SKILL.md")
        and position_asked_for(given) is None
    )


def _stub(position: int, result: ToolResult, calls: list[ToolCall]) -> str:
    subject = _first_of(_SUBJECTS, _arguments(result, calls))
    what = shorten(" ".join(f"{result.tool_name} {subject[:200]}".split()), 80)
    lines = result.content.count("\n") + (not result.content.endswith("\n"))
    return CLEARED.format(what=what, lines=lines, position=position)


def _gain(position: int, result: ToolResult, calls: list[ToolCall]) -> int:
    """The bytes by which a request would shrink."""
    if not _may_go(result, calls):
        return 0
    sent = len(encode_json(result.content)) + len(result.images) * IMAGE_BYTES
    return sent - len(encode_json(_stub(position, result, calls)))


class RequestForecast(NamedTuple):
    """The next request, and what may follow it."""

    tokens: int
    size: int
    turns_left: float
    """A guess, up to the end of the run or the next summary."""
    rates: CacheRates
    cached: int | None = None
    """How much would still be read from the cache. By default, all before the first result."""
    is_cold: bool = False
    thinking_size: int = 0
    """Signatures take many bytes for few tokens, so they would make results seem to hold fewer."""


class ClearableResults:
    """It follows a conversation as that grows, at a fixed cost for each message."""

    def __init__(self) -> None:
        self.start: int | None = None
        """The position of the first result that may go one day."""
        self._size_before_start = 0
        self._calls: list[ToolCall] = []
        self._recent: deque[tuple[int, int]] = deque()  # positions, and what clearing would free
        self._unseen = 0
        self._old: list[int] = []
        self._freed = [0]  # by clearing that many of the old ones
        self._carried = 0  # what could have gone, summed over the requests that it was in

    def add(self, position: int, message: Message, size_before: int) -> None:
        if isinstance(message, AssistantMessage):
            spare = max(size_before - LEAST_CONTEXT_TOKENS * BYTES_A_TOKEN, 0)
            self._carried += min(self._freed[-1], spare)
            self._calls, self._unseen = message.calls, 0
        elif isinstance(message, ToolResult):
            gain = _gain(position, message, self._calls)
            if gain and self.start is None:
                self.start, self._size_before_start = position, size_before
            self._recent.append((position, gain))
            self._unseen += 1
        while len(self._recent) > max(KEPT_RESULTS, self._unseen):
            old, gain = self._recent.popleft()
            if gain:
                self._old.append(old)
                self._freed.append(self._freed[-1] + gain)

    def worth_clearing(self, outlook: RequestForecast) -> int | None:
        """The position before which results should go now, if any should."""
        tokens, size, turns_left, rates, cached, is_cold, thinking_size = outlook
        spare = (tokens - LEAST_CONTEXT_TOKENS) * (size - thinking_size) / tokens
        count = bisect_right(self._freed, spare) - 1
        if count <= 0 or (freed := self._freed[count]) < LEAST_BATCH_TOKENS * size / tokens:
            return None
        rewritten = size - freed - (self._size_before_start if cached is None else cached)
        cost = 0 if is_cold else MARGIN * rewritten * (rates.write - rates.read)
        # Waiting makes the batch larger, so it is right until it has cost as much as acting would.
        is_due = self._carried * rates.read >= cost
        pays = freed * rates.read * turns_left >= cost
        return self._old[count - 1] + 1 if is_due and pays else None
