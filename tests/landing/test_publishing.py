"""Pushes to a bare repository, and pull requests through a stand-in for gh."""

import shutil

import pytest

from tests.git.support import commit, files_on
from tests.landing.support import (
    GH,
    URL,
    add_origin,
    kinds,
    merge_all,
    program,
    reporting,
    work,
    writes,
)
from tests.support.repo import git


@pytest.fixture
def remote(repo, root):
    return add_origin(repo, root)


async def refusal(rpc, **options):
    stayed_out = (await merge_all(rpc, "a", check="true", **options))["a"]["stayedOut"]
    assert stayed_out["kind"] == "notPublished" and not rpc.seen("merge_check")
    return stayed_out["message"]


async def test_the_target_is_pushed_if_the_pre_push_hook_agrees(rpc, repo, remote):
    await work(rpc, "a", {"a": ""})
    program(repo / ".git/hooks/pre-push", 'echo "$1"; cat; [ ! -e a ]')
    merged = (await merge_all(rpc, "a", push=True))["a"]["merged"]
    line = f"refs/heads/main {merged['commit']} refs/heads/main {git(remote, 'rev-parse', 'main')}"
    assert not merged.get("pushed") and merged["notes"][-1].endswith(f"origin\n{line}")
    assert (await merge_all(rpc, "a", push=True, noVerify=True))["a"]["merged"]["pushed"]
    assert git(remote, "rev-parse", "main") == git(repo, "rev-parse", "origin/main")
    assert "a" in files_on(remote, "main")


async def test_what_cannot_be_published_is_refused_before_the_check(rpc, repo, remote, env, root):
    await work(rpc, "a", {"a": ""})
    planted = program(repo / "bin/gh", GH)
    assert "`gh`" in await refusal(rpc, pr=True, env=env | {"PATH": str(planted.parent)})
    git(repo, "config", "credential.helper", f"!sh {planted}")
    assert "an agent can write" in await refusal(rpc, push=True)
    git(repo, "config", "--unset", "credential.helper")
    (repo / "gitconfig").write_text("[color]\nui = never\n")
    (root / "home/.gitconfig").symlink_to(repo / "gitconfig")
    assert "an agent can write" in await refusal(rpc, push=True)
    (root / "home/.gitconfig").unlink()
    caller = env | {"GIT_SSH_COMMAND": "$P/gh -v", "P": str(planted.parent)}
    assert "an agent can write" in await refusal(rpc, push=True, env=caller)
    theirs = git(remote, "commit-tree", "-m", "theirs", "-p", "main", "main^{tree}")
    git(remote, "update-ref", "refs/heads/main", theirs)
    assert "Pull them first" in await refusal(rpc, push=True)
    program(root / "bin/git-remote-fake", 'echo "cannot reach $2" >&2; exit 1')
    git(repo, "remote", "set-url", "origin", "fake://hunter2@host/r?k=hunter2")
    message = await refusal(rpc, push=True, env=env | {"PATH": f"{root}/bin:{env['PATH']}"})
    assert "cannot reach fake://host/r" in message and "hunter2" not in message
    git(repo, "remote", "remove", "origin")
    assert "no remote" in await refusal(rpc, push=True)


async def test_one_pull_request_holds_only_the_agents_work(rpc, repo, remote, env, root):
    tools = program(root / "bin/gh", GH).parent
    options = {"pr": True, "check": "test -e a", "env": env | {"PATH": f"{tools}:{env['PATH']}"}}
    head = commit(repo, {"unpushed": ""})
    later = [*writes({"b": "2\n"}), {"text": "Add b"}]
    await reporting(rpc, "a", {"a": "1\n"}, "--web $(x)\n\nBecause.", *later)
    (tools / "crash").touch()
    assert kinds(await merge_all(rpc, "a", **options)) == {"a": "notPublished"}
    assert (tools / "create.arguments").read_text().splitlines()[3:] == [
        *("--base=main", "--head=subagent/a", "--title=--web $(x)", "--body-file=-")
    ]
    await rpc.call("agents.resume", id="a", prompt="Go on")
    await rpc.wait("a")
    assert (await merge_all(rpc, "a", squash=True, **options))["a"]["merged"]["url"] == URL
    assert (tools / "opened").read_text() == "\n" and git(repo, "rev-parse", "HEAD") == head
    assert all(part in (tools / "body").read_text() for part in ("Because.", "Add b", "test -e a"))
    assert {*files_on(remote, "subagent/a")} - {*files_on(remote, "main")} == {"a", "b"}
    assert "unpushed" not in git(remote, "log", "--all", "--name-only")

    theirs = git(remote, "commit-tree", "-m", "review", "-p", "subagent/a", "main^{tree}")
    git(remote, "update-ref", "refs/heads/subagent/a", theirs)
    assert "did not push" in (await merge_all(rpc, "a", **options))["a"]["stayedOut"]["message"]
    assert git(remote, "rev-parse", "subagent/a") == theirs


async def test_a_submodules_commit_must_be_pushed_first(rpc, repo, remote, root):
    git(root, "clone", "-q", "-b", "main", remote, "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", root / "library", "sub")
    commit(repo, {})
    await work(rpc, "a", {"sub/new": ""})
    assert "submodule sub" in await refusal(rpc, push=True)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
async def test_lfs_objects_are_pushed_too(rpc, repo, remote):
    git(repo, "lfs", "install", "--local")
    commit(repo, {".gitattributes": "*.bin filter=lfs -text\n"})
    await work(rpc, "a", {"a.bin": "large"})
    merged = (await merge_all(rpc, "a", push=True))["a"]["merged"]
    assert merged.get("pushed"), merged
    assert [file.read_text() for file in remote.glob("lfs/objects/*/*/*")] == ["large"]
