"""Presets, loose names, allowed models and the facts of each, against lists on loopback."""

import json
import subprocess
import sys

import pytest

from subagent_protocol.records import Usage
from subagentd.config.models import ModelEntry, Prices
from subagentd.providers.base import Model
from subagentd.providers.catalog import ModelCatalog
from subagentd.providers.model_details import PriceCache, with_server_details
from subagentd.providers.model_list import parse_model_list
from subagentd.providers.presets import PRESETS
from subagentd.providers.price_lookup import look_up
from subagentd.providers.provider import Provider
from subagentd.providers.usage import priced
from tests.bench.model_server import plain
from tests.providers.test_catalog import VENDORS, refusal

LISTS = {
    "anthropic": "claude-3-5-haiku-20241022 claude-haiku-4-5-20251001 claude-sonnet-4-20250514"
    " claude-sonnet-4-5-20250929 claude-sonnet-4-6",
    "openai": "gpt-4o gpt-5-mini-2025-08-07 gpt-5-mini gpt-5.4-mini gpt-5.4 gpt-6-pro gpt-image-7",
    "gemini": "models/gemini-2.5-flash-lite models/gemini-2.5-flash models/gemini-2.5-pro",
    "openrouter": "anthropic/claude-haiku-4.5 anthropic/claude-opus-4.6"
    " anthropic/claude-opus-4.6:x",
    "groq": "openai/gpt-oss-20b openai/gpt-oss-120b",
    "xai": "grok-4.20 grok-4.3 grok-4-0709",
}


async def ask_in_process(queries):
    """Spares each test the start of a process."""
    return json.dumps([look_up(*query) for query in json.loads(queries)]).encode()


@pytest.fixture
async def offering(root, keys, client, model):
    """Points every preset at the mock. A provider's list is ids, entries, or an HTTP status."""

    async def offer(lists, **providers):
        def control(method, path, *_):
            listed = lists.get(path.split("/")[1], 404)
            if isinstance(listed, int):
                return plain(listed, {"error": "no list"})
            data = [{"id": id} for id in listed.split()] if isinstance(listed, str) else listed
            return plain(200, {"data": data})

        model.control = control
        entries = {
            name: {"baseUrl": f"http://127.0.0.1:{model.port}/{name}/v1"} | providers.get(name, {})
            for name in [*providers, *VENDORS]
        }
        (root / "models.json").write_text(json.dumps({"providers": entries}))
        catalog = ModelCatalog(root, keys, client, PriceCache(ask_in_process))
        await catalog.reload()
        env = {f"{name.upper()}_API_KEY": "k" for name in lists}
        return catalog, env | {"OLLAMA_HOST": f"127.0.0.1:{model.port}/ollama"}

    return offer


@pytest.mark.parametrize(
    ("name", "api"),
    [("anthropic", "anthropic-messages"), ("openai", "openai-responses")]
    + [(name, "openai-completions") for name in VENDORS[2:]],
)
def test_a_preset_needs_only_its_usual_variable(root, keys, name, api):
    provider = Provider(name, None, root, keys, frozenset())
    found = provider.model("m", {f"{name.upper()}_API_KEY": "k"})
    assert (found.api, found.api_key, found.local) == (api, "k", False)


@pytest.mark.parametrize(
    ("name", "variable", "given", "path", "api"),
    [
        ("anthropic", "ANTHROPIC_BASE_URL", "", "", "anthropic-messages"),
        ("openai", "OPENAI_BASE_URL", "/v1", "/v1", "openai-completions"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "/", "/v1beta/openai", "openai-completions"),
        ("groq", "GROQ_BASE_URL", "", "/openai/v1", "openai-completions"),
        ("groq", "GROQ_BASE_URL", "/openai/v1/", "/openai/v1", "openai-completions"),
    ],
)
def test_a_vendors_variable_moves_its_address(root, keys, name, variable, given, path, api):
    env = {f"{name.upper()}_API_KEY": "k", variable: f"http://127.0.0.1:1{given}"}
    found = Provider(name, None, root, keys, frozenset()).model("m", env)
    assert (found.base_url, found.api) == (f"http://127.0.0.1:1{path}", api)


