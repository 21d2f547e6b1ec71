import asyncio

import pytest

from subagent_protocol.errors import RpcError
from subagentd.providers.catalog import ModelCatalog
from subagentd.providers.model_list import ServerModel, pick_default

VENDORS = "anthropic openai gemini openrouter deepseek groq mistral xai".split()


@pytest.fixture
def entry(model):
    return lambda *ids, **rest: {"baseUrl": model.url, "models": [{"id": i} for i in ids], **rest}


@pytest.fixture
def listings(model):
    """The paths of the requests that asked for no completion."""
    paths, control = [], model.control
    model.control = lambda *request: paths.append(request[1]) or control(*request)
    return paths


async def refusal(resolving):
    with pytest.raises(RpcError) as caught:
        await resolving
    return f"{caught.value.kind.name}: {caught.value.message}"


async def test_listed_models_resolve_by_any_name_and_ask_each_server_once(
    resolver, entry, listings
):
    providers = {"a": entry("x", future=1), "b": entry("x", "org/y:7b", "openai/oss")}
    resolve = await resolver({"providers": providers})
    names = [None, "x", "b/x", "org/y:7b", "b/org/y:7b", "openai/oss"]
    found = [(await resolve(name)).name for name in names]
    assert found == ["a/x", "a/x", "b/x", "b/org/y:7b", "b/org/y:7b", "b/openai/oss"]
    assert listings == ["/v1/models"] * 2


async def test_a_local_model_with_its_window_given_needs_no_request(resolver, entry, listings):
    resolve = await resolver({"providers": {"a": entry(models=[{"id": "x", "contextWindow": 9}])}})
    assert ((await resolve()).context_window, listings) == (9, [])


async def test_the_default_follows_the_order_of_preference(resolver, entry, model):
    resolve = await resolver({"providers": {"openrouter": entry(), "a": entry("x", apiKey="$A")}})
    env = {}
    for variable, name in [
        ("OLLAMA_HOST", "ollama/mock"),
        ("OPENROUTER_API_KEY", "openrouter/mock"),
        ("OPENAI_API_KEY", "openai/mock"),
        ("A", "a/x"),
    ]:
        env[variable] = f":{model.port}"
        assert (await resolve(**env)).name == name


async def test_a_preset_with_a_key_in_the_file_keeps_its_place_there(resolver, entry):
    resolve = await resolver({"providers": {"groq": entry(apiKey="k"), "a": entry("x")}})
    assert (await resolve()).name == "groq/mock"


async def test_with_no_model_the_error_is_three_lines(resolver):
    first, second, third = (await refusal((await resolver(""))())).splitlines()
    assert first.startswith("noModel") and "OPENAI_API_KEY" in first
    assert "Ollama" in second and "models.json" in third


async def test_a_burst_of_spawns_shares_one_listing_of_each_server(resolver, entry, listings):
    resolve = await resolver({"providers": {"a": entry()}})
    models = await asyncio.gather(*[resolve(name) for name in [None, "mock", "a/mock"] * 5])
    assert {model.name for model in models} == {"a/mock"}
    assert sorted(listings) == ["/none/v1/models", "/v1/models"]


async def test_a_server_with_no_list_takes_a_full_name_and_is_not_passed_over(
    resolver, entry, model
):
    resolve = await resolver({"providers": {"a": entry(baseUrl=f"{model.url}/none")}})
    assert (await resolve("a/x")).id == "x"
    assert "noModel: a answered HTTP 404" in await refusal(resolve(OPENAI_API_KEY="k"))


@pytest.mark.parametrize(
    ("name", "meant"), [("a/codre", "a/coder"), ("codr", "a/coder"), ("b/mok", "b/mock")]
)
async def test_an_unknown_model_gets_a_suggestion(resolver, entry, name, meant):
    resolve = await resolver({"providers": {"a": entry("coder"), "b": entry()}})
    said = await refusal(resolve(name))
    assert said == f"unknownModel: Unknown model {name!r}. Did you mean {meant!r}?"


