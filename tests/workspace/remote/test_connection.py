"""The stream to a pod, with the real helper on this machine or a script in its place."""

import asyncio
import contextlib
import io
import os
import signal
import sys

import psutil
import pytest

from subagentd.workspace.remote import connection, engine, pod_tree
from subagentd.workspace.remote.connection import Connection, HelperFailed, PodLost
from subagentd.workspace.remote.engine import HELPER_FOLDER, EngineError, PodRequest
from subagentd.workspace.remote.helper import frames
from subagentd.workspace.remote.helper.frames import CHUNK_BYTES
from subagentd.workspace.remote.pod_tree import PodTree
from tests.support.processes import open_streams

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a pod is Linux")

PRELUDE = f"""
import os, sys, time
exec(open({frames.__file__!r}).read())
sys.stdin.buffer.read(int(sys.argv[1]))
def send(data): sys.stdout.buffer.write(data); sys.stdout.buffer.flush()
def receive():
    while True:
        number, kind, size = HEADER.unpack(sys.stdin.buffer.read(HEADER.size))
        sys.stdin.buffer.read(size)
        if kind != PING: return number
        send(frame(0, PING))
send(GREETING)
"""
LARGE = bytes(16 * CHUNK_BYTES)


class StandIn:
    """An engine, and its pod."""

    def __init__(self, folder, script=None):
        self.folder, self.script = folder, script
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.started = self.removed = 0
        (folder / "tree").mkdir(exist_ok=True)

    def exec_argv(self, argv):
        if self.script is not None:
            return [
                sys.executable,
                "-IS",
                "-c",
                f"{PRELUDE}{self.script}\ntime.sleep(600)",
                argv[5],
            ]
        return [sys.executable, *(a.replace(HELPER_FOLDER, str(self.folder)) for a in argv[1:])]

    async def start(self, request, waiting):
        self.started += 1
        return self

    async def why_ended(self):
        return ""

    async def remove(self):
        self.removed += 1


def children():
    return {each.pid for each in psutil.Process().children()}


