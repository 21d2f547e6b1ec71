"""Textual's pilot, against the real daemon."""

import signal

from tests.landing.support import GH, URL, add_origin, kinds, merge_all, program, stay_out, work
from tests.support.cli import Cli
from tests.support.model import HANG, call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

HOSTILE = "[red]x[/] \x1b[2J"
SPELLED = r"[red]x[/] \x1b[2J"


async def test_keys_work_the_queue_and_its_agents_through_a_restart(top, daemon, rpc):
    await rpc.allow_commands()
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    await rpc.call("events.subscribe")
    await rpc.spawn(steps(call("bash", command="sleep 60"), HANG), name="one", maxTurns=9)
    await rpc.event("tool_start")
    await rpc.spawn(steps(HANG), name="two")
    async with top() as app:
        assert "1/9" in await app.shows("one", "running", "bash sleep 60")
        await rpc.spawn(steps(HANG), name="three", description=HOSTILE)
        await app.shows("two", "queued 1")
        await app.shows("three", "queued 2")
        await app.pilot.press("end")
        await app.shows(SPELLED)

        app.type("s", *"go", "ctrl+j", *"quick", "enter")
        assert (await rpc.event("steered"))["data"]["message"] == "go\nquick"
        await app.shows("Sent to three")
        app.type("x", "y")
        await app.shows("three", "stopped")
        app.type("p")
        await app.shows("paused: 1 running, 1 queued, limit 1")
        app.type("r", *"hi", "enter")
        await app.shows("three", "queued 2", "queue paused")
        app.type("p", "l", "x", "enter")
        await app.shows("maxConcurrent")  # refused, and still open
        app.type("backspace", "3", "enter")
        await app.shows("limit 3")
        await app.shows("two", "running")

        await daemon.stop(signal.SIGKILL)
        await daemon.start()
        await (await daemon.connect()).run("hello", name="later", foreground=True)
        assert (await app.shows("later", "completed", "DONE"))[-2] == "?"  # the cost


async def test_a_command_is_read_to_its_end_before_it_runs_and_its_work_is_shown(top, rpc):
    # Without it, the request's reason is the missing sandbox, and not the model's.
    require("bwrap", "needs bubblewrap")

    def ask(command):
        return call("bash", command=command, needs="unsandboxed", why=HOSTILE)

    script = steps(ask("true" + "\n" * 40 + "echo hidden > made"), ask("touch refused"))
    agent = await rpc.spawn(script, name="asker", isolation="worktree")
    async with top() as app:
        await app.shows("asker", "waiting", "approve? true")
        app.type("a")
        await app.shows(SPELLED)
        app.type("y")
        await app.shows("Scroll to its end")
        assert (await rpc.get(agent))["status"] == "waiting"
        await app.pilot.press("end")
        await app.shows("echo hidden > made")
        app.type("y")
        await app.shows("approve? touch refused")
        app.type("a", "n", *"nope", "enter")
        await app.shows("asker", "completed")
        assert "nope" in (await rpc.tool_results(agent))[1]["content"]
        app.type("d")
        await app.shows("+hidden")
        assert "refused" not in app.text


async def test_another_prefix_can_be_granted_to_the_project(top, rpc, repo):
    await rpc.spawn(steps(call("bash", command="touch made a", needs="unsandboxed")))
    async with top() as app:
        await app.shows("approve? touch made a")
        app.type("a")
        await app.shows("P  for this project: commands that start with `touch made`")
        app.type("e", *"touch", "enter")
        await app.shows("P  for this project: commands that start with `touch` ")
        app.type("P")
        await app.shows("completed")
    [grant] = (await rpc.call("trust.get", cwd=str(repo)))["grants"]
    assert grant["prefix"] == "touch"


