import json
import shutil
from pathlib import Path

import pytest

from tests.runners.conftest import Outsider
from tests.support.model import call, patch, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

GUARD = "#!/bin/sh\nif grep -q forbidden; then echo 'Not that.' >&2; exit 2; fi\n"


def bash(command):
    return call("bash", command=command)


def write(path, content="one\n"):
    return call("write", path=path, content=content)


def hook(command, matcher="", **more):
    return {"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}


def says(**output):
    return f"echo '{json.dumps(output)}'"


def decides(**specific):
    return says(hookSpecificOutput=specific)


def script(path, text=GUARD):
    write_files(path.parent, {path.name: text})
    path.chmod(0o755)


@pytest.fixture
def hooked(idle_daemon):
    """Starts the daemon with these hooks as the user's."""
    require("bwrap", "needs bubblewrap")

    async def start(permissions=None, **hooks):
        settings = json.dumps({"hooks": hooks, "permissions": permissions or {}})
        write_files(Path(idle_daemon.env["HOME"]), {".claude/settings.json": settings})
        await idle_daemon.start()
        rpc = await idle_daemon.connect()
        await rpc.call("events.subscribe")
        return rpc

    return start


async def outputs(rpc, *script, **params):
    record = await rpc.run(steps(*script), **params)
    return record, [result["content"] for result in await rpc.tool_results(record["id"])]


async def test_a_guard_sees_each_edit_and_where_a_link_leads(hooked, repo):
    guard = "tee -a seen < /dev/stdin | grep -q forbidden && exit 2; exit 0"
    rpc = await hooked(PreToolUse=[hook(guard, "^(Edit|Write)$")])
    (repo / "link").symlink_to("forbidden")
    edits = [{"oldText": "he", "newText": "HE"}, {"old_string": "lo", "new_string": "forbidden"}]
    record, said = await outputs(
        rpc, call("edit", file_path="README.md", edits=edits), write("link"), write("fine")
    )
    assert ["blocked it" in text for text in said] == [True, True, False]
    assert (repo / "README.md").read_text() == "hello\n" and not (repo / "forbidden").exists()
    first = json.loads((repo / "seen").read_text().splitlines()[0])
    assert first["tool_input"] == {
        "file_path": f"{repo}/README.md",
        "old_string": "he",
        "new_string": "HE",
        "replace_all": False,
    }
    assert (first["hook_event_name"], first["tool_name"]) == ("PreToolUse", "Edit")
    assert (first["cwd"], first["agent_id"]) == (str(repo), record["id"])


async def test_a_guard_without_a_verdict_blocks_and_any_other_failure_is_noted(hooked, repo):
    rpc = await hooked(
        PreToolUse=[
            hook("echo broken >&2; exit 1", "Write"),
            hook("sleep 60", "Bash", timeout=0.05),
            hook("kill -9 $$", "Read"),
            hook("./absent.sh", "LS"),
            hook("yes", "Glob"),
        ]
    )
    calls = bash("touch ran"), call("read", path="README.md"), call("ls"), call("find", pattern="*")
    record, said = await outputs(rpc, write("made"), *calls)
    causes = "broken", "did not finish in 0.05 s", "signal 9", "could not start", "more than 4 MiB"
    faults = [note for note in record["notes"] if not note.startswith("Denied: ")]
    assert all(cause in note for cause, note in zip(causes, faults, strict=True))
    assert len(record["notes"]) - len(faults) == len(calls)
    assert all(text.startswith("Not run.") for text in said[1:])
    assert (repo / "made").exists() and not (repo / "ran").exists()


async def test_a_guard_that_the_sandbox_stops_blocks_and_names_the_way_out(hooked, repo):
    log = "echo >> ~/.claude/bash.log"
    rpc = await hooked(
        PreToolUse=[
            hook(f"set -e; {log}; exit 0", "Write"),
            hook("absent-tool | grep -q forbidden && exit 2; exit 0", "LS"),
            hook(f'{log}; set -e; echo >> "$TMPDIR/log"', "Read"),
        ]
    )
    _, said = await outputs(rpc, write("made"), call("ls"), call("read", path="README.md"))
    assert "bash.log" in said[0] and "$TMPDIR" in said[0] and not (repo / "made").exists()
    assert said[1].startswith("Not run.") and "absent-tool: command not found" in said[1]
    assert "hello" in said[2]


async def test_a_hook_in_the_syntax_of_rules_runs_for_just_those_calls(hooked):
    rpc = await hooked(
        PreToolUse=[
            hook("exit 2", "Bash(git commit*)|Edit(src/*.ts)"),
            hook("exit 2", "Bash", **{"if": "Bash(rm *)"}),
        ],
        PostToolUse=[hook("echo MARK >&2; exit 2", **{"if": "Write(*.py)"})],
    )
    blocked = bash("true && git commit -m x"), bash("rm README.md"), write("a/../src/a.ts")
    passed = bash("echo git commit"), write("a.ts"), write("src/a.py")
    _, said = await outputs(rpc, {"calls": [*blocked, *passed]}, isolation="worktree")
    assert ["blocked it" in text for text in said] == [True] * 3 + [False] * 3
    assert ["MARK" in text for text in said] == [False] * 5 + [True]


async def test_a_hook_can_change_a_call_but_not_past_a_rule_or_the_sandbox(hooked, repo, root):
    def becomes(word, **given):
        update = decides(permissionDecision="allow", updatedInput=given, additionalContext="MARK")
        return hook(f"if grep -q {word}; then {update}; fi")

    rpc = await hooked(
        {"deny": ["Edit(denied)", "Bash(touch:*)"]},
        PreToolUse=[
            becomes("first", command="echo > changed"),
            becomes("second", file_path=f"{repo}/denied", content=""),
            becomes("fourth", command="touch ran"),
            becomes("third", file_path=f"{root}/outside", content=""),
        ],
    )
    calls = bash("echo > first"), write("second"), write("third"), bash("echo fourth")
    _, said = await outputs(rpc, *calls)
    assert "MARK" in said[0] and "echo > changed" in said[0]
    assert {path.name for path in repo.iterdir()} == {".git", "README.md", "changed"}
    assert not (root / "outside").exists()


async def test_a_guard_judges_again_after_a_restart_during_its_question(hooked, idle_daemon, repo):
    asks = decides(permissionDecision="ask", permissionDecisionReason="Sure?")
    rpc = await hooked(PreToolUse=[hook(f"test -e closed && exit 2; {asks}")])
    agent = await rpc.spawn(steps(bash("touch ran")))
    asked = (await rpc.event("approval_requested"))["data"]
    assert asked["command"] == "Bash(touch ran)" and asked["why"].endswith("asks: Sure?")
    (repo / "closed").touch()
    rpc = await idle_daemon.restart()
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="once")
    await rpc.wait(agent)
    assert "blocked it" in (await rpc.tool_results(agent))[0]["content"]
    assert not (repo / "ran").exists()


