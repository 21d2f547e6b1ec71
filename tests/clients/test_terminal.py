"""The command on a pseudo-terminal."""

import signal
from subprocess import PIPE

import pytest

from tests.support.model import HANG, call, steps

pytestmark = pytest.mark.usefixtures("daemon")


def stream(*texts):
    chunks = [{"choices": [{"index": 0, "delta": {"content": text}}]} for text in texts]
    end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    end["usage"] = {"prompt_tokens": 900, "completion_tokens": len(texts)}
    return {"raw": [*chunks, end, "data: [DONE]\n\n"], "delay_ms": 60}


async def test_the_answer_is_shown_once_with_escapes_and_markup_as_text(cli):
    answer = stream("[red]first[/nope]\n\x1b", "]0;title\x07 \x9b2J\n", "last")
    terminal = await cli.on_terminal("run", steps(call("read", path="[b]\x1b[5m"), answer))
    assert await terminal.finish() == 0
    _, tool, failure, *text, outcome = terminal.screen.splitlines()
    assert tool == r"→ read [b]\x1b[5m"
    assert "read failed" in failure
    assert text == ["[red]first[/nope]", r"\x1b]0;title\x07 \x9b2J", "last"]
    assert "completed" in outcome
    for raw in ("\x1b]0;", "\x1b[5m", "\x07", "\x9b"):
        assert raw not in terminal.raw


async def test_with_stdout_in_a_pipe_the_answer_goes_only_there(cli):
    terminal = await cli.on_terminal("run", steps(stream("the\n", "answer")), stdout=PIPE)
    assert await terminal.finish() == 0
    assert await terminal.process.stdout.read() == b"the\nanswer\n"
    assert "answer" not in terminal.screen


async def test_text_shows_as_it_arrives_and_ctrl_c_stops_the_agent(cli, rpc):
    endless = stream("thinking aloud", *["\n."] * 1000)
    terminal = await cli.on_terminal("run", "-n", "job", steps(endless))
    await terminal.shows("thinking aloud")
    terminal.type("\x03")
    assert await terminal.finish() == 130
    assert (await rpc.get("job"))["status"] == "stopped"
    assert terminal.screen.count("thinking aloud") == 1
    assert "partial" in terminal.screen


async def test_closing_the_terminal_leaves_the_agent_running(cli, rpc):
    terminal = await cli.on_terminal("run", "-n", "job", steps(HANG))
    await terminal.shows("waiting for the model")
    terminal.close()
    assert await terminal.finish() == -signal.SIGHUP
    assert (await rpc.get("job"))["status"] == "running"


async def test_a_typed_key_is_hidden_and_then_used(cli, rpc, model):
    terminal = await cli.on_terminal("auth", "set", "mock")
    await terminal.shows("Key for mock:")
    await terminal.type_hidden("typed-secret\n")
    assert await terminal.finish() == 0
    assert "typed-secret" not in terminal.raw
    await rpc.run("hello")
    assert model.headers[-1]["authorization"] == "Bearer typed-secret"