async def test_the_conversation_shows_text_as_it_arrives_and_then_once(top, rpc, model):
    chunk = {"choices": [{"index": 0, "delta": {"content": f"so far {HOSTILE}"}}]}
    model.script += [call("read", path="README.md"), {"raw": [chunk, *[":\n\n"] * 900]}]
    model.script[1]["delay_ms"] = 50
    agent = await rpc.spawn("Look around.", name="talker")
    async with top() as app:
        await app.shows("talker", "running")
        await app.pilot.press("enter")
        await app.shows("→ read README.md")
        await app.shows(f"so far {SPELLED}")
        await rpc.call("agents.abort", id=agent)
        await rpc.call("agents.resume", id=agent, prompt="Go on.")
        await app.shows("[prompt] Go on.")
        await app.shows("talker", "completed")
        assert app.text.count("so far") == 1
        await rpc.call("agents.remove", id=agent, force=True)
        await app.shows("has been removed")
        app.type("escape")
        await app.shows("No agents yet")


async def test_the_command_needs_a_terminal_and_leaves_when_the_daemon_is_stopped(rpc, env, repo):
    cli = Cli(env, repo)
    try:
        terminal = await cli.on_terminal("top")
        assert "needs a terminal" in (await cli("top")).err
        await terminal.shows("limit 4")
        await cli.ok("daemon", "stop")
        assert await terminal.finish() == 3
        assert "The daemon was stopped" in terminal.raw.rpartition("\x1b[?1049l")[2]
    finally:
        await cli.close()


def commit(repo, content):
    write_files(repo, {"é x": content})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "A change of the person's")


async def test_work_is_commented_on_merged_undone_and_discarded(top, rpc, repo):
    await rpc.allow_commands()
    await work(rpc, "spare", {"spare": "x"})
    commit(repo, "a\nb\n")
    agent = (await work(rpc, "coder", {"é x": "a\nb\n++ two\n"}))["id"]
    commit(repo, "new\na\nb\n")  # which shifts the diff's numbers from those of the agent's file
    async with top() as app:
        await app.shows("coder", "completed")
        app.type("d")
        await app.shows("+++ two")
        app.type("G", "c", *"Why?", "enter")
        await app.shows("Noted on é x:3: ++ two")
        app.type("S")
        await app.shows("Sent 1 comment to coder")
        await rpc.wait(agent)
        assert "On é x:3:\n> ++ two\nWhy?" in str(await rpc.transcript(agent)).replace("\\n", "\n")
        app.type("escape")
        await app.shows("run 2")
        await app.shows("m merge")

        app.type("m", "y")
        await app.shows("coder", "completed", " merged")

        app.type("j", "u", "y")
        await app.shows("Undid 1 file")
        app.type("u", "y")
        await app.shows("Took back the last undo")
        await rpc.call("settings.set", key="check", value="echo no; ! echo good$((1))")
        app.type("m", "y")
        await app.shows("good1")
        await app.shows("spare", "unmerged: main is")
        await rpc.call("settings.set", key="check", value="sleep 60")
        app.type("m", "y")
        await app.shows("spare", "in the merge queue")
        app.type("m", "y")
        await app.shows("unmerged: Its merge was cancelled")
        app.type("D")
        await app.shows("Its unmerged work (1 file, +1 -0)")
        app.type("n", "D", "y")
        await app.shows("Removed spare and subagent/spare")
    assert (repo / "é x").read_text() == "new\na\nb\n++ two\n"
    assert [r["name"] for r in await rpc.all_agents()] == ["coder"]


async def test_work_that_stayed_out_is_tried_again_as_it_was_asked_for(top, rpc, repo):
    await work(rpc, "coder", {"new": "x"})
    await stay_out(rpc, "coder", "new", into="release", squash=True)
    async with top() as app:
        await app.shows("coder", "conflict")
        app.type("m")
        await app.shows("Check and squash the work of coder into release?")
        app.type("y")
        await app.shows("Squashed into release")
    assert git(repo, "show", "release:new") == "x" and not (repo / "new").exists()


async def test_a_pull_request_that_failed_is_tried_again_as_one(top, rpc, repo, root, env):
    add_origin(repo, root)
    tools = program(root / "bin/gh", GH).parent
    env["PATH"] = f"{tools}:{env['PATH']}"
    await work(rpc, "coder", {"new": "x"})
    (tools / "crash").touch()
    assert kinds(await merge_all(rpc, "coder", pr=True, env=env)) == {"coder": "notPublished"}
    async with top() as app:
        await app.shows("coder", "unmerged")
        app.type("m")
        await app.shows("and open a pull request?")
        app.type("y")
        await app.shows(URL)
    assert not (repo / "new").exists()
