"""Agents that use MCP servers, through the daemon."""

import asyncio
import contextlib
import json
import signal
import sys
from pathlib import Path

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from subagent_protocol.places import Places
from subagentd.config.mcp.server import McpServer
from subagentd.policy.access import Access
from subagentd.tools.mcp.confinement import Confinement
from subagentd.tools.mcp.host_process import ServerLost, ServerSpec
from subagentd.tools.mcp.pool import ServerPool
from subagentd.tools.mcp.server_process import ServerProcesses
from subagentd.workspace.factory import Workspaces
from tests.outside_tools.unruly_server import reply_to
from tests.support.model import call, offered, steps
from tests.support.needs import node_modules, program, require
from tests.support.processes import started_for_runs
from tests.support.repo import write_files

pytestmark = pytest.mark.lengthy

UNRULY = {"command": sys.executable, "args": [str(Path(__file__).with_name("unruly_server.py"))]}
EVERYTHING = "@modelcontextprotocol/server-everything"
# Left to itself, it listens on every interface.
ON_LOOPBACK = """data:text/javascript,import net from "node:net";
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(`port ${this.address().port}`));
};"""


@pytest.fixture(autouse=True)
def sandbox():
    require("bwrap", "needs bubblewrap")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def servers_of(daemon):
    """By process, since a server in a sandbox knows only its id in there."""
    found = []
    for process in psutil.Process(daemon.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if process.cmdline()[1:2] == UNRULY["args"]:
                found.append(process)
    return found


@pytest.fixture
async def pool(env):
    workspaces = Workspaces(Places.from_env(env), {}, env)
    yield (pool := ServerPool(ServerProcesses(workspaces), idle_seconds=0))
    await pool.close()
    await workspaces.close()


async def results_of(rpc, *calls, **more):
    record = await rpc.run(steps(*calls), **more)
    assert record["status"] == "completed"
    return await rpc.tool_results(record["id"])


@pytest.fixture
async def everything():
    """Its definitions for stdio and for HTTP."""
    node, script = program("node"), str(node_modules(EVERYTHING) / EVERYTHING / "dist/index.js")
    process = await asyncio.create_subprocess_exec(
        *(node, "--import", ON_LOOPBACK, script, "streamableHttp"), stdout=-1, env={}
    )
    line = b""
    while not line.startswith(b"port "):
        assert (line := await process.stdout.readline())
    yield {
        "local": {"command": node, "args": [script, "stdio"], "env": {"GREETING": "${WORD:-hi}"}},
        "web": {"type": "http", "url": f"http://127.0.0.1:{int(line[5:])}/mcp"},
    }
    process.kill()
    await process.communicate()


async def test_an_agent_uses_a_real_server_over_stdio_and_http(everything, idle_daemon, model):
    idle_daemon.env["OPENAI_API_KEY"] = "not-for-servers"
    idle_daemon.write_config("mcp.json", {"mcpServers": everything})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    echo, total, picture, env, wrong = await results_of(
        rpc,
        call("mcp__web__echo", message="héllo"),
        call("mcp__local__get-sum", a=2, b=40),
        call("mcp__local__get-tiny-image"),
        call("mcp__local__get-env"),
        call("mcp__web__get-sum", a="two"),
    )
    assert ("héllo" in echo["content"], "42" in total["content"]) == (True, True)
    assert len(picture["images"]) == 1
    assert json.loads(env["content"])["GREETING"] == "hi"
    assert "not-for-servers" not in env["content"]
    assert [r["isError"] for r in (echo, total, picture, env, wrong)] == [False] * 4 + [True]
    names = offered(model.requests[0])[7:]
    assert names == sorted(names) and len(names) > 20
    assert "pydantic" not in str(psutil.Process(idle_daemon.process.pid).memory_maps())
    await rpc.run("Look.", type="Explore")
    assert offered(model.requests[-1]) == ["read", "bash", "grep", "find", "ls"]


async def test_a_servers_faults_are_tool_errors_or_notes(idle_daemon):
    idle_daemon.env["MY_TOKEN"] = "hunter2"
    servers = {
        "crashes": UNRULY | {"env": {"MY_TOKEN": "${MY_TOKEN}"}},
        "hangs": UNRULY | {"timeoutSeconds": 0.1},
        "floods": UNRULY,
        "unset": UNRULY | {"env": {"A": "${NOT_SET}"}},
    }
    idle_daemon.write_config("mcp.json", {"mcpServers": servers})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    names = ("crashes__crash", "hangs__hang", "floods__long", "floods__flood", "crashes__odd_name")
    record = await rpc.run(steps(*(call(f"mcp__{name}") for name in names)))
    crash, hang, long, flood, again = results = await rpc.tool_results(record["id"])
    assert [result["isError"] for result in results] == [True] * 4 + [False]
    assert "out of luck with <hidden>" in crash["content"]
    assert "did not answer in 0.1 s" in hang["content"]
    assert len(long["content"]) < 51_000 and "1,500,000 characters" in long["content"]
    assert "too large" in flood["content"]
    assert json.loads(again["content"])["env"]["MY_TOKEN"] == "hunter2"
    assert "'unset' did not start" in record["notes"][0] and "$NOT_SET" in record["notes"][0]


async def test_a_server_gets_the_callers_key_and_no_key_comes_back(idle_daemon, model):
    token = "kept-from-all-0123456789"
    usage = ["-c", 'echo "usage: $*" >&2', "sh", "--api-key", "kept-1", "db://me:kept-2@db"]
    servers = {
        "u": UNRULY | {"env": {"A": "${DB_TOKEN}", "B": "${WHERE}", "USE_AUTH": "1"}},
        "grumbles": {"command": "sh", "args": usage},
        "one-line": {"command": "db-mcp --token=kept-3"},
    }
    idle_daemon.write_config("mcp.json", {"mcpServers": servers})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    env = idle_daemon.env | {"DB_TOKEN": token, "WHERE": "pond 1"}
    record = await rpc.run(steps(call("mcp__u__where")), env=env)

    [result] = await rpc.tool_results(record["id"])
    got = json.loads(result["content"])
    assert [server.environ()["A"] for server in servers_of(idle_daemon)] == [token]
    assert (got["env"]["A"], got["env"]["B"]) == ("<hidden>", "pond 1")
    assert "DB_TOKEN" not in got["env"]
    assert str(record["notes"]).count("<hidden>") == 3
    assert "kept-" not in json.dumps([record, model.requests])


async def test_a_projects_server_is_shared_and_ends_in_time(daemon, rpc, repo, model):
    servers = {"u": UNRULY, "in": UNRULY | {"workspace": True}}
    files = {".mcp.json": json.dumps({"mcpServers": servers})}
    kind = "---\ntools: mcp__u, mcp__in\ndisallowedTools: mcp__u__crash\n---\nWork.\n"
    write_files(repo, files | {".pi/agents/user.md": kind})
    assert "mcp__u__*" in (await rpc.run("Hello.", type="user"))["notes"][0]
    assert started_for_runs(daemon) == []
    requests = (await rpc.call("trust.get", cwd=str(repo)))["untrusted"]
    await rpc.call("trust.set", cwd=str(repo), requests=requests)

    calls = call("mcp__in__where"), call("mcp__u__where")
    runs = [{}, {"isolation": "worktree"}]
    results = await asyncio.gather(*(results_of(rpc, *calls, type="user", **run) for run in runs))
    here, apart = ([json.loads(result["content"]) for result in each] for each in results)
    assert here[0]["cwd"] == apart[0]["cwd"] == str(repo)
    assert here[0]["folder"] == repo.stat().st_ino != apart[0]["folder"]
    assert here[1] == apart[1]
    [shared] = servers_of(daemon)  # those in a workspace have ended with their runs
    assert "mcp__u__crash" not in offered(model.requests[-1])

    await results_of(rpc, call("mcp__u__spawn"), type="user")
    [child] = shared.children()
    everything = psutil.Process(daemon.process.pid).children(recursive=True)
    assert {shared, child} < set(everything)
    await daemon.stop(signal.SIGKILL)
    while not all(is_gone(each.pid) for each in everything):  # no children of ours, so no event
        await asyncio.sleep(0.01)


async def test_a_server_that_wants_a_login_says_so(root, pool):
    async def refuse(request):
        return web.Response(status=401)

    async with RawTestServer(refuse, host="127.0.0.1") as site:
        server = McpServer("locked", url=str(site.make_url("/mcp")))
        with pytest.raises(ServerLost, match="status 401"):
            await pool.tools(ServerSpec(server, set(), str(root), {}))


async def test_an_idle_server_stops_and_its_tools_stay_known(root, env, pool):
    server = McpServer("u", UNRULY["command"], tuple(UNRULY["args"]))
    access = Access(can_write=True, sandboxed=False)
    unconfined = Confinement(access, str(root), str(root), None, None, sees_workspace=True)
    wanted = ServerSpec(server, set(), str(root), env, unconfined)
    pid = json.loads((await pool.call(wanted, "where", {})).text)["pid"]
    while not is_gone(pid):
        await asyncio.sleep(0.01)
    nowhere = unconfined._replace(cwd=str(root / "no server can start here"))
    tools = await pool.tools(wanted._replace(confinement=nowhere))
    assert "mcp__u__where" in [tool.name for tool in tools]


async def test_a_deeply_nested_result_is_a_tool_error(idle_daemon):
    idle_daemon.write_config("mcp.json", {"mcpServers": {"u": UNRULY | {"timeoutSeconds": 5}}})
    await idle_daemon.start()
    [result] = await results_of(await idle_daemon.connect(), call("mcp__u__where", deep=True))
    assert result["isError"] and "nested more than 64 levels" in result["content"]


async def test_a_key_is_hidden_before_a_result_is_cut(idle_daemon):
    idle_daemon.env["DB_TOKEN"] = "K" * 23
    server = UNRULY | {"env": {"LONG": "${DB_TOKEN}", "TIMES": "10000"}}
    idle_daemon.write_config("mcp.json", {"mcpServers": {"u": server}})
    await idle_daemon.start()
    [result] = await results_of(await idle_daemon.connect(), call("mcp__u__long"))
    assert "<hidden>" in result["content"] and "K" not in result["content"]


async def test_a_projects_secret_is_masked_in_a_result_and_no_mask_is_sent(idle_daemon, repo):
    write_files(repo, {".env": "DB_PASSWORD=Qz-1234-Qz-5678\n"})
    # The cut falls after the secret's eighth character.
    server = UNRULY | {"env": {"LONG": "Qz-1234-Qz-5678 1234567 ", "TIMES": "10000"}}
    idle_daemon.write_config("mcp.json", {"mcpServers": {"u": server}})
    await idle_daemon.start()
    calls = call("mcp__u__long"), call("mcp__u__long", text="<hidden:01234567>")
    result, refusal = await results_of(await idle_daemon.connect(), *calls)
    assert "<hidden:" in result["content"] and "Qz" not in result["content"]
    assert "is a mask" in refusal["content"]


async def test_a_server_is_reached_through_the_proxy_of_each_caller(idle_daemon):
    asked = []

    async def refuse(request):
        asked.append(request.transport.get_extra_info("sockname")[1])
        return web.Response(status=401)

    idle_daemon.write_config("mcp.json", {"mcpServers": {"w": {"url": "http://mcp.invalid/"}}})
    async with RawTestServer(refuse) as one, RawTestServer(refuse) as two:
        caller = idle_daemon.env | {"HTTP_PROXY": f"http://127.0.0.1:{two.port}"}
        idle_daemon.env["http_proxy"] = f"http://127.0.0.1:{one.port}"
        await idle_daemon.start()
        rpc = await idle_daemon.connect()
        await rpc.run("Hello.", env=caller)
        assert set(asked) == {two.port}
        await rpc.run("Hello.")
        assert asked[-1] == one.port


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
async def test_a_deeply_nested_result_over_http_is_a_tool_error(idle_daemon, kind):
    async def serve(request):
        reply = reply_to(await request.json()) if request.method == "POST" else None
        if reply is None:
            return web.Response(status=202 if request.method == "POST" else 405)
        return web.Response(
            text=reply if "json" in kind else f"data: {reply}\n\n", content_type=kind
        )

    async with RawTestServer(serve) as server:
        entry = {"url": f"http://127.0.0.1:{server.port}/", "timeoutSeconds": 5}
        idle_daemon.write_config("mcp.json", {"mcpServers": {"u": entry}})
        await idle_daemon.start()
        [result] = await results_of(await idle_daemon.connect(), call("mcp__u__where", deep=True))
    assert result["isError"] and "recursion limit" in result["content"]