@pytest.fixture
async def connect(tmp_path):
    """In the end no process, task or descriptor may be left."""
    before = children(), open_streams(os.getpid())
    opened = []

    async def connect(script=None):
        opened.append(await Connection.open(StandIn(tmp_path, script), str(tmp_path / "tree")))
        return opened[-1]

    yield connect
    for each in opened:
        await each.close()
    await asyncio.sleep(0)
    assert children() <= before[0]
    assert open_streams(os.getpid()) <= before[1]
    assert not [task for task in asyncio.all_tasks() if "Connection." in repr(task.get_coro())]


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(engine, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(engine, "STALE_SECONDS", 0.2)


def run(stream, command, **streams):
    arguments = {"command": command, "cwd": "/", "env": {}, "is_hook": False}
    return stream.call("run", tuple[int, bool], **arguments, **streams)


async def never(_):
    await asyncio.Event().wait()


NONSENSE = {
    "a huge frame": "send(HEADER.pack(receive(), DATA, 1 << 31))",
    "an unknown request": "send(frame(receive() + 1, DATA))",
    "an unknown kind": "n = receive()\nwhile True: send(frame(n, 99, bytes(999)))",
    "endless pings": "receive()\nwhile True: send(frame(0, PING) * 999)",
    "endless replies": "n = receive()\nsend(frame(n, DATA))\nwhile True: send(frame(n, REPLY))",
    "output after the reply": "n = receive()\nsend(frame(n, REPLY, b'?') + frame(n, DATA) * 99)",
    "the wrong type": "send(frame(receive(), REPLY, b'[]'))",
    "deep nesting": "send(frame(receive(), REPLY, b'[' * 99999))",
}


@pytest.mark.parametrize("case", NONSENSE)
async def test_a_helper_that_sends_nonsense_is_given_up(connect, case):
    stream = await connect(NONSENSE[case])

    async def until_lost(_):
        while stream.lost is None:
            await asyncio.sleep(0.01)

    with pytest.raises(PodLost, match="makes no sense"):
        await stream.call("give", int, output=until_lost)


async def test_output_before_the_request_cannot_hold_up_its_input(connect):
    stream = await connect("send(frame(receive(), DATA) * 99)")
    with pytest.raises(PodLost, match="makes no sense"):
        await stream.call("take", int, given=io.BytesIO(LARGE))


@pytest.mark.parametrize("given", [b"", LARGE], ids=["answer", "upload"])
async def test_a_silent_stream_is_noticed(connect, quick_beats, given):
    stream = await connect("")
    with pytest.raises(PodLost, match="stopped answering"):
        await stream.call("take", int, given=io.BytesIO(given))


async def test_a_helper_that_answers_only_pings_is_given_up(connect, monkeypatch):
    monkeypatch.setattr(connection, "_ANSWER_SECONDS", 0.1)
    stream = await connect("while True: receive()")
    with pytest.raises(PodLost, match="did not answer"):
        await stream.call("give", int)


async def test_what_a_helper_says_of_a_failure_is_one_short_line(connect):
    stream = await connect(r"send(frame(receive(), FAILURE, b'a\x1b[2J\nb' + b'c' * 9999))")
    with pytest.raises(HelperFailed, match=r"^a \[2J bc{,600}$"):
        await stream.call("give", int)


async def test_a_slow_reader_holds_up_the_command_and_keeps_the_pod(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr(connection, "_ANSWER_SECONDS", 0.1)
    stream, sizes, reading = await connect(), [], asyncio.Event()

    async def slowly(chunk):
        sizes.append(len(chunk))
        await reading.wait()

    command = f"echo $PPID >~/helper; head -c 30000000 /dev/zero; touch {tmp_path}/done"
    running = asyncio.create_task(run(stream, command, output=slowly))
    beats = set()
    while len(beats) < 30:
        await asyncio.sleep(0.01)
        beats |= {(tmp_path / "alive").stat().st_mtime_ns} if sizes else set()
    assert psutil.Process(int((tmp_path / "helper").read_text())).num_threads() < 8
    assert not (tmp_path / "done").exists()
    reading.set()
    assert await running == (0, False)
    assert sum(sizes) == 30_000_000


async def test_a_stop_does_not_wait_for_a_reader_or_cost_the_pod(connect):
    stream, printed = await connect(), asyncio.Event()

    async def stuck(chunk):
        printed.set()
        await never(chunk)

    running = asyncio.create_task(run(stream, "yes", output=stuck))
    await printed.wait()
    running.cancel()
    await asyncio.wait([running])
    assert await run(stream, "exit 3") == (3, False)


async def test_an_upload_that_is_stopped_leaves_nothing_open_in_the_pod(connect):
    stream, loop = await connect(), asyncio.get_running_loop()

    class Stopping(io.BytesIO):
        def read(self, size):
            if self.tell():
                loop.call_soon_threadsafe(sending.cancel)
            return super().read(size)

    sending = asyncio.create_task(stream.call("take", int, given=Stopping(LARGE)))
    await asyncio.wait([sending])
    assert sending.cancelled()
    assert await run(stream, "ls -l /proc/$PPID/fd | grep -q deleted") == (1, False)


async def test_input_that_cannot_be_kept_fails_the_request_only(connect):
    stream = await connect()
    limit = "import os, resource as r; r.prlimit($PPID, r.RLIMIT_FSIZE, (9999, 9999))"
    assert await run(stream, f'{sys.executable} -ISc "{limit}"') == (0, False)
    with pytest.raises(HelperFailed, match="File too large"):
        await run(stream, "true", given=io.BytesIO(LARGE))
    assert await run(stream, "exit 3") == (3, False)


async def test_a_stop_gives_up_a_silent_pod_that_it_would_wait_for(connect, monkeypatch):
    monkeypatch.setattr(connection, "_HURRIED_SECONDS", 0.1)
    stream = await connect("")
    finishing = asyncio.create_task(stream.finishing(stream.call("give", int)))
    await asyncio.sleep(0)
    finishing.cancel()
    await asyncio.wait([finishing])
    assert stream.lost == "it stopped answering"


async def test_a_stop_does_not_wait_for_a_pod_that_is_being_filled(connect):
    stream = await connect("send(frame(receive(), DATA))\nwhile True: receive()")

    async def stop(_):
        sending.cancel()

    sending = asyncio.create_task(stream.or_lose(stream.call("take", int, output=stop)))
    await asyncio.wait([sending])
    assert sending.cancelled() and stream.lost == "it was stopped"


async def test_the_helper_ends_its_jobs_and_its_pod_when_the_stream_ends(connect, tmp_path):
    stream = await connect()
    assert await run(stream, "sleep 600 & echo $! >~/job") == (0, True)
    job = psutil.Process(int((tmp_path / "job").read_text()))
    try:
        stream.lose("its daemon died")
        await asyncio.to_thread(job.wait)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            job.send_signal(signal.SIGKILL)
    assert (tmp_path / "alive").read_bytes() == b""


async def test_pods_that_are_lost_as_they_begin_are_one_error(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(pod_tree, "_PAUSE_SECONDS", 0)
    stand_in = StandIn(tmp_path)
    stand_in.exec_argv = lambda _: ["sh", "-c", "echo exec is forbidden >&2"]
    tree = PodTree("e", stand_in, True, None, lambda: contextlib.nullcontext(print), tmp_path)
    with pytest.raises(EngineError, match=r"^Engine e: .* as it began: exec is forbidden\.$"):
        await tree.ready(PodRequest("a", "/tree"), str(tmp_path), None, None)
    assert stand_in.started == stand_in.removed > 1
