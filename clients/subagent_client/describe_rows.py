"""What the tables say of a record in one cell."""

from subagent_protocol.records import AgentRecord, Usage

NOTES_MARK = "*"
ESTIMATE_MARK = "~"
SHORT_ID = 8


def notes_mark(record: AgentRecord) -> str:
    return NOTES_MARK if record.notes else ""


def cost(record: AgentRecord) -> str:
    spent = record.usage.cost_usd
    if not spent and not record.turn_count:
        return "-"
    return "?" if spent is None else estimate_mark(record.usage) + dollars(spent)


def estimate_mark(*usages: Usage) -> str:
    return ESTIMATE_MARK if any(usage.estimated for usage in usages) else ""


def exact_cost(usage: Usage) -> str | None:
    return None if usage.cost_usd is None else f"{estimate_mark(usage)}${usage.cost_usd:.4f}"


def cached_share(usage: Usage) -> str | None:
    """Of all input, how much was read from the cache. Rounded down, so that 100% is all."""
    sent = usage.input + usage.cache_read + usage.cache_write
    return f"{100 * usage.cache_read // sent}%" if sent else None


def dollars(amount: float) -> str:
    if 0 < amount < 0.005:
        return "<$0.01"
    return f"${amount:.2f}" if amount < 99.995 else f"${amount:.0f}"


def short(number: int) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if (scaled := number / size) >= 0.9995:
            return f"{scaled:.1f}{unit}" if scaled < 9.95 else f"{scaled:.0f}{unit}"
    return str(number)
