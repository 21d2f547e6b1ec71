"""web_fetch, on servers that the tests start. Every name resolves to loopback, by a stub."""

import asyncio
import contextlib
import gzip
from types import SimpleNamespace

import pytest

from subagentd.policy.access import Denied, Grants
from subagentd.policy.addresses import private_among
from subagentd.policy.env_files import ProjectSecrets
from subagentd.tools.base import ToolContext, ToolError
from subagentd.tools.web.fetch import web_fetch_tool
from tests.support.model import call, steps
from tests.support.repo import write_files
from tests.support.rules import rules


class Site:
    def __init__(self):
        self.pages, self.connections = {}, 0

    def page(self, path, body=b"", status=200, **headers):
        lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
        self.pages[path] = f"HTTP/1.1 {status} X\r\n{''.join(lines)}\r\n".encode() + body
        return f"http://127.0.0.1:{self.port}{path}"

    async def serve(self, reader, writer):
        self.connections += 1
        with contextlib.closing(writer):
            path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            writer.write(self.pages.get(path) or await reader.read())


@contextlib.asynccontextmanager
async def serving():
    site = Site()
    async with await asyncio.start_server(site.serve, "127.0.0.1", 0) as server:
        site.port = server.sockets[0].getsockname()[1]
        yield site


@pytest.fixture
async def site():
    async with serving() as site:
        yield site


class Fetcher:
    """Stands in for the person, the resolver and the workspace."""

    def __init__(self, agrees=lambda host: True, network=False, seconds=30, allowed=(), rules=()):
        self.access = SimpleNamespace(network=network, allowed_hosts=allowed, rules=rules)
        self.notes = []
        self.secrets = ProjectSecrets((), {})
        self.asked, self.looked_up, self._agrees = [], [], agrees
        self._tool = web_fetch_tool(self._resolve, seconds)

    async def approve_fetch(self, url, host, *, is_private):
        self.asked.append((host, is_private))
        if not self._agrees(host):
            raise Denied("The user refused.")

    async def approve_rule(self, rule_or_reason, call):
        await self.approve_fetch(call, "rule", is_private=False)

    def note(self, text, once):
        self.notes.append(text)

    def grants(self):
        return Grants()

    async def _resolve(self, host):
        self.looked_up.append(host)
        return ["127.0.0.1"]

    async def get(self, url, **more):
        return await self._tool.run(
            {"url": url, **more}, ToolContext("agent", "call", self, self, None)
        )

    async def refusal(self, url):
        with pytest.raises(ToolError) as caught:
            await self.get(url)
        return str(caught.value)


async def test_a_token_is_masked_before_a_page_or_an_error_is_cut(site):
    token = b" ghp_q7Zr2Lm9Xw4Tb8Kc1Vn6Hs3Jd5Fg0PyAeUiO"
    site.page("/a", b"." * 49_980 + token, Content_Type="text/plain")
    site.page("/b", b"." * 980 + token, status=500, Content_Type="text/plain")
    fetcher, base = Fetcher(), f"http://docs.test:{site.port}"
    assert "<hidden:" in await fetcher.get(f"{base}/a")
    assert (await fetcher.refusal(f"{base}/b")).endswith("." * 980)


async def test_a_page_comes_as_markdown_from_the_address_that_was_checked(site):
    html = "<script>x()</script><form><h1>Café</h1><p>See <a href='/b'>this</a>.<svg></svg></form>"
    site.page("/a", html.encode("latin-1"), Content_Type="text/html; charset=iso-8859-1")
    site.page("/", status=302, Location="/a")
    fetcher, base = Fetcher(), f"http://docs.test:{site.port}"
    text = await fetcher.get(base, prompt="What is it?")
    assert text == f"[Redirected to {base}/a]\n\n# Café\n\nSee [this]({base}/b).\n"
    assert fetcher.asked == [("docs.test", False), (f"docs.test:{site.port} at 127.0.0.1", True)]


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("<meta charset=koi8-r>Привет, мир".encode("koi8-r"), "text/html"),
        ("Привет, мир".encode(), "text/html; charset=no-such-thing"),
        ("Привет, мир".encode(), "text/plain"),
        ("Привет, мир".encode("utf-16"), "text/plain"),
        ("Привет, мир".encode("utf-8-sig"), "text/plain; charset=iso-8859-1"),
    ],
)
async def test_a_page_is_read_in_its_own_charset(site, body, content_type):
    url = site.page("/", body, Content_Type=content_type)
    assert (await Fetcher().get(url)).strip() == "Привет, мир"


async def test_nothing_is_sent_without_consent_and_the_grant_covers_nothing_private(site):
    url, named = site.page("/", b"hello"), f"http://docs.test:{site.port}/"
    refusing = Fetcher(lambda host: False)
    assert "refused" in await refusing.refusal(named)
    assert refusing.looked_up == []
    granted = Fetcher(lambda host: False, network=True)
    for each in (url, named):
        assert "refused" in await granted.refusal(each)
    assert ([private for _, private in granted.asked], site.connections) == ([True, True], 0)


async def test_an_allowed_host_needs_no_consent_but_its_private_address_does(site):
    site.page("/", b"hello")
    url, address = f"http://docs.test:{site.port}/", f"127.0.0.1:{site.port}"
    named = Fetcher(lambda host: False, allowed=("*.test",))
    assert "refused" in await named.refusal(url)
    assert [private for _, private in named.asked] == [True]
    both = Fetcher(lambda host: False, allowed=("*.test", address))
    assert (await both.get(url), both.asked) == ("hello", [])


