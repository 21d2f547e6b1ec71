"""Commands in a real sandbox, reaching loopback servers through its proxy."""

import asyncio
import base64
import json
import os
import ssl
from functools import partial

import pytest
import trustme

from subagentd.policy.access import Grants
from subagentd.providers.addresses import proxy_for
from tests.support.cli import Cli
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.rules import rules
from tests.workspace.fixtures import fails, python, refused, sh, use

BOTH_WAYS = pytest.mark.parametrize("curl", ["curl -sSf", "curl -sSf --proxytunnel"])


@pytest.fixture(autouse=True)
def _curl():
    require("curl", "needs curl")


@BOTH_WAYS
async def test_an_allowed_host_is_reached_with_one_lookup(
    sandboxed, network, server, looked_up, folder, curl
):
    workspace = await sandboxed.open(options=network, allowed_hosts=("*.a.test", server.address))
    (folder / "sent").write_bytes(data := os.urandom(3_000_000))
    url = f"http://x.a.test:{server.port}/p?q=1"
    await sh(workspace, f"{curl} -H Expect: --data-binary @sent -o got {url}")
    assert (folder / "got").read_bytes() == data
    assert server.heads[0].startswith(f"POST /p?q=1 HTTP/1.1\r\nHost: x.a.test:{server.port}\r\n")
    assert looked_up == ["x.a.test"]


@BOTH_WAYS
async def test_another_host_is_named_and_never_looked_up(
    sandboxed, network, server, looked_up, curl
):
    workspace = await sandboxed.open(options=network, allowed_hosts=("a.test", server.address))
    result = await sh(workspace, f"{curl} http://b.test:{server.port} 2>&1 | cat")
    assert "403" in result and 'hosts: ["b.test"]' in result
    assert not looked_up and not server.heads
    assert await sh(workspace, "echo next") == "next\n"


@pytest.mark.parametrize("allowed", [("a.test",), ("*",), ("a.test", "127.0.0.1:1")])
async def test_a_name_at_a_private_address_needs_that_address(sandboxed, network, server, allowed):
    workspace = await sandboxed.open(options=network, allowed_hosts=allowed)
    result = await fails(workspace, f"curl -sSf http://a.test:{server.port}")
    assert f'hosts: ["{server.address}"]' in result and not server.heads


async def test_an_approval_lasts_one_command_in_the_same_sandbox(sandboxed, network, server):
    workspace = await sandboxed.open(options=network, allowed_hosts=(server.address,))
    url, asking = f"http://a.test:{server.port}", {"hosts": ["A.test"], "why": "docs"}
    await sh(workspace, "sleep 60 >/dev/null & echo $! > job; mkfifo ended")
    assert "said no" in await refused(workspace, "bash", command=f"curl {url}", **asking)
    sandboxed.person.agrees = True
    hold = f"(curl -sNp {url}/hold > held; echo > ended) >/dev/null 2>&1 &"
    command = f"{hold} until test -s held; do sleep .01; done; kill -0 $(cat job) && curl -s {url}"
    assert await use(workspace, "bash", command=command, **asking) == "page"
    assert sandboxed.person.asked[-1] == ("host a.test", command, "docs")
    sandboxed.person.granted = Grants(hosts=("*.test",))  # as a fetch of that address would give
    assert "not an allowed host" in await fails(workspace, f"cat ended; curl -sf {url}")
    sandboxed.person.granted = Grants(hosts=("a.test",))
    assert await sh(workspace, f"curl -s {url}") == "page"


@pytest.mark.parametrize("host", ["*", "*.a.test", "http://a.test", "a.test:0", "a b", "a.test\n"])
async def test_only_a_host_can_be_asked_for(sandboxed, host):
    workspace = await sandboxed.open()
    assert "is not a host" in await refused(workspace, "bash", command="true", hosts=[host])
    assert not sandboxed.person.asked


async def test_loopback_is_the_sandboxs_own_also_through_the_proxy(sandboxed, server):
    workspace = await sandboxed.open(allowed_hosts=("*",))
    assert "502" in await fails(workspace, f"curl -sSf --noproxy '' http://{server.address}")
    serve = python(
        f"import http.server as h; h.test(h.SimpleHTTPRequestHandler, port={server.port})"
    )
    await sh(workspace, f"echo own > f; {serve} >/dev/null 2>&1 &")
    url = f"http://{server.address}/f"
    command = f"until curl -sf {url}; do sleep .02; done; curl -sf --noproxy '' {url}"
    assert await sh(workspace, command) == "own\nown\n"
    assert not server.heads


@BOTH_WAYS
async def test_the_callers_proxy_is_used_behind_the_filter(sandboxed, network, server, curl):
    upstream = partial(proxy_for, env={"ALL_PROXY": f"http://me:p%40ss@{server.address}"})
    network = network._replace(upstream=upstream)
    workspace = await sandboxed.open(options=network, allowed_hosts=("a.invalid", "a.test"))
    assert await sh(workspace, f"{curl} http://a.invalid/x") == "page"
    assert server.heads[0].startswith(("GET http://a.invalid/x ", "CONNECT a.invalid:80 "))
    assert base64.b64encode(b"me:p@ss").decode() in server.heads[0]
    assert "not an allowed host" in await fails(workspace, f"{curl} http://b.invalid")
    assert "private address" in await fails(workspace, f"{curl} http://a.test")
    assert len(server.heads) == 1


