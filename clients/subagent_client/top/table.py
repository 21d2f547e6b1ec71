"""Agents as lines of a table."""

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from subagent_client import describe, describe_merges
from subagent_client.describe_rows import NOTES_MARK, cost, notes_mark, short
from subagent_client.printable import one_line
from subagent_client.retry_notice import engine_wait, next_try
from subagent_client.top.canvas import Line, Span, fit
from subagent_client.top.row_order import Heading, Row, RowOrder, needs_answer
from subagent_client.top.state import Agent
from subagent_protocol.records import Check, Reason, Status
from subagent_protocol.wire import now

COLOURS = {
    Status.QUEUED: "blue",
    Status.RUNNING: "cyan",
    Status.WAITING: "yellow",
    Status.COMPLETED: "green",
    Status.STEERED: "green",
    Status.STOPPED: "dim",
}
STATUS_WIDTH = len(Status.INTERRUPTED + NOTES_MARK)
MOST_NAMED = 5


def turns(agent: Agent) -> str:
    record = agent.record
    earlier = 0 if record.run == 1 else agent.earlier_turns
    if record.max_turns and earlier is not None:
        return f"{record.turn_count - earlier}/{record.max_turns}"
    return short(record.turn_count)


def tokens(agent: Agent) -> str:
    return short(agent.record.usage.total_tokens)


def context_used(agent: Agent) -> str:
    used, window = agent.record.context_tokens, agent.record.context_window
    if not used:
        return "-"
    return f"{used / window:.0%}" if window else "?"


