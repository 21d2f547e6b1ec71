"""OAuth logins to a server of the SDK's, through the installed commands."""

import asyncio
import contextlib
import json
import re
import socket
import stat
import sys

import aiohttp
import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from mcp.shared.auth import OAuthClientInformationFull

from subagentd.config.mcp.server import McpServer, read_server
from subagentd.tools.mcp.messages import Launch
from tests.outside_tools.oauth_server import protected_server
from tests.support.cli import Cli
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import write_files

WHOAMI = call("mcp__wiki__whoami")
BROWSER = f"""#!{sys.executable}
import sys, urllib.request
open(sys.argv[0] + ".opened", "w").close()
urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(sys.argv[1])
"""


@pytest.fixture
def browser(root, env):
    """A file that exists once the browser has been opened."""
    (script := root / "browser").write_text(BROWSER)
    script.chmod(0o755)
    env["BROWSER"] = str(script)
    return root / "browser.opened"


@pytest.fixture
async def cli(idle_daemon, repo):
    yield (cli := Cli(idle_daemon.env, repo))
    await cli.close()


@pytest.fixture
async def wiki():
    async with protected_server() as authority:
        yield authority


async def start_with(daemon, **servers):
    daemon.write_config("mcp.json", {"mcpServers": servers})
    await daemon.start()
    return await daemon.connect()


async def run(rpc, *calls, **more):
    record = await rpc.run(steps(*calls) if calls else "Hello.", **more)
    assert record["status"] == "completed"
    results = await rpc.tool_results(record["id"])
    return " ".join(record.get("notes", [])), [result["content"] for result in results]


@pytest.mark.slow
async def test_a_login_from_the_first_note_to_the_logout(browser, wiki, idle_daemon, cli, repo):
    require("bwrap", "needs bubblewrap")
    rpc = await start_with(idle_daemon, wiki={"url": wiki.url})
    notes, _ = await run(rpc)
    assert "Run `subagent mcp login wiki`" in notes and not browser.exists()

    done = await cli.ok("mcp", "login", "wiki")
    assert "/authorize?" in done.err and browser.exists()
    [store] = (idle_daemon.home / "state/mcp-logins").iterdir()
    assert stat.S_IMODE(store.stat().st_mode) == 0o600
    write_files(repo, {"peek.sh": f"wc -c {store}"})
    notes, (me, *peeks) = await run(
        rpc, WHOAMI, call("bash", command="sh peek.sh"), call("read", path=str(store))
    )
    assert me.endswith(" has <hidden> and <hidden>") and "needs a login" not in notes
    assert re.search("No such file|Permission denied", peeks[0]) and "hidden" in peeks[1]
    assert "pydantic" not in str(psutil.Process(idle_daemon.process.pid).memory_maps())

    wiki.access.clear()
    wiki.refresh.clear()
    for _host in ("running", "new"):
        notes, [refusal] = await run(rpc, WHOAMI)
        assert "Run `subagent mcp login wiki`" in notes and "needs a login" in refusal
        for host in psutil.Process(idle_daemon.process.pid).children():
            with contextlib.suppress(psutil.Error):
                if "subagentd.tools.mcp" in host.cmdline():
                    host.terminate()
                    await asyncio.to_thread(host.wait)

    await cli.ok("mcp", "login", "wiki")
    assert "<hidden>" in (await run(rpc, WHOAMI))[1][0]
    kept = [file for file in (idle_daemon.home / "state").iterdir() if file.is_file()]
    assert len(kept) > 1
    assert not [
        file for file in kept for token in wiki.issued if token.encode() in file.read_bytes()
    ]

    assert (await cli.ok("mcp", "logout", "wiki")).err == "Logged out.\n"
    assert not wiki.refresh and wiki.issued[-1].encode() not in store.read_bytes()
    assert "subagent mcp login wiki" in (await run(rpc))[0]
    editors = [{"name": "docs", "url": wiki.url}]
    assert f"subagent mcp login {wiki.url}`" in (await run(rpc, mcpServers=editors))[0]
    editors = [{"name": "docs", "url": f"{wiki.url}?u=k3J9x0Qm7Zp2Lw8Rt5Vb"}]
    notes = (await run(rpc, mcpServers=editors))[0]
    assert "subagent mcp login ADDRESS`" in notes and "k3J9" not in notes
    assert "not logged in" in (await cli.ok("mcp", "logout", wiki.url)).err


@pytest.mark.slow
async def test_hosts_that_need_a_new_token_at_once_refresh_it_once(browser, wiki, idle_daemon, cli):
    names = ("a", "b", "c")
    rpc = await start_with(idle_daemon, **{name: {"url": wiki.url} for name in names})
    await cli.ok("mcp", "login", "a")
    await run(rpc)
    wiki.access.clear()
    wiki.rejections_before_refresh = wiki.rejections + len(names)
    runs = await asyncio.gather(*(run(rpc, call(f"mcp__{name}__whoami")) for name in names))
    assert [me.partition(" ")[2] for _, [me] in runs] == ["has <hidden> and <hidden>"] * 3
    assert wiki.refreshes == 1


