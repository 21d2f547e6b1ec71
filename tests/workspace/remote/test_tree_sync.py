import contextlib
import errno
import io
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from subagentd.policy.tree_notes import TreeNotes
from subagentd.workspace.remote import incoming, tree_sync
from subagentd.workspace.remote.connection import HelperFailed, PodLost
from subagentd.workspace.remote.engine import PodRequest
from subagentd.workspace.remote.helper import change_sets, tracker, watch
from subagentd.workspace.remote.helper.change_sets import Limits
from subagentd.workspace.remote.pod_tree import PodTree
from tests.git.conftest import trees  # noqa: F401
from tests.support.needs import TOOLS, require
from tests.support.repo import git, write_files
from tests.workspace.remote.ends import Ends, connect, contents, denying  # noqa: F401

# ruff: noqa: F811

SEEDS = range(int(os.environ.get("SUBAGENTD_SYNC_SEEDS", "1")))
FOLDERS = ("a", "b", "out")
NAMES = (*FOLDERS, "f", "x.log", ":(top)*", "-n \\\n", "zoë", os.fsdecode(b"\xff\xfe"))
RULES = ("", "*.log\n", "out/\n", "*.log\nout\n", "*\n", "b/*\n!b/f\n")
either_way = pytest.mark.parametrize("has_inotify", [True, False], ids=["inotify", "scanning"])


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def change_at_random(top, chance):
    def place():
        folder = top.joinpath(*chance.choices(FOLDERS, k=chance.randrange(3)))
        if os.path.realpath(folder) != str(folder):
            folder = top
        folder.mkdir(parents=True, exist_ok=True)
        return folder / chance.choice(NAMES)

    there = sorted(contents(top))
    path = top / chance.choice(there) if there and chance.random() < 0.6 else place()
    is_file = path.is_file() and not path.is_symlink()
    match chance.choice(
        "write write write remove move move folder link mode rules add nest".split()
    ):
        case "write":
            is_file or remove(path)
            path.write_text(f"{chance.randrange(1000):03}")
        case "remove":
            remove(path)
        case "move":
            path.rename(place())
        case "folder":
            remove(path)
            path.mkdir()
        case "link":
            remove(path)
            path.symlink_to(chance.choice(("a", "b", "../a", "nowhere")))
        case "mode" if is_file:
            path.chmod(path.stat().st_mode ^ 0o111)
        case "rules":
            remove(file := chance.choice((top, path.parent)) / ".gitignore")
            file.write_text(chance.choice(RULES))
        case "add" if is_file:
            git(top, "--literal-pathspecs", "add", "-f", "--", path)
        case "nest" if path.parent != top:
            write_files(path.parent, {".git/HEAD": "nested"})


def not_ignored(top):
    def ask(*arguments, given=""):
        options = {"input": os.fsencode(given), "env": {"PATH": os.environ["PATH"]}, "cwd": top}
        done = subprocess.run(["git", *arguments], capture_output=True, **options)
        assert done.returncode in (0, 1), done.stderr
        return set(os.fsdecode(done.stdout).split("\0"))

    found, added = contents(top), ask("ls-files", "-z")
    given = "".join(f"./{path}\0" for path in found)
    ignored = ask("check-ignore", "-z", "--no-index", "--stdin", given=given)
    return {p: v for p, v in found.items() if f"./{p}" not in ignored or (v and p in added)}


def files(found):
    return {(path, value) for path, value in found.items() if value is not None}


async def agree_after_random_changes(ends, seed, rounds):
    chance = random.Random(seed)
    for _ in range(rounds):
        here, there = chance.sample([ends.home, ends.pod], 2)
        before = contents(here)
        for _ in range(chance.randint(1, 6)):
            with contextlib.suppress(OSError):  # such as moving a folder into itself
                change_at_random(here, chance)
        made = not_ignored(here)
        refused = await (ends.sync.push() if here == ends.home else ends.pull())
        # The only excuse is a folder at home that holds ignored files.
        assert set(refused.values()) <= {os.strerror(errno.ENOTEMPTY)} and (
            not refused or here == ends.pod
        )
        arrived = contents(there)
        if not refused:
            assert files(made) <= files(arrived)
            assert made.keys() - before.keys() <= arrived.keys()
        # New rules may uncover files at either end, and among those, more rules.
        for _ in range(2):
            await ends.sync.push()
            await ends.pull()
        assert files(not_ignored(here)) <= files(contents(there))
        assert files(not_ignored(there)) <= files(contents(here))


