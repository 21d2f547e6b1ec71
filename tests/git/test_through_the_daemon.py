import asyncio
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.git.support import branches, commit, files_on
from tests.support.cli import Cli
from tests.support.model import HANG, call, steps
from tests.support.repo import git, write_files

ISOLATED = {"isolation": "worktree", "name": "job"}


def write(path):
    return call("write", path=path, content="text\n")


async def test_work_is_reviewed_resumed_merged_and_removed(rpc, env, repo):
    cli = Cli(env, repo)
    record = await rpc.run(steps(write("a")), **ISOLATED)
    assert (record["status"], record["worktree"]["branch"]) == ("completed", "subagent/job")
    assert not (repo / "a").exists()
    assert "+text" in (await cli.ok("diff", "job")).out

    await rpc.call("agents.resume", id=record["id"], prompt=steps(write("b")))
    await rpc.wait(record["id"])
    assert (await cli.ok("diff", "job", "--stat")).out == "2 files changed, +2 -0\n"
    kept = await cli("rm", "job")
    assert kept.status == 2 and "--force" in kept.err

    assert "Squashed into main" in (await cli.ok("merge", "job", "--squash")).out
    assert "subagent/job" in (await cli.ok("rm", "job")).err
    assert files_on(repo, "main") == ["README.md", "a", "b"] and branches(repo) == ["main"]


async def test_project_memory_is_kept_in_the_users_checkout(rpc, repo, model):
    commit(repo, {".pi/agents/keeper.md": "---\nmemory: project\n---\nRemember.\n"})
    memory = repo / ".pi/agent-memory/keeper/MEMORY.md"
    await rpc.run("Hello", type="keeper", isolation="worktree")
    folder = re.search(r"The folder (\S+) lasts", str(model.requests))[1]
    script = steps(write(f"{folder}/MEMORY.md"), write(str(repo / ".pi/other")), write("a"))
    await rpc.run(script, type="keeper", **ISOLATED)
    assert git(repo, "status", "--porcelain", "-uall") == f"?? {memory.relative_to(repo)}"
    assert git(repo, "diff", "--name-only", "main", "subagent/job") == "a"


async def test_isolation_outside_a_repository_costs_no_model_call(rpc, root, model):
    (root / "plain").mkdir()
    error = await rpc.refused("agents.spawn", prompt="hi", cwd=str(root / "plain"), **ISOLATED)
    assert error.kind == "noIsolation" and model.requests == []


@pytest.mark.parametrize("ending", ["stop", "SIGTERM", "SIGKILL"])
async def test_work_lands_however_the_run_ends(daemon, rpc, model, repo, ending):
    await rpc.call("settings.set", key="recoverWithinMinutes", value=0)
    agent = await rpc.spawn(steps(write("a"), HANG), **ISOLATED)
    await model.requested(2)
    if ending != "stop":
        await daemon.stop(signal.Signals[ending])
        await daemon.start()
        rpc = await daemon.connect()
    else:
        await rpc.call("agents.abort", id=agent)
    worktree = (await rpc.wait(agent))["worktree"]
    assert worktree["path"] is None and files_on(repo, worktree["branch"]) == ["README.md", "a"]
    assert len(git(repo, "worktree", "list").splitlines()) == 1


async def test_types_and_settings_come_from_the_checkout_not_from_a_tree(rpc, model, repo):
    commit(repo, {".pi/agents/kind.md": "---\ndescription: d\n---\nThe user's words.\n"})
    owner = await rpc.spawn(steps(HANG), **ISOLATED)
    await model.requested(1)
    tree = Path((await rpc.get(owner))["worktree"]["path"])
    planted = {".pi/agents/kind.md": "Planted.", ".pi/subagents.json": '{"defaultMaxTurns": 7}'}
    for folder in (tree, tree / "nested"):
        write_files(folder, planted)
        git(folder, "init", "-q")
        guest = await rpc.run(steps(write("guests")), type="kind", cwd=str(folder))
        assert guest["project"] == str(repo) and guest.get("maxTurns") != 7
        assert (folder / "guests").exists()
    assert "The user's words" in repr(model.requests) and "Planted" not in repr(model.requests)
    assert git(repo, "status", "--porcelain") == ""


async def test_a_tree_outlasts_its_agent_for_another_that_works_in_it(daemon, rpc, model, repo):
    owner = await rpc.spawn(steps(HANG), **ISOLATED)
    await model.requested(1)
    tree = (await rpc.get(owner))["worktree"]["path"]
    await rpc.call("queue.pause")
    guest = await rpc.spawn(steps(write("guests")), cwd=tree)
    await rpc.call("agents.abort", id=owner)
    assert (await rpc.wait(owner))["worktree"]["path"] == tree
    await rpc.call("queue.resume")
    assert (await rpc.wait(guest))["status"] == "completed"
    await daemon.stop()
    assert files_on(repo, "subagent/job") == ["README.md", "guests"] and not Path(tree).exists()