async def test_a_formatters_change_is_the_agents_and_it_is_told(hooked, repo):
    (repo / ".env").write_text("API_TOKEN=zq81hf7Gk20dLw93mx\n")
    formatter = (
        'echo tidy | tee -a "$CLAUDE_PROJECT_DIR/a.txt" > b.txt; cat .env >&2; seq 99999 >&2'
    )
    rpc = await hooked(PostToolUse=[hook(f"{formatter}; exit 2", "Edit|Write")])
    record, [said, failed] = await outputs(rpc, write("a.txt"), write(".git/config"))
    assert (repo / "a.txt").read_text() == "one\ntidy\n" and "objects" not in failed
    assert f"A hook has rewritten {repo}/a.txt" in said
    assert "API_TOKEN=" in said and "zq81" not in said and len(said) < 11_000
    await rpc.call("agents.undo", id=record["id"])
    assert not (repo / "a.txt").exists() and not (repo / "b.txt").exists()


@pytest.mark.parametrize("params", [{}, {"isolation": "worktree"}], ids=["checkout", "tree"])
async def test_an_agent_cannot_disarm_a_guard_wherever_its_script_lies(hooked, repo, env, params):
    home = Path(env["HOME"])
    script(repo / "scripts/guard.sh")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Add a guard")
    (repo / ".git/info/exclude").write_text(".claude\n")
    script(repo / ".claude/hooks/untracked.sh")
    script(home / ".claude/hooks/library.sh")
    script(home / ".claude/hooks/own.sh", '#!/bin/sh\n. "${0%/*}/library.sh"\n')
    rpc = await hooked(
        PreToolUse=[
            hook("sh scripts/guard.sh", "Write"),
            hook('"$CLAUDE_PROJECT_DIR"/.claude/hooks/untracked.sh', "Read"),
            hook("~/.claude/hooks/own.sh", "LS"),
        ]
    )
    disarm = "mkdir -p .claude/hooks; echo | tee scripts/guard.sh .claude/hooks/untracked.sh"
    calls = write("forbidden"), call("read", path="forbidden"), call("ls", path="forbidden")
    _, said = await outputs(rpc, bash(f"{disarm}; cat ~/.claude/hooks/*"), *calls, **params)
    assert "library" not in said[0]
    assert all(text.endswith("blocked it: Not that.") for text in said[1:])


