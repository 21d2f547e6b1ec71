"""What only a pod can do: be lost, lack what stays at home, and have its changes refused."""

import signal
from pathlib import Path

from tests.support.model import call
from tests.support.repo import git, write_files
from tests.workspace.contract.places import NEW_POD, bash, fails, gives, read, write

LOSE = "kill -KILL $PPID; sleep 60"
IN_A_POD = "test -d /.subagentd"
REBUILT = "…a new one was made from the worktree…"


async def test_a_pod_lost_in_a_call_or_a_check_is_rebuilt_as_the_tree_is(engine):
    engine.commit({".gitignore": "deps/\n", "gone": "", "made": ""})
    await engine.start(worktreeSetup="mkdir deps; echo set up | tee deps/x README.md made gone")
    state = "git status -s; git stash list --format=%s; git log -1 --format=%s; cat R* made deps/x"
    same = "A  staged\nOn …: later\nMine\nwork\nedited\nset up"
    record = await engine.play(
        gives(bash("rm gone; echo work > README.md; echo edited > made; git commit -qam Mine")),
        gives(bash("echo x >> README.md; git stash -qm later; touch staged; git add staged")),
        gives(bash(f"{state}; git config only.there 1"), same),
        fails(bash(f"touch lost; {LOSE}"), "…lost during this call…outcome is unknown…"),
        gives(read("deps/x"), f"set up\n{REBUILT}"),
        gives(bash(f"{state}; git config only.there; touch /tmp/doomed"), same),
        check=f"if [ -e /tmp/doomed ]; then {LOSE}; fi; test -e deps/x",
    )
    assert engine.changed(record) == {"README.md", "made", "gone", "staged"}
    assert any("The container was lost" in note for note in record["notes"])


async def test_a_pod_that_is_deleted_in_its_setup_or_while_idle_is_replaced(engine):
    rpc = await engine.start(worktreeSetup="test -e go || { touch /tmp/waiting; sleep 200; }")
    turns = (
        gives(bash("echo kept > a")),
        gives(call("ask_parent", question="May I go on?")),
        gives(bash("cat a"), f"kept\n{REBUILT}"),
    )
    agent = await engine.spawn(*turns)
    await engine.until_tmp_has(agent, "waiting")
    (engine.daemon.home / "state/worktrees" / agent / "tree/go").touch()
    await engine.delete_pod(agent)
    await rpc.event("question_asked", agent)
    await engine.delete_pod(agent)
    await rpc.call("agents.answer", id=agent, answer="Yes.")
    await engine.judge(agent, *turns)


async def test_what_stays_at_home_and_what_is_refused(engine):
    repo, home = engine.repo, Path(engine.daemon.env["HOME"])
    engine.commit({".gitignore": ".env\n*.local\n", ".worktreeinclude": "a.local\n", "fixed": "x"})
    git(repo, "switch", "-qc", "other")
    engine.commit({"theirs": "on another branch\n"})
    theirs = git(repo, "rev-parse", "HEAD:theirs")
    git(repo, "switch", "-q", "main")
    write_files(repo, dict.fromkeys([".env", "a.local", "b.local", "denied"], "at-home-only\n"))
    write_files(home, {"notes": "at-home-only\n"})
    await engine.start(permissions={"deny": ["Read(denied)", "Edit(fixed)"]})
    env = engine.daemon.env | dict.fromkeys(["OPENAI_API_KEY", "PLAIN"], "at-home-only")
    search = "grep -rlas at-home-onl[y] . /tmp /.subagentd /proc/[0-9]*/environ"
    not_kept = "…[Denied: Changes were not kept in {}…".format
    record = await engine.play(
        gives(bash(f"{search}; git cat-file -e {theirs} || echo none"), "none"),
        gives(bash("test ! -e /var/run/secrets/kubernetes.io")),
        fails(read(".env"), "No such file…"),
        fails(read(str(home / "notes")), "No such file…"),
        gives(write("~/notes", "there\n")),
        gives(bash("cat ~/notes"), "there"),
        gives(bash("touch made.local")),
        gives(write("made.local", "x"), "…It is only in the container…"),
        gives(bash("rm fixe?"), not_kept("fixed: the rule")),
        gives(bash("mkdir .claude; echo {} > .claude/settings.json"), not_kept(".claude")),
        fails(bash("touch ran", needs="unsandboxed", why="x"), "Not run.…in a container…"),
        fails(bash("touch ran", readPath=str(home), why="x"), "Not run.…in a container…"),
        *(
            fails(bash("true", why="x", **asked), "Not run.…has no network…")
            if engine.kind == "container"
            else gives(bash("true", why="x", **asked))
            for asked in ({"needs": "network"}, {"hosts": ["example.invalid"]})
        ),
        gives(bash("test ! -e ran")),
        env=env,
        includeUncommitted=True,
    )
    for path in "fixed", ".claude":
        assert any(f"Changes were not kept in {path}" in note for note in record["notes"])
    assert (home / "notes").read_text() == (repo / ".env").read_text() == "at-home-only\n"


