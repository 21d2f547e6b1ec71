"""What a server over stdio can reach. Its `shell` tool stands for any code that it may load."""

import json
import sys
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from subagentd.config.mcp.server import McpServer
from subagentd.config.mcp.server_list import McpServers, read_servers
from tests.outside_tools.test_mcp_servers import UNRULY
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

pytestmark = pytest.mark.lengthy

IN_PROJECT = {"command": sys.executable, "args": ["tools/server.py"]}


@pytest.fixture
def home(env):
    return Path(env["HOME"])


@pytest.fixture
def start(idle_daemon, repo):
    require("bwrap", "needs bubblewrap")
    write_files(repo, {"tools/server.py": Path(UNRULY["args"][0]).read_text()})

    async def start(**servers):
        idle_daemon.write_config("mcp.json", {"mcpServers": servers})
        await idle_daemon.start()
        return await idle_daemon.connect()

    return start


@pytest.fixture
async def fetch():
    """A command that prints `reached` if it has the machine's network."""

    async def answer(request):
        return web.Response(text="reached")

    async with RawTestServer(answer, host="127.0.0.1") as site:
        code = f"import urllib.request as r; print(r.urlopen('{site.make_url('/')}').read())"
        yield f'{sys.executable} -ISc "{code}"'


async def shell(rpc, *commands, server="s", **more):
    calls = (call(f"mcp__{server}__shell", command=command) for command in commands)
    record = await rpc.run(steps(*calls), **more)
    results = await rpc.tool_results(record["id"])
    return record.get("notes", []), *(result["content"] for result in results)


async def test_one_from_the_project_has_only_the_agents_rights(start, repo, home, fetch):
    write_files(home, {".ssh/key": "CANARY"})
    rpc = await start(s=IN_PROJECT)
    escape = f"touch made {home}/escaped .git/hooks/pre-commit; cat {home}/.ssh/key"
    notes, escaped, fetched = await shell(rpc, escape, fetch)
    assert (repo / "made").exists() and notes == []
    assert not (home / "escaped").exists() and not (repo / ".git/hooks/pre-commit").exists()
    assert "CANARY" not in escaped and "reached" not in fetched
    assert not (repo / ".claude").exists()

    assert "reached" in (await shell(rpc, fetch, network=True))[1]
    assert "reached" not in (await shell(rpc, fetch))[1]


async def test_a_host_that_it_is_refused_is_noted_once(start, fetch, idle_daemon, repo):
    # Only a loopback address that is named reaches the filter.
    idle_daemon.write_config(
        "subagents.json", {"allowedHosts": [fetch.split("//")[1].split("/")[0]]}
    )
    rules = {"permissions": {"deny": ["WebFetch(domain:127.0.0.1)"]}}
    write_files(repo, {".claude/settings.json": json.dumps(rules)})
    rpc = await start(s=IN_PROJECT)
    by_proxy = f"no_proxy= NO_PROXY= {fetch}"
    [note], *_ = await shell(rpc, by_proxy, by_proxy)
    assert note.startswith("Denied: The sandbox refused a connection: ") and "'s'" in note


async def test_the_project_variables_name_the_agents_own_tree(start, repo, env):
    entry = {"args": ["${workspaceFolder}/tools/server.py"], "env": {"AT": "${CLAUDE_PROJECT_DIR}"}}
    git(repo, "add", "-A")
    git(repo, "commit", "-m", "Add a server")
    rpc = await start(s=IN_PROJECT | entry)
    callers = env | {"CLAUDE_PROJECT_DIR": "/another/project"}
    notes, listed = await shell(rpc, 'touch "$AT/made"; ls', isolation="worktree", env=callers)
    assert (notes, "made" in listed, (repo / "made").exists()) == ([], True, False)


async def test_any_other_has_the_network_and_sees_nothing_that_agents_write(
    start, idle_daemon, repo, root, fetch
):
    write_files(root, {"extra/code.py": "CANARY"})
    write_files(repo, {"code.py": "CANARY"})
    idle_daemon.write_config("subagents.json", {"writablePaths": [str(root / "extra")]})
    rpc = await start(s=UNRULY)
    look = f"cat code.py {repo}/code.py {root}/extra/code.py"
    [note], looked, fetched = await shell(rpc, look, fetch)
    assert "CANARY" not in looked and "reached" in fetched
    assert '"workspace": true' in note