@BOTH_WAYS
async def test_the_callers_proxy_can_be_behind_tls(
    sandboxed, network, server, root, monkeypatch, curl
):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    (authority := trustme.CA()).issue_cert("proxy.test").configure_cert(context)
    authority.cert_pem.write_to_path(root / "ca.pem")
    server.close()
    await server.start(context)
    network = network._replace(upstream=lambda _: f"https://proxy.test:{server.port}")
    workspace = await sandboxed.open(options=network, allowed_hosts=("a.invalid",))
    assert "502" in await fails(workspace, f"{curl} http://a.invalid")
    monkeypatch.setenv("SSL_CERT_FILE", str(root / "ca.pem"))
    assert await sh(workspace, f"{curl} http://a.invalid") == "page"


async def test_a_refusal_is_on_the_record_and_a_person_can_approve_the_host(stubbed_rpc, server):
    rpc, command = stubbed_rpc, f"curl -sf http://a.test:{server.port}"
    await rpc.call("settings.set", key="allowedHosts", value=[server.address])
    await rpc.call("events.subscribe")
    again = call("bash", command=command, hosts=["a.test"], why="docs")
    agent = await rpc.spawn(steps(call("bash", command=command), again))
    asked = (await rpc.event("approval_requested", agent))["data"]
    assert asked["host"] == "a.test"
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="once")
    notes = (await rpc.wait(agent))["notes"]
    assert "Denied: The sandbox refused a connection: a.test is not an allowed host." in notes
    assert (await rpc.tool_results(agent))[1]["content"] == "page"


async def test_a_proxy_with_a_password_comes_from_the_caller(stubbed_rpc, env, server):
    rpc = stubbed_rpc
    await rpc.call("settings.set", key="allowedHosts", value=["a.invalid"])
    script = steps(call("bash", command="curl -s http://a.invalid/; echo; env"))
    proxy = {"http_proxy": f"http://me:stand-in-password@{server.address}"}
    record = await rpc.run(script, env=env | proxy)
    [result] = await rpc.tool_results(record["id"])
    assert result["content"].startswith("page\n") and "Proxy-Authorization" in server.heads[0]
    assert "stand-in-password" not in json.dumps(await rpc.transcript(record["id"]))


@pytest.mark.parametrize(
    "sent",
    ["nonsense", "GET / HTTP/1.1\r\nHost: a", "CONNECT *:1 HTTP/1.1\r\nHost: a", "x" * 200_000],
    ids=["nonsense", "no host", "wildcard", "endless"],
)
async def test_a_bad_request_is_answered(sandboxed, folder, sent):
    workspace = await sandboxed.open()
    (folder / "sent").write_text(f"{sent}\r\n\r\n")
    command = "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; cat sent >&3; head -1 <&3"
    assert "400 Bad Request" in await sh(workspace, command)


@BOTH_WAYS
async def test_a_reader_that_stalls_holds_back_the_server(sandboxed, network, server, curl):
    workspace = await sandboxed.open(options=network, allowed_hosts=("a.test", server.address))
    await sh(
        workspace, f"{curl} -N http://a.test:{server.port}/hold | (read; echo > got; sleep 60) &"
    )
    await sh(workspace, "until test -s got; do sleep .01; done")
    [writer] = server.writers
    with pytest.raises(TimeoutError):
        for _ in range(100):
            writer.write(bytes(1 << 20))
            await asyncio.wait_for(writer.drain(), 0.3)


async def test_exec_has_the_hosts_that_the_agent_was_granted(stubbed_rpc, server, env, repo):
    rpc, cli = stubbed_rpc, Cli(env, repo)
    await rpc.call("settings.set", key="allowedHosts", value=[server.address])
    await rpc.call("events.subscribe")
    agent = await rpc.spawn(steps(call("bash", command="true", hosts=["a.test"])))
    asked = (await rpc.event("approval_requested", agent))["data"]
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="agent")
    await rpc.wait(agent)
    assert (await cli("exec", agent, "--", "curl", "-sf", f"a.test:{server.port}")).out == "page"
    other = await cli("exec", agent, "--", "curl", "-sf", f"b.test:{server.port}")
    assert "b.test is not an allowed host" in other.err


async def test_a_denied_domain_is_refused_and_cannot_be_asked_for(sandboxed, network, server):
    workspace = await sandboxed.open(
        options=network,
        allowed_hosts=("*", server.address),
        rules=rules(deny=["WebFetch(domain:a.test)"]),
    )
    said = await fails(workspace, f"curl -sSf http://a.test:{server.port}")
    assert "WebFetch(domain:a.test) in settings.json" in said and "To ask" not in said
    assert "forbids a.test" in await refused(workspace, "bash", command="true", hosts=["a.test"])
    assert not server.heads and not sandboxed.person.asked
