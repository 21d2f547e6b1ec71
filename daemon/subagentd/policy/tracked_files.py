"""Keeping a tracked file that a rule hides from looking changed to an agent's git. It blocks."""

import codecs
import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping

from subagentd.policy.access import Denied
from subagentd.policy.committing import git_folders
from subagentd.util.files import open_folder
from subagentd.util.timed_process import run_timed

# A hidden file's stand-in has its size and its time of change, but not its inode.
SETTINGS_FOR_STAND_INS = {"core.checkStat": "minimal", "core.trustctime": "false"}
_GIT_SECONDS = 60


def tracked_in(git: str, checkout: str, index: str = "", *options: str) -> list[str]:
    return os.fsdecode(_run(git, checkout, index, "ls-files", "-z", *options)).split("\0")[:-1]


def is_ignored(git: str, checkout: str, path: str) -> bool:
    """A folder that holds a tracked file is not, nor is one by a line that an agent could add."""
    found = _run(git, checkout, "", "check-ignore", "-vz", "--stdin", stdin=os.fsencode(path))
    if not found:
        return False
    source, _, pattern, *_ = found.split(b"\0")
    if pattern.startswith(b"!"):
        return False
    if os.path.basename(source) != b".gitignore":
        return True
    staged = _run(git, checkout, "", "cat-file", "blob", f":0:{os.fsdecode(source)}")
    return pattern in map(bytes.rstrip, staged.removeprefix(codecs.BOM_UTF8).splitlines())


def skip_in_tree(git: str, checkout: str, tree: str, is_hidden: Callable[[str], bool]) -> None:
    """Mark them skip-worktree in the tree's own index, unless a git there has locked that."""
    with (
        contextlib.suppress(FileExistsError, FileNotFoundError, NotADirectoryError),
        open_folder(f"{tree}/.git") as folder,
        tempfile.TemporaryDirectory(prefix="subagent-") as scratch,
    ):
        if not (before := _index_in(folder)):
            return
        with open(copy := f"{scratch}/index", "wb") as file:
            file.write(before)
        status = os.stat("index", dir_fd=folder)
        entries = tracked_in(git, checkout, copy, "-t")
        paths = [each[2:] for each in entries if each[0] == "H" and is_hidden(f"{tree}/{each[2:]}")]
        if not paths:
            return
        marking = ("update-index", "-z", "--skip-worktree", "--stdin")
        _run(git, checkout, copy, *marking, stdin=os.fsencode("\0".join(paths)))
        lock = os.open("index.lock", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        try:
            with open(lock, "wb") as file, open(copy, "rb") as marked:
                file.write(marked.read())
            # By the index's time git knows whether it can trust the times of the files.
            os.utime("index.lock", ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=folder)
            if _index_in(folder) == before:
                os.rename("index.lock", "index", src_dir_fd=folder, dst_dir_fd=folder)
                return
        except OSError:
            os.unlink("index.lock", dir_fd=folder)
            raise
        os.unlink("index.lock", dir_fd=folder)


def _index_in(folder: int) -> bytes:
    """Empty if the agent has put a link or the like in its place."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), open(os.open("index", flags, dir_fd=folder), "rb") as file:
        return file.read() or b""
    return b""


def _run(git: str, checkout: str, index: str, *arguments: str, stdin: bytes = b"") -> bytes:
    """With the checkout's git folder, since an agent can write anything in its tree's."""
    if not (folders := git_folders(checkout)):
        return b""
    env: Mapping[str, str] = {"GIT_INDEX_FILE": index} if index else {}
    settings = ("core.fsmonitor=false", "core.splitIndex=false", "core.sparseCheckout=false")
    words = [word for each in (*settings, f"core.hooksPath={os.devnull}") for word in ("-c", each)]
    argv = [git, "-C", checkout, f"--git-dir={folders[0]}", *words, *arguments]
    try:
        done = run_timed(argv, env, _GIT_SECONDS, stdin)
    except subprocess.TimeoutExpired:
        raise Denied("Git's index could not be read in time.") from None
    return done.stdout
