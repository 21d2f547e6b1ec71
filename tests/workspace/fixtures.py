"""Real workspaces on the daemon's own kind of loop, and ways to watch their processes."""

import asyncio
import contextlib
import os
import shlex
import socket
import sys

import psutil
import pytest
import uvloop

from subagent_protocol.places import Places
from subagentd.policy.access import Access, Denied, Grants
from subagentd.tools.base import ToolError
from subagentd.tools.builtin import builtin_tools
from subagentd.workspace.factory import Workspaces
from tests.support.needs import require

__all__ = ["folder", "machine", "pytest_asyncio_loop_factories", "sandboxed", "workspace"]


@pytest.hookimpl(optionalhook=True)
def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


TOOLS = {name: tool.run for name, tool in builtin_tools().items()}


class Person:
    def __init__(self):
        self.agrees = False
        self.asked = []
        self.notes = []
        self.granted = Grants()

    async def approve(self, permission, command, why):
        self.asked.append((permission, command, why))
        if not self.agrees:
            raise Denied("The user said no.", is_noted=True)

    async def approve_host(self, host, command, why):
        if host not in self.granted.hosts:
            await self.approve(f"host {host}", command, why)

    async def approve_path(self, path, command, why):
        if path not in self.granted.paths:
            await self.approve(f"path {path}", command, why)

    async def approve_rule(self, rule_or_reason, call):
        await self.approve("rule", call, rule_or_reason)

    def note(self, text, once):
        self.notes.append(text)

    def grants(self):
        return self.granted


class Machine:
    """A scratch home and daemon folder, and the workspaces opened there."""

    def __init__(self, root, folder):
        self.folder, self.home, self.person = folder, root / "home", Person()
        self.home.mkdir(exist_ok=True)
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        self.daemon_env = {**self.env, "SUBAGENTD_HOME": str(root / "sd")}
        self.daemon_env["SUBAGENTD_BWRAP"] = os.environ.get("SUBAGENTD_BWRAP", "")
        self.places = Places.from_env(self.daemon_env)
        self.workspaces = Workspaces(self.places, TOOLS, self.daemon_env)
        self.opened = []

    async def open(self, folder=None, isolated_from=None, options=None, **access):
        folder = str(folder or self.folder)
        workspace = self.workspaces.open(
            f"agent{len(self.opened)}",
            cwd=folder,
            root=folder,
            env=dict(self.env),
            access=Access(**{"can_write": True, **access}),
            approver=self.person,
            network=options,
            isolated_from=isolated_from and str(isolated_from),
        )
        self.opened.append(workspace)
        await workspace.prepare()
        return workspace

    async def require_sandbox(self):
        require(not await self.workspaces.sandbox_fault(), "needs a working bubblewrap")


@pytest.fixture
def folder(root):
    (root / "work").mkdir()
    return root / "work"


@pytest.fixture
async def machine(root, folder):
    machine = Machine(root, folder)
    yield machine
    for workspace in machine.opened:
        await workspace.close()
    await machine.workspaces.close()


@pytest.fixture
async def sandboxed(machine):
    await machine.require_sandbox()
    return machine


@pytest.fixture(params=["sandbox", "off"])
async def workspace(request, machine):
    if request.param == "sandbox":
        await machine.require_sandbox()
    return await machine.open(sandboxed=request.param == "sandbox")


async def use(workspace, tool, **arguments):
    return await workspace.call_tool(tool, arguments)


async def refused(workspace, tool, **arguments):
    with pytest.raises(ToolError) as caught:
        await use(workspace, tool, **arguments)
    return str(caught.value)


async def sh(workspace, command):
    return await use(workspace, "bash", command=command)


async def fails(workspace, command):
    return await refused(workspace, "bash", command=command)


def python(code):
    return shlex.join([sys.executable, "-c", code])


HOG = python("import time; held = b'x' * (60 << 20); time.sleep(60)")
SWARM = "for _ in $(seq 30); do sleep 60 & done; wait"


def connect(family, address):
    return python(f"import socket; socket.socket(socket.{family}).connect({address!r})")


def children(word):
    living = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    return [each for each in living if word in each.cmdline()]


def sleepers(folder):
    """Found by their working folder, since a pid from inside a sandbox means nothing outside."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() in ("sleep", "sh") and process.cwd() == str(folder):
                found.append(process)
    return found


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def until(condition):
    """For what the kernel announces to no one."""
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]
