import signal

import pytest

from subagent_protocol.places import Places
from tests.clients.team import BOSS, SLOW_CHECK, delegate
from tests.inbox.keyless import lose_key
from tests.landing.support import GH, URL, add_origin, kinds, merge_all, program, stay_out, work
from tests.support.model import HANG, call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

pytestmark = pytest.mark.slow

SLOW = {"chunks": 1000, "delay_ms": 30}
CHOOSE = "local n = ...; vim.ui.select = function(items, _, done) done(items[n]) end"


async def test_work_starts_the_daemon_and_a_selection_ends_as_a_diff(idle_daemon, editor):
    require("bwrap", "needs bubblewrap")
    await editor.command("checkhealth subagent")
    await editor.sees("No daemon is at")
    await editor.command("bwipeout | edit README.md")
    await editor.lua(r"vim.fn.append(1, {'```', 'caf\233'}); vim.lsp.log.set_level('debug')")
    trap = "%{execute('let g:ran=1')}\n:let g:ran=1\nvim: set shiftwidth=13:"
    script = steps(call("bash", command="echo $EDITOR_ONLY > made"), {"text": trap})
    await editor.command(f"2,3Subagent run ++type=general-purpose ++worktree {script}")

    lines = (await editor.sees("gd shows them")).splitlines()
    assert "> README.md (unsaved), lines 2-3:\n> ````markdown\n> ```\n> caf?\n" in "\n".join(lines)
    assert lines.count("● bash echo $EDITOR_ONLY > made") == lines.count(":let g:ran=1") == 1
    await editor.sees("completed.", "told")
    await editor.command("doautocmd BufRead")
    assert await editor.lua("return {vim.bo.shiftwidth, vim.g.ran}") == [8]

    await editor.command("normal gd")
    await editor.sees("+from the editor")
    log = await editor.lua("return io.open(vim.lsp.log.get_filename()):read('*a')")
    assert ("rpc.receive" in log, "NOT_UTF8" in log, "SUBAGENTD_HOME" in log) == (
        True,
        False,
        False,
    )
    await editor.command("checkhealth subagent")
    await editor.sees(f"answers at {idle_daemon.socket}")


async def test_an_agent_from_elsewhere_is_picked_followed_steered_stopped_and_resumed(rpc, editor):
    agent = await rpc.spawn(steps(SLOW), description="%{execute('let g:ran=1')}\x1b")
    await editor.lua("require('subagent').setup()")
    await editor.sees("[1 running]", "statusline")
    await editor.lua("vim.ui.select = function(items, _, done) done(items[1]) end")
    await editor.command("Subagent")
    await editor.sees("\nword word")
    bar = await editor.lua("return vim.api.nvim_eval_statusline(vim.wo.winbar, {}).str")
    assert bar.startswith("running · %{execute('let g:ran=1')}^[")

    await editor.command("Subagent steer Mind the tests | all of them")
    await editor.sees("Sent to", "told")
    await editor.command("normal gx")
    await editor.sees("> Mind the tests | all of them")
    await editor.sees("── stopped: this is no final answer")
    await editor.sees("[]", "statusline")

    await editor.lua('vim.ui.input = function(_, done) done(\'@@steps [{"text": "Again"}]\') end')
    await editor.command("normal gr")
    screen = await editor.sees("Again\n\n── completed")
    assert (screen.count("\nword word"), screen.count("\nAgain")) == (1, 1)
    assert (await rpc.get(agent))["run"] == 2

    for typed, complaint in {
        "Subagent dance": "no verb",
        "Subagent run ++fast x": "takes no ++fast",
        "Subagent stop nobody": "nobody",
        "Subagent approve": "Nothing is waiting",
    }.items():
        await editor.command(typed)
        await editor.sees(complaint, "told")
    await editor.lua("vim.cmd.Subagent('run', ('x'):rep(2 ^ 24))")
    await editor.sees("limit of 16 MiB", "told")


async def test_another_prefix_can_be_granted_to_the_project(rpc, editor, repo):
    script = steps(call("bash", command="touch made a", needs="unsandboxed"))
    await editor.command(f"Subagent run ++quiet {script}")
    await editor.sees("needs approval", "told")
    await editor.command("Subagent approve")
    await editor.sees("gA for this agent: commands that start with `touch made` outside")
    await editor.lua("vim.ui.input = function(_, done) done('touch') end; vim.cmd('normal ge')")
    await editor.sees("gP for this project: commands that start with `touch` outside")
    await editor.command("redraw | normal GgP")
    await editor.sees("completed.", "told")
    [grant] = (await rpc.call("trust.get", cwd=str(repo)))["grants"]
    assert grant["prefix"] == "touch"


