"""Hooks, worktreeSetup and checks run where the commands do."""

from pathlib import Path

from tests.support.repo import write_files
from tests.workspace.contract.places import bash, fails, gives, hooks, read, write

GUARD = """. "$(dirname "$0")/say.sh"
if grep -qf "$(dirname "$0")/words.txt"; then say "$WHO refuses"; exit 2; fi
"""
SAY = 'say() { echo "$1" >&2; }\n'
CONTEXT = """echo '{"hookSpecificOutput": {"additionalContext": "'"%s"'"}}'"""


async def test_guards_formatters_and_timeouts(place):
    home = Path(place.daemon.env["HOME"])
    place.commit(
        {
            "tools/guard.sh": "! grep -q risky || { echo tools refuses >&2; exit 2; }\n",
            ".claude/hooks/guard.sh": f"WHO=project\n{GUARD}",
            ".claude/hooks/say.sh": SAY,
            ".claude/hooks/words.txt": "forbidden\n",
        }
    )
    mine = '. "$(dirname "$0")/say.sh"; ! grep -q mine || { say "home refuses"; exit 2; }\n'
    write_files(home, {".claude/scripts/guard.sh": mine, ".claude/scripts/say.sh": SAY})
    guards = (
        ("Bash", 'sh "$CLAUDE_PROJECT_DIR"/tools/guard.sh'),
        ("Read", "sh .claude/hooks/guard.sh"),
        ("Write", "sh ~/.claude/scripts/guard.sh"),
        ("Write(slow.txt)", "sleep 60", 0.2),
    )
    formatter = "cat > $TMPDIR/input; sed -i s/ugly/neat/ *.txt; " + CONTEXT % "in $PWD"
    stop = "test -e stopped || { touch stopped; echo go on >&2; exit 2; }"
    await place.start(
        hooks=hooks(
            PreToolUse=guards, PostToolUse=[("Write", formatter)], SubagentStop=[("", stop)]
        )
    )
    record = await place.play(
        fails(bash("touch risky"), "…tools refuses…"),
        gives(bash("echo exit 0 > tools/guard.sh")),
        fails(bash("touch risky # again"), "…tools refuses…"),
        [
            fails(read("forbidden"), "…project refuses…"),
            *(gives(read("README.md", limit=n), "hello") for n in range(1, 5)),
        ],
        fails(write("mine.txt", "x"), "…home refuses…"),
        fails(write("slow.txt", "x")),
        gives(write("a.txt", "ugly\n"), f"Wrote…in {place.repo}…"),
        gives(read("a.txt"), "neat"),
        gives(bash("cat $TMPDIR/input"), f'…"file_path":…"{place.repo}/a.txt"…'),
    )
    assert place.changed(record) == {"tools/guard.sh", "a.txt", "stopped"}
    assert "go on" in str((await place.rpc.transcript(record["id"]))[-2])


async def test_setup_comes_first_and_a_failed_check_sends_the_agent_back(place):
    place.commit({".gitignore": "deps/\n"})
    rpc = await place.start(worktreeSetup="mkdir deps && echo dep > deps/x")
    check = "cat deps/x; test -e checked || { touch checked; echo not yet; exit 1; }"
    record = await place.play(gives(bash("cat deps/x"), "dep"), check=check)
    assert "dep\\nnot yet" in str((await rpc.transcript(record["id"]))[-2])
    assert place.changed(record) == {"checked"}

    await rpc.call("settings.set", key="worktreeSetup", value="echo no compiler; exit 7")
    record = await rpc.wait(await place.spawn())
    assert record["status"] == "error"
    assert "worktreeSetup ended with status 7:\nno compiler" in record["error"]
