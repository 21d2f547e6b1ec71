"""The official SDKs as the reference for addresses, logins and the naming of a model.

Neither side's request leaves the machine: theirs ends in a stub, and ours is sent to loopback.
"""

import json
import os
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from subagentd.config.models import ProviderEntry
from subagentd.providers.apis import APIS
from subagentd.providers.provider import Provider
from tests.providers.support import Chat, user

pytestmark = pytest.mark.slow

AWS = {"AWS_REGION": "us-east-2", "AWS_BEARER_TOKEN_BEDROCK": "k"}
GOOGLE = {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "us-central1"}
FOUNDRY = {"ANTHROPIC_FOUNDRY_RESOURCE": "r", "ANTHROPIC_FOUNDRY_API_KEY": "k"}
AZURE = {"AZURE_OPENAI_ENDPOINT": "https://r.openai.azure.com/", "AZURE_OPENAI_API_KEY": "k"}
CASES = [
    ("anthropic/claude", {"ANTHROPIC_AUTH_TOKEN": "k", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: a:b"}),
    ("openai/gpt", {"OPENAI_API_KEY": "k", "OPENAI_ORG_ID": "o", "OPENAI_PROJECT_ID": "p"}),
    ("azure/claude", FOUNDRY),
    ("azure/deployed", AZURE),
    ("bedrock/anthropic.claude", AWS),
    ("bedrock/openai.gpt", AWS),
    ("bedrock/global.openai.gpt", AWS),
    ("vertex/gpt-6", GOOGLE),
    *[
        ("vertex/claude@2027", {"ANTHROPIC_VERTEX_PROJECT_ID": "p", "CLOUD_ML_REGION": region})
        for region in ("global", "eu", "us-east5")
    ],
]
COMPARED = ("authorization", "x-api-key", "x-team", "openai-organization", "openai-project")


def sdk_request(name):
    import anthropic
    import httpx2
    import openai
    from openai.providers import bedrock, vertex

    seen = []
    stub = httpx2.MockTransport(lambda request: seen.append(request) or httpx2.Response(200))
    make, options = {
        "anthropic/claude": lambda: (anthropic.Anthropic, {}),
        "openai/gpt": lambda: (openai.OpenAI, {}),
        "azure/claude": lambda: (anthropic.AnthropicFoundry, {}),
        "azure/deployed": lambda: (
            openai.OpenAI,
            {"api_key": "k", "base_url": "https://r.openai.azure.com/openai/v1/"},
        ),
        "bedrock/anthropic.claude": lambda: (anthropic.AnthropicBedrockMantle, {}),
        "bedrock/openai.gpt": lambda: (openai.OpenAI, {"provider": bedrock()}),
        "bedrock/global.openai.gpt": lambda: (
            openai.OpenAI,
            {"provider": bedrock(endpoint="runtime")},
        ),
        "vertex/gpt-6": lambda: (openai.OpenAI, {"provider": vertex(token_provider=lambda: "k")}),
        "vertex/claude@2027": lambda: (anthropic.AnthropicVertex, {"access_token": "k"}),
    }[name]()
    sdk, model_id = make(http_client=httpx2.Client(transport=stub), **options), name.split("/")[1]
    if "claude" in name:
        sdk.messages.create(model=model_id, max_tokens=1, messages=[], stream=True)
    else:
        sdk.responses.create(model=model_id, input=[], stream=True)
    return seen[0]


async def our_request(found, client, cloud):
    origin = "https://" + urlsplit(found.base_url).netloc
    moved = replace(
        found,
        base_url=found.base_url.replace(origin, cloud.root),
        url=found.url and found.url.replace(origin, cloud.root),
    )
    assert APIS[moved.api].url(moved).startswith(cloud.root)
    talk = Chat(client.open(moved, "", (), None))
    talk.add(user("hi"))
    assert (await talk.turn()).text == "DONE"
    return cloud.seen[0]._replace(target=origin + cloud.seen[0].target)


@pytest.fixture
def ours(root, keys, client, cloud):
    def send(name, env):
        provider, model_id = name.split("/")
        entry = ProviderEntry(api_key="k" if provider == "vertex" else None)
        found = Provider(provider, entry, root, keys, frozenset()).model(model_id, env)
        return our_request(found, client, cloud)

    return send


@pytest.mark.parametrize(("name", "env"), CASES)
async def test_a_request_agrees_with_the_sdks(ours, root, monkeypatch, name, env):
    for variable in [*os.environ]:
        monkeypatch.delenv(variable)
    for variable, value in (env | {"HOME": str(root)}).items():
        monkeypatch.setenv(variable, value)
    theirs, sent = sdk_request(name), await ours(name, env)
    assert sent.target == str(theirs.url)
    assert [*map(sent.headers.get, COMPARED)] == [*map(theirs.headers.get, COMPARED)]
    body = json.loads(theirs.content)
    assert body.keys() <= sent.body.keys() and sent.body.get("model") == body.get("model")


@pytest.mark.parametrize(
    ("name", "env", "url", "model_id"),
    [
        (
            "bedrock/us.anthropic.claude",
            AWS,
            "https://bedrock-runtime.us-east-2.amazonaws.com/anthropic/v1/messages",
            "us.anthropic.claude",
        ),
        (
            "vertex/gemini-x",
            {"GOOGLE_CLOUD_PROJECT": "p"},
            "https://aiplatform.googleapis.com/v1/projects/p/locations/global"
            "/endpoints/openapi/chat/completions",
            "google/gemini-x",
        ),
    ],
)
async def test_routes_that_no_sdk_has(ours, name, env, url, model_id):
    sent = await ours(name, env)
    assert (sent.target, sent.body["model"]) == (url, model_id)
