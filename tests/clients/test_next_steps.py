"""Commands say what has happened to a person's files, and what waits for them."""

from tests.support.model import call, steps

WRITE = steps(call("write", path="new.txt", content="x\n"))


async def test_a_run_says_when_it_has_changed_the_checkout(cli):
    assert "your files: 1 file, +1 -0" in (await cli("run", WRITE)).err
    assert "undo" not in (await cli("run", steps(call("ls")))).err


async def test_the_work_of_a_failed_run_is_not_offered_for_merging(cli):
    said = (await cli("run", "-w", "--check", "false", "--check-attempts", "1", "-y", WRITE)).err
    assert "subagent diff" in said and "subagent merge" not in said


async def test_an_undo_of_merged_work_says_that_it_must_be_merged(cli, repo):
    await cli.ok("run", "-w", "-n", "a", WRITE)
    await cli.ok("merge", "a")
    assert "Only subagent/a has changed" in (await cli("undo", "a")).err
    assert (repo / "new.txt").exists() and "takes back work" in (await cli("inbox")).out


async def test_a_wait_tells_of_each_question(cli):
    asks = (call("ask_parent", question=text) for text in ("Which?", "Sure?"))
    await cli.ok("spawn", "-n", "a", "-g", "all", steps(*asks))
    terminal = await cli.on_terminal("wait", "-g", "all")
    for text in ("Which?", "Sure?"):
        await terminal.shows(f"asks: {text}")
        await cli.ok("answer", "a", "Yes.")
    assert await terminal.finish() == 0 and terminal.screen.count("Answer with") == 2


async def test_each_line_is_the_prompt_unless_there_is_one(cli, repo):
    (repo / "list").write_text("two\n")
    await cli.ok("spawn", "-n", "piped", "--each", "-", stdin=b"one\n")
    await cli.ok("spawn", "-n", "filled", "--each", "list", stdin=b"Count to {}.")
    assert "one" in (await cli("logs", "piped-1")).out
    assert "Count to two." in (await cli("logs", "filled-1")).out
