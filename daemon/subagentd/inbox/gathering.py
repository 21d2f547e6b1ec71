"""When to notify, and what to say of many items at once. Pure."""

import math
import os
from collections import Counter
from collections.abc import Sequence

from subagent_protocol.inbox import InboxItem, Kind
from subagentd.inbox.desktop import Notification
from subagentd.policy.secrets import Mask

SETTLE_SECONDS = 2.0
"""For others to join an item, and for a client to read it."""
SHORTEST_GAP = 120.0
LONGEST_GAP = 1800.0
NAMED = 3

_STATES: dict[Kind, str] = {
    "approval": "waiting for approval",
    "question": "waiting for an answer",
    "key": "waiting for a key",
    "conflict": "in conflict",
    "failed": "failed",
    "unmerged": "ready to review",
    "unread": "done",
}


class Gaps:
    """Each notification doubles the gap before the next, until the news has paused for a while."""

    def __init__(self) -> None:
        self._last, self._gap = -math.inf, 0.0

    def due(self, first_news: float, *, is_urgent: bool) -> float:
        gap = SHORTEST_GAP if is_urgent else self._gap
        return max(first_news + SETTLE_SECONDS, self._last + gap)

    def sent(self, first_news: float, time: float) -> None:
        was_quiet = first_news > self._last + 2 * self._gap
        self._gap = SHORTEST_GAP if was_quiet else min(2 * self._gap, LONGEST_GAP)
        self._last = time


def notification_of(items: Sequence[InboxItem], mask: Mask) -> Notification:
    """It gives no command, question or result: it may be shown on a locked screen."""
    counts = Counter(item.kind for item in items)
    title = ", ".join(f"{count} {_STATES[kind]}" for kind, count in counts.items())
    lines = [
        f"{_label(item.name or item.description or item.id, mask)} "
        f"({_label(os.path.basename(item.project), mask)}): {_STATES[item.kind]}"
        for item in items[:NAMED]
    ]
    more = f"And {len(items) - NAMED} more. " if len(items) > NAMED else ""
    return Notification(f"subagent: {title}", "\n".join([*lines, f"{more}Run `subagent inbox`."]))


def _label(text: str, mask: Mask) -> str:
    return "".join(char if char.isprintable() else " " for char in mask.hide(text))[:60]
