"""What each agent spent, by day and model. It outlives the agents."""

import sqlite3
from collections import defaultdict
from datetime import date, timedelta
from typing import Any

from msgspec import UNSET

from subagent_protocol.records import AgentRecord, Usage
from subagent_protocol.usage import Dimension, UsageReport, UsageRow
from subagentd.store.database import Database
from subagentd.store.queries import where

_TOKENS = ("input", "output", "cache_read", "cache_write")
_COUNTS = ("requests", "unpriced", *_TOKENS, "cost", "estimated")
_ADD = f"""INSERT INTO usage VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)
    ON CONFLICT (day, project, type, model, agent, grp)
    DO UPDATE SET {",".join(f"{count} = {count} + excluded.{count}" for count in _COUNTS)}"""
# A description is made from the prompt, so it is not kept past the agent's removal.
_LABEL = """coalesce(max(name), (SELECT json_extract(CAST(record AS TEXT), '$.description')
    FROM agents WHERE id = usage.agent))"""


class UsageLedger:
    def __init__(self, database: Database) -> None:
        self._database = database
        today = date.today().isoformat()
        sql = "SELECT day, total(cost) FROM usage WHERE day >= ? GROUP BY day"
        rows = database.read_now(lambda db: db.execute(sql, (today,)).fetchall())
        self._costs: defaultdict[str, float] = defaultdict(float, rows)

    @property
    def cost_today(self) -> float:
        return self._costs[date.today().isoformat()]

    def add(self, record: AgentRecord, group: str | None, usage: Usage) -> None:
        day, cost = date.today().isoformat(), usage.cost_usd or 0.0
        self._costs[day] += cost
        key = (day, record.project, record.type, record.model, record.id, group or "")
        tokens = (usage.input, usage.output, usage.cache_read, usage.cache_write)
        counts = (1, usage.cost_usd is None, *tokens, cost, bool(usage.estimated))
        self._database.write(_ADD, (*key, record.name, *counts))

    async def report(self, by: list[Dimension], days: int, project: str | None) -> UsageReport:
        since = (date.today() - timedelta(days - 1)).isoformat()
        clause, values = where({"day >= ?": since, "project = ?": project})
        names: list[str] = [*dict.fromkeys(by)]
        keys = ["grp" if name == "group" else name for name in names]
        label = _LABEL if "agent" in names else "NULL"
        columns = [*keys, label, *(f"total({count})" for count in _COUNTS)]
        sql = f"SELECT {','.join(columns)} FROM usage WHERE {clause}"
        if keys:
            # The order of ids would mean nothing.
            dearest = "total(cost) DESC, total(input + output) DESC, agent"
            order = [dearest if key == "agent" else key for key in keys]
            sql += f" GROUP BY {','.join(keys)} ORDER BY {','.join(order)}"

        def query(db: sqlite3.Connection) -> UsageReport:
            rows = db.execute(sql, values).fetchall()
            total = (sum(row[n] for row in rows) for n in range(-len(_COUNTS), 0))
            return UsageReport([_row(names, row) for row in rows], _row([], (None, *total)))

        await self._database.stored()
        return await self._database.read(query)


def _row(names: list[str], row: tuple[Any, ...]) -> UsageRow:
    label, *counts, cost, estimated = row[len(names) :]
    requests, unpriced, fresh, output, read, written = map(int, counts)
    known = cost if requests > unpriced else None
    usage = Usage(fresh, output, read, written, known, estimated > 0 or UNSET)
    return UsageRow(dict(zip(names, row, strict=False)), requests, unpriced, usage, label)
