"""The daemon's end of the one stream to a pod's helper. Nothing that comes back is trusted."""

import asyncio
import contextlib
import itertools
import json
import os
import signal
from collections.abc import Awaitable, Coroutine, Iterator, Mapping
from functools import partial
from typing import IO, Any, Self, TypeVar

import msgspec

from subagentd.util.child_process import start_group
from subagentd.util.shortage import outwait_shortage
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.local.job import Sink
from subagentd.workspace.remote import engine
from subagentd.workspace.remote.engine import HEARTBEAT, HELPER_FOLDER, Pod
from subagentd.workspace.remote.helper import frames, read_source
from subagentd.workspace.remote.helper.frames import CHUNK_BYTES, GREETING, HEADER, frame
from subagentd.workspace.remote.program import one_line

T = TypeVar("T")

_BOOTSTRAP = "import sys; exec(sys.stdin.buffer.read(int(sys.argv[1])))"
_GREETING_SECONDS = 60
_CANCEL_SECONDS = 10
_FINISH_SECONDS = 30
_SINK_SECONDS = 0.5
_HURRIED_SECONDS = 10
_ANSWER_SECONDS = 1800
_OPEN_ENDED = "run"
"""The one method that may take any time. Its caller has the timeout."""
_MAX_FRAME_BYTES = 4 * CHUNK_BYTES
_MAX_WAITING_FRAMES = 8
_MAX_COMPLAINT = 600


class PodLost(Exception):
    """The message says how, as far as that is known."""


class HelperFailed(Exception):
    """One request failed, and the pod lives on."""