def test_responses_is_the_api_of_openais_regional_hosts_alone(root, keys):
    provider = Provider("openai", None, root, keys, frozenset())
    for host, api in [("eu.api.openai.com", "responses"), ("api.openai.com.test", "completions")]:
        env = {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": f"https://{host}/v1"}
        assert provider.model("m", env).api == f"openai-{api}"


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        (None, "anthropic/claude-sonnet-4-6"),
        ("haiku", "anthropic/claude-haiku-4-5-20251001"),
        ("haiku 3.5", "anthropic/claude-3-5-haiku-20241022"),
        ("Sonnet 4.5", "anthropic/claude-sonnet-4-5-20250929"),
        ("sonnet4", "anthropic/claude-sonnet-4-20250514"),
        ("Anthropic/claude-sonnet-4-5", "anthropic/claude-sonnet-4-5-20250929"),
        ("openrouter/haiku", "openrouter/anthropic/claude-haiku-4.5"),
        ("opus", "openrouter/anthropic/claude-opus-4.6"),
        ("gpt-5 mini", "openai/gpt-5-mini"),
        ("gpt mini", "openai/gpt-5.4-mini"),
        ("GPT", "openai/gpt-5.4"),
        ("gpt-oss 120b", "groq/openai/gpt-oss-120b"),
        ("flash", "gemini/gemini-2.5-flash"),
        ("google/gemini-2.5-pro", "gemini/gemini-2.5-pro"),
        ("grok", "xai/grok-4.3"),
        ("grok-4-latest", "xai/grok-4-0709"),
    ],
)
async def test_a_loose_name_finds_the_newest_model_that_fits(offering, name, meant):
    catalog, env = await offering(LISTS)
    assert (await catalog.resolve(name, env)).name == meant


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("hiaku", "haiku-4"),
        ("sonet 4.5", "claude-sonnet-4-5-20250929"),
        ("sonnet 4.7", "claude-sonnet-4"),
        ("gpt-4", "gpt-4o"),
        ("gpt-5", "gpt-5"),
        ("gpt-6", "gpt-6-pro"),
        ("gemini 2.5", "gemini-2.5"),
        ("claude-sonnet-4-5-20250930", "claude-sonnet-4-5-20250929"),
    ],
)
async def test_a_near_miss_is_an_error_with_a_suggestion(offering, name, hint):
    catalog, env = await offering(LISTS)
    said = await refusal(catalog.resolve(name, env))
    assert said.startswith("unknownModel") and hint in said.partition("Did you mean")[2]


@pytest.mark.parametrize(
    "name", ["", "4.5", "anthropic", "latest", "*", pytest.param("haiku " * 100_000, id="long")]
)
async def test_a_name_that_names_no_model_is_refused(offering, name):
    catalog, env = await offering(LISTS)
    assert (await refusal(catalog.resolve(name, env))).startswith("unknownModel")


async def test_another_providers_trouble_does_not_spoil_a_name(offering):
    catalog, env = await offering(LISTS | {"anthropic": 401, "gemini": 503, "mistral": 200})
    env["XAI_API_KEY"] = "bad\x00key"
    for name in ("gpt-4o", "gpt 4o", "openai/gpt-4o"):
        assert (await catalog.resolve(name, env)).name == "openai/gpt-4o"
    said = await refusal(catalog.resolve("sonnet", env))
    assert "Not searched: anthropic answered HTTP 401 to the key from $ANTHROPIC_API_KEY" in said


async def test_defaults_and_loose_names_choose_among_allowed_models(offering):
    catalog, env = await offering(LISTS | {"anthropic": 503}, own={"models": [{"id": "m"}]})
    for name, allowed, meant in [
        (None, ["OpenAI/*MINI"], "openai/gpt-5.4-mini"),
        (None, ["xai/none", "own/*"], "own/m"),
        ("gpt", ["*/gpt-5-*"], "openai/gpt-5-mini"),
        ("haiku", ["openrouter/*"], "openrouter/anthropic/claude-haiku-4.5"),
    ]:
        assert (await catalog.resolve(name, env, allowed)).name == meant
    for name in ("gpt-5.4", "openai/gpt-5.4", "m", "own/m", "anthropic/x", "haiku"):
        said = await refusal(catalog.resolve(name, env, ["openai/*mini"]))
        assert said.startswith("unknownModel") and "allowedModels (openai/*mini)" in said
    assert "allowedModels" in await refusal(catalog.resolve(None, env, ["openai/none"]))


async def test_the_listing_holds_what_is_allowed_and_names_what_failed(offering):
    own = {"models": [{"id": "m", "cost": {"input": 1, "output": 2}}]}
    lists = LISTS | {"gemini": 503, "own": [{"id": "m", "max_model_len": 4096}, {"id": "other"}]}
    catalog, env = await offering(lists, own=own)
    listed = await catalog.listing(env, ["own/*", "gemini/*", "*haiku-4*", "*image*"], "haiku")
    assert [(m.name, m.context_window, m.output_price, m.default) for m in listed.models] == [
        ("own/m", 4096, 2, False),
        ("anthropic/claude-haiku-4-5-20251001", 200_000, 5, True),
        ("openrouter/anthropic/claude-haiku-4.5", 200_000, 5, False),
    ]
    assert "gemini answered HTTP 503: no list" in listed.faults


