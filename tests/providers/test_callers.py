"""What one caller's requests leave behind does not reach another's."""

import asyncio
import ssl

import pytest
import trustme

from subagent_protocol.errors import RpcError
from subagentd.providers import certificates
from tests.bench.model_server import plain
from tests.providers.support import Chat, user
from tests.support.model import ScriptedModel


@pytest.fixture
async def secure(model, root):
    """The scripted model's address behind TLS, with its authority in ca.pem."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(root / "ca.pem")
    server = await asyncio.start_server(model.serve, "127.0.0.1", 0, ssl=context)
    yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    server.close()


async def test_certificates_come_from_the_caller_alone(chat, secure, model, root, monkeypatch):
    trusting = {"SSL_CERT_FILE": str(root / "ca.pem")}
    monkeypatch.setenv("SSL_CERT_FILE", trusting["SSL_CERT_FILE"])
    assert (await (await chat(baseUrl=secure, env=trusting)).turn()).text == "DONE"
    assert "certificate" in await (await chat(baseUrl=secure)).error()
    assert len(model.bodies) == 1


async def test_a_certificate_file_is_named_if_it_is_missing_and_read_once_it_is_there(
    chat, secure, root
):
    talk = await chat(baseUrl=secure, env={"SSL_CERT_FILE": str(root / "later.pem")})
    assert "$SSL_CERT_FILE" in await talk.error()
    trustme.CA().cert_pem.write_to_path(root / "later.pem")
    assert "certificate verify failed" in await talk.error()
    (root / "ca.pem").rename(root / "later.pem")
    assert (await talk.turn()).text == "DONE"


@pytest.mark.parametrize("name", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
async def test_other_programs_variables_add_authorities(chat, secure, root, name):
    trustme.CA().cert_pem.write_to_path(root / "other.pem")
    for first, second in (("other", "ca"), ("ca", "other"), ("ca", "missing")):
        env = {"SSL_CERT_FILE": f"{root}/{first}.pem", name: f"{root}/{second}.pem"}
        assert (await (await chat(baseUrl=secure, env=env)).turn()).text == "DONE"


@pytest.mark.parametrize("has_keychain", [False, True])
async def test_the_systems_authorities_count_unless_the_caller_replaces_them(
    chat, secure, root, monkeypatch, has_keychain
):
    monkeypatch.setattr(certificates, "HAS_KEYCHAIN", has_keychain)
    monkeypatch.setattr(certificates, "SYSTEM_BUNDLES", (f"{root}/none", f"{root}/ca.pem"))
    assert (await (await chat(baseUrl=secure)).turn()).text == "DONE"
    trustme.CA().cert_pem.write_to_path(root / "other.pem")
    replaced = await chat(baseUrl=secure, env={"SSL_CERT_FILE": f"{root}/other.pem"})
    assert "SSL_CERT_FILE can name" in await replaced.error()


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(("login", "said"), [("", "wants a"), ("me:hunter2@", "refused its")])
async def test_a_proxy_that_wants_a_login_says_so_at_once(chat, model, scheme, login, said):
    model.control = lambda *_: plain(407, "<html>Denied</html>")
    address = f"127.0.0.1:{model.port}"
    talk = await chat(baseUrl=f"{scheme}://model.invalid/v1", env={"all_proxy": login + address})
    error = await talk.error()
    assert f"the proxy at {address} {said} login (HTTP 407). Set {scheme}_proxy" in error
    assert "hunter2" not in error and talk.retries == []


async def test_a_list_of_models_is_not_shown_to_a_caller_who_distrusts_its_server(
    resolver, secure, model, root
):
    resolve = await resolver(model.config(baseUrl=secure, models=[]))
    assert (await resolve(SSL_CERT_FILE=str(root / "ca.pem"))).provider == "mock"
    with pytest.raises(RpcError, match="certificate"):
        await resolve()


async def test_one_keys_rate_limit_neither_holds_another_nor_is_told_to_it(chat):
    step = {"status": 429, "retry_after": 0.2, "body": "org-one is over its limit"}
    await (await chat(step, apiKey="$K", env={"K": "one"}, retries=0)).error()
    other = await chat(apiKey="$K", env={"K": "two"})
    await other.turn()
    assert other.retries == []


async def test_options_are_learned_for_one_key(chat, model):
    refusal = {"status": 400, "body": "unknown field stream_options", "times": 1}
    for script, key in (([refusal], "one"), ([], "one"), ([], "two")):
        await (await chat(*script, apiKey="$K", env={"K": key})).turn()
    assert ["stream_options" in body for body in model.requests] == [True, False, False, True]


async def test_a_connection_through_one_callers_proxy_is_not_lent(resolver, client, model):
    entry = {"baseUrl": "http://model.invalid/v1", "models": [{"id": "m", "contextWindow": 9}]}
    resolve = await resolver({"providers": {"p": entry}})
    async with ScriptedModel() as proxy:
        for login in ("one:1", "one:1", "two:2"):
            resolved = await resolve("p/m", http_proxy=f"{login}@127.0.0.1:{proxy.port}")
            talk = Chat(client.open(resolved, "", (), None))
            talk.add(user("hi"))
            assert "no route" in await talk.error()
        assert len(proxy.connections) == 2