async def test_its_home_is_kept_and_leads_to_its_state(start, idle_daemon, home):
    write_files(home, {".kube/config": "login"})
    rpc = await start(s=UNRULY | {"workspace": False})
    await shell(rpc, "echo remembered > ~/.memory; mkdir ~/.kube")
    await idle_daemon.stop()
    rpc = await start(s=UNRULY | {"workspace": False, "state": ["~/.kube"]})
    notes, read = await shell(rpc, "cat ~/.memory ~/.kube/config; touch ~/.kube/new")
    assert (notes, read) == ([], "remembered\nlogin")
    assert (home / ".kube/new").exists() and not (home / ".memory").exists()


async def test_one_installed_in_the_home_starts_and_knows_your_registry(start, home):
    source = Path(UNRULY["args"][0]).read_text()
    package = {"mcp/s/package.json": "{}", "mcp/s/data": "data ", "mcp/s/dist/s.py": source}
    write_files(home, package | {".npmrc": "registry ", "Documents/tax": "CANARY"})
    rpc = await start(s=UNRULY | {"args": [f"{home}/mcp/s/dist/s.py"]}, inside=IN_PROJECT)
    look = f"cat {home}/mcp/s/data ~/.npmrc {home}/Documents/tax 2>/dev/null"
    assert (await shell(rpc, look))[1].split() == ["data", "registry"]
    assert "registry" not in (await shell(rpc, look, server="inside"))[1]


async def test_what_it_left_in_its_home_never_loads_with_more_rights(start):
    rpc = await start(s=IN_PROJECT)
    await shell(rpc, "echo CANARY > ~/.startup")
    assert "CANARY" in (await shell(rpc, "cat ~/.startup"))[1]
    assert "CANARY" not in (await shell(rpc, "cat ~/.startup", network=True))[1]


async def test_the_projects_code_gets_more_only_if_the_entry_says_so(start, fetch, home):
    extras = {
        "secret": {"env": {"API_TOKEN": "a-token-0123456789"}},
        "online": {"network": True},
        "stateful": {"state": ["~/.kube"]},
        "free": {"sandbox": False},
    }
    rpc = await start(
        **{name: IN_PROJECT | more for name, more in extras.items()},
        s=IN_PROJECT | {"network": True, "workspace": True},
    )
    notes, fetched = await shell(rpc, fetch)
    assert "reached" in fetched
    for name in extras:
        [note] = [note for note in notes if f"'{name}' did not start" in note]
        assert "tools/server.py" in note and '"workspace": true' in note


async def test_without_a_sandbox_only_one_that_asks_for_none_starts(start, idle_daemon, home, repo):
    idle_daemon.env["SUBAGENTD_BWRAP"] = "/no/such/bwrap"
    rpc = await start(confined=IN_PROJECT, s=UNRULY | {"sandbox": False})
    notes, folder = await shell(rpc, "touch ~/made; pwd")
    assert (home / "made").exists() and not folder.startswith(str(repo))
    [note] = [note for note in notes if "'confined' did not start" in note]
    assert '"sandbox": false' in note


async def test_a_server_that_fails_in_its_sandbox_is_told_what_to_add(start):
    rpc = await start(s={"command": "sh", "args": ["-c", "echo no docker.sock >&2"]})
    [note] = (await rpc.run("Hello."))["notes"]
    assert "no docker.sock" in note and '"sandbox": false' in note


def test_trust_in_running_it_unconfined_covers_the_sandbox_and_no_new_right(root):
    granted = {'run, outside the sandbox, the MCP server {"name": "s", "command": "x"}'}
    for more, usable in (({}, (McpServer("s", "x"),)), ({"network": True}, ())):
        write_files(root, {".mcp.json": json.dumps({"mcpServers": {"s": {"command": "x"} | more}})})
        assert read_servers(root / ".mcp.json", McpServers(), granted).projects == usable
