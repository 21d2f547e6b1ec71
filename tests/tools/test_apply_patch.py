"""A patch changes all of its files or none, under the checks of edit and write."""

import errno
import os
import re
from codecs import BOM_UTF8

import pytest

from tests.support.model import patch
from tests.support.repo import write_files
from tests.support.rules import rules
from tests.workspace.fixtures import refused, use

FILES = {"a": "one\n", "b": "two\n", "run.sh": "old\n"}
MIXED = (
    "*** Add File: new/deep/c\n+three",
    "*** Update File: a\n-one\n+ONE",
    "*** Delete File: b",
    "*** Update File: run.sh\n*** Move to: bin/run\n-old\n+new",
)


@pytest.fixture
async def workspace(machine, folder):
    write_files(folder, FILES)
    return await machine.open(sandboxed=False)


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")}


async def test_it_adds_updates_deletes_and_moves_and_modes_stay(call, folder):
    (folder / "run.sh").chmod(0o750)
    (folder / "a").chmod(0o600)
    said = await call("apply_patch", input=patch(*MIXED))
    assert said.splitlines()[1:] == ["A new/deep/c", "M a", "D b", "M run.sh -> bin/run"]
    files = {path: text for path, text in tree(folder).items() if text}
    assert files == {"new/deep/c": "three\n", "a": "ONE\n", "bin/run": "new\n"}
    assert [(folder / name).stat().st_mode & 0o777 for name in ("a", "bin/run")] == [0o600, 0o750]


async def test_a_file_that_is_moved_over_another_keeps_its_own_mode(call, folder):
    (folder / "a").chmod(0o700)
    await call("apply_patch", input=patch("*** Delete File: b\n*** Update File: a\n*** Move to: b"))
    assert (folder / "b").stat().st_mode & 0o777 == 0o700


async def test_a_patch_that_is_run_as_a_command_is_pointed_to_the_tool(call, folder):
    said = await call("bash", command=f"apply_patch <<'EOF'\n{patch(*MIXED)}\nEOF\necho done")
    assert "No patch was applied" in said and tree(folder) == FILES


async def test_each_section_sees_what_the_earlier_ones_did(call, folder):
    (folder / "link").symlink_to("a")
    (folder / "b").write_bytes(BOM_UTF8 + b"two\r\n")
    updates = "*** Update File: a\n-one\n+1", "*** Update File: link\n 1\n+2"
    await call("apply_patch", patch=patch(*updates, "*** Delete File: b\n*** Add File: b\n+2"))
    assert (folder / "link").is_symlink() and (folder / "a").read_text() == "1\n2\n"
    assert (folder / "b").read_bytes() == BOM_UTF8 + b"2\r\n"


@pytest.mark.parametrize(
    ("last", "advice"),
    [
        ("*** Update File: a\n-absent", "a: the context and '-' lines of hunk 1 were not found"),
        ("*** Update File: b\n-two", "b: there is no such file"),
        ("*** Update File: a\n*** Move to: bin/run", "bin/run exists"),
        ("*** Delete File: link", "symbolic link"),
        ("*** Update File: link\n*** Move to: other", "symbolic link"),
        ("*** Delete File: .", "is a folder"),
        ("*** Add File: a/inside\n+x", "Not a directory"),
        ("*** Add File: new\n+x", "new cannot be a file and a folder"),
        ("*** Add File: run. sh\n+x", "differs only in spaces"),
    ],
)
async def test_one_bad_section_leaves_everything_as_it_was(refusal, folder, last, advice):
    (folder / "link").symlink_to("a")
    before = tree(folder)
    assert advice in await refusal("apply_patch", input=patch(*MIXED, last))
    assert tree(folder) == before