@either_way
@pytest.mark.parametrize("seed", SEEDS)
async def test_the_ends_agree_after_random_changes_at_either(connect, has_inotify, seed):
    await agree_after_random_changes(await connect(has_inotify=has_inotify), seed, 25)


@pytest.mark.slow
@either_way
@pytest.mark.parametrize("version", ["3.9", "3.13"])
async def test_the_helper_runs_on_the_oldest_python_and_a_new_one(connect, version, has_inotify):
    python = TOOLS / f"python{version}/bin/python{version}"
    require(python.exists(), f"needs .tools/python{version}, which .ci/run installs")
    ends = await connect(python=str(python), has_inotify=has_inotify)
    await agree_after_random_changes(ends, 100, 40)
    call, said = ends.connection.call, bytearray()

    async def keep(chunk):
        said.extend(chunk)

    options = {"cwd": str(ends.pod), "env": {}, "is_hook": False, "output": keep}
    command = "git log --format=%s; sleep 600 >/dev/null 2>&1 &"
    assert await call("run", tuple[int, bool], command=command, **options) == (0, True)
    await call("end_jobs", type(None))
    assert await call("run", tuple[int, bool], command="exit 3", **options) == (3, False)
    assert said == b"first\n"
    write_files(ends.pod, {"new/file": "text"})
    assert await call("locate", tuple[str, str], path=f"{ends.pod}/new/no") == ("new/no", "new")
    (into := ends.pod.with_name("copies")).mkdir()
    await ends.sync.fetch(f"{ends.pod}/new", "contents", str(into), Limits())
    assert Path(f"{into}{ends.pod}/new/file").read_text() == "text"


@either_way
async def test_a_file_that_was_sent_while_fresh_does_not_undo_a_later_edit(connect, has_inotify):
    ends = await connect(has_inotify=has_inotify)
    for number in range(5):
        write_files(ends.pod, {f"file{number}": "a command's"})
        await ends.pull()
        write_files(ends.home, {f"file{number}": "an edit"})
        await ends.pull(thorough=True)
        assert (ends.home / f"file{number}").read_text() == "an edit"


@pytest.mark.parametrize("name", ["file", "link"])
async def test_a_second_change_within_one_tick_of_the_clock_is_seen(connect, monkeypatch, name):
    ends = await connect()
    # As on a file system that counts seconds, and uses an inode again.
    second = time.time_ns() // 10**9 * 10**9
    monkeypatch.setattr(tracker, "_stamp", lambda s: 0 if s.st_mode & 0o40000 else s.st_mode)
    monkeypatch.setattr(tracker, "time", SimpleNamespace(time_ns=lambda: second))
    monkeypatch.setattr(tracker, "_TICK_NS", 3600 * 10**9)
    for text in ("one", "two"):
        remove(path := ends.home / name)
        path.write_text(text) if name == "file" else path.symlink_to(text)
        await ends.sync.push()
    assert contents(ends.pod) == contents(ends.home)


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_changes_are_found_after_the_queue_of_events_overflows(connect):
    ends = await connect()
    events = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for top, exchange in ((ends.home, ends.sync.push), (ends.pod, ends.pull)):
        write_files(top, {"0": "", "1": "", "deep/file": ""})
        await exchange()
        await exchange()
        for number in range(events + 2):
            os.utime(f"{top}/{number % 2}")
        write_files(top, {"deep/file": str(top)})
        await exchange()
        assert contents(ends.pod) == contents(ends.home)


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("limit", ["max_user_instances", "max_user_watches"])
def test_beyond_its_share_of_inotify_a_tree_is_scanned(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(watch, "_share_of", lambda name: 1 if name == limit else 100)
    with contextlib.ExitStack() as stack:
        seen = []
        for _ in range(2):
            one = stack.enter_context(contextlib.closing(watch.Watch(str(tmp_path))))
            one.add("")
            seen.append(one.take())
    assert seen == [set(), {""}]


async def test_changes_held_back_among_too_many_come_once_those_are_gone(connect, monkeypatch):
    ends = await connect()
    monkeypatch.setattr(tree_sync, "LIMITS", Limits(1000, 5))
    write_files(ends.pod, {"work": "wanted", **{f"junk/{number}": "" for number in range(5)}})
    assert "files have changed" in (await ends.pull())["."]
    assert not (ends.home / "work").exists()
    shutil.rmtree(ends.pod / "junk")
    assert await ends.pull() == {}
    assert (ends.home / "work").read_text() == "wanted"


async def test_a_file_too_large_stays_in_the_pod_and_the_rest_come(connect, monkeypatch):
    ends = await connect()
    monkeypatch.setattr(tree_sync, "LIMITS", Limits(1000, 5))
    write_files(ends.pod, {"large": "x" * 1001, "small": "x"})
    assert await ends.pull() == {"large": "it is too large"}
    assert contents(ends.pod).keys() - contents(ends.home).keys() == {"large"}


async def test_what_the_pod_could_not_take_is_sent_again(connect):
    ends = await connect()
    (in_the_way := ends.pod / tracker.TEMPORARY).mkdir()
    write_files(ends.home, {"README.md": "edited"})
    assert list(await ends.sync.push()) == ["README.md"]
    in_the_way.rmdir()
    assert await ends.sync.push() == {}
    assert (ends.pod / "README.md").read_text() == "edited"


async def test_what_cannot_be_seen_is_not_taken_for_removed(connect, monkeypatch):
    ends, lstat = await connect(has_inotify=False), os.lstat

    def refuse(path, **options):
        if str(path).endswith("README.md"):
            raise PermissionError(errno.EACCES, "Permission denied")
        return lstat(path, **options)

    monkeypatch.setattr(os, "lstat", refuse)
    assert ends.sync.tracker.changes() == {}


async def test_nothing_is_read_through_a_link_on_the_way_out(connect, repo, root):
    write_files(repo, {"folder/file": "mine", "plain": "mine", ".gitignore": "*.log\n"})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "more")
    write_files(root, {"outside/file": "secret", "outside/x.log": "secret"})
    ends = await connect()
    changes = dict.fromkeys(("folder/file", "plain"), True)  # found before the links were made
    for name, target in (("folder", "outside"), ("plain", "outside/file")):
        remove(ends.home / name)
        (ends.home / name).symlink_to(root / target)
    await ends.sync._send(changes)
    assert "secret" not in str(contents(ends.pod))
    assert await ends.sync.push(["folder/x.log", "folder/file"]) == {}
    assert contents(ends.pod) == contents(ends.home)


