"""Asking a short-lived process for a small answer."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE, CompletedProcess

from subagent_protocol.environment import without_secrets
from subagentd.util.shortage import outwait_shortage
from subagentd.util.uninterrupted import uninterrupted

MAX_ANSWER_BYTES = 32 << 20
_KEPT_ERROR_BYTES = 1 << 16


class ChildFailed(Exception):
    """The message follows the process's name in a sentence, and holds nothing that it printed."""

    def __init__(self, message: str, printed: bytes = b"") -> None:
        super().__init__(message)
        self.printed = printed


class ChildNotStarted(ChildFailed):
    pass


async def ask_module(
    name: str, *arguments: str, given: bytes, seconds: float, limit: int = MAX_ANSWER_BYTES
) -> bytes:
    """Run one of the daemon's own modules, where it can be killed and its imports cost nothing."""
    argv = (sys.executable, "-P", "-Xutf8", "-m", name, *arguments)
    env = without_secrets(os.environ)
    return await output_of(argv, env, given=given, seconds=seconds, limit=limit)


async def output_of(
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    given: bytes = b"",
    seconds: float,
    limit: int,
    cwd: str | None = None,
    errors: int = DEVNULL,
) -> bytes:
    done = await run_child(
        argv, env, given=given, seconds=seconds, limit=limit, cwd=cwd, errors=errors
    )
    if done.returncode:
        raise ChildFailed(f"ended with status {done.returncode}", done.stdout)
    return done.stdout


async def run_child(
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    given: bytes = b"",
    seconds: float,
    limit: int,
    cwd: str | None = None,
    errors: int = PIPE,
) -> "CompletedProcess[bytes]":
    """Any exit status is returned. A failure or a cancellation kills its process group."""
    try:
        process = await outwait_shortage(lambda: start_group(argv, env, cwd=cwd, errors=errors))
    except (OSError, ValueError) as error:
        raise ChildNotStarted(f"could not be started ({error})") from None
    assert process.stdin and process.stdout
    complaints = asyncio.ensure_future(_last_of(process.stderr))
    try:
        async with asyncio.timeout(seconds):
            if given:
                process.stdin.write(given)
            process.stdin.close()
            try:
                await process.stdout.readexactly(limit + 1)
                raise ChildFailed(f"printed more than {limit} bytes")
            except asyncio.IncompleteReadError as ended:
                output = ended.partial
            return CompletedProcess(argv, await process.wait(), output, await complaints)
    except BaseException as error:
        complaints.cancel()
        await uninterrupted(_kill_group(process))
        if isinstance(error, TimeoutError):
            raise ChildFailed(f"did not finish in {seconds:g} s") from None
        raise


async def start_group(
    argv: Sequence[str], env: Mapping[str, str], *, cwd: str | None = None, errors: int = PIPE
) -> asyncio.subprocess.Process:
    """With pipes, in a session of its own, none of which outlives a cancellation of this."""
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            *argv, env=env, stdin=PIPE, stdout=PIPE, stderr=errors, cwd=cwd, start_new_session=True
        )
    )
    try:
        return await uninterrupted(starting)
    except asyncio.CancelledError:
        if not starting.exception():
            await uninterrupted(_kill_group(starting.result()))
        raise


async def _last_of(stream: asyncio.StreamReader | None) -> bytes:
    kept = b""
    while stream and (more := await stream.read(_KEPT_ERROR_BYTES)):
        kept = (kept + more)[-_KEPT_ERROR_BYTES:]
    return kept


async def _kill_group(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    # A descendant that left the group may hold the pipe open for ever.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(1):
            await process.communicate()