@pytest.mark.parametrize("worker", ["owner", "child"])
async def test_a_suspended_run_keeps_its_tree_as_it_is(daemon, rpc, model, repo, worker):
    lead = "---\nallowed_subagents: all\n---\nLead.\n"
    commit(repo, {".gitignore": "build/\n", ".pi/agents/lead.md": lead})
    script = steps(HANG)
    if worker == "child":
        script = steps(call("subagent", prompt=script, subagent_type="general-purpose"))
    agent = await rpc.spawn(script, type="lead", **ISOLATED)
    await model.requested(asked := 2 if worker == "child" else 1)
    tree = Path((await rpc.get(agent))["worktree"]["path"])
    write_files(tree, {"build/out": "costly", "README.md": "stashed"})
    git(tree, "stash", "-q")
    write_files(tree, {"staged": "1"})
    git(tree, "add", "staged")

    def contents():
        return {p: p.read_bytes() for p in tree.rglob("*") if p.is_file()}

    before = contents()
    rpc = await daemon.restart(signal.SIGTERM)
    await model.requested(asked + 1)
    assert contents() == before and branches(repo) == ["main"]
    record = await rpc.call("agents.abort", id=agent)
    assert "staged" in files_on(repo, "subagent/job") and "build/" in record["notes"][-1]


async def test_a_setup_that_a_stop_cut_short_is_redone_in_a_fresh_tree(daemon, rpc, repo):
    await rpc.allow_commands()
    setup = "echo x >> count; while [ ! -e go ]; do sleep 0.01; done"
    await rpc.call("settings.set", key="worktreeSetup", value=setup)
    agent = await rpc.spawn(steps(call("read", path="count"), write("a")), **ISOLATED)
    tree = daemon.home / "state/worktrees" / agent / "tree"

    async def until_begun():
        while not (tree / "count").exists() or (tree / "old").exists():
            await asyncio.sleep(0.01)

    await until_begun()
    write_files(tree, {"old": ""})
    rpc = await daemon.restart(signal.SIGTERM)
    await until_begun()
    write_files(tree, {"go": ""})
    assert files_on(repo, (await rpc.wait(agent))["worktree"]["branch"]) == ["README.md", "a"]
    assert (await rpc.tool_results(agent))[0]["content"].split() == ["x"]


async def test_a_tree_survives_a_restart_for_another_agent_that_works_in_it(daemon, rpc, model):
    owner = await rpc.spawn(steps(HANG), **ISOLATED)
    await model.requested(1)
    tree = (await rpc.get(owner))["worktree"]["path"]
    await rpc.call("queue.pause")
    guest = await rpc.spawn(steps(write("guests")), cwd=tree)
    await rpc.call("agents.abort", id=owner)
    rpc = await daemon.restart(signal.SIGTERM)
    assert Path(tree, "README.md").exists()
    await rpc.call("queue.resume")
    assert (await rpc.wait(guest))["status"] == "completed"


async def test_a_person_opens_a_tree_and_merges_from_inside_it(rpc, env, repo):
    await rpc.call("groups.set", group="team", cwd=str(repo), maxConcurrent=1)
    agent = (await rpc.run(steps(write("sub/a")), **ISOLATED))["id"]
    tree = Path((await Cli(env, repo).ok("open", "job")).out.strip())
    assert (await rpc.get(agent))["worktree"]["path"] == str(tree)
    write_files(tree, {"mine": "1"})
    inside = Cli(env, tree / "sub")
    assert (await inside.ok("open", "job", "--json")).json == {"id": agent, "path": str(tree)}
    assert "team" in (await inside.ok("group", "list")).out
    await inside.ok("merge", "job")
    assert files_on(repo, "main") == ["README.md", "mine", "sub/a"]
    assert "working folder" in (await inside("rm", "job")).err
    await Cli(env, repo).ok("rm", "job")
    assert not tree.exists()


async def test_queued_running_and_plain_agents_can_be_opened(rpc, model, repo):
    await rpc.call("queue.pause")
    agent = await rpc.spawn(steps(write("a"), HANG), **ISOLATED)
    tree = Path((await rpc.call("agents.open", id=agent))["path"])
    write_files(tree, {"mine": "1"})
    follower = await rpc.spawn("hi", baseFrom=agent)
    assert (await rpc.refused("agents.open", id=follower)).kind == "wrongState"
    await rpc.call("queue.resume")
    await model.requested(2)
    assert (await rpc.call("agents.open", id=agent))["path"] == str(tree)
    assert (await rpc.call("agents.abort", id=agent))["worktree"]["path"] == str(tree)
    assert files_on(repo, "subagent/job") == ["README.md", "a", "mine"]
    assert (await rpc.call("agents.open", id=await rpc.spawn("hi")))["path"] == str(repo)


async def test_what_a_background_job_writes_as_it_ends_is_saved(rpc, repo):
    await rpc.allow_commands()
    job = "(trap 'touch last; exit' TERM; echo; sleep 600 & wait) > $TMPDIR/up 2>&1 &"
    start = call("bash", command=f"mkfifo $TMPDIR/up; {job} read -r < $TMPDIR/up")
    branch = (await rpc.run(steps(start), isolation="worktree"))["worktree"]["branch"]
    assert branch and files_on(repo, branch) == ["README.md", "last"]


async def test_git_is_the_only_program_that_a_worktree_needs(idle_daemon, env, repo, root):
    (root / "only").mkdir()
    (root / "only/git").symlink_to(shutil.which("git"))
    env["PATH"] = str(root / "only")
    idle_daemon.from_scratch = True
    await idle_daemon.start()
    await (await idle_daemon.connect()).run(steps(write("a")), **ISOLATED)
    assert "a" in files_on(repo, "subagent/job")
