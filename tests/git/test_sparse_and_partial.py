import re
import subprocess

import pytest

from tests.git.support import commit, files_on, refused
from tests.support.repo import git, make_repo, write_files

pytestmark = pytest.mark.lengthy

FILES = {"app/a": "a\n", "big/.gitignore": "*.o\n", "big/b": "b\n", "big/c": "c\n"}


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    folder = make_repo(tmp_path_factory.mktemp("partial") / "upstream", {"app/a": "old\n"})
    commit(folder, FILES | {"doc/.gitattributes": "*.md text\n"})
    git(folder, "config", "uploadpack.allowFilter", "true")
    return folder


def clone(root, upstream, *options):
    git(root, "clone", "-q", *options, f"file://{upstream}", "clone")
    return root / "clone"


def promised(repo):
    return set(repo.glob(".git/objects/pack/*.promisor"))


@pytest.mark.parametrize(
    ("kind", "patterns"),
    [
        ("--depth=1", ["--no-cone", "/app/"]),
        ("--filter=blob:none", ["--sparse-index", "app"]),
        ("--filter=tree:0", ["app"]),
    ],
)
async def test_a_sparse_clone_stays_sparse_and_fetches_nothing(
    trees, root, upstream, kind, patterns
):
    repo = clone(root, upstream, "--sparse", kind)
    git(repo, "sparse-checkout", "set", *patterns)
    fetched = promised(repo)
    write_files(repo, {"app/mine": "1"})
    job = await trees.start(cwd=repo, uncommitted=True)
    assert (
        not (job.root / "big").exists() and git(job.root, "status", "--porcelain") == "?? app/mine"
    )
    commit(job.root, {"app/a": "new\n"})
    record = await job.save({"big/new": "1\n", "big/b": "over\n"})
    assert record.error is None and record.diffstat.files == 3
    assert files_on(repo, record.branch) == sorted(
        [*FILES, "app/mine", "big/new", "doc/.gitattributes"]
    )
    assert "b/big/new" in (await job.diff()).patch

    await job.open()
    assert sorted(path.name for path in (job.root / "big").iterdir()) == ["b", "new"]
    assert await job.save() == record
    await job.merge()
    assert git(repo, "show", "HEAD:big/b") == "over" and not (repo / "big").exists()
    await job.remove()
    assert git(repo, "status", "--porcelain") == "?? app/mine" and promised(repo) == fetched


async def test_a_commit_beside_unfetched_files_is_saved(trees, root, upstream):
    repo = clone(root, upstream, "--sparse", "--filter=blob:none")
    git(repo, "cat-file", "-t", "HEAD:big/.gitignore")
    job = await trees.start(cwd=repo)
    write_files(job.root, {"big/new": "1"})
    git(job.root, "add", "--sparse", "big/new")
    git(job.root, "commit", "-qm", "Outside the cone")
    tip = git(job.root, "rev-parse", "HEAD")
    assert git(repo, "rev-parse", (await job.save()).branch) == tip


async def test_a_save_that_needs_unfetched_attributes_waits_for_them(trees, root, upstream):
    repo = clone(root, upstream, "--sparse", "--filter=blob:none")
    job, fetched = await trees.start(cwd=repo), promised(repo)
    error = (await job.save({"doc/new.md": "1"})).error
    assert promised(repo) == fetched
    git(repo, *re.search("`git (.+)`", error)[1].split())
    await job.merge()
    assert "doc/new.md" in files_on(repo, "HEAD")


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
async def test_an_unfetched_base_is_refused_with_a_command_that_helps(trees, root, upstream, kind):
    repo = clone(root, upstream, f"--filter={kind}")
    fetched = promised(repo)
    message = (await refused("noIsolation", trees.plan(cwd=repo, base="HEAD~"))).message
    assert promised(repo) == fetched
    subprocess.run(re.search("`(.+)`", message)[1], shell=True, check=True, capture_output=True)
    assert ((await trees.start(cwd=repo, base="HEAD~")).root / "app/a").read_text() == "old\n"


async def test_narrowing_a_tree_deletes_nothing_and_a_sparse_tree_is_not_reused(trees, repo):
    commit(repo, FILES)
    job = await trees.start()
    git(job.root, "sparse-checkout", "set", "app")
    assert (await job.save()).branch is None
    git(repo, "sparse-checkout", "set", "app")
    assert (await trees.finish({})).record.branch is None
    git(repo, "sparse-checkout", "disable")
    assert ((await trees.start()).root / "big/b").exists()
