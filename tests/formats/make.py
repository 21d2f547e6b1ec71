"""`python -m tests.formats.make` adds a fixture of the current format. Never redo an old one."""

import asyncio
import json
import signal
import sqlite3
from pathlib import Path

from subagentd.store.schema import FORMAT
from tests.bench.stage import open_stage
from tests.support.model import HANG, call, steps

PLACEHOLDER = "/scratch"
ENV = {"PATH": "/usr/bin:/bin"}


def relocate(path, old, new):
    db = sqlite3.connect(path)
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        for _, column, kind, *_ in db.execute(f"PRAGMA table_info({table})").fetchall():
            if kind in ("TEXT", "BLOB"):
                moved = f"CAST(replace(CAST({column} AS TEXT), ?, ?) AS {kind})"
                db.execute(f"UPDATE {table} SET {column} = {moved}", (old, new))
    db.commit()
    db.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 1024; VACUUM")
    db.close()


async def fill(rpc):
    cwd = str(rpc.repo)
    await rpc.call("events.subscribe")
    await rpc.call("settings.set", key="network", value=True, cwd=cwd)
    said = [{"role": "user", "content": "We use tabs."}]
    session = await rpc.call("session.start", cwd=cwd, messages=said)
    script = steps(call("read", path="README.md"), call("ls"), {"text": "It says héllo."})
    await rpc.run(script, name="done", idempotencyKey="once", env=ENV, **session)
    await rpc.call("agents.compact", id="done")
    await rpc.call("agents.resume", id="done", prompt=steps({"text": "Again."}))
    await rpc.wait("done")
    await rpc.run(steps({"status": 400}), name="failed", env=ENV)
    await rpc.run(steps(call("write", path="a", content="b")), isolation="worktree", env=ENV)
    await rpc.spawn(
        steps(call("bash", command="true", needs="unsandboxed")), name="waiting", env=ENV
    )
    await rpc.event("approval_requested")
    await rpc.event("turn_end", await rpc.spawn(steps(call("ls"), HANG), name="running", env=ENV))
    await rpc.call("groups.set", group="team", cwd=cwd, maxConcurrent=2, maxCostUsd=1)
    await rpc.run(steps({"text": "7"}), group="team", outputSchema={"type": "integer"}, env=ENV)
    await rpc.spawn("Then.", after=["running"], group="team", check="true", env=ENV)
    await rpc.spawn(steps(call("ask_parent", question="Which?")), env=ENV)
    await rpc.event("question_asked")
    nightly = {"prompt": "Tidy.", "cwd": cwd, "name": "nightly", "env": ENV}
    await rpc.call("schedules.add", cron="0 3 * * *", timezone="UTC", spawn=nightly)
    await rpc.call("schedules.pause", id="nightly")
    await rpc.call("queue.pause")
    await rpc.spawn("Later.", name="queued", env=ENV)
    await rpc.call("agents.steer", id="queued", message="And this.")
    records = await rpc.all_agents()
    transcripts = {record["id"]: await rpc.transcript(record["id"]) for record in records}
    return {"records": records, "transcripts": transcripts, "session": session}


async def main():
    target = Path(__file__).with_name(f"{FORMAT}.db")
    async with open_stage() as stage:
        daemon = stage.prepare()
        await daemon.start()
        rpc = await daemon.connect()
        seen = await fill(rpc)
        seen["seq"] = (await rpc.call("daemon.status"))["seq"]
        await daemon.stop(signal.SIGKILL)
        sqlite3.connect(daemon.home / "state/subagentd.db").execute("VACUUM INTO ?", (str(target),))
    root = str(daemon.repo.parent)
    relocate(target, root, PLACEHOLDER)
    target.with_suffix(".json").write_text(json.dumps(seen).replace(root, PLACEHOLDER) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
