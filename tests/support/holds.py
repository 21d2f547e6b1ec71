"""Commands that wait in a pod until the test lets them go. Its processes are on this machine."""

import asyncio
import contextlib
import secrets
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support.processes import is_alive


class Hold(NamedTuple):
    name: str
    pod: str
    process: psutil.Process

    def release(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self.process.kill()

    async def ended(self):
        while is_alive(self.process):
            await asyncio.sleep(0.05)


class Holds:
    def __init__(self):
        self._mark = f"hold-{secrets.token_hex(6)}"

    def command(self, name):
        """It succeeds once it is released."""
        return f'{{ (exec -a "{self._mark} {name} $HOSTNAME" sleep 3600); true; }} 2>/dev/null'

    def find(self):
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                title = Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0]
                if title.startswith(self._mark.encode()):
                    found.append(Hold(*title.decode().split()[1:], psutil.Process(pid)))
        return found

    async def reached(self, name):
        while not (found := [each for each in self.find() if each.name == name]):
            await asyncio.sleep(0.05)
        return found[0]
