"""`--ci`: nothing waits for a person, and nothing outlives the command."""

import asyncio
import json
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from subagent_client.transport import running_socket
from subagent_protocol.places import Places
from tests.clients.team import BOSS, delegate
from tests.support.cli import finish
from tests.support.model import HANG, call, steps
from tests.support.needs import program
from tests.support.repo import git, write_files

CI = {"CI": "true"}
ASKS = (
    call("bash", command="touch ran", needs="unsandboxed", why="x"),
    call("ask_parent", question="Which?"),
)
WRITES = call("write", path="new", content="x")
GONE = ("stopped", "disconnected")


def ending(record):
    return record["status"], record.get("reason")


def save_workflow(daemon, **named_steps):
    (daemon.home / "workflows").mkdir()
    (daemon.home / "workflows/w.yaml").write_text(json.dumps({"steps": named_steps}))


async def its_process(daemon):
    rpc = await daemon.connect()
    status = await rpc.call("daemon.status")
    rpc.close()
    return psutil.Process(status["pid"])


async def until_gone(process):
    """It is no child of ours, and may stay a zombie where process 1 reaps nothing."""
    try:
        while process.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.02)
    except psutil.NoSuchProcess:
        pass


async def test_nothing_waits_on_a_terminal_in_a_child_or_in_a_workflow(cli, daemon, rpc, repo):
    write_files(repo, BOSS)
    terminal = await cli.on_terminal("run", "--ci", "-t", "boss", steps(*ASKS, delegate(*ASKS)))
    assert await terminal.finish() == 0, terminal.screen
    assert not re.search("Choose,|Your answer|Answer with", terminal.raw)

    save_workflow(daemon, a={"prompt": steps(*ASKS)})
    await cli.ok("workflow", "run", "w", env=CI)
    assert [record["status"] for record in await rpc.all_agents()] == ["completed"] * 3
    assert not (repo / "ran").exists()


async def test_an_untrusted_setup_is_an_error_only_in_ci(cli, rpc, repo):
    write_files(repo, {".pi/subagents.json": '{"worktreeSetup": "true"}'})
    refused = await cli("run", "Hi", env={"CI": "1"})
    assert refused.status == 2 and not await rpc.all_agents()
    assert "worktreeSetup" in refused.err and "subagent trust --yes" in refused.err

    await asyncio.gather(
        *(cli.ok("run", "Hi", env={"CI": value}) for value in ("", "0", "False")),
        cli.ok("run", "--no-ci", "Hi", env=CI),
    )
    await cli.ok("trust", "--yes")
    await cli.ok("run", "Hi", env=CI)


async def test_a_closed_connection_stops_only_what_asked_for_that(daemon, rpc, model, repo):
    write_files(repo, BOSS)
    save_workflow(daemon, a={"prompt": steps(HANG)}, b={"prompt": "Later.", "after": ["a"]})
    caller, bound = await daemon.connect(), {"stopOnDisconnect": True, "foreground": True}
    await rpc.call("events.subscribe")
    resumed = (await caller.run("Hi", **bound))["id"]
    await rpc.call("agents.resume", id=resumed, prompt=steps(HANG), foreground=True)
    free = await caller.spawn(steps(HANG), foreground=True)
    boss = await caller.spawn(steps(delegate(HANG)), type="boss", **bound)
    await caller.spawn(steps(HANG), attempts=2, **bound)
    run = await caller.call("workflows.run", name="w", cwd=str(repo), stopOnDisconnect=True)
    await model.requested(8)

    caller.close()
    await rpc.event("failed", count=5)
    await rpc.call("groups.wait", group=run["id"])
    assert ending(await rpc.get(boss)) == GONE
    assert (await rpc.call("workflows.get", id=run["id"]))["status"] == "stopped"
    assert {r["id"] for r in await rpc.all_agents() if r["status"] != "stopped"} == {resumed, free}


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
async def test_a_signal_ends_the_agents_and_the_daemon_it_started(
    cli, idle_daemon, model, repo, how
):
    write_files(repo, BOSS)
    command = await cli.start("run", "-t", "boss", steps(delegate(HANG)), env=CI)
    await model.requested(2)
    process = await its_process(idle_daemon)
    command.send_signal(how)
    done = await finish(command)
    if how != signal.SIGKILL:
        assert done.status == 128 + how, done
        assert not running_socket(Places.from_env(cli.env))
    await until_gone(process)

    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    assert {ending(record) for record in await rpc.all_agents()} == {GONE, ("stopped", None)}
    # A command that could still report the end has read it.
    unread = [item["kind"] for item in (await rpc.call("inbox.list"))["items"]]
    assert unread == ["failed"] * (how == signal.SIGKILL)


@pytest.mark.slow
async def test_only_a_command_that_asks_for_it_leaves_a_daemon(cli, idle_daemon):
    for command in (("trust", "--yes"), ("list",), ("doctor",), ("daemon", "start")):
        await cli(*command, env=CI)
        assert bool(running_socket(Places.from_env(cli.env))) == ("start" in command), command


