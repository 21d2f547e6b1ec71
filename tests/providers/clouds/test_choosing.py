"""When a cloud is used, and for which model. Nothing here sends a request to one."""

import pytest

from subagent_protocol.errors import RpcError

AWS = {"AWS_REGION": "eu-west-1", "AWS_BEARER_TOKEN_BEDROCK": "k"}
AZURE = {"ANTHROPIC_FOUNDRY_RESOURCE": "r", "ANTHROPIC_FOUNDRY_API_KEY": "k"}
OPENAI = {"OPENAI_API_KEY": "k"}
BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1"}


async def test_a_cloud_is_the_default_only_when_it_is_asked_for(resolver):
    resolve = await resolver({})
    stray = AWS | AZURE | OPENAI | {"GOOGLE_CLOUD_PROJECT": "p", "ANTHROPIC_MODEL": "opus"}
    assert (await resolve(**stray, CLAUDE_CODE_USE_BEDROCK="0")).name == "openai/mock"
    with pytest.raises(RpcError, match="Unknown model"):
        await resolve("haiku", **stray)
    chosen = await resolve(**stray | BEDROCK)
    assert chosen.name == "bedrock/eu.anthropic.claude-opus-5-5"
    assert chosen.images and chosen.context_window and chosen.prices.input
    pinned = stray | BEDROCK | {"ANTHROPIC_DEFAULT_HAIKU_MODEL": chosen.id + "[1m]"}
    assert (await resolve("Haiku", **pinned)).name == chosen.name
    assert (await resolve("mock", **OPENAI | BEDROCK)).name == "openai/mock"
    with pytest.raises(RpcError, match="bedrock needs AWS_REGION"):
        await resolve(**OPENAI | BEDROCK)


@pytest.mark.parametrize(
    ("name", "variable"),
    [
        ("bedrock/x", "AWS_REGION"),
        ("azure/claude", "ANTHROPIC_FOUNDRY_RESOURCE"),
        ("vertex/claude", "CLOUD_ML_REGION"),
        ("vertex/claude", "GOOGLE_CLOUD_PROJECT"),
    ],
)
async def test_a_part_of_an_address_cannot_name_another_host(resolver, name, variable):
    env = AWS | AZURE | {"GOOGLE_CLOUD_PROJECT": "p", variable: "model.invalid/"}
    resolve = await resolver({"providers": {"vertex": {"apiKey": "k"}}})
    with pytest.raises(RpcError, match=f"{variable} must be a plain name"):
        await resolve(name, **env)


async def test_an_entry_with_a_clouds_name_and_its_own_address_is_a_plain_server(resolver, model):
    resolve = await resolver({"providers": {"bedrock": {"baseUrl": model.url}}})
    found = await resolve(**AWS)
    assert (found.name, found.api, found.api_key) == ("bedrock/mock", "openai-completions", None)


async def test_the_doctor_asks_a_cloud_for_no_list(daemon, rpc, cloud):
    daemon.write_config("models.json", {})
    env = daemon.env | AWS | BEDROCK | {"ANTHROPIC_BEDROCK_BASE_URL": cloud.root}
    findings = (await rpc.call("daemon.doctor", env=env))["findings"]
    assert "only a run can test" in str(findings)


async def test_a_login_reads_no_config_that_agents_can_write(resolver, repo):
    env = {"AWS_REGION": "r", "AWS_ACCESS_KEY_ID": "AKIAMADEUP", "AWS_SECRET_ACCESS_KEY": "made-up"}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "HOME": str(repo.parent)}
    resolve = await resolver({})
    with pytest.raises(RpcError, match="AWS_CONFIG_FILE leads into a project"):
        await resolve("bedrock/haiku", **env, AWS_CONFIG_FILE=f"~/{repo.name}/aws.ini")
