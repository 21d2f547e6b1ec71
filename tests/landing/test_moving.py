"""The target and its checkout move together, or not at all."""

import asyncio
import os
from subprocess import PIPE

import psutil
import pytest

from tests.git.support import commit, files_on
from tests.git.trap import GIT, SWITCH, Trap
from tests.landing.support import kinds, merge_all, work
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import IDENTITY, git, make_repo, write_files

pytestmark = pytest.mark.lengthy

LOCKING = "update-ref -m subagent merge"
PERSON = " ".join(["env -i", GIT, *IDENTITY])


@pytest.fixture
async def trap(root, idle_daemon):
    trap = Trap(root)
    idle_daemon.env["PATH"] = trap.path
    return trap


def status(repo):
    assert not list(repo.glob(".git/**/*.lock"))
    return git(repo, "--no-optional-locks", "status", "-s", "--ignored")


async def test_merges_at_once_all_arrive(rpc, repo):
    await asyncio.gather(*(work(rpc, name, {name: ""}) for name in "abc"))
    await asyncio.gather(*(rpc.call("agents.merge", id=name) for name in "abc"))
    assert files_on(repo, "main") == ["README.md", "a", "b", "c"] and status(repo) == ""


@pytest.mark.parametrize(
    ("action", "on_main", "here"),
    [
        ("commit -q --allow-empty -m Mine", "a old", "a old"),
        ("reset -q --hard @~", "a", "a"),
        ("switch -qc other", "a old", "old"),
    ],
    ids=["commits", "drops", "switches"],
)
async def test_the_person_gets_between_at_the_last_moment(trap, rpc, repo, action, on_main, here):
    first = git(repo, "rev-parse", "@")
    commit(repo, {"old": ""})
    await work(rpc, "a", {"a": ""}, base=first)
    trap.set(LOCKING, f"{PERSON} -C {repo} {action} < /dev/null")
    await rpc.call("agents.merge", id="a")
    assert files_on(repo, "main")[1:] == on_main.split()
    assert files_on(repo, "HEAD")[1:] == here.split() and status(repo) == ""


async def test_an_edit_at_the_last_moment_keeps_only_that_agent_out(trap, rpc, repo):
    await work(rpc, "a", {"README.md": "hello\nagain\n"})
    await work(rpc, "b", {"b": ""})
    trap.set(SWITCH, f"printf hel > {repo}/README.md")
    assert kinds(await merge_all(rpc, "a", "b")) == {"a": "conflict", "b": "fastForward"}
    assert (repo / "README.md").read_text() == "hel" and status(repo) == "M README.md"


async def test_an_edit_in_a_file_that_only_a_hook_changes_ends_the_merge(rpc, repo):
    await work(rpc, "a", {"a": ""})
    hook = "#!/bin/sh\necho more >> README.md && git add README.md"
    write_files(repo, {".git/hooks/pre-commit": hook, "README.md": "mine"})
    (repo / ".git/hooks/pre-commit").chmod(0o755)
    error = await rpc.refused("agents.merge", id="a", approveAll=True)
    assert error.data["files"] == ["README.md"] and status(repo) == "M README.md"


async def test_ignored_files_in_the_way_keep_only_their_agents_out(rpc, repo):
    commit(repo, {"touched": "1"})
    paths = {"a": "file", "b": "parent/x", "c": "folder", "d": "touched"}
    await asyncio.gather(*(work(rpc, name, {path: "new"}) for name, path in paths.items()))
    mine = {"file": "", "parent": "", "folder/x": ""}
    write_files(repo, mine | {".git/info/exclude": "file\nparent\nfolder\n"})
    os.utime(repo / "touched", (0, 0))
    results = await merge_all(rpc, *paths)
    assert [results[name]["stayedOut"]["files"][0] for name in "abc"] == [*mine]
    assert (repo / "touched").read_text() == "new"


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
async def test_the_persons_own_git_is_waited_for(trap, rpc, repo, lock):
    await work(rpc, "a", {"a": ""})
    file = repo / ".git" / lock
    # Were the lock taken for a stale one, `rm` would fail.
    hold = f"touch {file}; (sleep 0.3; rm {file} && touch {repo}/.git/held) > /dev/null 2>&1 & true"
    trap.set(SWITCH if lock == "index.lock" else LOCKING, hold)
    await rpc.call("agents.merge", id="a")
    assert (repo / "a").exists() and (repo / ".git/held").exists() and status(repo) == ""