def elapsed(agent: Agent) -> str:
    record = agent.record
    if record.started_at is None:
        return "-"
    if record.completed_at:
        return describe.duration(record.completed_at - record.started_at)
    # Whole seconds, so that a row is not repainted for each tenth.
    return describe.duration((now() - record.started_at) // 1000 * 1000).replace(".0s", "s")


def activity(agent: Agent, order: RowOrder, width: int) -> str:
    """What it does, what it waits for, or how it ended. The text is not yet printable."""
    record = agent.record
    if record.status.ended:
        checked = "check passed" if record.check and record.check.passed else None
        partial = "partial" if record.partial and not record.error else None
        state, why_out = (
            (record.landing.state, record.landing.reason) if record.landing else ("", "")
        )
        state = "in the merge queue" if state == "queued" else state
        parts = (state, record.reason or checked, partial, record.error or record.result)
        if why_out and record.status.succeeded:
            return f"{state}: {why_out}"
        return ": ".join(filter(None, parts))
    if record.reason is Reason.APPROVAL:
        return f"approve? {describe.approval_subject(agent.approval) if agent.approval else ''}"
    if record.reason is Reason.QUESTION:
        return f"asks: {record.question.text if record.question else ''}"
    if record.retry:
        return next_try(record.retry)
    if record.engine_wait:
        return f"waits for {engine_wait(record)}"
    if record.reason is Reason.DEPENDENCY:
        return f"after {_unfinished([order.agents.get(key) for key in record.after])}"
    if record.reason is Reason.CHILDREN:
        return f"waits for {_unfinished([*order.children.get(record.id, ())])}"
    if record.reason in (Reason.MEMORY, Reason.DESCRIPTORS):
        return f"waits for free {record.reason}"
    if record.status is Status.QUEUED:
        return "queue paused" if record.reason is Reason.PAUSED else "waits for a slot"
    if running := agent.activity.running:
        return ", ".join(
            f"check: {each.command}"
            if isinstance(each, Check)
            else describe.tool_call(each.tool, each.arguments)
            for each in running.values()
        )
    if text := one_line(agent.activity.text[-2 * width :], 20 * width):
        return text if len(text) <= width else "…" + text[1 - width :]
    return agent.activity.doing


def _unfinished(agents: list[Agent | None]) -> str:
    labels = [agent.label for agent in agents if agent and not agent.record.status.ended]
    if len(labels) > MOST_NAMED:
        return f"{len(labels):,} of {len(agents):,} agents"
    return ", ".join(labels) or "other agents"


class Column(NamedTuple):
    title: str
    width: int
    value: Callable[[Agent], str]
    min_terminal_width: int = 0
    """The width of terminal from which it is shown."""


TEXT_COLUMNS = (
    Column("TASK", 28, lambda agent: agent.record.description, 124),
    Column("TYPE", 15, lambda agent: agent.record.type, 156),
    Column("MODEL", 20, lambda agent: agent.record.model.partition("/")[2], 180),
    Column("PROJECT", 14, lambda agent: PurePath(agent.record.project).name, 200),
)
NUMBER_COLUMNS = (
    Column("TURNS", 5, turns),
    Column("TOOLS", 5, lambda agent: short(agent.record.tool_uses)),
    Column("TOK", 4, tokens),
    Column("CTX", 4, context_used),
    Column("COST", 6, lambda agent: cost(agent.record)),
    Column("TIME", 4, elapsed),
)


class Table:
    """The columns at one width. The activity takes what the others leave."""

    def __init__(self, order: RowOrder, width: int) -> None:
        self._order, self._width = order, width
        self._name_width = min(max(width // 8, 13), 24)
        self._gap = " " if width < 100 else "  "
        self._text_columns = [
            column for column in TEXT_COLUMNS if width >= column.min_terminal_width
        ]
        self._text_width = sum(column.width + 1 for column in self._text_columns)

    def titles(self) -> Line:
        spans = self._line(
            ("AGENT", "none"),
            ("STATUS", "none"),
            lambda column: column.title,
            lambda _: ("ACTIVITY", "none"),
        )
        return [(text, "bold underline") for text, _ in spans]

    def row(self, row: Row | Heading, selected: bool = False) -> Line:
        if isinstance(row, Heading):
            return [(one_line(row.group, 40), "bold magenta"), (f"  {row.summary}", "dim")]
        agent, record = row.agent, row.agent.record
        place = self._order.places.get(agent)
        tone = "yellow" if needs_answer(record) else "dim" if record.status.ended else "none"
        name = record.name or (agent.label if self._text_columns else record.description)
        status = f"queued {place}" if place else record.status
        spans = self._line(
            (row.branch + one_line(name, 40), "none" if record.status.ended else "bold"),
            (status + notes_mark(record), COLOURS.get(record.status, "red")),
            lambda column: one_line(column.value(agent), 40),
            lambda width: (one_line(activity(agent, self._order, width), width), tone),
        )
        return [("".join(text for text, _ in spans), "reverse")] if selected else spans

    def _line(
        self,
        name: Span,
        status: Span,
        value: Callable[[Column], str],
        doing: Callable[[int], Span],
    ) -> Line:
        # A figure that outgrows its column takes room from the activity, and is never cut.
        figures = "".join(
            self._gap + value(column).rjust(column.width) for column in NUMBER_COLUMNS
        )
        taken = self._name_width + STATUS_WIDTH + 2 + self._text_width + len(figures)
        text, tone = doing(room := max(self._width - taken, 2))
        return [
            (fit(name[0], self._name_width) + " ", name[1]),
            (fit(status[0], STATUS_WIDTH) + " ", status[1]),
            (
                "".join(fit(value(column), column.width) + " " for column in self._text_columns),
                "none",
            ),
            (fit(text, room), tone),
            (figures, "none"),
        ]


def details(agent: Agent, order: RowOrder, width: int) -> list[Line]:
    """Three lines, for what a row has no room for."""
    record = agent.record
    facts = [record.id, record.type, record.model, PurePath(record.project).name]
    if record.run > 1:
        facts.append(f"run {record.run}")
    if record.worktree and record.worktree.diffstat.files:
        facts.append(describe.diffstat(record.worktree.diffstat))
    if record.landing:
        facts.insert(1, describe_merges.landing(record.landing))
    task = record.description
    if check := record.check:
        verdict = {None: "not yet run", True: "passed", False: "failed"}[check.passed]
        task = f"{one_line(task, width // 2)} · check {verdict}: {check.command}"
    tone = "yellow" if needs_answer(record) else "none"
    noted = f"{NOTES_MARK} {describe.count(len(record.notes), 'note')} · " if record.notes else ""
    return [
        [(one_line(task, width), "bold")],
        [(noted, "yellow"), (one_line(" · ".join(facts), width - len(noted)), "dim")],
        [(one_line(activity(agent, order, width), width), tone)],
    ]
