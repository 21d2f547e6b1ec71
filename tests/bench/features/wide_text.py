"""The methods that take or give much text, or many items, on an input and one 100 times as large.

The large ones are texts of 10 MB, an answer of 400,000 deltas, a session of 5,000 messages, and
1,000 each of schedules, types and models.
The columns are those of `wide_store`.
"""

import asyncio
import json

from tests.bench.features.wide_store import command, rows_of, table
from tests.support.model import HANG, call, steps
from tests.support.repo import write_files


async def agent_jobs(daemon, rpc, scale):
    text = "word " * 20_000 * scale
    yield "a long answer", rpc.run(steps({"chunks": 4000 * scale}), name="talker")
    yield "agents.get, of that", rpc.call("agents.get", id="talker")
    yield "agents.list, with that", rpc.call("agents.list")
    yield "subagent wait, for that", command(daemon, "wait", "talker")
    talker = (await rpc.get("talker"))["id"]
    yield "agents.spawn, after that", rpc.run("Go on.", after=[talker])

    stuck = await rpc.spawn(steps(HANG))
    yield "agents.steer", rpc.call("agents.steer", id=stuck, message=text)
    yield "agents.abort, with that unread", rpc.call("agents.abort", id=stuck)

    await rpc.call("events.subscribe", events=["question_asked"])
    asker = await rpc.spawn(steps(call("ask_parent", question="Which?")))
    await rpc.event("question_asked", asker)
    yield "agents.answer", rpc.call("agents.answer", id=asker, answer=text)
    await rpc.wait(asker)

    await rpc.call("queue.pause")
    await asyncio.gather(*(rpc.spawn(steps(HANG), group="many") for _ in range(50 * scale)))
    group = {"group": "many", "cwd": str(daemon.repo)}
    yield "groups.set, of 5,000", rpc.call("groups.set", **group, maxConcurrent=2)
    await rpc.call("queue.resume")
    yield "queue.pause, with 5,000 queued", rpc.call("queue.pause")
    yield "groups.abort, of 5,000", rpc.call("groups.abort", **group)
    yield "groups.wait, of 5,000", rpc.call("groups.wait", **group)
    await rpc.call("queue.resume")


async def session_jobs(daemon, rpc, scale):
    said = [{"role": "user", "content": "word " * 400}] * 50 * scale
    yield "session.start", rpc.call("session.start", cwd=str(daemon.repo), messages=said)
    session = await rpc.call("session.start", cwd=str(daemon.repo))
    yield "session.append", rpc.call("session.append", **session, messages=said)
    yield "agents.spawn, inheriting that", rpc.run("hi", **session, inheritContext=True)
    update = rpc.call("session.update", **session, cwd=str(daemon.repo), messages=said)
    yield "session.update", update
    yield "session.switch", rpc.call("session.switch", **session)
    yield "session.shutdown", rpc.call("session.shutdown", **session)


async def config_jobs(daemon, rpc, scale):
    cwd = str(daemon.repo)
    spawn = {"prompt": "hi", "cwd": cwd}
    for _ in range(10 * scale - 1):
        await rpc.call("schedules.add", cron="0 3 1 6 *", spawn=spawn)
    last = spawn | {"name": "last"}
    yield "schedules.add", rpc.call("schedules.add", cron="0 3 1 6 *", spawn=last)
    yield "schedules.list", rpc.call("schedules.list")
    for verb in ("pause", "resume", "remove"):
        yield f"schedules.{verb}", rpc.call(f"schedules.{verb}", id="last")

    kind = f"---\ndescription: One of many.\nnetwork: true\n---\n{'word ' * 1000}"
    write_files(daemon.repo, {f".pi/agents/t{n}.md": kind for n in range(10 * scale)})
    yield "types.list, all new", rpc.call("types.list", cwd=cwd)
    yield "types.get", rpc.call("types.get", cwd=cwd, name="t1")
    yield "trust.get", rpc.call("trust.get", cwd=cwd)
    asked = (await rpc.call("trust.get", cwd=cwd))["untrusted"]
    yield "trust.set", rpc.call("trust.set", cwd=cwd, requests=asked)

    config = json.loads((daemon.home / "models.json").read_text())
    config["providers"]["mock"]["models"] += [{"id": f"m{n}"} for n in range(10 * scale)]
    daemon.write_config("models.json", config)
    yield "models.list", rpc.call("models.list")
    aliases = {f"a{n}": f"mock/m{n}" for n in range(10 * scale)}
    yield "settings.set", rpc.call("settings.set", key="modelAliases", value=aliases)
    yield "settings.get", rpc.call("settings.get", cwd=cwd)
    yield "auth.set", rpc.call("auth.set", provider="mock", key="none")
    yield "auth.list", rpc.call("auth.list")
    yield "auth.remove", rpc.call("auth.remove", provider="mock")
    yield "rpc.discover", rpc.call("rpc.discover")
    yield "daemon.doctor", rpc.call("daemon.doctor", cwd=cwd)


async def survey(stage, scale):
    daemon, rpc = await stage.start(maxTokens=0)
    return await rows_of(daemon, rpc, scale, agent_jobs, session_jobs, config_jobs)


async def measure(stage):
    for figure in table(await survey(stage, 1), await survey(stage, 100)):
        yield figure