@pytest.mark.parametrize("failing", ["fsync", "replace"])
async def test_a_failure_midway_leaves_nothing_half_done(refusal, folder, monkeypatch, failing):
    real, calls = getattr(os, failing), []

    def fail_at_the_last_file(*args, **options):
        calls.append(args)
        if len(calls) == 3:
            raise OSError(errno.ENOSPC, "No space left")
        return real(*args, **options)

    monkeypatch.setattr(os, failing, fail_at_the_last_file)
    assert await refusal("apply_patch", input=patch(*MIXED)) == f"No space left: {folder}/bin/run"
    assert tree(folder) == FILES


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files without names")
async def test_a_kill_while_the_content_is_written_would_leave_no_file(call, folder, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(tree(folder)))
    await call("apply_patch", input=patch(*MIXED[1:3], "*** Add File: c\n+three"))
    assert seen == [FILES, FILES]


async def test_every_path_is_held_to_the_policy(sandboxed, folder, root):
    write_files(folder, FILES)
    workspace = await sandboxed.open()
    for path in (".git/hooks/pre-commit", f"{sandboxed.home}/outside"):
        expected = await refused(workspace, "write", path=path, content="x")
        for last in (f"*** Add File: {path}", f"*** Update File: a\n*** Move to: {path}"):
            assert await refused(workspace, "apply_patch", input=patch(*MIXED, last)) == expected
    assert tree(folder) == FILES


async def test_rules_judge_every_path_and_an_approval_names_them_all(machine, folder):
    write_files(folder, FILES)
    given = rules(ask=[f"Edit(/{folder}/a)"], deny=[f"Edit(/{folder}/locked)"])
    workspace, person = await machine.open(sandboxed=False, rules=given), machine.person
    doomed = patch(*MIXED, "*** Add File: locked")
    assert "locked may not be changed" in await refused(workspace, "apply_patch", input=doomed)
    assert not person.asked
    assert "said no" in await refused(workspace, "apply_patch", input=patch(*MIXED))
    assert person.asked[0][1] == "apply_patch new/deep/c, a, b, run.sh, bin/run"
    assert tree(folder) == FILES
    person.agrees = True
    await use(workspace, "apply_patch", input=patch(*MIXED))
    assert (folder / "a").read_text() == "ONE\n"


async def test_a_file_that_has_changed_can_only_be_updated(call, refusal, folder):
    await call("read", path="a")
    (folder / "a").write_text("one\ntheirs\n")
    await call("apply_patch", input=patch("*** Update File: a\n-one\n+ONE"))
    for section in ("*** Delete File: a", "*** Add File: a\n+mine"):
        assert "has changed since" in await refusal("apply_patch", input=patch(section))
    assert await call("read", path="a") == "ONE\ntheirs\n"
    await call("apply_patch", input=patch("*** Delete File: a"))
    assert not (folder / "a").exists()


async def test_a_mask_stands_for_its_secret_only_in_its_own_file(call, refusal, folder):
    (folder / ".env").write_text("DB_PASSWORD=Zq7f3a91c2Lm0x\n")
    mask = re.search("<hidden:.*>", await call("read", path=".env"))[0]
    renamed = f"*** Update File: .env\n-DB_PASSWORD={mask}\n+PASSWORD={mask}"
    await call("apply_patch", input=patch(renamed))
    for section, advice in {
        f"*** Add File: copy\n+{mask}": "is a mask",
        f"*** Update File: a\n+{mask}": "is a mask",
        "*** Update File: .env\n*** Move to: copy": "holds masked secrets",
        "*** Update File: .env\n-PASSWORD=Zq7": f"1: PASSWORD={mask}",
    }.items():
        assert advice in await refusal("apply_patch", input=patch(section))
    assert tree(folder) == FILES | {".env": "PASSWORD=Zq7f3a91c2Lm0x\n"}


async def test_only_so_much_is_loaded_for_one_patch(refusal, folder, monkeypatch):
    monkeypatch.setattr("subagentd.tools.file_changes.MAX_LOADED_TOGETHER", 10)
    assert "MiB together" in await refusal("apply_patch", input=patch(*MIXED))
    assert tree(folder) == FILES