async def test_what_stops_on_disconnect_is_not_for_later(cli, daemon, rpc, repo):
    save_workflow(daemon, a={"prompt": "Hi"})
    bound = {"cwd": str(repo), "stopOnDisconnect": True}
    for work in ({"spawn": {"prompt": "Hi", **bound}}, {"workflow": {"name": "w", **bound}}):
        refusal = await rpc.refused("schedules.add", everySeconds=60, **work)
        assert "stopOnDisconnect" in refusal.message
    await rpc.spawn(steps(HANG), stopOnDisconnect=True)
    await rpc.spawn(steps(HANG))
    assert " 1 run will go on" in (await cli.ok("daemon", "stop")).err


@pytest.mark.slow
async def test_the_daemon_stays_while_another_command_or_agent_needs_it(cli, idle_daemon, model):
    first = await cli.start("run", steps(HANG), env=CI)
    await model.requested(1)
    second = await cli.start("run", steps(HANG), env=CI)
    await model.requested(2)
    process = await its_process(idle_daemon)
    first.terminate()
    await finish(first)
    await cli.ok("spawn", "-n", "other", steps(HANG))
    assert second.returncode is None
    second.terminate()
    await finish(second)

    assert await its_process(idle_daemon) == process
    assert (await cli.ok("show", "other", "--json")).json["status"] == "running"
    await cli.ok("stop", "other")
    await until_gone(process)


@pytest.mark.slow
async def test_the_daemon_stays_for_a_schedule_that_was_added_meanwhile(cli, idle_daemon, model):
    command = await cli.start("run", steps(HANG), env=CI)
    await model.requested(1)
    await cli.ok("schedule", "add", "--at", "+1h", "Later.")
    command.terminate()
    await finish(command)
    await cli.ok("daemon", "status")

    await cli.ok("daemon", "stop")
    await cli.ok("run", "Hi", env=CI)
    assert (await cli("daemon", "status")).status == 3


@pytest.mark.slow
@pytest.mark.parametrize("how", [None, signal.SIGTERM, signal.SIGKILL])
async def test_no_agent_workflow_or_merge_goes_on_in_this_daemon_or_the_next(
    cli, daemon, rpc, model, repo, how
):
    await rpc.call("settings.set", key="sandbox", value="off")
    await rpc.call("events.subscribe")
    save_workflow(daemon, a={"prompt": steps(HANG)}, b={"prompt": "Later.", "after": ["a"]})
    # It passes in the agent's own tree, and hangs on top of what came later.
    write_files(repo, {"later": ""})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "later")
    merge = ("--merge", "--base", "HEAD~1", "--check", "[ ! -e later ] || sleep 60")
    commands = [
        await cli.start("run", "-n", "hung", steps(HANG), env=CI),
        await cli.start("run", "-n", "lands", *merge, steps(WRITES), env=CI),
        await cli.start("workflow", "run", "w", env=CI),
    ]
    await rpc.event("merge_check")
    await model.requested(4)

    for command in commands:
        command.send_signal(signal.SIGSTOP)
    if how:
        rpc = await daemon.restart(how)
    for command in commands:
        command.kill()
    await rpc.event("merge_failed")
    await rpc.event("workflow_done")
    assert ending(await rpc.wait("hung")) == GONE
    assert (await rpc.call("workflows.get", id="w", cwd=str(repo)))["status"] == "stopped"
    assert len(model.arrivals) == 4 and not (repo / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "retry"])
async def test_an_automatic_fix_waits_for_no_one(cli, daemon, rpc, model, repo, command):
    await rpc.call("settings.set", key="sandbox", value="off")
    write_files(repo, {"later": ""})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "later")
    answer, fix = model.complete, steps(ASKS[1], call("write", path="mended", content=""))

    async def complete(api, body, *rest):
        await answer(api, body.replace(b"Your work could", json.dumps(fix)[1:-1].encode()), *rest)

    model.complete = complete
    check = "[ ! -e later ] || [ ! -e new ] || [ -e mended ]"
    if command == "run":
        options = ("--merge", "--fix", "--base", "HEAD~1", "--check", check)
        await cli.ok("run", "--ci", *options, steps(WRITES))
    else:
        step = {"prompt": steps(WRITES), "merge": True, "fix": True, "base": "HEAD~1"}
        await rpc.call("events.subscribe")
        (hold := repo.parent / "hold").touch()
        save_workflow(
            daemon,
            a=step | {"check": f"while [ -e later -a -e {hold} ]; do sleep 0.02; done; {check}"},
        )
        await cli.ok("workflow", "run", "-b", "w")
        await rpc.event("merge_check")
        await cli.ok("workflow", "stop", "w")
        hold.unlink()
        await cli.ok("workflow", "retry", "--ci", "w")
    assert (repo / "mended").exists()


@pytest.mark.slow
def test_actionlint_accepts_the_job_in_the_docs(tmp_path):
    page = (Path(__file__).parents[2] / "docs/ci.md").read_text()
    [job] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "job.yaml").write_text(job)
    command = [program("actionlint"), "-shellcheck", program("shellcheck"), "job.yaml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
