"""What holds for every runner."""

import asyncio
import json
import os

import pytest

from tests.support.model import HANG, call, steps
from tests.support.processes import is_alive, started_for_runs
from tests.support.repo import git, write_files
from tests.workspace.fixtures import until

pytestmark = [
    pytest.mark.lengthy,
    pytest.mark.parametrize("on", [{}, {"runner": "scripted"}], ids=["own", "acp"]),
]


def bash(command, **more):
    return call("bash", command=command, **more)


async def test_work_in_a_worktree_is_told_recorded_checked_and_resumed(rpc, on, repo):
    first = {"thinking": "Hm.", "text": "Writing."} | bash("echo one > a; echo wrote")
    script = steps(first, {"text": "Tried."}, bash("touch b"), {"text": "Mended."})
    record = await rpc.run(script, isolation="worktree", check="test -e b", **on)

    assert (record["error"], record["result"]) == (None, "Mended.")
    assert (record["turnCount"], record["toolUses"], record["check"]["attempts"]) == (4, 2, 2)
    assert git(repo, "show", f"{record['worktree']['branch']}:a") == "one"
    assert not (repo / "a").exists()
    await rpc.event("completed")
    names = [event["event"].removeprefix("subagents:") for event in rpc.events]
    work = [name for name in names if name in ("message", "tool_start", "tool_end", "turn_end")]
    assert work[:6] == ["message", "tool_start", "tool_end", "turn_end", "message", "turn_end"]
    deltas = [(event["data"]["kind"], event["data"]["text"]) for event in rpc.seen("delta")]
    assert deltas[:2] == [("thinking", "Hm."), ("text", "Writing.")]
    _, asked, result, *_ = await rpc.transcript(record["id"])
    assert asked["content"][-1]["arguments"] == {"command": "echo one > a; echo wrote"}
    assert (result["toolName"], result["content"].strip()) == ("bash", "wrote")

    again = steps(bash("cat a"), {"text": "No JSON."}, {"text": '{"n": 1}'})
    await rpc.call("agents.resume", id=record["id"], prompt=again, outputSchema={"type": "object"})
    record = await rpc.wait(record["id"])
    assert (record["run"], record["output"]) == (2, {"n": 1})
    assert (await rpc.tool_results(record["id"]))[-1]["content"].strip() == "one"


async def test_an_approval_frees_the_slot_and_is_obeyed(rpc, on, repo):
    script = steps(*(bash(f"touch {name}", needs="network", why="Test.") for name in "ab"))
    agent = await rpc.spawn(script, **on)
    asked = (await rpc.event("approval_requested"))["data"]
    assert asked["command"] == "touch a"
    other = await rpc.run(steps(bash("touch c", needs="network", why="So.")), approveAll=True, **on)
    assert other["status"] == "completed"
    assert (await rpc.get(agent))["reason"] == "approval"

    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="deny")
    asked = (await rpc.event("approval_requested", count=2))["data"]
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="once")
    assert (await rpc.wait(agent))["status"] == "completed"
    assert [name for name in "abc" if (repo / name).exists()] == ["b", "c"]


async def test_a_stop_ends_every_process_and_time_limits_hold(rpc, on, configured, repo):
    script = steps(bash("setsid sleep 987 >/dev/null 2>&1 &"), HANG)
    agent = await rpc.spawn(script, **on)
    queued = await rpc.spawn(steps(HANG), maxSeconds=1, **on)
    await rpc.event("tool_end", agent)
    assert (await rpc.get(queued))["reason"] == "capacity"
    started = started_for_runs(configured)
    assert started

    assert (await rpc.call("agents.abort", id=agent))["status"] == "stopped"
    assert not any(process.is_running() for process in started)
    await rpc.call("settings.set", key="approvalTimeoutSeconds", value=1)
    await rpc.run(steps(bash("touch a", needs="network", why="So.")), foreground=True, **on)
    assert (await rpc.event("approval_answered"))["data"]["by"] == "deadline"
    assert not (repo / "a").exists()
    late = await rpc.wait(queued)
    assert (late["status"], late["reason"]) == ("aborted", "timeout")


async def test_the_role_earlier_results_and_steering_reach_a_confined_agent(
    rpc, on, configured, model, outsider, repo
):
    home = outsider.state.parent
    write_files(home, {".ssh/id": "private"})
    reader = "---\ntools: read, bash, grep, find, ls\n---\nYou are a heron."
    write_files(configured.home, {"agents/reader.md": reader})
    probe = "cat ~/.ssh/id; touch x ~/y; echo [$OTHER_TOKEN]; grep -c : /proc/net/dev"
    await rpc.call("queue.pause")
    earlier = await rpc.spawn(steps({"text": "The pond is east."}))
    env = configured.env | {"OTHER_TOKEN": "not-for-it"}
    agent = await rpc.spawn(steps(bash(probe)), type="reader", after=[earlier], env=env, **on)
    await rpc.call("agents.steer", id=agent, message="Mind the reeds.")
    await rpc.call("queue.resume")

    assert (await rpc.wait(agent))["status"] == "completed"
    told = outsider.prompts[0] if on else json.dumps(model.requests[-1])
    assert all(words in told for words in ("a heron", "pond is east", "Mind the reeds"))
    [result] = await rpc.tool_results(agent)
    assert "private" not in result["content"]
    assert "[]\n1\n" in result["content"]  # no secret, and only a loopback of its own
    assert not (repo / "x").exists() and not (home / "y").exists()


async def test_a_crash_of_the_daemon_leaves_no_process_and_repeats_no_call(
    rpc, on, configured, repo
):
    os.mkfifo(repo / "begun")
    begun, pipe = asyncio.Event(), os.open(repo / "begun", os.O_RDWR)
    asyncio.get_running_loop().add_reader(pipe, begun.set)
    agent = await rpc.spawn(steps(bash("echo x >> count; echo > begun; sleep 987")), **on)
    await begun.wait()
    asyncio.get_running_loop().remove_reader(pipe)
    os.close(pipe)
    await rpc.event("tool_start")
    started = started_for_runs(configured)
    rpc = await configured.restart()

    assert (await rpc.wait(agent))["result"] == "DONE"
    assert (repo / "count").read_text() == "x\n"
    [result] = await rpc.tool_results(agent)
    assert "cut short" in result["content"]
    assert started
    # The kernel ends them, at a pace that the new daemon does not wait for.
    await until(lambda: not any(map(is_alive, started)))


async def test_its_changes_to_the_checkout_can_be_shown_and_undone_by_turn(rpc, on, repo):
    write_files(repo, {"notes": "untracked\n"})
    agent = (await rpc.run(steps(bash("touch first"), {"text": "Done."}), **on))["id"]
    await rpc.call("agents.resume", id=agent, prompt=steps(bash("rm notes"), {"text": "Done."}))
    await rpc.wait(agent)
    assert "-untracked\n" in (await rpc.call("agents.diff", id=agent))["patch"]
    assert (await rpc.call("agents.undo", id=agent, turn=2))["files"] == ["notes"]
    assert ((repo / "notes").read_text(), (repo / "first").exists()) == ("untracked\n", True)
