import os

from subagent_protocol.worktrees import ChangedFile
from subagentd.git import changed_files as module
from subagentd.git.changed_files import changed_files
from tests.git.support import commit
from tests.support.model import call, steps
from tests.support.repo import write_files


async def test_each_kind_of_change_has_its_two_sides_within_the_limits(trees, repo, monkeypatch):
    commit(repo, {"gone": "old\n", "from": "moves\n", "run": "sh\n"})
    job = await trees.start()
    root = job.root
    write_files(root, {"README.md": b"caf\xe9\r\n", "a\n b": "", "bin": b"\0", "big": "x" * 21})
    os.remove(root / "gone")
    os.rename(root / "from", root / "to")
    os.chmod(root / "run", 0o755)
    os.symlink(repo / "gone", root / "link")
    found = await job.diff(changed_files)
    assert not found.truncated
    assert found.files == [
        ChangedFile("README.md", before="hello\n", after="caf\ufffd\r\n"),
        ChangedFile("a\n b", after=""),
        ChangedFile("big", after="x" * 21),
        ChangedFile("bin", omitted="binary"),
        ChangedFile("gone", before="old\n"),
        ChangedFile("link", after=str(repo / "gone"), modes=["000000", "120000"]),
        ChangedFile("run", before="sh\n", after="sh\n", modes=["100644", "100755"]),
        ChangedFile("to", "from", before="moves\n", after="moves\n"),
    ]

    await job.save()
    monkeypatch.setattr(module, "MAX_FILES", 5)
    monkeypatch.setattr(module, "MAX_FILE_BYTES", 20)
    found = await job.diff(changed_files)
    assert found.truncated
    assert [file.omitted for file in found.files] == [None, None, "tooLarge", "binary", None]
    monkeypatch.setattr(module, "MAX_TOTAL_BYTES", 13)
    assert (await job.diff(changed_files)).files[4] == ChangedFile("gone", omitted="tooLarge")


async def test_an_agent_without_a_worktree_has_changes_too(rpc):
    record = await rpc.run(steps(call("write", path="new", content="text\n")))
    found = await rpc.call("agents.changes", id=record["id"])
    assert found == {"files": [{"path": "new", "after": "text\n"}], "truncated": False}