@pytest.mark.parametrize("is_caseless", [False, True])
async def test_what_the_checkout_lent_stays_at_home_whatever_the_pod_says(
    connect, trees, is_caseless
):
    job, name = await trees.start(), ".ENV" if is_caseless else ".env"
    write_files(job.root, {".env": "secret", ".gitignore": ".env\n.ENV\n"})
    if is_caseless:
        write_files(job.root, {".ENV": "secret", ".GIT": ""})
    TreeNotes(job.root).note_given([".env"])
    ends = await connect(job)
    write_files(ends.pod, {name: "the pod's", ".gitignore": ""})
    git(ends.pod, "add", name)
    await ends.pull()
    await ends.sync.push()
    assert (ends.home / name).read_text() == "secret"
    assert "secret" not in str(contents(ends.pod))


async def test_an_index_cannot_name_a_file_outside_the_tree(connect):
    ends = await connect()
    write_files(ends.home, {".gitignore": "*.log\n", "x.log": ""})
    write_files(ends.home.parent, {"s.log": "secret"})
    await ends.sync.push()
    write_files(ends.pod, {"XX/s.log": "", "Xx.log": ""})
    git(ends.pod, "add", "-f", "XX/s.log", "Xx.log")
    index = (ends.pod / ".git/index").read_bytes()
    (ends.pod / ".git/index").write_bytes(index.replace(b"XX/", b"../").replace(b"Xx.", b"/x."))
    await ends.pull()
    assert await ends.sync.push() == {}
    assert not (ends.pod.parent / "s.log").exists()


async def test_what_is_protected_under_another_name_does_not_come_home(connect, repo):
    write_files(repo, dict.fromkeys(("Shared/settings.json", "skill.md", "hooks/gone"), "mine"))
    (repo / ".claude").symlink_to("Shared")
    (repo / "Shared/skill.md").symlink_to("../skill.md")
    (repo / ".pi").symlink_to("absent/pi")
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "more")
    git(repo, "config", "core.hooksPath", "hooks")
    ends = await connect()
    before = contents(ends.home)
    changed = [".claude/settings.json", "skill.md", "hooks/pre-commit", "hooks.md"]
    write_files(ends.pod, dict.fromkeys(changed, "the pod's"))
    (ends.pod / "hooks/gone").unlink()
    (ends.pod / "absent").symlink_to(".")
    refused = {"Shared/settings.json", "skill.md", "hooks/pre-commit", "hooks/gone", "absent"}
    assert (await ends.pull()).keys() == refused
    assert contents(ends.home) == before | {"hooks.md": (False, b"the pod's")}
    assert contents(ends.pod).items() >= before.items()