async def test_a_command_is_approved_only_once_its_end_was_in_sight(rpc, editor, repo):
    require("bwrap", "needs bubblewrap")
    long = "echo first" + "\n" * 60 + "echo ran >> log"
    asks = [call("bash", command=c, needs="unsandboxed", why="Because.") for c in (long, "pwd")]
    await editor.command(f"Subagent run ++quiet {steps(*asks)}")
    await editor.sees("needs approval", "told")
    await editor.command("Subagent approve")
    await editor.sees("    echo ran >> log")
    agent = await editor.agent()
    await editor.command("normal gy")
    await editor.sees("Not yet", "told")
    assert (await rpc.get(agent))["reason"] == "approval"

    await editor.lua("notices = {}; vim.cmd('normal G'); vim.cmd('redraw | normal gy')")
    await editor.sees("needs approval", "told")
    assert (repo / "log").read_text() == "ran\n"
    await editor.command("Subagent approve")
    await editor.sees("    pwd")
    await editor.lua("vim.ui.input = function(_, done) done('Not that.') end; vim.cmd('normal gn')")
    await editor.sees("completed.", "told")
    assert "Not that." in (await rpc.tool_results(agent))[1]["content"]

    write_files(repo, BOSS)
    lead = await rpc.spawn(steps(delegate(asks[1])), type="boss", check=SLOW_CHECK)
    await editor.command(f"Subagent follow {lead}")
    await editor.sees("A subagent needs approval")
    await editor.command("normal ga")
    await editor.sees("    pwd")
    await editor.command("redraw | normal gy")
    await editor.sees(f"── running the check: {SLOW_CHECK}")
    await editor.command(f"bwipeout | Subagent follow {lead}")
    await editor.sees("── running the check")
    (repo / "go").touch()
    await editor.sees("── completed\nThe check passed")


async def test_after_a_crash_it_reconnects_and_misses_nothing(daemon, editor):
    await editor.command(f"Subagent run {steps({'text': 'Before'} | call('ls'), HANG)}")
    await editor.sees("└ ")
    await editor.sees("[1 running]", "statusline")
    agent = await editor.agent()
    await daemon.stop(signal.SIGKILL)
    await editor.sees("[daemon away]", "statusline")

    await daemon.start()
    rpc = await daemon.connect()
    await rpc.call("agents.abort", id=agent)
    await rpc.run("Unseen")
    told = await editor.sees("“Unseen” completed.", "told")
    assert (len(told.splitlines()), told.count("ended: stopped")) == (2, 1)
    assert (await editor.sees("── stopped")).count("\nBefore") == 1


async def test_it_finds_the_daemons_socket_and_starts_none_to_read_after_a_stop(editor, env, repo):
    for variables in (
        {"SUBAGENTD_HOME": f"{repo}/a/../$HOME/"},
        {"SUBAGENTD_HOME": "", "XDG_RUNTIME_DIR": f"{repo}/run"},
        {"XDG_RUNTIME_DIR": "relative", "XDG_STATE_HOME": f"{repo}/state"},
        {"XDG_STATE_HOME": "relative"},
    ):
        env |= variables
        await editor.lua("for k, v in pairs(...) do vim.uv.os_setenv(k, v) end", variables)
        places = Places.from_env(env)
        found = await editor.lua("return require('subagent.places')()")
        names = ("socket", "state", "store_lock", "stopped_marker")
        assert found == {name: str(getattr(places, name)) for name in names}

    await editor.lua("require('subagent').setup({command = {'no-such-program'}})")
    await editor.command("Subagent")
    await editor.sees("`no-such-program` is not on the PATH", "told")
    places.state.mkdir(parents=True)
    places.stopped_marker.touch()
    await editor.command("Subagent")
    await editor.sees("The daemon is stopped", "told")


async def test_it_finds_a_daemon_that_has_another_runtime_folder(idle_daemon, editor, root):
    idle_daemon.env |= {"SUBAGENTD_HOME": "", "XDG_RUNTIME_DIR": str(root / "run")}
    await idle_daemon.start()
    await editor.lua("vim.uv.os_unsetenv('SUBAGENTD_HOME'); vim.uv.os_unsetenv('XDG_RUNTIME_DIR')")
    await editor.command("checkhealth subagent")
    await editor.sees(f"answers at {root}/run/subagentd/daemon.sock")


async def test_a_question_is_told_and_steering_answers_it(rpc, editor):
    await editor.command(f"Subagent run {steps(call('ask_parent', question='Tabs, 100%?'))}")
    await editor.sees("── waiting (question)\nTabs, 100%?")
    await editor.sees("“Tabs, 100%?”", "told")
    await editor.command("Subagent steer Spaces.")
    await editor.sees("── completed")
    assert "Spaces." in (await rpc.tool_results(await editor.agent()))[0]["content"]


