"""JSON-RPC with an agent's process. It is read only while a reply is awaited, and in order."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

import msgspec

from subagent_protocol.errors import RpcError, quote
from subagent_protocol.framing import LineFraming
from subagentd.policy.secrets import Secrets
from subagentd.runner.acp import schema
from subagentd.tools.output import decode, shorten
from subagentd.util.nesting import TOO_DEEP, nests_deeper
from subagentd.util.unicode import decode_json
from subagentd.workspace.hosted_process import HostedProcess

T = TypeVar("T")

MAX_FRAME_BYTES = 32 << 20
# Of all that it sends before one reply.
MAX_FRAMES, MAX_BYTES = 1_000_000, 1 << 30
MAX_BANNER_LINES = 20
STDERR_CHARS = 2000
_READ_BYTES = 1 << 16


class RunnerFault(Exception):
    """The message says what the agent did, and follows its name."""


class Refused(RunnerFault):
    """It answered with an error."""


class NeedsLogin(Refused):
    pass


class Listener(Protocol):
    async def update(self, notification: schema.Notification) -> None: ...

    async def permit(self, request: schema.PermissionRequest) -> str | None:
        """The id of the option that is chosen, if any."""


def parse(data: str | msgspec.Raw, kind: type[T]) -> T:
    try:
        return decode_json(data, kind)
    except ValueError as error:
        text = data if isinstance(data, str) else decode(bytes(data))
        raise RunnerFault(f"sent what is not ACP ({error}): {quote(text, 200)}") from None


class AcpConnection:
    def __init__(self, process: HostedProcess, secrets: Iterable[str]) -> None:
        self.secrets = Secrets(secrets)
        self.takes_images = False
        self._process = process
        self._framing = LineFraming(MAX_FRAME_BYTES)
        self._lines: deque[bytes | RpcError] = deque()
        self._serial = self._frames = self._bytes = self._banner_lines = 0
        self._asides = 0
        self._on_side_reply: Callable[[schema.Frame], None] | None = None

    @property
    def is_closed(self) -> bool:
        return self._process.writer.is_closing()

    async def stderr_after_fault(self) -> str:
        """Ends the process if none has been read yet, since its end brings in all that it wrote.

        Otherwise it is left alone: a stack trace about the closed pipe could bury the cause.
        """
        if not self._process.has_printed:
            await self._process.close()
        return self.secrets.hide(decode(bytes(self._process.stderr))).strip()

    def send(self, **message: object) -> None:
        writer = self._process.writer
        if writer.transport.get_write_buffer_size() > MAX_FRAME_BYTES:
            raise RunnerFault("does not read what it is sent.")
        writer.write(self._framing.wrap(msgspec.json.encode({"jsonrpc": "2.0", **message})))

    async def call(
        self, method: str, params: dict[str, Any], listener: Listener | None = None
    ) -> msgspec.Raw:
        """Without a listener, updates are dropped: they are a replay, or come before any work."""
        self._serial += 1
        self._frames = self._bytes = 0
        self.send(id=self._serial, method=method, params=params)
        reply = await self.reply(listener)
        if error := reply.error:
            said = error.message + (f" {json.dumps(error.data)}" if error.data else "")
            kind = NeedsLogin if error.code == schema.NEEDS_LOGIN else Refused
            raise kind(f"refused {method}: {shorten(said, STDERR_CHARS)}")
        return reply.result

    def call_aside(
        self, method: str, params: dict[str, Any], on_reply: Callable[[schema.Frame], None]
    ) -> None:
        """One at a time, while a call is under way, whose reading also brings this reply."""
        self._asides += 1
        self._on_side_reply = on_reply
        self.send(id=f"aside-{self._asides}", method=method, params=params)

    async def side_reply(self) -> None:
        """Reads on until any call aside has had its reply."""
        while self._on_side_reply:
            await self._take(await self._next(is_starting=False), None)

    async def reply(self, listener: Listener | None) -> schema.Frame:
        """To the latest call."""
        while True:
            frame = await self._next(is_starting=not listener)
            is_ours = frame.id == self._serial or (frame.id is None and frame.error)
            if frame.method is None and is_ours:
                return frame
            await self._take(frame, listener)

    async def _take(self, frame: schema.Frame, listener: Listener | None) -> None:
        if frame.method is None:
            if frame.id == f"aside-{self._asides}" and (on_reply := self._on_side_reply):
                self._on_side_reply = None
                on_reply(frame)
        elif frame.id is not None:
            await self._answer(frame, listener)
        elif frame.method == "session/update" and listener:
            await listener.update(parse(frame.params, schema.Notification))

    async def _answer(self, request: schema.Frame, listener: Listener | None) -> None:
        if request.method != "session/request_permission":
            error = {"code": schema.NO_SUCH_METHOD, "message": "This client does not offer that."}
            return self.send(id=request.id, error=error)
        outcome = {"outcome": "cancelled"}
        try:
            asked = parse(request.params, schema.PermissionRequest)
            if listener and (option := await self._permit(listener, asked)) is not None:
                outcome = {"outcome": "selected", "optionId": option}
        finally:
            self.send(id=request.id, result={"outcome": outcome})

    async def _permit(self, listener: Listener, request: schema.PermissionRequest) -> str | None:
        """No one is kept deciding for a process that has died."""
        asking = asyncio.create_task(listener.permit(request))
        try:
            await asyncio.wait([asking, self._process.exit], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if asking.cancel():
                await asyncio.wait([asking])
        if asking.cancelled():
            raise await self._gone()
        return asking.result()

    async def _next(self, *, is_starting: bool) -> schema.Frame:
        while True:
            while not self._lines:
                if not (data := await self._process.reader.read(_READ_BYTES)):
                    raise await self._gone()
                self._bytes += len(data)
                self._lines.extend(self._framing.feed(data))
                self._frames += len(self._lines)
                if self._frames > MAX_FRAMES or self._bytes > MAX_BYTES:
                    raise RunnerFault("flooded the daemon with messages, and gave no answer.")
            if isinstance(line := self._lines.popleft(), RpcError):
                raise RunnerFault(
                    f"flooded the daemon with a line of over {MAX_FRAME_BYTES >> 20} MiB."
                )
            text = self.secrets.hide(decode(line))
            if is_starting and line[:1] != b"{" and self._banner_lines < MAX_BANNER_LINES:
                self._banner_lines += 1
                self._process.stderr += f"{text[:STDERR_CHARS]}\n".encode()
            elif nests_deeper(line):
                raise RunnerFault(f"sent a message that is {TOO_DEEP}.")
            else:
                return parse(text, schema.Frame)

    async def _gone(self) -> RunnerFault:
        status = await asyncio.shield(self._process.exit)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return RunnerFault(f"{how} before it had answered.")
