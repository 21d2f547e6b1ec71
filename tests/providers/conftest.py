import json

import pytest

from subagentd.config.keys import KeyStore
from subagentd.providers.catalog import ModelCatalog
from subagentd.providers.client import ModelClient
from subagentd.providers.rate_limits import RateLimits
from subagentd.providers.retry import RetryPolicy
from tests.providers.support import Chat, user
from tests.support.model import steps


@pytest.fixture
def retry_policy():
    return RetryPolicy(first_delay=0.001, retries=2, rate_limits=RateLimits(shortest_pause=0.002))


@pytest.fixture
async def client(retry_policy):
    client = ModelClient(retry_policy)
    yield client
    await client.close()


@pytest.fixture
def keys(root):
    return KeyStore(root)


@pytest.fixture
def resolver(root, keys, client, model):
    """Writes models.json, and returns a function that resolves a name with some variables."""

    async def load(config):
        text = config if isinstance(config, str) else json.dumps(config)
        (root / "models.json").write_text(text)
        catalog = ModelCatalog(root, keys, client)
        await catalog.reload()
        # The mock has no list at that path, so this is an Ollama with nothing to offer.
        base = {"OLLAMA_HOST": f"127.0.0.1:{model.port}/none", "OPENAI_BASE_URL": model.url}
        return lambda name=None, **env: catalog.resolve(name, base | env)

    return load


@pytest.fixture
def chat(resolver, client, model):
    """Opens a conversation with the scripted model. Keywords go in its models.json entry."""

    async def start(*script, tools=(), thinking=None, env=None, **provider):
        resolved = await (await resolver(model.config(**provider)))(**env or {})
        conversation = client.open(resolved, "Be brief.", tools, thinking)
        conversation.add(user(steps(*script)))
        return Chat(conversation)

    return start
