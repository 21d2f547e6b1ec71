"""What runs may do, and what must be kept, while the store cannot be written."""

import asyncio
import resource
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import pytest

from tests.support.model import call, steps

# Nothing announces that a run holds back, so it gets this long to go wrong.
GRACE_SECONDS = 0.4


@asynccontextmanager
async def answered_while_locked(daemon, rpc, model, step, **params):
    """Yields an agent whose model has answered with `step` since the store began to fail."""
    asked, may_answer, complete = asyncio.Event(), asyncio.Event(), model.complete

    async def held(*args):
        asked.set()
        await may_answer.wait()
        await complete(*args)

    model.complete = held
    agent = await rpc.spawn(steps(step, {"text": "finished"}), **params)
    await asked.wait()
    with closing(sqlite3.connect(daemon.home / "state/subagentd.db")) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        refusal = await rpc.refused("agents.spawn", prompt="another", cwd=str(rpc.repo))
        assert refusal.kind == "storage"
        may_answer.set()
        await asyncio.sleep(GRACE_SECONDS)
        yield agent


@pytest.mark.parametrize(
    "effect",
    [call("write", path="made", content="once\n"), call("bash", command="echo once >> made")],
    ids=lambda effect: effect["tool"],
)
async def test_a_call_has_no_effect_until_it_is_stored(daemon, rpc, model, repo, effect):
    await rpc.allow_commands()
    async with answered_while_locked(daemon, rpc, model, effect) as agent:
        assert not (repo / "made").exists()
    assert (await rpc.wait(agent))["result"] == "finished"
    assert (repo / "made").read_text() == "once\n"


async def test_a_check_does_not_run_until_its_start_is_stored(daemon, rpc, model, repo):
    await rpc.allow_commands()
    answer = {"text": "finished"}
    async with answered_while_locked(daemon, rpc, model, answer, check="touch made") as agent:
        assert not (repo / "made").exists()
    assert (await rpc.wait(agent))["status"] == "completed" and (repo / "made").exists()


async def test_no_model_request_is_paid_for_while_its_answer_could_not_be_kept(daemon, rpc, model):
    async with answered_while_locked(daemon, rpc, model, call("read", path="README.md")) as agent:
        assert len(model.requests) == 1
    assert (await rpc.wait(agent))["result"] == "finished"
    assert len(model.requests) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_changes_made_during_a_commit_that_fails_are_stored_later(daemon, rpc):
    await rpc.call("queue.pause")
    agent = await rpc.spawn("task")
    messages = [f"message {number}" for number in range(96)]
    unlimited = resource.RLIM_INFINITY

    async def steer(some):
        client = await daemon.connect()
        for message in some:
            assert (await client.refused("agents.steer", id=agent, message=message)).data["applied"]

    # A full disk fails a commit only at its end, and by then other clients have changed more.
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1, unlimited))
    await asyncio.gather(*(steer(messages[start::8]) for start in range(8)))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    await rpc.call("queue.resume")
    await rpc.wait(agent)

    rpc = await daemon.restart()
    await rpc.event("completed", agent)
    assert sorted(event["data"]["message"] for event in rpc.seen("steered")) == sorted(messages)
