"""The table of `subagent list`, in as many columns as the terminal has room for."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from subagent_client import describe
from subagent_client.describe_rows import NOTES_MARK, SHORT_ID, cost, notes_mark, short
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_client.retry_notice import engine_wait, next_try
from subagent_protocol.records import AgentRecord, Retry
from subagent_protocol.wire import now

WANTED_ROOM = 20
"""For the description."""

Columns = dict[str, list[str]]


def print_agents(agents: Sequence[AgentRecord], width: int) -> None:
    for columns in _layouts(agents):
        *leading, _ = ([title, *cells] for title, cells in columns.items())
        if sum(map(output.column_width, leading)) + WANTED_ROOM <= width:
            break
    output.table([tuple(columns), *zip(*columns.values(), strict=True)], width)
    if any(agent.notes for agent in agents):
        output.note(f"{NOTES_MARK} has notes. To read them: subagent show AGENT")
    _print_waits(agents)


def _print_waits(agents: Sequence[AgentRecord]) -> None:
    """A line for each provider, whose agents wait together, and for each reason of an engine."""
    waits: defaultdict[str, list[Retry]] = defaultdict(list)
    for agent in agents:
        if agent.retry:
            waits[agent.model.partition("/")[0]].append(agent.retry)
    for provider, retries in waits.items():
        first = next_try(min(retries, key=lambda retry: retry.at))
        output.note(f"{describe.count(len(retries), 'agent')} waiting for {provider}, {first}")
    for what, count in Counter(engine_wait(each) for each in agents if each.engine_wait).items():
        output.note(f"{describe.count(count, 'agent')} waiting for {what}")


def _layouts(agents: Sequence[AgentRecord]) -> Iterator[Columns]:
    """Each is narrower than the last."""
    columns = {
        "ID": [agent.id for agent in agents],
        "NAME": [one_line(agent.name or "-") for agent in agents],
        "TYPE": [one_line(agent.type) for agent in agents],
        "STATUS": [describe.status(agent) + notes_mark(agent) for agent in agents],
        "AGE": [describe.duration(now() - agent.created_at) for agent in agents],
        "COST": [cost(agent) for agent in agents],
        "DIFF": [_diffstat(agent) for agent in agents],
        "MERGE": [agent.landing.state if agent.landing else "-" for agent in agents],
        "PROJECT": [one_line(os.path.basename(agent.project) or "/") for agent in agents],
        "DESCRIPTION": [agent.description for agent in agents],
    }
    yield columns
    for title in ("NAME", "DIFF", "MERGE"):
        if set(columns[title]) == {"-"}:
            del columns[title]
    yield columns
    del columns["TYPE"]
    yield columns
    columns["ID"] = [agent.id[:SHORT_ID] for agent in agents]
    yield columns
    del columns["PROJECT"]
    yield columns
    if columns.pop("NAME", None):
        columns["DESCRIPTION"] = [
            f"{agent.name}: {agent.description}" if agent.name else agent.description
            for agent in agents
        ]
    yield columns
    del columns["AGE"]
    yield columns
    columns["STATUS"] = [agent.status + notes_mark(agent) for agent in agents]
    yield columns


def _diffstat(agent: AgentRecord) -> str:
    if not (agent.worktree and (stat := agent.worktree.diffstat).files):
        return "-"
    return f"+{short(stat.insertions)} -{short(stat.deletions)}"
