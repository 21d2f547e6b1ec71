"""run, resume and spawn, in pipes."""

import os
import signal

import pytest

from tests.support.cli import finish
from tests.support.model import HANG, call, contents, steps

pytestmark = pytest.mark.usefixtures("daemon")


async def test_stdout_is_exactly_the_answer_and_progress_is_plain_lines(cli):
    answer = "\tnaïve 日本語 [bold]\n\nlast line"
    done = await cli.ok(
        "run", steps({"text": "Let me look.", **call("read", path="README.md")}, {"text": answer})
    )
    assert done.out == answer + "\n"
    assert "Let me look.\n→ read README.md\n" in done.err
    assert "last line" not in done.err
    assert "\x1b" not in done.err


async def test_a_failure_after_some_text_is_partial_and_exits_1(cli):
    done = await cli("run", steps({"text": "so far", **call("ls")}, {"status": 400}))
    assert (done.status, done.out) == (1, "so far\n")
    for expected in ("partial", "400", "subagent resume"):
        assert expected in done.err


async def test_a_prompt_comes_from_stdin(cli, model):
    await cli.ok("run", stdin="\ufefffirst é\n".encode())
    await cli.ok("run", "-", stdin=b"second")
    assert [contents(r)[-1] for r in model.requests] == ["first é\n", "second"]


async def test_resume_shows_only_the_new_run_and_ignores_a_paused_queue(cli, rpc):
    await rpc.run(steps(call("ls"), {"text": "old"}), name="job")
    await rpc.call("queue.pause")
    done = await cli.ok("resume", "job", steps({"text": "new"}))
    assert done.out == "new\n"
    assert "→ ls" not in done.err
    queued = await cli.ok("resume", "job", "more", "--background", "--json")
    assert (queued.json["status"], queued.json["run"]) == ("queued", 3)


async def test_spawn_prints_only_the_id_and_passes_its_options_on(cli, rpc, repo):
    (repo / "sub").mkdir()
    options = "-t Explore -n job -d why -m mock/mock --max-turns 7 -C sub".split()
    done = await cli.ok("spawn", *options, "hello", env={"NOT_UTF8": os.fsdecode(b"\xff")})
    record = await rpc.get("job")
    assert done.out == record["id"] + "\n"
    expected = {"type": "Explore", "description": "why", "maxTurns": 7, "cwd": str(repo / "sub")}
    assert record.items() >= expected.items()


async def test_a_killed_command_leaves_its_agent_running(cli, rpc, model):
    process = await cli.start("run", "-n", "job", steps(HANG))
    await model.requested(1)
    process.terminate()
    assert (await finish(process)).status == -signal.SIGTERM
    assert (await rpc.get("job"))["status"] == "running"
