"""What a pod sends is not trusted."""

import gzip
import io
import json
import signal
import struct
import subprocess
import sys

import pytest

from subagentd.workspace.remote import incoming
from subagentd.workspace.remote.helper import change_sets
from subagentd.workspace.remote.helper.change_sets import (
    FILE,
    FOLDER,
    GONE,
    LEFT_OUT,
    LINK,
    Entry,
    Limits,
)
from subagentd.workspace.remote.incoming import Admission
from tests.support.repo import write_files
from tests.workspace.remote.ends import contents

FIRST = Entry("first", FILE, 0o644, [b"fine"])


def file(path, *pieces):
    return Entry(path, FILE, 0o644, pieces or [b"the pod's"])


def packed(*entries):
    change_sets.write(entries, stream := io.BytesIO())
    return stream.getvalue()


def after_the_first(data):
    return gzip.compress(gzip.decompress(packed(FIRST)) + data)


def header(*fields):
    return after_the_first(json.dumps(fields).encode() + b"\n" + bytes(4))


@pytest.fixture
def tree(root):
    write_files(root, {"tree/kept": "mine", "tree/.git/config": "mine", "outside/file": "mine"})
    return root / "tree"


def bring(tree, sent, can_write=True):
    judge, journals = Admission(str(tree), can_write, None).judge, tree.with_name("journals")
    try:
        return incoming.bring_home(io.BytesIO(sent), str(tree), journals, judge, lambda *_: None)
    finally:
        assert not list(journals.iterdir())
        assert journals.stat().st_mode & 0o077 == 0
        journals.rmdir()


UNREADABLE = {
    **{
        f"the path {path[:20]!r}": packed(FIRST, file(path))
        for path in (
            "../outside/file",
            "a/../../x",
            "/x",
            "",
            ".",
            "a//b",
            "a\0b",
            "a/" * 2048 + "a",
        )
    },
    "a name that is no file name": header("\ud800", FILE, 0o644),
    "a path that is no text": header(7, FILE, 0o644),
    "an unknown kind": header("x", "device", 0o644),
    "a setuid mode": header("x", FILE, 0o4755),
    "a mode that is no number": header("x", FILE, "rwx"),
    "too few fields": header("x"),
    "deep JSON": after_the_first(b"[" * 30_000 + b"\n"),
    "an endless line": after_the_first(b"x" * 100_000),
    "a long line": after_the_first(b'["x", "file", 420]' + b" " * 33_000 + b"\n" + bytes(4)),
    "an entry without its end": after_the_first(b'["x", "file", 420]\n' + struct.pack("!I", 9)),
    "a huge piece": packed(FIRST, file("x", bytes((1 << 20) + 1))),
    "too much content": packed(FIRST, file("x", *[bytes(1 << 20)] * 3)),
    "too much content that is refused": packed(FIRST, file(".pi/x", *[bytes(1 << 20)] * 3)),
    "too many entries": packed(FIRST, *(file(str(number)) for number in range(20))),
    "too many pieces": packed(FIRST, file("x", *[b"x"] * 1000)),
    "too much in names": packed(FIRST, *[file("a/" * 2000 + "a")] * 15),
    "too much in a link": packed(FIRST, Entry("x", LINK, 0, [b"x" * 100_000])),
    "a wrong checksum": packed(FIRST)[:-8] + bytes(8),
    "no gzip": b"plain text",
}


@pytest.mark.parametrize("fault", UNREADABLE)
def test_nothing_is_applied_from_a_stream_with(tree, root, monkeypatch, fault):
    monkeypatch.setattr(incoming, "LIMITS", Limits(bytes=2 << 20, entries=20))
    before = contents(root)
    with pytest.raises(incoming.UNREADABLE):
        bring(tree, UNREADABLE[fault])
    assert contents(root) == before


def test_nothing_is_applied_from_a_stream_that_is_cut_anywhere(tree):
    whole = packed(Entry("kept", GONE), FIRST, file("second"))
    for length in range(1, len(whole)):
        with pytest.raises(incoming.UNREADABLE):
            bring(tree, whole[:length])
        assert list(contents(tree)) == ["kept"]
    assert bring(tree, whole) == {}
    assert sorted(contents(tree)) == ["first", "second"]


def test_no_link_is_followed_whether_it_was_there_or_has_just_come(tree, root):
    (tree / "old").symlink_to(root / "outside")
    (tree / "to-file").symlink_to(root / "outside/file")
    (tree / change_sets.TEMPORARY).symlink_to(root / "outside/file")
    before = contents(root / "outside")
    entries = [file("to-file"), Entry("new", LINK, 0, [b"../outside"])]
    for link in ("old", "new"):
        entries += [file(f"{link}/file"), file(f"{link}/deep/x"), Entry(f"{link}/d", FOLDER)]
        entries += [Entry(f"{link}/file", GONE)]
    assert len(bring(tree, packed(*entries))) == 6
    assert contents(root / "outside") == before
    assert contents(tree)["to-file"] == (False, b"the pod's")