@pytest.mark.parametrize(
    ("text", "said"), [('{\n"providers": {,}}', "models.json:2"), ('{"a": {}}', '"providers"')]
)
async def test_a_broken_file_stops_every_model(resolver, text, said):
    error = await refusal((await resolver(text))(OPENAI_API_KEY="k"))
    assert error.startswith("badConfig") and said in error


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"models": [{"id": "x", "contextWindow": "big"}]}, "models[0].contextWindow"),
        ({"baseUrl": None}, "baseUrl"),
        ({"baseUrl": "localhost:1/v1"}, "baseUrl"),
        ({"baseUrl": "http://u:hunter2@127.0.0.1:1"}, "baseUrl"),
        ({"api": "openai-completion"}, "api"),
        ({"apiKey": "hunter2\r\nX: y"}, "apiKey"),
        ({"apiKey": "!echo hunter2; echo hunter2 >&2; exit 3"}, "status 3"),
        ({"headers": {"a": "!echo hunter2"}}, "headers.a"),
        ({"maxConcurrent": 0}, "maxConcurrent"),
        ({"headers": {"a b": "c"}}, "headers"),
    ],
)
async def test_a_broken_provider_is_reported_and_not_replaced(resolver, entry, fields, said):
    resolve = await resolver({"providers": {"a": entry("x") | fields, "b": entry("x")}})
    for name in (None, "x", "a/x"):
        error = await refusal(resolve(name, OPENAI_API_KEY="k"))
        assert error.startswith("badConfig") and "models.json: providers.a" in error
        assert said in error and "hunter2" not in error
    assert (await resolve("b/x")).name == "b/x"


async def test_a_variable_wins_over_a_saved_key(resolver, entry, keys):
    resolve = await resolver({"providers": {"a": entry("x", apiKey="${A}")}})
    assert "noModel: There is no key for a. Set A," in await refusal(resolve())
    await keys.set("a", "saved")
    assert [(await resolve(A=value)).api_key for value in ("set", " ")] == ["set", "saved"]


async def test_every_variable_named_for_a_key_or_header_is_secret(resolver, entry):
    own = [{"id": "x"}, {"id": "y", "headers": {"h": "a $B"}}]
    providers = {"a": entry(models=own), "broken": {"apiKey": "${C}", "models": 1}}
    providers["command"] = {"apiKey": '!cat $HOME/$XDG_DATA_HOME || echo $D "${E:-x}"; printenv F'}
    found = await (await resolver({"providers": providers}))()
    usual = [f"{name.upper()}_API_KEY" for name in VENDORS]
    assert found.secret_variables == {*"BCDEF", *usual, "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY"}


async def test_a_reload_sees_both_files_mended(root, keys, client, model):
    catalog, env = ModelCatalog(root, keys, client), {"OPENAI_BASE_URL": model.url}
    (root / "models.json").write_text("{")
    (root / "auth.json").write_text("{")
    for name, text in [("models.json", "\ufeff{}\r\n"), ("auth.json", '{"openai": "k"}')]:
        await catalog.reload()
        assert f"{name}:1" in await refusal(catalog.resolve("openai/mock", env))
        (root / name).write_text(text)
    await catalog.reload()
    assert (await catalog.resolve("openai/mock", env)).api_key == "k"


@pytest.mark.parametrize(
    ("oldest_first", "best"),
    [
        ("gpt-98 gpt-99 gpt-99-mini gpt-99-pro gpt-image-99", "gpt-99"),
        ("x/claude-sonnet-98 x/claude-sonnet-98:batch y/gpt-99", "x/claude-sonnet-98"),
        ("some-coder:7b other:1b qwen-embedding:1b", "some-coder:7b"),
        ("gemini-98-pro gemini-99-flash gemma-99", "gemini-99-flash"),
        ("old new", "new"),
    ],
)
def test_the_default_is_the_newest_of_the_best_family(oldest_first, best):
    listed = [ServerModel(id, float(time)) for time, id in enumerate(oldest_first.split())]
    assert pick_default(listed) == best