async def test_each_check_of_a_merge_runs_where_its_agent_did_and_git_hooks_at_home(engine):
    hook = engine.repo / ".git/hooks/commit-msg"
    hook.write_text(f'#!/bin/sh\n{IN_A_POD} || echo "Hooked-at: home" >> "$1"\n')
    hook.chmod(0o755)
    rpc = await engine.start()
    there = await engine.play(gives(write("a", "a")), check=IN_A_POD)
    here = await engine.play(gives(write("b", "b")), check=f"! {IN_A_POD}", engine="local")
    report = await rpc.call("merges.add", ids=[there["id"], here["id"]])
    assert all(IN_A_POD in str(each.get("merged")) for each in report["results"]), report
    assert git(engine.repo, "log", "--format=%B").count("Hooked-at: home") >= 2
    assert (engine.repo / "a").exists() and (engine.repo / "b").exists()


async def test_exec_has_a_pod_of_its_own_beside_the_running_agent(engine):
    rpc = await engine.start()
    turns = (
        gives(bash("echo agent | tee a /tmp/own")),
        gives(call("ask_parent", question="May I go on?")),
        gives(bash("cat b /tmp/own"), "agent\nagent"),
    )
    agent = await engine.spawn(*turns)
    await rpc.event("question_asked", agent)
    status, _, notes = await engine.exec(agent, f"{IN_A_POD} -a ! -e /tmp/own && cp a b")
    assert status == 0 and "ports are not forwarded" in notes[0]
    await rpc.call("agents.answer", id=agent, answer="Yes.")
    await engine.judge(agent, *turns)


async def test_the_model_hears_that_a_restart_gave_it_a_new_pod(engine):
    rpc = await engine.start()
    turns = (
        gives(bash("echo first | tee /tmp/own"), "first"),
        gives(call("ask_parent", question="May I go on?")),
        gives(bash("test -e /tmp/own || echo gone"), f"gone\n{NEW_POD}"),
        gives(bash("echo once"), "once"),
    )
    agent = await engine.spawn(*turns)
    await rpc.event("question_asked", agent)
    engine.rpc = await engine.daemon.restart(signal.SIGTERM)
    await engine.rpc.call("agents.answer", id=agent, answer="Yes.")
    assert not (await engine.judge(agent, *turns)).get("notes")


async def test_a_command_that_fails_for_the_pods_sake_says_so(engine):
    engine.commit({"sub/a": ""})
    await engine.start(resources={"memory": "100Mi"})
    record = await engine.play(
        fails(bash("python3 -c 'bytearray(1) * (400 << 20)'"), "…killed for lack of memory…"),
        fails(bash("rm -r ../sub; false"), lacks="memory"),
        fails(bash("true"), "Not run. The working folder …/sub no longer exists."),
        cwd=str(engine.repo / "sub"),
    )
    [note] = record["notes"]
    assert "lack of memory" in note


async def test_a_setup_that_needs_what_the_pod_lacks_names_the_engine(engine):
    rpc = await engine.start()
    offline = "The engine pods has no network" * (engine.kind == "container")
    for setup, hint in {
        'cat "$SUBAGENTD_CHECKOUT/.env"': "It ran on the engine pods",
        "echo Network is unreachable; false": offline,
    }.items():
        await rpc.call("settings.set", key="worktreeSetup", value=setup)
        error = (await rpc.wait(await engine.spawn()))["error"]
        assert hint in error and ("engine" in error) == bool(hint)