async def test_a_batch_moves_each_agents_submodule_or_none(trap, rpc, repo):
    for name in "xy":
        make_repo(repo / name, {"f": "old"})
        git(repo, "submodule", "-q", "add", f"./{name}", name)
    head = commit(repo, {})
    await asyncio.gather(*(work(rpc, name, {f"{name}/f": "new"}) for name in "xy"))
    trap.set(f"{repo}/y {SWITCH}", f"sleep 0.01; printf n > {repo}/y/f; kill -9 $$")
    assert kinds(await merge_all(rpc, "x", "y")) == {"x": "git", "y": "git"}
    assert git(repo, "rev-parse", "@") == head and status(repo) == ""
    assert git(repo / "x", "branch", "--show-current") == "main"
    results = await merge_all(rpc, "x", "y")
    assert [(repo / name / "f").read_text() for name in "xy"] == ["new", "new"]
    assert status(repo) == "" and "submodule x is now" in results["x"]["merged"]["notes"][0]


async def test_files_are_taken_back_if_the_git_that_holds_the_ref_is_killed(
    trap, rpc, daemon, repo, root
):
    await work(rpc, "a", {"README.md": "new", "a": ""})
    trap.set(SWITCH, trap.pause)
    merging = asyncio.create_task(rpc.refused("agents.merge", id="a"))
    await trap.sprung()
    children = psutil.Process(daemon.process.pid).children()
    next(each for each in children if "update-ref" in each.cmdline()).kill()
    await trap.release()
    assert (await merging).kind == "git" and status(repo) == ""
    assert (repo / "README.md").read_text() == "hello\n"
    await rpc.call("agents.merge", id="a")


async def test_the_person_cannot_commit_half_of_a_rollback(trap, rpc, repo, root):
    await work(rpc, "a", {"README.md": "new"})
    before = git(repo, "rev-parse", "main")
    trap.set(SWITCH, f"{trap.pause}; printf new > {repo}/README.md; exit 1")
    merging = asyncio.create_task(rpc.refused("agents.merge", id="a"))
    await trap.sprung()
    (root / "once").rmdir()
    trap.set("checkout-index", f"{PERSON} -C {repo} commit -qam Half < /dev/null 2> {root}/said")
    await trap.release()
    await merging
    assert (git(repo, "rev-parse", "main"), status(repo)) == (before, "")
    assert ".lock" in (root / "said").read_text()


@pytest.fixture
async def mounts(idle_daemon, root):
    """Runs a script among mounts that only it and the daemon see."""
    require("nsenter", "needs util-linux")
    holder = await asyncio.create_subprocess_exec(
        "unshare", "-Urm", "sh", "-c", "echo && exec cat", stdin=PIPE, stdout=PIPE
    )
    require(bool(await holder.stdout.readline()), "needs user namespaces")
    idle_daemon.wrapper = ("nsenter", f"-t{holder.pid}", "-U", "-m", "--preserve-credentials")
    idle_daemon.from_scratch = True

    async def run(script):
        command = (*idle_daemon.wrapper, "sh", "-ec", f"cd {root}; {script}")
        shell = await asyncio.create_subprocess_exec(*command, stdout=PIPE, env=idle_daemon.env)
        output = (await shell.communicate())[0].decode()
        assert shell.returncode == 0
        return output

    yield run
    await holder.communicate(b"")


async def test_a_full_disk_or_a_read_only_folder_changes_nothing(mounts, idle_daemon, repo, root):
    files = {f"f{n}": "old\n" for n in range(8)}
    commit(repo, files | {"folder/x": "", ".gitattributes": "f[0-3] eol=crlf\n"})
    await mounts("mv repo seed; mkdir repo; mount -t tmpfs -o size=8m none repo; cp -a seed/. repo")
    await mounts("mkdir repo/.git/tmp")
    idle_daemon.env["TMPDIR"] = str(repo / ".git/tmp")
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.allow_commands()
    edit = call("bash", command="rm folder/x; for f in f?; do seq 50000 > $f; done")
    agent = (await rpc.run(steps(edit), isolation="worktree"))["id"]
    journals = "sd/state/worktrees/.merges"
    room = "$(( ($(df -k --output=avail repo | tail -1) - 1800) * 1024 ))"
    faults = [
        ("mount -o bind,ro repo/folder repo/folder", "umount repo/folder", "cannot be written"),
        (f"fallocate -l {room} repo/.git/filler", "rm repo/.git/filler", "unable to write"),
        (
            f"mkdir -p {journals}; mount -t tmpfs -o size=4k none {journals}; echo > {journals}/.x",
            f"umount {journals}",
            "No space left",
        ),
    ]
    for cause, cure, words in faults:
        await mounts(cause)
        assert words in (await rpc.refused("agents.merge", id=agent)).message
        look = "git -C repo status -s; find repo -name '*.lock'; cat repo/f7"
        assert await mounts(f"{cure}; {look}") == "old\n"
    await rpc.call("agents.merge", id=agent)
    assert await mounts("git -C repo status -s; tail -1 repo/f7") == "50000\n"
