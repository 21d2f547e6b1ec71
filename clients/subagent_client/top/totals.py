"""The top line: the queue, how many agents are in each state, and what they have spent."""

from collections.abc import Collection

from msgspec.structs import replace

from subagent_client import describe
from subagent_client.describe_rows import dollars, estimate_mark
from subagent_client.printable import one_line
from subagent_client.top.canvas import Line, fit
from subagent_client.top.row_order import CATEGORIES, RowOrder, summary
from subagent_client.top.state import Agent
from subagent_protocol.events import QueueState


def totals(queue: QueueState | None, order: RowOrder, width: int) -> Line:
    if not queue:
        return ()
    counts, money = order.counts, spent(order.agents.values())
    load = describe.queue(replace(queue, running=counts["running"], queued=counts["queued"]))
    rest = summary(counts, *CATEGORIES[2:])
    load = one_line(load, max(width - len(money), 1))
    return [
        (load, "bold yellow" if queue.paused or queue.short_of else "bold"),
        (fit(rest and f" · {rest}", max(width - len(load) - len(money), 0)), "none"),
        (money, "bold"),
    ]


def spent(agents: Collection[Agent]) -> str:
    costs = [
        agent.record.usage.cost_usd
        for agent in agents
        if agent.record.turn_count or agent.record.usage.cost_usd
    ]
    known = [cost for cost in costs if cost is not None]
    mark = estimate_mark(*(agent.record.usage for agent in agents))
    parts = [mark + dollars(sum(known))] * bool(known) + ["?"] * (len(known) < len(costs))
    return f" spent {'+'.join(parts)}" if parts else ""
