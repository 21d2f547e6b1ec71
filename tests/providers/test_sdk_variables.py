"""The variables that the official SDKs read, beside the usual key."""

import signal

import pytest

from subagent_protocol.errors import RpcError
from subagentd.config.models import ProviderEntry
from subagentd.providers.apis import APIS
from subagentd.providers.provider import MissingKey, Provider
from tests.bench.model_server import plain
from tests.support.model import HANG, call, steps
from tests.workflows.test_runs import save

GATEWAY = "http://127.0.0.1:1"


@pytest.fixture
def headers(root, keys):
    def sent(name, env, **entry):
        found = Provider(name, ProviderEntry(**entry), root, keys, frozenset()).model("m", env)
        given = {k.lower(): v for k, v in APIS[found.api].headers(found).items()}
        given.pop("anthropic-version", None)
        return given

    return sent


@pytest.mark.parametrize(
    ("name", "env", "expected"),
    [
        ("anthropic", {"ANTHROPIC_AUTH_TOKEN": "t", "ANTHROPIC_API_KEY": ""}, "Bearer t"),
        ("anthropic", {"ANTHROPIC_AUTH_TOKEN": "t", "ANTHROPIC_API_KEY": "k"}, "k"),
        ("anthropic", {"ANTHROPIC_CUSTOM_HEADERS": "Authorization: Basic a:b"}, "Basic a:b"),
        ("gemini", {"GOOGLE_API_KEY": "g"}, "Bearer g"),
        ("gemini", {"GOOGLE_API_KEY": "g", "GEMINI_API_KEY": "k"}, "Bearer k"),
    ],
)
def test_the_usual_key_comes_before_the_sdks_others(headers, name, env, expected):
    header = "authorization" if " " in expected else "x-api-key"
    assert headers(name, env) == {header: expected}


def test_headers_come_from_variables_unless_the_file_sets_them(headers):
    env = {"OPENAI_API_KEY": "k", "OPENAI_ORG_ID": "o", "OPENAI_PROJECT_ID": " "}
    env["OPENAI_CUSTOM_HEADERS"] = "A : 1\r\nno colon\n\nB: 2"
    expected = {"authorization": "Bearer k", "openai-organization": "o", "a": "1", "b": "own"}
    assert headers("openai", env, headers={"b": "own"}) == expected


@pytest.mark.parametrize("bad", ["hunter2 x: 1", "A: hunter2\x1b", '{"A": "hunter2"}'])
def test_a_bad_header_names_its_variable_and_not_its_value(headers, bad):
    with pytest.raises(RpcError, match="GROQ_CUSTOM_HEADERS") as caught:
        headers("groq", {"GROQ_API_KEY": "k", "GROQ_CUSTOM_HEADERS": bad})
    assert "hunter2" not in caught.value.message


def test_they_go_only_to_the_address_that_they_were_set_for(headers):
    env = {"ANTHROPIC_BASE_URL": GATEWAY, "ANTHROPIC_AUTH_TOKEN": "t"}
    env["ANTHROPIC_CUSTOM_HEADERS"] = "A: 1"
    bearer, elsewhere = {"authorization": "Bearer t"}, "http://127.0.0.1:2"
    assert headers("anthropic", env, base_url=f"{GATEWAY}/v1") == bearer | {"a": "1"}
    assert headers("anthropic", env | {"CLAUDE_CODE_USE_VERTEX": "1"}) == bearer
    named = "$ANTHROPIC_AUTH_TOKEN"
    assert headers("anthropic", env, base_url=elsewhere, api_key=named) == bearer
    with pytest.raises(RpcError, match="was set for another address") as caught:
        headers("anthropic", env, base_url=elsewhere)
    assert not isinstance(caught.value, MissingKey)  # which would pass on to another provider
    cloud = env | {"AWS_REGION": "r", "AWS_BEARER_TOKEN_BEDROCK": "b"}
    assert headers("bedrock", cloud) == {"x-api-key": "b"}
    assert headers("bedrock", cloud | {"CLAUDE_CODE_USE_BEDROCK": "1"})["a"] == "1"