class Connection:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.lost: str | None = None
        self._process, self._writer, self._reader = process, process.stdin, process.stdout
        self._numbers = itertools.count(1)
        self._open: dict[int, asyncio.Queue[tuple[int, bytes] | None]] = {}
        self._answering: set[int] = set()
        self._pings = self._news = 0
        self._is_held_up = False
        self._complaint = b""
        self._complaining = asyncio.create_task(self._keep_complaint(process.stderr))
        self._tasks: list[asyncio.Task[None]] = []

    @classmethod
    async def open(cls, pod: Pod, root: str) -> Self:
        """Starts the helper, for a tree at `root`. Raises PodLost."""
        source = await asyncio.to_thread(read_source)
        helper = "python3", "-IS", "-Xutf8", "-c", _BOOTSTRAP, str(len(source))
        argv = pod.exec_argv([*helper, HELPER_FOLDER, HEARTBEAT, root])
        try:
            process = await outwait_shortage(lambda: start_group(argv, pod.env))
        except OSError as error:
            raise PodLost(str(error)) from error
        connection = cls(process)
        try:
            await connection._greet(source)
        except BaseException:
            await connection.close()
            raise
        return connection

    async def _greet(self, source: bytes) -> None:
        try:
            async with asyncio.timeout(_GREETING_SECONDS):
                self._write(source)
                await self._reader.readuntil(GREETING)
        except (TimeoutError, EOFError, asyncio.LimitOverrunError):
            raise PodLost(await self._last_words() or "its helper did not start") from None
        beats = self._keep_alive(engine.HEARTBEAT_SECONDS, engine.STALE_SECONDS)
        self._tasks = [asyncio.create_task(each) for each in (self._read(), beats)]

    async def call(
        self,
        method: str,
        result: type[T],
        *,
        given: IO[bytes] | None = None,
        output: Sink | None = None,
        errors: Sink | None = None,
        **arguments: Any,
    ) -> T:
        """Raises PodLost or HelperFailed. If a sink raises, the request is cancelled first."""
        number = next(self._numbers)
        sinks = {frames.DATA: output, frames.ERRORS: errors}
        await self._send(number, given, json.dumps([method, arguments]).encode())
        queue = self._open[number] = asyncio.Queue[tuple[int, bytes] | None]()
        self._answering.add(number)
        loop = asyncio.get_running_loop()
        overdue = loop.call_at(
            loop.time() + _ANSWER_SECONDS, self.lose, "its helper did not answer"
        )
        if method == _OPEN_ENDED:
            overdue.cancel()
        try:
            kind, body = await self._answer(queue, sinks)
        except BaseException:
            await uninterrupted(self._cancel(number, queue, sinks))
            raise
        finally:
            overdue.cancel()
            del self._open[number]
        if kind == frames.FAILURE:
            raise HelperFailed(_one_line(body[:_MAX_COMPLAINT]))
        try:
            return msgspec.convert(json.loads(body), result)
        except (ValueError, RecursionError, msgspec.ValidationError):
            raise self.lose("its helper gave an answer that makes no sense") from None

    async def finishing(self, exchange: Coroutine[Any, Any, T]) -> T:
        """For what would leave the two ends apart if it were cut short. A stop waits a while."""
        task = asyncio.create_task(exchange)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            with self.hurried():
                await uninterrupted(self._soon_or_never(asyncio.wait([task]), _FINISH_SECONDS))
            await uninterrupted(asyncio.gather(task, return_exceptions=True))
            raise
        return task.result()

    async def or_lose(self, exchange: Coroutine[Any, Any, T]) -> T:
        """For what the pod is of no use without. A stop gives it up, and waits for no answer."""
        task = asyncio.create_task(exchange)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            self.lose("it was stopped")
            task.cancel()
            await uninterrupted(asyncio.gather(task, return_exceptions=True))
            raise
        return task.result()

    @contextlib.contextmanager
    def hurried(self) -> Iterator[None]:
        """While a stop waits for the pod, a silent one is given up sooner."""
        beats = asyncio.create_task(self._keep_alive(1, _HURRIED_SECONDS))
        try:
            yield
        finally:
            beats.cancel()

    def lose(self, how: str) -> PodLost:
        """Give the pod up. Each open request fails."""
        if self.lost is None:
            self.lost = how
            if not self._writer.is_closing():
                self._writer.transport.abort()  # a close would wait for what is not sent yet
            for task in self._tasks:
                task.cancel()
            for queue in self._open.values():
                queue.put_nowait(None)
        return PodLost(self.lost)

    async def close(self) -> None:
        self.lose("it was closed")
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._complaining.cancel()
        await uninterrupted(self._reap())

    async def _reap(self) -> None:
        await asyncio.wait([self._complaining, *self._tasks])
        with contextlib.suppress(TimeoutError, OSError):
            async with asyncio.timeout(1):
                while await self._reader.read(CHUNK_BYTES):
                    pass
                await self._process.wait()

    async def _send(self, number: int, given: IO[bytes] | None, request: bytes) -> None:
        try:
            while given and self.lost is None:
                chunk = await uninterrupted(asyncio.to_thread(given.read, CHUNK_BYTES))
                self._write(frame(number, frames.DATA, chunk))
                if len(chunk) < CHUNK_BYTES:
                    break
                await self._writer.drain()
                self._news += 1
        except ConnectionError:
            self.lose(await self._last_words() or "its stream broke")
        except BaseException:
            self._write(frame(number, frames.CANCEL))
            raise
        self._write(frame(number, frames.REQUEST, request))

    def _write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def _answer(
        self, queue: asyncio.Queue[tuple[int, bytes] | None], sinks: Mapping[int, Sink | None]
    ) -> tuple[int, bytes]:
        while (self.lost is None or not queue.empty()) and (item := await queue.get()):
            queue.task_done()
            kind, body = item
            if kind in (frames.REPLY, frames.FAILURE):
                return item
            if sink := sinks.get(kind):
                await sink(body)
        raise PodLost(self.lost)

    async def _cancel(
        self,
        number: int,
        queue: asyncio.Queue[tuple[int, bytes] | None],
        sinks: dict[int, Sink | None],
    ) -> None:
        """The sinks get what was printed meanwhile, which often says where it was stuck."""

        async def unless_slow(sink: Sink, chunk: bytes) -> None:
            await asyncio.wait_for(sink(chunk), _SINK_SECONDS)

        async def wait() -> None:
            try:
                hasty = {kind: partial(unless_slow, sink) for kind, sink in sinks.items() if sink}
                await self._answer(queue, hasty)
            except Exception:
                await self._answer(queue, {})

        self._write(frame(number, frames.CANCEL))
        await self._soon_or_never(wait(), _CANCEL_SECONDS)

    async def _soon_or_never(self, work: Awaitable[object], seconds: float) -> None:
        try:
            await asyncio.wait_for(work, seconds)
        except (TimeoutError, PodLost):
            self.lose("it did not stop in time")

    async def _read(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, kind, size = HEADER.unpack(await self._reader.readexactly(HEADER.size))
                if size > _MAX_FRAME_BYTES or not self._take_as_due(number, kind):
                    self.lose("its helper sent what makes no sense")
                    return
                body = await self._reader.readexactly(size)
                self._news += 1
                if kind != frames.PING and (queue := self._open.get(number)):
                    queue.put_nowait((kind, body))
                    if kind < frames.REPLY and queue.qsize() >= _MAX_WAITING_FRAMES:
                        self._is_held_up = True
                        await queue.join()
                        self._is_held_up = False
        self.lose(await self._last_words() or "its stream ended")

    def _take_as_due(self, number: int, kind: int) -> bool:
        """A frame that nothing waits for could pile up, or hold up the stream for ever."""
        if kind == frames.PING:
            self._pings -= 1
            return self._pings >= 0
        if number not in self._answering:
            return False
        if kind in (frames.REPLY, frames.FAILURE):
            self._answering.remove(number)
            return True
        return kind in (frames.DATA, frames.ERRORS)

    async def _keep_alive(self, beat_seconds: float, silent_seconds: float) -> None:
        """Beats are counted, not seconds, so a paused daemon does not blame the pod."""
        silent = 0
        while silent * beat_seconds < silent_seconds:
            news = self._news
            self._pings += 1
            self._write(frame(0, frames.PING))
            await asyncio.sleep(beat_seconds)
            silent = 0 if self._news != news or self._is_held_up else silent + 1
        self.lose("it stopped answering")

    async def _keep_complaint(self, errors: asyncio.StreamReader) -> None:
        while chunk := await errors.read(CHUNK_BYTES):
            self._complaint = (self._complaint + chunk)[-_MAX_COMPLAINT:]

    async def _last_words(self) -> str:
        await asyncio.wait([self._complaining], timeout=1)
        return _one_line(self._complaint)


def _one_line(said: bytes) -> str:
    return one_line(said.decode(errors="replace"))
