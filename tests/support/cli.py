"""The installed `subagent` command, in pipes or on a pseudo-terminal."""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import signal
import sys
import termios
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

from tests.support import zygote

PROGRAM = Path(sys.executable).with_name("subagent")
CONTROL = re.compile(r"\x1b\[([0-9;?]*)([A-Za-z])|(.)", re.DOTALL)
_READ_AT_START = re.compile("PYTHON|LC_|LD_|TZ$")


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


async def finish(process, stdin=None):
    out, err = await process.communicate(stdin)
    return Finished(process.returncode, (out or b"").decode(), (err or b"").decode())


class Terminal:
    """The far end of a pseudo-terminal, with just enough of an emulator to see what is left."""

    def __init__(self, process, master):
        self.process, self._master = process, master
        self._received = b""
        self._open = True
        self._changed = asyncio.Event()
        asyncio.get_running_loop().add_reader(master, self._read)

    def _read(self):
        try:
            data = os.read(self._master, 1 << 16)
        except OSError:
            data = b""
        self._received += data
        if not data:
            self.close()
        self._changed.set()

    @property
    def raw(self):
        return self._received.decode(errors="ignore")

    @property
    def screen(self):
        lines, row, column = [""], 0, 0
        for argument, command, char in CONTROL.findall(self.raw):
            if command == "A":
                row -= int(argument or 1)
            elif command == "K":
                lines[row] = ""
            elif char == "\r":
                column = 0
            elif char == "\n":
                row += 1
                lines += [""] * (row == len(lines))
            elif char:
                lines[row] = lines[row][:column].ljust(column) + char + lines[row][column + 1 :]
                column += 1
        return "\n".join(line.rstrip() for line in lines).strip()

    async def shows(self, text):
        while text not in self.screen:
            assert self._open, self.screen
            self._changed.clear()
            await self._changed.wait()

    def type(self, text):
        os.write(self._master, text.encode())

    async def type_hidden(self, text):
        """Older releases of click prompt first, and drop what is typed before echo is off."""
        while termios.tcgetattr(self._master)[3] & termios.ECHO:
            await asyncio.sleep(0.01)
        self.type(text)

    async def finish(self):
        while self._open:
            self._changed.clear()
            await self._changed.wait()
        return await self.process.wait()

    def close(self):
        if self._open:
            self._open = False
            asyncio.get_running_loop().remove_reader(self._master)
            os.close(self._master)


class Cli:
    def __init__(self, env, cwd):
        self.env, self.cwd = env, cwd
        self._processes = []

    async def start(self, *args, env=None, **options):
        defaults = {"cwd": self.cwd, "stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE}
        process = await asyncio.create_subprocess_exec(
            PROGRAM, *args, env=self.env | (env or {}), **defaults | options
        )
        self._processes.append(process)
        return process

    async def __call__(self, *args, stdin=None, **options):
        env = self.env | (options.get("env") or {})
        is_usual = env.get("LANG") == zygote.LANG and not any(map(_READ_AT_START.match, env))
        if is_usual and stdin is None and options.keys() <= {"env", "cwd"}:
            return await self._forked(args, env, options.get("cwd", self.cwd))
        process = await self.start(*args, stdin=DEVNULL if stdin is None else PIPE, **options)
        return await finish(process, stdin)

    async def _forked(self, args, env, cwd):
        (out, its_out), (err, its_err) = os.pipe(), os.pipe()
        with open(os.devnull) as nothing, open(its_out, "wb"), open(its_err, "wb"):
            argv = ["subagent", *map(os.fsdecode, args)]
            process = await zygote.fork(argv, env, cwd, [nothing.fileno(), its_out, its_err])
        self._processes.append(process)
        printed = await asyncio.gather(_read_all(out), _read_all(err))
        return Finished(await process.wait(), *printed)

    async def ok(self, *args, **options):
        done = await self(*args, **options)
        assert done.status == 0, done
        return done

    async def on_terminal(self, *args, **streams):
        master, slave = os.openpty()
        process = await self.start(
            *args,
            env={"TERM": "xterm", "COLUMNS": "100", "LINES": "30"},
            # This makes it the controlling terminal, so that Ctrl-C and hanging up are real.
            preexec_fn=lambda: _control(slave),
            **{"stdin": slave, "stdout": slave, "stderr": slave} | streams,
        )
        os.close(slave)
        return Terminal(process, master)

    async def close(self):
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


async def _read_all(descriptor):
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader),
        open(descriptor, "rb", buffering=0),  # noqa: SIM115
    )
    with contextlib.closing(transport):
        return (await reader.read()).decode()


def _control(terminal):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