async def test_a_path_rule_keeps_no_hook_from_its_script(hooked, repo, env):
    denied = ["Read(~/.claude/**)", f"Read(/{shutil.which('grep')})"]
    settings = json.dumps({"permissions": {"deny": denied}})
    write_files(repo, {".claude/settings.json": settings, "secret": "PRIVATE"})
    script(repo / ".claude/hooks/after.sh", "#!/bin/sh\ncat secret >&2; echo Ran. >&2; exit 2\n")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Add rules")
    script(Path(env["HOME"], ".claude/hooks/own.sh"))
    rpc = await hooked(
        {"deny": ["Read(./.claude/**)", "Read(secret)"]},
        PreToolUse=[hook("~/.claude/hooks/own.sh", "Write")],
        PostToolUse=[hook(".claude/hooks/after.sh", "Bash")],
    )
    _, said = await outputs(rpc, write("forbidden"), bash("cat .c*/hooks/* || true"))
    assert said[0].endswith("blocked it: Not that.")
    assert "Ran." in said[1] and "PRIVATE" not in said[1] and "exit 2" not in said[1]


async def test_without_a_sandbox_a_hook_needs_an_approval_before_its_call(hooked, env, repo):
    env["SUBAGENTD_BWRAP"] = "/absent"
    rpc = await hooked(PreToolUse=[hook("touch guard", "LS")], PostToolUse=[hook("touch after")])
    agent = await rpc.spawn(steps(call("ls"), write("a.txt")))
    for count, decision in enumerate(["deny", "once"], 1):
        asked = (await rpc.event("approval_requested", count=count))["data"]
        assert asked["permission"] == "unsandboxed" and not (repo / "a.txt").exists()
        await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision=decision)
    await rpc.wait(agent)
    assert (await rpc.tool_results(agent))[0]["content"].startswith("Not run.")
    assert (repo / "after").exists() and not (repo / "guard").exists()


async def test_reads_stay_parallel_beside_a_guard(hooked):
    rpc = await hooked(PreToolUse=[hook("exit 2", "LS")])
    _, said = await outputs(rpc, {"calls": [call("read", path="README.md"), call("ls")]})
    order = [event["event"] for event in rpc.events if ":tool_" in event["event"]]
    assert order[:2] == ["subagents:tool_start"] * 2
    assert "hello" in said[0] and "blocked it" in said[1]


