"""Waiting for a process in a thread, with a timeout that spares one that has ended. It blocks."""

from collections.abc import Mapping, Sequence
from subprocess import PIPE, CompletedProcess, Popen, TimeoutExpired

_CATCH_UP_SECONDS = 1.0


def communicate(
    process: "Popen[bytes]", seconds: float, given: bytes | None = None
) -> tuple[bytes, bytes]:
    """Raises TimeoutExpired. Popen would do so with the answer unread, if the daemon was paused."""
    try:
        return process.communicate(given, seconds)
    except TimeoutExpired:
        if process.poll() is None:
            raise
        return process.communicate(timeout=_CATCH_UP_SECONDS)
    finally:
        process.kill()


def run_timed(
    argv: Sequence[str],
    env: Mapping[str, str],
    seconds: float,
    given: bytes = b"",
    cwd: str | None = None,
) -> "CompletedProcess[bytes]":
    with Popen(argv, env=env, cwd=cwd, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        output, errors = communicate(process, seconds, given)
    return CompletedProcess(argv, process.returncode, output, errors)
