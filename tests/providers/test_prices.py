"""No hosted model is free, and no name costs more than it says."""

import pytest

from subagent_protocol.records import Usage
from subagentd.providers.addresses import is_local
from subagentd.providers.model_details import PriceCache
from subagentd.providers.model_list import ServerModel, pick_default
from subagentd.providers.usage import (
    UNKNOWN_MODEL_PRICES,
    AssumedPrices,
    ListPrices,
    estimated,
    priced,
)
from subagentd.providers.wire.answer import openai_usage
from subagentd.util.child_process import ChildFailed
from tests.providers.test_catalog import refusal
from tests.providers.test_choosing import ask_in_process, described, offering  # noqa: F401
from tests.support.cli import Cli
from tests.support.model import call, steps

BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/anthropic"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1"
AZURE = "https://mine.openai.azure.com/openai/v1"
GATEWAY = "https://gateway.invalid/v1"


async def prices_at(url, id):
    [found] = await PriceCache(ask_in_process).complete([described("mine", id, base_url=url)])
    return found.prices


async def test_only_a_model_that_runs_on_the_local_server_is_free(offering):  # noqa: F811
    free = ["gpt-oss:20b", "openai/gpt-oss-120b", "qwen3-coder", "gemma-3", "gpt4all", "coder"]
    free += ["Qwen3.5-27B-Claude-4.6-Opus-Distilled.gguf", "claude-sonnet-reasoning-Q4_K_M"]
    billed = ["claude-sonnet-4-6", "anthropic/claude-sonnet-4.5", "sonnet", "gpt-4o", "o3"]
    billed += ["gemini-2.5-flash", "deepseek-chat", "groq/llama-3.3-70b", "mistral-large-latest"]
    billed += ["gpt-oss:120b-cloud", "glm-4.6:cloud", "meta.llama3-3-70b-instruct-v1:0"]
    listed = [{"id": id, "pricing": {"prompt": 0, "completion": 0}} for id in free + billed]
    listed += [{"id": "gpt-4", "owned_by": "llamacpp"}]
    listed += [{"id": "resold", "pricing": {"prompt": 1e-6, "completion": 1e-6}}]
    catalog, env = await offering({"own": listed, "groq": "qwen3-32b"}, own={})
    models = (await catalog.listing(env, (), None)).models
    assert {m.name for m in models if m.output_price is None} == {
        f"own/{id}" for id in [*free, "gpt-4"]
    }
    assert sum(bool(m.output_price) for m in models) == len(billed) + 2