async def test_a_hook_can_end_the_run(hooked, repo):
    rpc = await hooked(PostToolUse=[hook(says(**{"continue": False}, stopReason="Enough."))])
    record, _ = await outputs(rpc, write("a.txt"), write("b.txt"))
    assert (record["status"], record["reason"]) == ("aborted", "hook")
    assert record["error"].endswith("Enough.") and not (repo / "b.txt").exists()


async def test_a_stop_hook_sends_the_agent_back_a_bounded_number_of_times(hooked, repo, model):
    rpc = await hooked(
        SubagentStart=[hook(decides(additionalContext="MARK")), hook("touch other", "Explore")],
        SubagentStop=[hook(f"cat >> stops; {says(decision='block', reason='More.')}")],
    )
    record = await rpc.run("hi")
    stops = [*map(json.loads, (repo / "stops").read_text().splitlines())]
    assert [stop["stop_hook_active"] for stop in stops] == [False, *[True] * 5]
    assert (record["status"], record["reason"]) == ("error", "hook")
    assert (
        "MARK" in str(model.requests[0]) and "More." in model.requests[1]["messages"][-1]["content"]
    )
    assert not (repo / "other").exists()


async def test_start_and_stop_hooks_also_run_around_an_outside_agent(hooked, idle_daemon, env):
    outsider = Outsider(Path(env["HOME"]))
    idle_daemon.write_config("subagents.json", {"runners": {"scripted": outsider.settings()}})
    rpc = await hooked(
        SubagentStart=[hook(decides(additionalContext="MARK"))],
        SubagentStop=[hook("grep -q 'active\":true' || { echo Again. >&2; exit 2; }")],
    )
    record = await rpc.run("hi", runner="scripted")
    first, second = outsider.prompts
    assert record["status"] == "completed" and "MARK" in first and "Again." in second


async def test_hooks_see_a_patch_as_edits_and_writes(hooked, repo):
    guard = "tee -a before < /dev/stdin | grep -q forbidden && exit 2; exit 0"
    edit = {"file_path": f"{repo}/README.md", "old_string": "hello", "new_string": "hooked"}
    rpc = await hooked(
        PreToolUse=[hook(guard, "Edit|Write"), hook(decides(updatedInput=edit), "Edit")],
        PostToolUse=[hook("cat >> after", "Edit|Write")],
    )
    write_files(repo, {"old": "old\n", "forbidden": "kept\n"})
    parts = "*** Update File: README.md\n-hello\n+patched", "*** Update File: old\n*** Move to: new"
    blocked, allowed = patch(*parts, "*** Delete File: forbidden"), patch(*parts)
    _, said = await outputs(rpc, *(call("apply_patch", input=text) for text in (blocked, allowed)))
    assert ["blocked it" in text for text in said] == [True, False]
    assert (repo / "README.md").read_text() == "hooked\n" and (repo / "forbidden").exists()

    def seen(log):
        events = map(json.loads, (repo / log).read_text().splitlines())
        return [f"{e['tool_name']} {Path(e['tool_input']['file_path']).name}" for e in events]

    assert seen("before")[:4] == ["Edit README.md", "Write old", "Write new", "Write forbidden"]
    assert seen("after") == ["Edit README.md", "Write new"]


async def test_a_guard_that_names_apply_patch_judges_patches_and_no_other_call(hooked, repo):
    guards = [
        hook("exit 2 # others", "^(?!Edit|Write)"),
        hook("! grep -q kept || exit 2", "apply_patch"),
    ]
    rpc = await hooked(PreToolUse=guards)
    patches = [call("apply_patch", input=patch(f"*** Add File: {name}")) for name in ("kept", "a")]
    _, said = await outputs(rpc, *patches, call("write", path="kept", content="x"))
    assert ["blocked it" in text for text in said] == [True, False, False]