async def test_work_is_commented_on_merged_undone_and_discarded(rpc, editor, repo):
    await rpc.allow_commands()
    agent = (await work(rpc, "coder", {"README.md": "", "é\\ x": "one\n++ two\nthree\n"}))["id"]
    await editor.command("Subagent diff coder")
    await editor.sees("+++ two")
    await editor.command("$-1,$Subagent comment Why?")
    await editor.sees("Noted on é\\ x:2", "told")
    await editor.lua("vim.ui.input = function(_, done) done('Keep it.') end")
    await editor.command("call search('^-[^-]') | normal gc")
    await editor.sees("a line removed from README.md", "told")
    lines, removal = (await rpc.call("comments.list", id=agent))["comments"]
    assert lines["quote"] == "++ two\nthree" and removal["text"].endswith("\nKeep it.")
    await editor.command("normal gS")
    await editor.sees("Sent 2 comments", "told")
    await rpc.wait(agent)

    await editor.lua(CHOOSE, 1)
    await editor.command("normal gD")
    await editor.command("Subagent follow")
    await editor.sees("── completed")
    await editor.lua(CHOOSE, 2)
    for said in ("Undid 2 files", "Took back the last undo"):
        await editor.command("normal gu")
        await editor.sees(said, "told")

    await rpc.call("settings.set", key="check", value="[ -s README.md ] || ! echo emptied")
    await editor.command("normal gm")
    await editor.sees("stayed out", "told")
    assert await editor.lua("return vim.fn.getqflist()[2].text") == "emptied"
    await editor.sees("── completed · unmerged")
    await rpc.call("settings.set", key="check", value="true")
    await editor.command("normal gm")
    await editor.sees("── completed · merged\nIts changes are on main.")
    assert (repo / "é\\ x").exists()

    # The agent's own run is checked before its work is committed, so only the queue waits.
    await rpc.call("settings.set", key="check", value='[ "$(git status -s)" ] || sleep 60')
    await editor.command(f"Subagent run ++merge {steps(call('write', path='b', content='b'))}")
    await editor.sees("── completed · in the merge queue")
    await editor.command("Subagent merge ++cancel")
    await editor.sees("Its merge was cancelled.")
    await editor.command("normal gD")
    await editor.sees("Removed “", "told")
    assert [record["id"] for record in await rpc.all_agents()] == [agent]


@pytest.mark.parametrize(
    ("choice", "into", "how"), [(2, "release", "squash"), (3, "main", "fastForward")]
)
async def test_work_that_stayed_out_is_offered_as_before_or_for_the_checkout(
    rpc, editor, repo, choice, into, how
):
    await work(rpc, "coder", {"new": "x"})
    await stay_out(rpc, "coder", "new", into="release", squash=True)
    await rpc.call("events.subscribe")
    await editor.lua(CHOOSE, choice)
    await editor.command("Subagent merge coder")
    await editor.sees(f"” is on {into}", "told")
    assert (await rpc.event("merged"))["data"]["how"] == how
    assert git(repo, "show", f"{into}:new") == "x" and (repo / "new").exists() == (into == "main")


async def test_a_pull_request_that_failed_is_tried_again_as_one(rpc, editor, repo, root, env):
    add_origin(repo, root)
    tools = program(root / "bin/gh", GH).parent
    path = f"{tools}:{env['PATH']}"
    await work(rpc, "coder", {"new": "x"})
    (tools / "crash").touch()
    failed = await merge_all(rpc, "coder", pr=True, env=env | {"PATH": path})
    assert kinds(failed) == {"coder": "notPublished"}
    await editor.lua("vim.env.PATH = ...", path)
    await editor.lua(CHOOSE, 2)
    await editor.command("Subagent merge coder")
    await editor.sees(f"” is in {URL}", "told")
    assert not (repo / "new").exists()


async def test_the_inbox_opens_what_needs_the_person(rpc, editor):
    await rpc.call("events.subscribe")
    await editor.command("Subagent inbox")
    await editor.sees("Nothing in this project needs you.", "told")
    await rpc.spawn(steps(call("ask_parent", question="Which?")), name="asker")
    await rpc.event("question_asked")
    await editor.lua(
        "vim.ui.select = function(items, how, done)"
        " vim.notify(how.format_item(items[1])) done(items[1]) end"
    )
    await editor.command("Subagent inbox")
    await editor.sees("question · asker · ", "told")
    await editor.sees("Which?\ngs answers.")


async def test_the_inbox_names_the_command_for_a_lost_key(daemon, model, editor):
    await lose_key(daemon, model)
    await editor.lua("vim.ui.select = function(items, how, done) done(items[1]) end")
    await editor.command("Subagent inbox")
    await editor.sees("Run: subagent auth set mock", "told")


async def test_a_summary_has_the_notes_and_the_wait_for_a_provider(rpc, editor):
    retry = {"at": 5500, "since": 0, "cause": "busy\x1b"}
    record = await rpc.run("hi") | {"notes": ["a", "b"], "retry": retry, "status": "waiting"}
    record = {key: value for key, value in record.items() if value is not None}
    record["usage"] = {}
    summary = await editor.lua("return require('subagent.text').summary(...)", record)
    footer = await editor.lua("return require('subagent.text').footer(..., 0)", record)
    assert summary.startswith("waiting · 2 notes · ")
    assert summary.endswith(":05: busy^[")
    assert footer.endswith(":05: busy^[\na\nb")