async def test_a_redirect_to_another_host_or_port_needs_its_own_consent(site):
    async with serving() as other:
        fetcher = Fetcher(lambda host: host == f"127.0.0.1:{site.port}")
        for target in (other.page("/"), f"http://other.test:{other.port}/"):
            assert "refused" in await fetcher.refusal(site.page("/", status=301, Location=target))
        assert (other.connections, fetcher.looked_up) == (0, [])


def test_addresses_are_told_apart_in_every_spelling():
    private = ["10.0.0.1", "100.64.0.1", "127.0.0.2", "::1", "fd12::1", "::ffff:192.168.0.1"]
    private += ["64:ff9b::a00:1", "2002:a00:1::", "::7f00:1", "fec0::1"]
    assert private_among([*private, "11.0.0.1", "64:ff9b::b00:1", "2a00::1"]) == sorted(private)
    for barred in ("169.254.7.7", "::ffff:169.254.7.7", "fe80::7", "0.0.0.0", "::", "224.0.0.7"):
        with pytest.raises(Denied, match="never fetched"):
            private_among(["11.0.0.1", barred])


async def test_a_long_page_is_bounded_and_can_be_read_on_without_a_second_request(site):
    url = site.page("/", gzip.compress(b"a" * 20_000_000, 1), Content_Encoding="gzip")
    fetcher = Fetcher()
    first = await fetcher.get(url)
    assert len(first) < 50_100 and first.endswith("Continue with offset=50000.]")
    last = await fetcher.get(url, offset=4_999_998)
    assert (last[:5], "first 5,000,000 bytes" in last, site.connections) == ("aa\n\n[", True, 1)


async def test_what_cannot_be_fetched_is_an_error_that_says_why(site):
    cases = {
        site.page("/gone", b"Try /new.", 404): "status 404.\nTry /new.",
        site.page("/zip", b"PK\0\0", Content_Type="application/zip"): "application/zip",
        site.page("/loop", status=302, Location="/loop"): "10 redirects",
        site.page("/ftp", status=302, Location=f"ftp://127.0.0.1:{site.port}"): "not a valid",
        f"http://me:secret@127.0.0.1:{site.port}/": "password",
    }
    for url, cause in cases.items():
        assert cause in await Fetcher().refusal(url)
    assert "0.05 s" in await Fetcher(seconds=0.05).refusal(f"http://127.0.0.1:{site.port}/silent")


async def test_always_covers_one_host_for_good_and_not_the_whole_network(daemon, rpc, repo, site):
    write_files(repo, {".pi/agents/web.md": "---\ntools: WebFetch, Bash\n---\nRead.\n"})
    await rpc.call("events.subscribe")
    async with serving() as other:
        urls = [site.page("/a", b"one"), site.page("/b", b"two"), other.page("/")]
        shell = call("bash", command="true", needs="network")
        agent = await rpc.spawn(steps(*(call("web_fetch", url=u) for u in urls), shell), type="web")
        hosts = []
        for count, decision in enumerate(("agent", "deny", "deny"), 1):
            asked = (await rpc.event("approval_requested", count=count))["data"]
            hosts.append(asked.get("host"))
            await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision=decision)
        await rpc.wait(agent)
    assert hosts == [f"127.0.0.1:{site.port}", f"127.0.0.1:{other.port}", None]
    assert [result["content"] for result in await rpc.tool_results(agent)][:2] == ["one", "two"]
    assert other.connections == 0

    rpc = await daemon.restart()
    await rpc.call("settings.set", key="approvalTimeoutSeconds", value=1)
    await rpc.call("agents.resume", id=agent, prompt=steps(call("web_fetch", url=urls[0])))
    await rpc.wait(agent)
    assert (await rpc.tool_results(agent))[-1]["content"] == "one"


async def test_yes_opens_no_private_address_but_a_grant_for_the_project_does(rpc, repo, site):
    write_files(repo, {".pi/agents/web.md": "---\ntools: WebFetch\n---\nRead.\n"})
    await rpc.call("events.subscribe")
    script = steps(call("web_fetch", url=site.page("/", b"inside")))
    record = await rpc.run(script, type="web", approveAll=True)
    assert (await rpc.tool_results(record["id"]))[0]["content"].startswith("Not run")
    assert any(f"127.0.0.1:{site.port}" in note for note in record["notes"])
    assert (site.connections, rpc.seen("approval_requested")) == (0, [])

    await rpc.spawn(script, type="web")
    asked = (await rpc.event("approval_requested"))["data"]
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="project")
    record = await rpc.run(script, type="web", approveAll=True)
    assert (await rpc.tool_results(record["id"]))[0]["content"] == "inside"


async def test_rules_hold_after_a_redirect_and_before_a_lookup(site):
    site.page("/", status=302, Location=(there := f"http://b.test:{site.port}/a"))
    start, named = f"http://a.test:{site.port}", ["WebFetch(domain:b.test)"]
    opened = {"network": True, "allowed": ("*", f"127.0.0.1:{site.port}")}
    denying = Fetcher(**opened, rules=rules(allow=["WebFetch"], deny=named))
    assert "WebFetch(domain:b.test) in settings.json forbids" in await denying.refusal(start)
    asking = Fetcher(lambda _: False, **opened, rules=rules(allow=["WebFetch"], ask=named))
    assert await asking.refusal(start) == "The user refused."
    assert denying.looked_up == asking.looked_up == ["a.test"]
    assert there in denying.notes[0] and asking.asked == [("rule", False)]


async def test_an_allow_rule_spares_the_approval_of_a_name_but_not_of_a_private_address(site):
    fetcher = Fetcher(lambda _: False, rules=rules(allow=["WebFetch"]))
    for host in ("a.test", "127.0.0.1"):
        await fetcher.refusal(f"http://{host}:{site.port}")
    assert [is_private for _, is_private in fetcher.asked] == [True, True]