def test_protected_names_and_gits_own_files_are_refused_however_they_are_spelled(tree):
    paths = [
        *(".claude/settings.json", ".CLAUDE/x", "deep/.Pi/x", ".mcp.JSON", ".agent\u017f/x"),
        *(".cl\u200caude/x", "nested/.git/config", "nested/.GIT", ".git", ".GIT/config"),
        *(".git/config", ".git/CONFIG", ".git/hooks/pre-commit", ".git/commondir", ".Git/HEAD"),
        *(".git/config.worktree", ".git/info/attributes", ".git/objects/info/alternates"),
        *(".git/index.lock", ".git/shallow", change_sets.TEMPORARY, f"{change_sets.TEMPORARY}/x"),
    ]
    for kind in (FILE, FOLDER, LINK, GONE):
        sent = packed(*(Entry(path, kind, 0o644, [b"x"]) for path in paths))
        assert bring(tree, sent).keys() == set(paths)
    assert list(bring(tree, packed(Entry(".git/refs", LINK, 0, [b"/"])))) == [".git/refs"]
    assert sorted(path.name for path in tree.rglob("*")) == [".git", "config", "kept"]
    assert (tree / ".git/config").read_text() == "mine"
    assert bring(tree, packed(file(".git/refs/heads/x"), file(".gitignore"))) == {}


def test_a_protected_file_does_not_go_with_its_folder(tree):
    write_files(tree, {"part/.claude/settings.json": "mine"})
    assert list(bring(tree, packed(Entry("part", GONE), Entry("part", LINK, 0, [b"x"])))) == [
        "part"
    ]
    assert (tree / "part/.claude/settings.json").read_text() == "mine"


def test_nothing_of_a_read_only_agents_is_applied(tree):
    sent = packed(Entry("kept", GONE), FIRST, file(".git/HEAD"))
    assert len(bring(tree, sent, can_write=False)) == 3
    assert sorted(path.name for path in tree.rglob("*")) == [".git", "config", "kept"]


def test_the_removal_of_gits_folder_is_told_of(tree):
    assert "protected" in bring(tree, packed(Entry(".git", GONE)))[".git"].why


def test_a_protected_target_is_known_however_its_accents_are_coded():
    protected = [incoming.as_any_disk_reads_it("Zo\u00eb")]
    assert incoming.judge_by_target(file("zoe\u0308/x"), protected)


def test_an_odd_entry_harms_neither_the_tree_nor_the_entries_after_it(tree, root):
    write_files(tree, {"folder/ignored": "mine"})
    (tree / "link").symlink_to(root / "outside")
    (tree / "replaced").symlink_to(root / "outside")
    before = (root / "outside").stat().st_mtime_ns
    sent = packed(
        *(Entry("nul", LINK, 0, [b"a\0b"]), Entry("large", LEFT_OUT, 0, [b"x" * 10_000])),
        *(file("folder"), Entry("link", GONE), Entry("replaced", FOLDER)),
        *(Entry("new", LINK, 0, [b"../outside"]), Entry("unreadable", FILE, 0, [b"x"])),
    )
    refused = bring(tree, sent)
    assert refused.keys() == {"nul", "large", "folder"}
    assert len(refused["large"].why) <= change_sets.MAX_PATH_BYTES
    assert (tree / "folder/ignored").exists() and not (tree / "link").exists()
    assert contents(tree)["replaced"] is None
    assert (tree / "unreadable").stat().st_mode & 0o400
    assert (root / "outside").stat().st_mtime_ns == before


KILLED = """
import os, signal, sys
from pathlib import Path
from subagentd.workspace.remote import incoming

tree, journals, at = sys.argv[1:]
renames, replace = iter(range(99)), os.replace

def die_or_replace(*names, **options):
    if next(renames) == int(at):
        os.kill(os.getpid(), signal.SIGKILL)
    replace(*names, **options)

os.replace = die_or_replace
incoming.bring_home(sys.stdin.buffer, tree, Path(journals), lambda _: None, lambda *_: None)
"""


async def test_a_daemon_finishes_what_a_killed_one_was_applying(idle_daemon, root):
    (journals := idle_daemon.home / "state/incoming").mkdir(parents=True)
    sent = packed(
        *(Entry("was-folder/old", GONE), file("edited"), Entry("was-file", FOLDER)),
        *(file("was-file/new"), Entry("was-folder", LINK, 0, [b"was-file"]), file("zero", b"")),
    )
    trees = [root / f"tree{number}" for number in range(4)]
    for tree in trees:
        write_files(tree, dict.fromkeys(("edited", "was-file", "was-file2", "was-folder/old"), ""))
    whole = trees.pop()
    assert bring(whole, sent) == {}
    for at, tree in enumerate(trees, 1):
        command = [sys.executable, "-c", KILLED, tree, journals, str(at)]
        assert subprocess.run(command, input=sent).returncode == -signal.SIGKILL
        assert contents(tree) != contents(whole)
    # One whose writing was cut short, and one whose tree has gone.
    (journals / "a.draft").write_bytes(json.dumps(str(whole)).encode() + b"\n" + packed(FIRST))
    (journals / "b").write_bytes(json.dumps(f"{root}/gone").encode() + b"\n" + sent)
    wanted = contents(whole)
    await idle_daemon.start()
    assert [contents(tree) for tree in (*trees, whole)] == [wanted] * 4
    assert not list(journals.iterdir())
