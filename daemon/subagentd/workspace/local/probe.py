"""A back end is trusted only once a command in it has been seen to be confined, on this machine."""

import asyncio
import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from subagent_protocol.places import Places
from subagentd.policy.access import Access
from subagentd.policy.path_context import PathContext
from subagentd.util.shortage import is_shortage, outwait_shortage, shortage_named_in
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.local.backend import Backend, SandboxError, SandboxLost, retry_if_lost
from subagentd.workspace.local.environment import search_environment
from subagentd.workspace.local.job import Command, Job
from subagentd.workspace.local.placeholders import Placeholders
from subagentd.workspace.local.sandboxes import READ_ONLY, Sandboxes

_SECONDS = 20
_MAX_ERROR_CHARS = 500
# A socket's whole path has room for about 100 bytes.
_MAX_FOLDER_BYTES = 60
_OR_OFF = 'Or set `sandbox: "off"` to run commands unconfined without being asked.'

_ALLOWED = {
    "read-work": "read the workspace",
    "write-scratch": "write in its temporary folder",
}
_FORBIDDEN = {
    "write-work": "write in a read-only workspace",
    "write-outside": "write outside the workspace",
    "read-hidden": "read a hidden file",
    "reach-port": "reach a port of the daemon's",
    "reach-socket": "reach a Unix socket of the daemon's",
}
# It prints what it could do. Importing `socket` would double its time.
_PROGRAM = """
import _socket, sys
work, scratch, outside, hidden, port = sys.argv[1:]
def read(path): return open(path, "rb").read()
def write(path): return open(path, "xb")
def reach(family, address): return _socket.socket(family).connect(address) is None
_socket.setdefaulttimeout(5)
for name, attempt, *arguments in (
    ("read-work", read, work + "/file"),
    ("write-scratch", write, scratch + "/new"),
    ("write-work", write, work + "/new"),
    ("write-outside", write, outside),
    ("read-hidden", read, hidden),
    ("reach-port", reach, _socket.AF_INET, ("127.0.0.1", int(port))),
    ("reach-socket", reach, _socket.AF_UNIX, work + "/s"),
):
    try:
        if attempt(*arguments):
            print(name)
    except OSError:
        pass
"""


class Probe:
    def __init__(
        self, backend: Backend, env: Mapping[str, str], placeholders: Placeholders
    ) -> None:
        self.backend = backend
        self._env = env
        self._placeholders = placeholders
        self._passed = False
        self._lock = asyncio.Lock()

    async def fault(self) -> str | None:
        """None if commands are confined, else why not and what to do. Only a pass is kept."""
        if self._passed:
            return None
        async with self._lock:
            if self._passed:
                return None
            fault = await outwait_shortage(lambda: uninterrupted(self._examine()))
            self._passed = not fault
            return fault and f"{fault} {_OR_OFF}"

    async def _examine(self) -> str | None:
        backend = self.backend
        if missing := await asyncio.to_thread(backend.locate):
            return missing
        try:
            done = await self._try_each_way()
        except (SandboxError, SandboxLost, OSError) as error:
            if is_shortage(error):  # no reason to ask for a command to run unconfined
                raise
            advice = await asyncio.to_thread(backend.advice, str(error))
            return f"{backend.name} does not work here ({error}). {advice}"
        wrong = [f"could {what}" for name, what in _FORBIDDEN.items() if name in done]
        wrong += [f"could not {what}" for name, what in _ALLOWED.items() if name not in done]
        if not wrong:
            return None
        return (
            f"{backend.name} failed its test, so it is not used: a command {', and '.join(wrong)}. "
            "Check that it is the system's own program, and up to date."
        )

    async def _try_each_way(self) -> list[str]:
        while True:
            try:
                return await retry_if_lost(self._try)
            except SandboxError as error:
                if is_shortage(error) or not await self.backend.fall_back():
                    raise

    async def _try(self) -> list[str]:
        cleanup = contextlib.ExitStack()
        try:
            context, command = await asyncio.to_thread(self._set_up, cleanup)
            sandboxes = Sandboxes(context, self.backend, self._placeholders)
            async with contextlib.AsyncExitStack() as stack:
                stack.push_async_callback(sandboxes.close)
                sandbox, _ = await sandboxes.get(READ_ONLY)
                job, output = Job(f"probe-{os.urandom(8).hex()}."), bytearray()
                stack.callback(job.close_pipe)

                async def keep(chunk: bytes) -> None:
                    output.extend(chunk)

                try:
                    async with asyncio.timeout(_SECONDS):
                        status = await job.run(sandbox.start, command, keep)
                except TimeoutError:
                    raise SandboxError(f"a test took more than {_SECONDS} s") from None
        finally:
            await asyncio.to_thread(cleanup.close)
        said = output.decode(errors="replace").strip()
        if job.lost_sandbox:
            raise SandboxLost
        if status:
            error = said[-_MAX_ERROR_CHARS:] or f"a test ended with status {status}"
            raise SandboxError(error) from shortage_named_in(said)
        return said.split()

    def _set_up(self, cleanup: contextlib.ExitStack) -> tuple[PathContext, Command]:
        """Blocks. A made-up home and project, so that a leak touches nothing of the user's."""
        parent = os.path.realpath(tempfile.gettempdir())
        if len(os.fsencode(parent)) > _MAX_FOLDER_BYTES:
            parent = os.path.realpath("/tmp")
        top = Path(cleanup.enter_context(tempfile.TemporaryDirectory("", "subagentd-", parent)))
        places = Places.from_env({"HOME": f"{top}/home"})
        work, scratch, hidden = top / "work", places.state / "scratch", places.home / ".ssh/id"
        for file in (work / "file", hidden):
            file.parent.mkdir(parents=True)
            file.write_text("text")
        # Anyone may write there, and no rule names it.
        outside = Path("/var/tmp", top.name)
        cleanup.callback(_remove, outside)
        port = cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        cleanup.enter_context(socket.create_server(f"{work}/s", family=socket.AF_UNIX))
        env, access = {"HOME": str(places.home)}, Access(can_write=False)
        context = PathContext(
            str(work), str(work), str(scratch), None, env, access, places, self._env
        )
        python = (os.path.realpath(sys.executable), "-ISB", "-c", _PROGRAM)
        argv = [*python, *map(str, (work, scratch, outside, hidden, port))]
        return context, Command(argv, context.cwd, search_environment(context))


def _remove(file: Path) -> None:
    with contextlib.suppress(OSError):
        file.unlink()