@pytest.mark.parametrize(
    ("fields", "window", "images"),
    [
        ({"max_input_tokens": 7, "capabilities": {"image_input": {"supported": True}}}, 7, True),
        ({"context_length": 7, "architecture": {"input_modalities": ["text", "image"]}}, 7, True),
        ({"context_window": 7, "max_completion_tokens": 5}, 7, False),
        ({"max_context_length": 7, "capabilities": {"vision": True}}, 7, True),
        ({"max_model_len": 7, "max_tokens": 5}, 7, False),
        ({"meta": {"n_ctx": 7, "n_ctx_train": 9}}, 7, False),
        ({"meta": {"n_ctx_train": 9}, "pricing": {"prompt": "0", "completion": "0"}}, None, False),
        ({"context_length": "big", "capabilities": [], "created": "x", "pricing": 1}, None, False),
    ],
)
async def test_a_servers_list_gives_facts_but_no_local_price(offering, fields, window, images):
    catalog, env = await offering({"own": [{"id": "m", **fields}]}, own={"models": [{"id": "m"}]})
    found = await catalog.resolve("m", env)
    assert (found.context_window, found.images) == (window, images)
    assert (found.prices, found.max_tokens) == (None, None)


async def test_the_file_overrides_the_servers_list(offering):
    facts = {"max_input_tokens": 7, "max_tokens": 5}
    data = [{"id": "claude-a", **facts}, {"id": "claude-b", **facts}]
    data.append({"id": "claude-c", "lifecycle": "retired"})
    own = {"id": "claude-a", "contextWindow": 3, "maxTokens": 2, "input": ["text"]}
    catalog, env = await offering(
        {"anthropic": data}, anthropic={"models": [own], "maxConcurrent": 6}
    )
    found = [await catalog.resolve(name, env) for name in ("claude-a", "claude-b")]
    seen = [(m.context_window, m.max_tokens, m.images, m.max_concurrent) for m in found]
    assert seen == [(3, 2, False, 6), (7, 5, True, 6)]
    assert "Unknown model" in await refusal(catalog.resolve("anthropic/claude-c", env))


def described(provider, id, **fields):
    """Only described: nothing is sent to it."""
    fields.setdefault("base_url", "https://gateway.invalid/v1")
    return Model(provider=provider, id=id, api="openai-completions", **fields)


def test_the_billed_cost_beats_published_rates_but_not_the_users():
    rates = [{"prompt": "0.000003", "completion": "0.000015"}, {"prompt": "-1", "completion": "-1"}]
    fixed, varying = parse_model_list(
        json.dumps([{"id": "m", "pricing": r} for r in rates]).encode()
    )
    prices = with_server_details(described("openrouter", "m"), ModelEntry(id="m"), fixed).prices
    assert varying.prices is None
    assert priced(Usage(10**6, 10**6), prices).cost_usd == 18
    assert priced(Usage(10**6, 10**6, cost_usd=5), prices).cost_usd == 5
    assert priced(Usage(10**6, 10**6, cost_usd=5), Prices(1, 1)).cost_usd == 2


async def test_published_rates_agree_with_the_library_that_holds_them():
    import genai_prices

    models = await PriceCache().complete(
        [
            described("anthropic", "claude-sonnet-4-5-20250929"),
            described("mine", "gemini-2.5-pro", base_url=PRESETS["gemini"].base_url),
            described("openai", "gpt-4o", prices=Prices(1, 2)),
            described("openai", "gpt-4o", self_hosted=True),
        ]
    )
    for found, vendor in zip(models, ["anthropic", "google"], strict=False):
        for sent in (1_000, 300_000):
            theirs = genai_prices.Usage(
                input_tokens=sent + 500, cache_read_tokens=500, output_tokens=70
            )
            cost = genai_prices.calc_price(theirs, found.id, provider_id=vendor).total_price
            assert priced(Usage(sent, 70, 500), found.prices).cost_usd == pytest.approx(float(cost))
    assert (models[2].prices, models[2].context_window) == (Prices(1, 2), 128_000)
    assert [(m.prices, m.context_window) for m in models[3:]] == [(None, None)]


def test_the_price_table_is_not_loaded_with_the_catalog():
    code = "import sys, subagentd.providers.catalog; print('genai_prices' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
