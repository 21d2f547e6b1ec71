import asyncio
import os

from subagentd.git import status
from subagentd.git.head import read_head
from subagentd.git.status import SharedStatus
from tests.support.repo import git, write_files


async def changes(statuses, repo):
    return await statuses.changes(str(repo), read_head(str(repo)), {})


async def test_runs_that_start_together_share_a_status_until_something_is_staged(repo):
    statuses = SharedStatus()
    write_files(repo, {"new": ""})
    found = await asyncio.gather(*(changes(statuses, repo) for _ in range(50)))
    assert found[0] == ([("??", "new")], 1) and all(each is found[0] for each in found)
    git(repo, "add", "new")
    assert await changes(statuses, repo) == ([("A ", "new")], 1)


async def test_no_program_in_the_checkout_runs(repo, root):
    write_files(repo, {"run": f"touch {root}/ran; cat", ".gitattributes": "* filter=f"})
    git(repo, "config", "core.fsmonitor", "sh run")
    git(repo, "config", "filter.f.clean", "sh run")
    write_files(repo, {"README.md": "HELLO\n"})
    await changes(SharedStatus(), repo)
    assert not (root / "ran").exists()


async def test_a_status_that_takes_too_long_is_left_out(repo, monkeypatch):
    monkeypatch.setattr(status, "WAIT_SECONDS", 0.1)
    os.mkfifo(repo / ".gitignore")
    assert await changes(SharedStatus(), repo) is None


def test_the_branch_is_read_in_a_linked_worktree_too(repo, root):
    git(repo, "worktree", "add", "-qb", "a/b", str(root / "linked"))
    git(repo, "checkout", "-q", "--detach")
    assert read_head(str(root / "linked")).branch == "a/b"
    assert read_head(str(repo)).branch is None and read_head(str(root)) is None