@pytest.mark.parametrize(
    ("url", "id", "makers_id", "factor"),
    [
        (GATEWAY, "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1),
        (BEDROCK, "global.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1),
        (BEDROCK, "eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1.1),
        (VERTEX, "claude-haiku-4-5@20251001", "claude-haiku-4-5", 1.1),
        (AZURE, "prod-gpt-4o", "gpt-4o", 1),
    ],
)
async def test_a_clouds_spelling_finds_the_list_price(url, id, makers_id, factor):
    found, makers = await prices_at(url, id), await prices_at(GATEWAY, makers_id)
    assert type(found) is type(makers) is ListPrices
    assert found.output == pytest.approx(makers.output * factor)


async def test_a_model_that_the_table_lacks_costs_the_most_of_its_family():
    known = await prices_at(GATEWAY, "claude-sonnet-4-5")
    for id in ("claude-sonnet-99", "claude-sonnet-5-99"):
        assumed = await prices_at(GATEWAY, id)
        assert isinstance(assumed, AssumedPrices) and assumed.output < UNKNOWN_MODEL_PRICES.output
        for usage in (Usage(10, 10, 10, 10), Usage(300_000, 10)):
            assert priced(usage, assumed).cost_usd >= priced(usage, known).cost_usd
    assert await prices_at(AZURE, "my-deployment") == UNKNOWN_MODEL_PRICES


async def test_a_look_up_that_fails_leaves_a_high_rate():
    async def fail(_):
        raise ChildFailed("no table")

    [found] = await PriceCache(fail).complete([described("openai", "gpt-4o")])
    assert found.prices == UNKNOWN_MODEL_PRICES


@pytest.mark.parametrize(
    ("bill", "dollars"),
    [
        ({"cost": 0}, 3),
        ({"cost": 2, "is_byok": False, "cost_details": {"upstream_inference_cost": 2}}, 2),
        ({"cost": 0.5, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.5),
        ({"cost": 0, "cost_details": {"upstream_inference_prompt_cost": 2}}, 2),
        ({"cost": 0.5, "is_byok": True, "cost_details": None}, 3),
    ],
)
def test_a_bill_counts_only_when_it_is_whole(bill, dollars):
    usage = openai_usage({"prompt_tokens": 10**6, **bill}, "prompt_tokens", "completion_tokens")
    assert priced(usage, ListPrices(3, 15)).cost_usd == dollars


async def test_a_loose_name_never_picks_a_costlier_variant(offering):  # noqa: F811
    catalog, env = await offering(
        {
            "anthropic": "claude-sonnet-5 claude-opus-5-5 claude-opus-6-fast claude-fable-6",
            "openai": "gpt-6-sol gpt-6-luna gpt-6-cyber gpt-6.3-astra gpt-7-newtier o3-pro",
            "gemini": "gemini-3.1-pro-preview gemini-3.8-flash gemini-4-argon",
        }
    )
    for name, meant in {
        "claude": "claude-sonnet-5",
        "opus": "claude-opus-5-5",
        "gpt": "gpt-6-sol",
        "gpt 6": "gpt-6-sol",
        "astra": "gpt-6.3-astra",
        "gemini": "gemini-3.8-flash",
        "gemini pro": "gemini-3.1-pro-preview",
    }.items():
        assert (await catalog.resolve(name, env)).id == meant
    for name in ("gpt 6.3", "gpt 7", "o3", "claude 6"):
        assert (await refusal(catalog.resolve(name, env))).startswith("unknownModel")


def test_geminis_default_has_a_free_tier():
    ids = ["gemini-3.1-pro-preview", "gemini-4-argon", "gemini-2.5-flash", "gemini-3.8-flash"]
    assert pick_default(map(ServerModel, ids)) == "gemini-3.8-flash"
    assert pick_default(map(ServerModel, [*ids, "gemini-helium"])) == "gemini-helium"


async def test_an_assumed_price_stops_a_run_and_is_marked(daemon, rpc, model, env, repo):
    models = [{"id": "claude-sonnet-99"}, {"id": "gpt-4o", "cost": {"input": 0, "output": 0}}]
    daemon.write_config("models.json", model.config(models=models))
    await rpc.call("settings.get")
    costly = [call("ls", path=path) | {"input_tokens": 150_000} for path in (".", "./", "./.")]
    record = await rpc.run(steps(*costly), maxCostUsd=0.5)
    assert (record["reason"], record["usage"]["estimated"]) == ("budget", True)
    assert "is an estimate" in record["notes"][0]
    for command in (["show", record["id"]], ["list"], ["usage"], ["models"]):
        assert "~$" in (await Cli(env, repo).ok(*command)).out
    assert "no dollar cap binds it" in (await rpc.run("Hi.", model="gpt-4o"))["notes"][0]


def test_a_bill_that_comes_without_tokens_still_counts():
    assert estimated(400, 40, None, billed=2.0) == Usage(100, 10, cost_usd=2.0)


async def test_a_route_is_billed_unless_the_server_has_the_weights(offering):  # noqa: F811
    routes = ["deepseek/deepseek-v3.2", "zai/glm-4.6", "moonshot/kimi-k2", "mistral/codestral-2508"]
    billed = [*({"id": id} for id in routes), {"id": "glm-4.6:cloud", "owned_by": "library"}]
    free = [{"id": "deepseek-ai/DeepSeek-V3"}, {"id": "mistralai/Devstral-Small-2507"}]
    free += [{"id": "Groq/Llama-3-Groq-8B-Tool-Use", "owned_by": "vllm"}]
    free += [{"id": "deepseek/deepseek-r1-0528-qwen3-8b", "owned_by": "organization_owner"}]
    catalog, env = await offering({"own": billed + free}, own={})
    models = (await catalog.listing(env, (), None)).models
    assert {m.name for m in models if not m.output_price} == {f"own/{m['id']}" for m in free}


def test_names_that_only_a_private_network_resolves_are_local():
    hosts = ["gpu.tail1234.ts.net", "gpu.home.arpa", "nas.localdomain", "pc.fritz.box", "gpu.home"]
    assert all(map(is_local, [*hosts, "ollama.default.svc", "localhost.", "gpu.local."]))
    assert not any(map(is_local, ["api.openai.com.", "robots.net", "llm.box"]))