async def test_what_a_rule_denies_does_not_come_home(connect, trees):
    job = await trees.start()
    write_files(job.root, {"a.pem": "mine", "locked/gone": "mine"})
    rules = denying(job.root, "Read(*.pem)", "Edit(*.md)", "Edit(/locked)", "Edit(/made/)")
    ends, before = await connect(job, rules=rules), contents(job.root)
    assert not (ends.pod / "a.pem").exists()
    write_files(ends.pod, dict.fromkeys(("a.pem", "README.md", "new.md", "work"), "the pod's"))
    (ends.pod / "locked/gone").unlink()
    (ends.pod / "made").mkdir()
    refused = await ends.pull()
    assert refused.keys() == {"a.pem", "README.md", "new.md", "locked/gone", "made"}
    assert "Read(*.pem)" in refused["a.pem"] and "Edit(*.md)" in refused["new.md"]
    assert contents(ends.home) == before | {"work": (False, b"the pod's")}
    # Edits are undone there. What cannot be read is neither sent nor taken away.
    assert contents(ends.pod) == contents(ends.home) | {"a.pem": (False, b"the pod's")}


async def test_a_pods_watches_and_large_spools_are_closed_off_the_loop(trees, root, monkeypatch):
    job, closers = await trees.start(), {}
    pod = Ends(job, root / "pod", sys.executable, True)
    pod.remove = AsyncMock()
    pod.pod.mkdir(parents=True)

    def spy_on(kind):
        def close(self, close=kind.close):
            closers.setdefault(kind, threading.current_thread())
            close(self)

        monkeypatch.setattr(kind, "close", close)

    spy_on(tracker.Tracker)
    spy_on(tree_sync.tempfile.SpooledTemporaryFile)
    monkeypatch.setattr(tree_sync, "_IN_MEMORY_BYTES", 1)
    engine = SimpleNamespace(start=AsyncMock(return_value=pod))
    source = partial(trees.manager.source_for_pod, job.plan)
    tree = PodTree("e", engine, True, source, lambda: contextlib.nullcontext(print), pod.journals)
    await tree.ready(PodRequest("a", str(pod.pod)), str(job.root), None, AsyncMock())
    await tree.close()
    assert len(closers) == 2 and threading.current_thread() not in closers.values()


async def test_a_new_pod_gets_a_tree_of_several_batches(connect, trees, monkeypatch):
    monkeypatch.setattr(tree_sync, "_BATCH_PATHS", 3)
    job = await trees.start()
    write_files(job.root, {f"{n % 3}/{n}": os.urandom(4000 >> n).hex() for n in range(9)})
    ends = await connect(job)
    assert contents(ends.pod) == contents(ends.home)


@pytest.mark.parametrize("bound", ["on the stream", "on the content"])
async def test_a_pod_that_sends_too_much_is_given_up(connect, monkeypatch, bound):
    ends = await connect()
    if bound == "on the stream":
        monkeypatch.setattr(tree_sync, "_MAX_SENT_BYTES", 1000)
    else:
        monkeypatch.setattr(incoming, "LIMITS", Limits(1000, 5))
    write_files(ends.pod, {"large": os.urandom(2000).hex()})
    with pytest.raises(PodLost):
        await ends.pull()
    assert ends.connection.lost and not (ends.home / "large").exists()


async def test_a_fetched_copy_has_no_link_and_is_bounded(connect, root, monkeypatch):
    ends, sent = await connect(), io.BytesIO()
    link = change_sets.Entry("link", change_sets.LINK, 0, [b"."])
    change_sets.write([link, change_sets.Entry("file", change_sets.FILE, 0o644, [b"12345"])], sent)

    async def answer(*_, output, **__):
        await output(sent.getvalue())

    monkeypatch.setattr(ends.connection, "call", answer)
    (into := root / "copies").mkdir()
    with pytest.raises(HelperFailed, match="too large"):
        await ends.sync.fetch("/file", "contents", str(into), Limits(bytes=4))
    await ends.sync.fetch("/file", "contents", str(into), Limits())
    assert contents(into) == {"file": (False, b"12345")}