async def test_they_are_neither_stored_nor_shown_and_must_come_again(daemon, rpc, model):
    await rpc.allow_commands()
    await rpc.call("auth.set", provider="openai", key="saved")
    route = {"OPENAI_BASE_URL": model.url}
    secret = {"OPENAI_ORG_ID": "org-hunter2", "OPENAI_CUSTOM_HEADERS": "X-Team: team-hunter2"}
    env = daemon.env | route | secret | {"IDENTITY_HEADER": "azure-hunter2"}
    refusal = {"status": 400, "body": "no org-hunter2 in team-hunter2"}
    prompt = steps(call("bash", command="env"), HANG | {"times": 1})
    agent = await rpc.spawn(prompt, model="openai/mock", env=env)
    await model.requested(2)
    model.script.append(refusal)
    rpc = await daemon.restart(signal.SIGTERM)
    await rpc.call("auth.offer", env=route)
    await rpc.call("auth.offer", env=route | secret)
    assert (await rpc.wait(agent))["error"].endswith("no <hidden> in <hidden>")
    sent = [(each["openai-organization"], each["x-team"]) for each in model.headers]
    assert sent == [("org-hunter2", "team-hunter2")] * 3
    assert "OPENAI_BASE_URL" in str(await rpc.tool_results(agent))
    files = [path for path in daemon.home.rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


async def test_a_schedule_refuses_what_it_would_have_to_go_without(daemon, rpc, model):
    await rpc.call("auth.set", provider="openai", key="saved")
    env = daemon.env | {"OPENAI_BASE_URL": model.url, "OPENAI_ORG_ID": "org"}
    spawn = {"prompt": "hi", "cwd": str(rpc.repo), "model": "openai/mock", "env": env}
    refusal = await rpc.refused("schedules.add", everySeconds=3600, spawn=spawn)
    assert "cannot use $OPENAI_ORG_ID" in refusal.message
    save(daemon.home / "workflows", steps={"a": {"prompt": "hi", "model": "openai/mock"}})
    workflow = {"name": "w", "cwd": str(rpc.repo), "env": env}
    refusal = await rpc.refused("schedules.add", everySeconds=3600, workflow=workflow)
    assert "cannot use $OPENAI_ORG_ID" in refusal.message


async def test_a_google_key_that_is_for_something_else_is_not_geminis(
    resolver, model, keys, headers
):
    blocked = "Requests to this API generativelanguage.googleapis.com method List are blocked."
    said = {"maps": blocked, "leaked": "Your API key was reported as leaked."}

    def control(method, path, *_):
        if why := said.get(path.split("/")[1]):
            return plain(403, {"error": {"message": why}})
        return plain(200, {"data": [{"id": "mock"}]})

    model.control, root = control, model.url.removesuffix("/v1")
    resolve = await resolver({"providers": {"gemini": {}}})
    env = {"GOOGLE_API_KEY": "g", "GROQ_API_KEY": "k", "GOOGLE_GEMINI_BASE_URL": f"{root}/maps"}
    env["GROQ_BASE_URL"] = model.url
    assert (await resolve(**env)).provider == "groq"
    with pytest.raises(MissingKey, match="are blocked"):
        await resolve("gemini/flash", **env)
    for meant in ({"GEMINI_API_KEY": "k"}, {"GOOGLE_GEMINI_BASE_URL": f"{root}/leaked"}):
        with pytest.raises(RpcError, match="HTTP 403"):
            await resolve(**env | meant)
    with pytest.raises(MissingKey):
        headers("gemini", {"GOOGLE_API_KEY": "g", "GOOGLE_GENAI_USE_VERTEXAI": "True"})
    await keys.set("gemini", "saved")
    assert headers("gemini", {"GOOGLE_API_KEY": "g"}) == {"authorization": "Bearer saved"}


@pytest.mark.parametrize("was_set", [False, True])
async def test_a_restart_from_another_shell_changes_no_account(daemon, rpc, model, was_set):
    await rpc.call("auth.set", provider="openai", key="saved")
    daemon.env["OPENAI_BASE_URL"] = model.url
    daemon.env["OPENAI_ORG_ID"] = "own" * was_set
    rpc = await daemon.restart()
    agent = await rpc.spawn(steps(HANG | {"times": 1}), model="openai/mock", env=daemon.env)
    await model.requested(1)
    own = dict(daemon.env)
    del daemon.env["OPENAI_ORG_ID"]
    daemon.env["OPENAI_PROJECT_ID"] = "another"
    rpc = await daemon.restart()
    await rpc.call("auth.offer", env=daemon.env)
    await rpc.call("auth.offer", env=own)
    assert (await rpc.wait(agent))["status"] == "completed"
    sent = [(each.get("openai-organization"), each.get("openai-project")) for each in model.headers]
    assert sent == [("own" if was_set else None, None)] * 2
