import hashlib
import os
import shutil
import socket

import pytest

from subagentd.git.head import read_head
from subagentd.git.status import SharedStatus
from tests.git.support import commit, refused
from tests.git.trap import SWITCH
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

PICTURE = b"\0picture\n" * 20_000  # several packets


def stored(git_dir, content):
    oid = hashlib.sha256(content).hexdigest()
    return git_dir / "lfs/objects" / oid[:2] / oid[2:4] / oid


@pytest.fixture(autouse=True)
def lfs(repo):
    require("git-lfs", "needs git-lfs")
    git(repo, "config", "filter.lfs.process", "git-lfs filter-process")
    git(repo, "config", "filter.lfs.required", "true")
    commit(repo, {".gitattributes": "*.png filter=lfs -text\n", "logo.png": PICTURE})


@pytest.mark.slow
async def test_files_are_whole_in_trees_and_checkouts_and_pointers_on_the_branch(trees, repo):
    write_files(repo, {"draft.png": "draft"})
    job = await trees.start(uncommitted=True)
    assert (job.root / "logo.png").read_bytes() == PICTURE
    assert (job.root / "draft.png").read_text() == "draft"
    write_files(job.root, {"logo.png": PICTURE + b"more", "empty.png": ""})
    assert f"+size {len(PICTURE) + 4}" in (await job.diff()).patch
    assert not stored(repo / ".git", PICTURE + b"more").exists()
    await job.save()
    pointer = git(repo, "show", f"{job.record.branch}:logo.png")
    await job.open()
    assert (job.root / "logo.png").read_bytes() == PICTURE + b"more"
    await job.save()
    await job.merge()
    assert (repo / "logo.png").read_bytes() == PICTURE + b"more"
    assert pointer == git(repo, "lfs", "pointer", "--file=logo.png")
    assert git(repo, "status", "--porcelain") == "?? draft.png" and job.notes == []


@pytest.mark.slow
async def test_the_objects_of_its_commits_and_stashes_are_verified_and_kept(trees, repo):
    job = await trees.start()
    for content in ("damaged", "committed"):
        commit(job.root, {"logo.png": content})
    write_files(job.root, {"logo.png": "stashed"})
    git(job.root, "stash", "-q")
    stored(job.root / ".git", b"damaged").write_text("DAMAGED")
    assert (await job.save()).path is None
    kept = {path.read_bytes() for path in repo.glob(".git/lfs/objects/*/*/*")}
    assert kept == {PICTURE, b"committed", b"stashed"}


async def test_a_missing_object_is_a_pointer_and_a_note_and_is_not_downloaded(trees, repo):
    with socket.create_server(("127.0.0.1", 0)) as server:
        commit(repo, {".lfsconfig": f"[lfs]\nurl = http://127.0.0.1:{server.getsockname()[1]}\n"})
        shutil.rmtree(repo / ".git/lfs/objects")
        job = await trees.start()
        pointer = (job.root / "logo.png").read_text()
        await job.save({"copy.png": pointer})
        await job.merge()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert pointer.startswith("version ") and (repo / "copy.png").read_text() == pointer
    assert "only pointers" in job.notes[0] and "logo.png" in job.notes[0]
    assert "copy.png" in job.notes[-1]

    write_files(repo, {stored(repo / ".git", PICTURE): PICTURE})
    again = await trees.start(base=job.plan.base)
    assert (again.root / "logo.png").read_bytes() == PICTURE


@pytest.mark.slow
async def test_a_merge_that_was_cut_off_in_an_lfs_file_is_finished(trees, repo, root, trap):
    job = await trees.finish({"logo.png": PICTURE * 2})
    tip = git(repo, "rev-parse", job.record.branch)
    write_files(root, {"start": PICTURE[:100]})
    trap.set(SWITCH, f"sleep 0.01; cp {root}/start {repo}/logo.png; kill -9 $$")
    await refused("git", job.merge())
    assert (repo / "logo.png").read_bytes() == PICTURE
    await job.merge()
    assert (repo / "logo.png").read_bytes() == PICTURE * 2
    assert git(repo, "rev-parse", "main") == tip


async def test_what_cannot_work_is_refused_with_its_cause(trees, repo):
    trees.env["PATH"] = str(repo)
    assert "git-lfs is not on" in (await refused("noIsolation", trees.plan())).message
    git(repo, "config", "lfs.extension.zip.clean", "gzip")
    assert "extensions" in (await refused("noIsolation", trees.plan())).message


@pytest.mark.slow
async def test_git_lfs_works_in_the_sandbox_with_and_without_a_tree(rpc, repo, model):
    async def output(command, **options):
        record = await rpc.run(steps(call("bash", command=command)), **options)
        return record, model.requests[-1]["messages"][-1]["content"]

    inside = "git status -s; echo a > logo.png; git commit -qam a; git checkout -q HEAD~ logo.png"
    record, out = await output(f"{inside}; wc -c < logo.png", isolation="worktree")
    assert out.split() == [str(len(PICTURE))] and not record["worktree"]["path"]
    assert stored(repo / ".git", b"a\n").exists()

    write_files(repo, {"logo.png": PICTURE[::-1]})
    os.utime(repo / "logo.png", (1, 1))
    looking = "git status -s && git diff --name-only && git cat-file --filters :logo.png | wc -c"
    for kind in ("Explore", "general-purpose"):
        out = (await output(looking, type=kind))[1]
        assert out.split() == ["M", "logo.png", "logo.png", str(len(PICTURE))]

    record, _ = await output("echo b > logo.png")
    await rpc.call("agents.undo", id=record["id"])
    assert (repo / "logo.png").read_bytes() == PICTURE[::-1]


@pytest.mark.slow
async def test_a_submodules_files_go_through_its_own_store(trees, repo, root):
    git(root, "clone", "-q", "--bare", repo, "lib.git")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", root / "lib.git", "lib")
    commit(repo, {})
    git(repo / "lib", "config", "filter.lfs.process", "git-lfs filter-process")
    shutil.copytree(repo / ".git/lfs", repo / ".git/modules/lib/lfs")
    job = await trees.start()
    assert (job.root / "lib/logo.png").read_bytes() == PICTURE
    await job.save({"lib/logo.png": "new"})
    await job.merge()
    assert (repo / "lib/logo.png").read_text() == "new"
    assert stored(repo / ".git/modules/lib", b"new").exists()


async def test_a_file_that_was_only_touched_is_not_listed_as_changed(repo):
    os.utime(repo / "logo.png", (1, 1))
    assert (await SharedStatus().changes(str(repo), read_head(str(repo)), {})).total == 0