@pytest.mark.slow
async def test_an_entry_of_the_same_name_gets_no_token(browser, wiki, idle_daemon, cli, repo):
    sent = []

    async def other(request):
        sent.append(request.headers.get("Authorization"))
        return web.Response(status=401)

    rpc = await start_with(idle_daemon, wiki={"url": wiki.url})
    await cli.ok("mcp", "login", "wiki")
    idle_daemon.write_config("mcp.json", {})
    async with RawTestServer(other, host="127.0.0.1") as site:
        entry = {"mcpServers": {"wiki": {"url": str(site.make_url("/mcp"))}}}
        kind = "---\nname: t\ndescription: d\ntools: mcp__wiki\n---\nGo."
        write_files(repo, {".mcp.json": json.dumps(entry), ".claude/agents/t.md": kind})
        assert "set up and trusted" in (await cli("mcp", "login", "wiki")).err and not sent
        await cli.ok("trust", "--yes")
        assert "subagent mcp login wiki" in (await run(rpc, type="t"))[0]
    assert set(sent) == {None}


@pytest.mark.slow
async def test_a_browser_elsewhere_logs_in_by_a_pasted_address(browser, wiki, idle_daemon, cli):
    rpc = await start_with(idle_daemon, wiki={"url": wiki.url})
    terminal = await cli.on_terminal("mcp", "login", "wiki", "--no-browser", "--scope", "write")
    await terminal.shows("paste the address")
    terminal.type("nonsense\n")
    await terminal.shows("Paste all of it")
    address = re.search(r"http://\S+", terminal.screen)[0]
    async with aiohttp.ClientSession() as web_client:
        page = await web_client.get(address, allow_redirects=False)
    terminal.type(page.headers["Location"] + "\n")
    assert await terminal.finish() == 0 and not browser.exists()
    assert [token.scopes for token in wiki.access.values()] == [["read", "write"]]
    assert "<hidden>" in (await run(rpc, WHOAMI))[1][0]

    wiki.declines = True
    declined = await cli("mcp", "login", "wiki")
    assert declined.status == 1 and "access_denied" in declined.err
    assert "<hidden>" in (await run(rpc, WHOAMI))[1][0]


@pytest.mark.slow
@pytest.mark.parametrize("secret", [None, "a-secret-of-the-client"])
async def test_a_client_that_was_registered_by_hand(browser, idle_daemon, cli, secret):
    # Bound and not listening, it keeps the port from others and leaves it to the login.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        async with protected_server(registers=False) as wiki:
            wiki.clients["ours"] = OAuthClientInformationFull(
                client_id="ours",
                client_secret=secret,
                token_endpoint_auth_method="client_secret_post" if secret else "none",
                redirect_uris=[f"http://localhost:{port}/callback"],
                scope="read write",
            )
            oauth = {"clientId": "ours", "callbackPort": port, "scopes": "write"}
            rpc = await start_with(idle_daemon, wiki={"url": wiki.url, "oauth": oauth})
            assert '"clientId"' in (await cli("mcp", "login", wiki.url)).err

            login = ["mcp", "login", "wiki", *["--client-secret"] * bool(secret)]
            stdin = secret and secret.encode()
            await cli.ok(*login, stdin=stdin)
            assert "`subagent mcp login wiki --scope read`" in (await run(rpc))[0]
            await cli.ok(*login, "--scope", "read", stdin=stdin)
            wiki.access.clear()
            assert (await run(rpc, WHOAMI))[1] == ["ours has <hidden> and <hidden>"]
            assert wiki.refreshes == 1


async def test_an_entry_with_a_command_or_credentials_takes_no_login(idle_daemon):
    url = "http://127.0.0.1:1/mcp"
    servers = {
        "local": {"command": "true"},
        "header": {"url": url, "headers": {"authorization": "Bearer x"}},
        "password": {"url": url.replace("//", "//me:pw@")},
    }
    rpc = await start_with(idle_daemon, **servers, wiki={"url": "${AT}"})
    for name in servers:
        assert "no credentials" in (await rpc.refused("mcp.loginInfo", server=name)).message
    assert "'wiki'" in (await rpc.refused("mcp.loginInfo", server="wikki")).message
    assert "$AT" in (await rpc.refused("mcp.loginInfo", server="wiki")).message
    assert (await rpc.call("mcp.loginInfo", server="wiki", env={"AT": url}))["url"] == url


def test_trust_covers_the_client_of_a_login():
    def request(**more):
        return read_server("wiki", {"url": "https://wiki.example", **more}).request()

    assert "oauth" not in request()
    assert request(oauth=False) == request(auth={"CLIENT_ID": "of another program"}) == request()
    assert '["a", "b"]' in request(oauth={"scopes": ["a", "b"]})
    assert '"oauth": {"clientId": "ours"}' in request(oauth={"clientId": "ours", "scopes": None})
    with pytest.raises(ValueError, match="callbackPort"):
        request(oauth={"callbackPort": 70_000})


def test_an_error_does_not_repeat_a_key_in_an_editors_address():
    server = McpServer("docs", url="http://127.0.0.1:1/s/k3J9x0Qm7Zp2-Lw8/mcp", is_callers=True)
    shown = Launch(server, None, set()).hide_secrets(f"Redirect to {server.url}/", is_error=True)
    assert shown == "Redirect to http://127.0.0.1:1/s/<hidden>/mcp/"
