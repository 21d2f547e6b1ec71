"""Against a stand-in that, like Ollama, tells a model's context only once it is loaded."""

import json

import pytest

from tests.bench.model_server import plain
from tests.support.model import call, steps

ID = "azure99/coder:7b"  # a publisher, and no route to Azure


@pytest.fixture
async def ollama(daemon, rpc, model):
    """The context that it loads a model with, the one that is loaded, and where the model is."""
    server = {"default": 8192, "loaded": None, "remote_host": None}

    def control(method, path, *_):
        if path == "/api/generate" or model.requests:
            server["loaded"] = server["default"]
        entry = {"name": ID, "context_length": server["loaded"]}
        pages = {
            "/api/generate": {"done": True},
            "/api/ps": {"models": [entry] * bool(server["loaded"])},
            "/api/tags": {"models": [{"name": ID, "remote_host": server["remote_host"]}]},
        }
        return plain(200, pages[path]) if path in pages else plain(404, {})

    model.control = control
    daemon.write_config("models.json", model.config(models=[{"id": ID, "contextWindow": 128_000}]))
    await rpc.call("settings.get")
    return server


async def test_a_task_that_does_not_fit_fails_with_the_way_to_mend_it(rpc, model, ollama):
    record = await rpc.run("word " * 8000)
    assert (record["status"], record["contextWindow"], model.requests) == ("error", 8192, [])
    assert "OLLAMA_CONTEXT_LENGTH=32768" in record["error"]

    ollama["loaded"] = 128_000  # by another program, until our request loads it anew
    record = await rpc.run("word " * 8000)
    assert (record["status"], len(model.requests)) == ("error", 1)

    ollama["remote_host"] = "https://ollama.com"
    record = await rpc.run("word " * 8000)
    assert record["status"] == "completed" and record["usage"]["costUsd"] > 0


async def test_no_request_outgrows_the_context(rpc, model, ollama, repo):
    (repo / "long").write_text("value = compute(alpha, beta, gamma)\n" * 1000)
    record = await rpc.run(steps(call("read", path="long")))
    assert (record["status"], record["usage"]["costUsd"]) == ("completed", None)
    assert max(len(json.dumps(request)) for request in model.requests) < 4 * 8192
    assert "a context of only 8,192" in record["notes"][0]


async def test_an_answer_to_a_request_that_was_cut_is_asked_for_again(rpc, ollama, repo):
    (repo / "dense").write_text("1 2 3 4 5 6 7 8 9\n" * 250)
    read = call("read", path="dense") | {"input_tokens": 5000}
    blind = call("write", path="blind", content="x") | {"input_tokens": 4500}
    record = await rpc.run(steps(read, blind))
    assert "a context of only 8,192" in record["notes"][0]
    assert record["toolUses"] == 2 and record["usage"]["input"] >= 5000 + 2 * 4500
