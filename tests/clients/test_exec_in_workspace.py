"""`subagent exec`, with a real sandbox."""

import asyncio
import signal
import sys

import pytest

from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git
from tests.workspace.fixtures import free_port, sleepers


@pytest.fixture(autouse=True)
def _sandbox():
    require("bwrap", "needs bubblewrap")


async def test_it_runs_confined_in_an_ended_agents_tree_with_its_dependencies(cli, rpc, repo, root):
    setup = "mkdir -p node_modules; echo dependency >> node_modules/x"
    await rpc.call("settings.set", key="worktreeSetup", value=setup)
    script = steps(call("write", path="made", content="work\n"))
    record = await rpc.run(script, isolation="worktree")
    assert not record["worktree"]["path"]
    command = (
        "cat made node_modules/x; echo mine > by-hand; touch $SUBAGENTD_CHECKOUT/out 2>&-; exit 7"
    )
    for _ in range(2):
        done = await cli("exec", record["id"], "--", "sh", "-c", command)
        assert done == (7, "work\ndependency\n", "")
    assert not (repo / "out").exists()
    await cli.ok("merge", record["id"])
    assert git(repo, "ls-files").split() == ["README.md", "by-hand", "made"]


async def test_it_works_beside_a_run_and_keeps_its_words_and_bytes(cli, rpc):
    await rpc.call("events.subscribe")
    script = steps(call("bash", command="until test -e go; do sleep .02; done"))
    agent = await rpc.spawn(script, isolation="worktree")
    await rpc.event("started", agent)
    process = await cli.start("exec", agent, "--", "printf", r"%s\377", "$(x) -y")
    assert await process.stdout.read() == b"$(x) -y\xff"
    assert (await cli("exec", agent, "--", "no-such-program")).status == 127
    await cli.ok("exec", agent, "touch", "go")
    assert (await rpc.wait(agent))["status"] == "completed"


async def test_its_port_is_forwarded_and_announced(cli, rpc):
    agent = (await rpc.run("hello"))["id"]
    port = free_port()
    server = f"socket.create_server(('127.0.0.1', {port}))"
    code = f"import socket; {server}.accept()[0].sendall(b'hello')"
    process = await cli.start("exec", agent, "--", sys.executable, "-c", code)
    assert (await process.stderr.readline()).endswith(b":%d.\n" % port)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    assert await reader.readexactly(5) == b"hello"
    writer.close()
    assert await process.wait() == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL, "the daemon stops"])
async def test_it_ends_with_its_client_or_daemon(cli, daemon, rpc, repo, how):
    agent = (await rpc.run("hello"))["id"]
    process = await cli.start("exec", agent, "--", "sh", "-c", "sleep 60 & echo up; wait")
    assert await process.stdout.readline() == b"up\n"
    assert sleepers(repo)
    if isinstance(how, str):
        assert await daemon.stop() == 0
    else:
        process.send_signal(how)
    assert await process.wait() != 0
    while sleepers(repo):
        await asyncio.sleep(0.02)


async def test_it_never_runs_unconfined_for_lack_of_a_sandbox(cli, idle_daemon, repo):
    idle_daemon.env["SUBAGENTD_BWRAP"] = "/bin/false"
    await idle_daemon.start()
    agent = (await (await idle_daemon.connect()).run("hello"))["id"]
    done = await cli("exec", agent, "--", "touch", "ran")
    assert done.status and "subagent doctor" in done.err and not (repo / "ran").exists()


async def test_it_gets_only_the_passed_variables_of_its_caller(cli, rpc, env):
    await rpc.call("settings.set", key="passEnv", value=["NPM_TOKEN"])
    agent = (await rpc.run("hello", env=env | {"NPM_TOKEN": "stand-in-earlier"}))["id"]
    mine = {"NPM_TOKEN": "stand-in-later", "OTHER_TOKEN": "stand-in-other"}
    done = await cli("exec", agent, "--", "sh", "-c", "echo $NPM_TOKEN $OTHER_TOKEN", env=mine)
    assert done.out == "stand-in-later\n"
