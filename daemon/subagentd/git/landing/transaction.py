"""Changing files while their refs are locked, in processes that go on if the daemon dies.

`git merge` writes the files first, and only then finds that the ref is locked or has moved.
"""

import contextlib
import os
import shlex
import signal
import subprocess
from collections.abc import Sequence
from subprocess import PIPE

from subagentd.git.command import TIMEOUT_SECONDS, Git, GitError, failure, joined, tool_environment
from subagentd.git.landing.changes import Switch

REFLOG_MESSAGE = "subagent merge"
_NOT_TOLD = 99
"""The shell's status if the files are written and a ref's git could not be told so."""


class RefUpdate:
    """Until `close`, git holds the refs' locks. It gives up if its input ends before `commit`."""

    def __init__(self, git: Git, *options: str) -> None:
        self._process = _start(_line(git, "update-ref", "-m", REFLOG_MESSAGE, *options, "--stdin"))

    def prepare(self, *commands: str) -> None:
        """Raises GitError if a ref is locked, or not at its old value."""
        assert self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(self.descriptor, joined(["start", *commands, "prepare"], "\n"))
        if b"prepare: ok\n" not in self._process.stdout:
            raise self.close() or failure("update-ref", "")

    @property
    def descriptor(self) -> int:
        assert self._process.stdin
        return self._process.stdin.fileno()

    def close(self) -> GitError | None:
        if self._process.returncode is not None:
            return None
        errors = _finish(self._process, b"")[1]
        return failure("update-ref", errors) if self._process.returncode else None


class SwitchFailed(GitError):
    def __init__(self, errors: str, begun: int) -> None:
        super().__init__(*failure("read-tree", errors).args)
        self.errors = errors
        self.begun = begun
        """How many of the switches were begun. All but the last of those are whole."""


def refresh_index(git: Git) -> None:
    """`read-tree` takes a file that was only touched for an edited one.

    The write shows that the index is not locked, and that the disk has room for it.
    """
    options = ("--ignore-submodules", "--unmerged", "--refresh", "--force-write-index")
    git.attempt("update-index", *options)


def commit(switches: Sequence[Switch], updates: Sequence[RefUpdate]) -> None:
    """Write the files, and then move the refs. Raises GitError.

    A shell does both, so that no kill of the daemon can come between them.
    """
    descriptors = [update.descriptor for update in updates]
    lines = [
        f"echo; {shlex.join(_line(git, 'read-tree', '-m', '-u', old, new))} >&2 || exit"
        for git, old, new, _ in switches
    ]
    lines += (
        f"echo commit > /dev/fd/{descriptor} || exit {_NOT_TOLD}" for descriptor in descriptors
    )
    # In braces, it runs only once all of it has arrived. Its output may have no reader by then.
    script = joined(["trap '' PIPE; {", *lines, "} < /dev/null"], "\n")
    output, errors = _finish(shell := _start(["sh"], descriptors), script)
    if shell.returncode not in (0, _NOT_TOLD):
        raise SwitchFailed(errors, output.count(b"\n"))
    for update in updates:
        if error := update.close():
            raise error
    if shell.returncode:
        raise failure("update-ref", errors)


def _line(git: Git, *args: str) -> list[str]:
    return git.command_line(*args, must_finish=True)


def _start(command: list[str], descriptors: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        command,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        cwd="/",
        env=tool_environment(must_finish=True),
        pass_fds=descriptors,
        # A group in our session would get SIGHUP at our death, if one of its members was stopped.
        start_new_session=True,
    )


def _finish(process: subprocess.Popen[bytes], text: bytes) -> tuple[bytes, str]:
    try:
        output, errors = process.communicate(text, TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        output, errors = process.communicate()
    return output, os.fsdecode(errors)
