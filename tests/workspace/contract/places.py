"""The places where an agent can work, and scripts whose every call has an expected result.

Starting a pod is slow, so a test puts many calls in one run, and reports all that went wrong.
"""

import asyncio
import base64
import json
import re
from subprocess import DEVNULL
from typing import NamedTuple

import pytest

from tests.support.cluster import SECONDS
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

_SLOW = [pytest.mark.slow, pytest.mark.timeout(SECONDS)]
_ENGINES = [pytest.param(kind, marks=_SLOW) for kind in ("container", "kubernetes")]
NEW_POD = "[This container is new…git ignores went with it.]"


class Expected(NamedTuple):
    call: dict
    text: str
    """All of the result, but for the space at its end. `…` stands for anything."""
    fails: bool
    lacks: str

    def fault(self, result):
        pattern = ".*".join(map(re.escape, self.text.split("…")))
        text, failed = result["content"].rstrip(), bool(result.get("isError"))
        shows_too_much = self.lacks and self.lacks in text
        if failed != self.fails or shows_too_much or not re.fullmatch(pattern, text, re.DOTALL):
            return f"{str(self)[:500]}\n  but {'failed with' if failed else 'gave'} {text[-700:]!r}"


def gives(step, text="…", *, lacks=""):
    return Expected(step, text, False, lacks)


def fails(step, text="…", *, lacks=""):
    return Expected(step, text, True, lacks)


def bash(command, **arguments):
    return call("bash", command=command, **arguments)


def read(path, **arguments):
    return call("read", path=path, **arguments)


def write(path, content):
    return call("write", path=path, content=content)


def edit(path, old, new):
    return call("edit", path=path, edits=[{"oldText": old, "newText": new}])


def hooks(**by_event):
    """Each is a list of a matcher, a command and perhaps a timeout."""

    def group(matcher, command, timeout=60):
        hook = {"type": "command", "command": command, "timeout": timeout}
        return {"matcher": matcher, "hooks": [hook]}

    return {event: [group(*each) for each in entries] for event, entries in by_event.items()}


def script(*turns):
    """A turn is an Expected, a list of those that are called together, or a plain step."""

    def step(turn):
        if isinstance(turn, list):
            return {"calls": [each.call for each in turn]}
        return turn.call if isinstance(turn, Expected) else turn

    return steps(*map(step, turns))


class Place:
    def __init__(self, kind, request, daemon):
        self.kind, self.daemon, self.repo = kind, daemon, daemon.repo
        self._settings = {}
        if kind == "container":
            self._podman = request.getfixturevalue("podman")
            self._settings = request.getfixturevalue("container_engine")
        elif kind == "kubernetes":
            self._namespace = request.getfixturevalue("namespace")
            self._settings = self._namespace.settings
        else:
            require("bwrap", "needs bubblewrap")
        git(self.repo, "config", "user.name", "test")
        git(self.repo, "config", "user.email", "test@example.invalid")

    def commit(self, files):
        write_files(self.repo, files)
        git(self.repo, "add", ".")
        git(self.repo, "commit", "-qm", "more")

    async def start(self, resources=None, **settings):
        if resources:
            self._settings = self._settings | {"resources": resources}
        engines = {"engines": {"pods": self._settings}} if self._settings else {}
        self.daemon.write_config("subagents.json", engines | settings)
        await self.daemon.start()
        self.rpc = await self.daemon.connect()
        await self.rpc.call("events.subscribe")
        return self.rpc

    async def spawn(self, *turns, **params):
        where = {"engine": "pods"} if self._settings else {}
        return await self.rpc.spawn(script(*turns), **{"isolation": "worktree", **where, **params})

    async def play(self, *turns, **params):
        """Returns the final record."""
        return await self.judge(await self.spawn(*turns, **params), *turns)

    async def go_on(self, method, agent, *turns, **params):
        turns = gives(bash("echo on"), f"on\n{NEW_POD}" if self._settings else "on"), *turns
        started = await self.rpc.call(method, id=agent, prompt=script(*turns), **params)
        return await self.judge(started["id"], *turns)

    async def judge(self, agent, *turns):
        record = await self.rpc.wait(agent)
        assert record["status"] == "completed", record
        flat = [each for turn in turns for each in (turn if isinstance(turn, list) else [turn])]
        expected = [each for each in flat if isinstance(each, Expected)]
        results = (await self.rpc.tool_results(agent))[-len(expected) :] if expected else []
        faults = [each.fault(result) for each, result in zip(expected, results, strict=True)]
        if any(faults):
            pytest.fail("\n".join(filter(None, faults)), pytrace=False)
        return record

    def changed(self, record):
        """The paths that its branch changes."""
        tree = record["worktree"]
        options = "-z", "--name-only", "--no-renames"
        names = git(self.repo, "diff", *options, tree["base"], tree["branch"])
        return set(names.split("\0")[:-1])

    def on_branch(self, record, path):
        return git(self.repo, "show", f"{record['worktree']['branch']}:{path}")

    async def exec(self, agent, command):
        """The exit status, the output and the notes."""
        reader, writer = await self.daemon.open()
        params = {"id": agent, "command": ["bash", "-c", command]}
        request = {"jsonrpc": "2.0", "id": 1, "method": "agents.exec", "params": params}
        writer.write(json.dumps(request).encode() + b"\n")
        told = []
        while "id" not in (message := json.loads(await reader.readline())):
            told.append(message["params"])
        writer.close()
        assert "result" in message, message
        output = b"".join(base64.b64decode(each.get("output", "")) for each in told).decode()
        return message["result"]["status"], output, [e["note"] for e in told if e.get("note")]

    async def until_tmp_has(self, agent, name):
        """No event tells of a command's progress."""
        while not await self._tmp_has(agent, name):
            await asyncio.sleep(0.05)

    async def _tmp_has(self, agent, name):
        if self.kind == "local":
            return (self.daemon.home / "state/scratch" / agent / name).exists()
        program, dashes = self._settings["program"], ["--"] * (self.kind == "kubernetes")
        for pod in await self.pods(agent):
            argv = program, "exec", pod, *dashes, "test", "-e", f"/tmp/{name}"
            process = await asyncio.create_subprocess_exec(*argv, stderr=DEVNULL)
            if await process.wait() == 0:
                return True
        return False

    async def pods(self, agent):
        if self.kind == "container":
            return await asyncio.to_thread(self._podman.names, f"label=subagentd.agent={agent}")
        return [each["metadata"]["name"] for each in await asyncio.to_thread(self._namespace.pods)]

    async def delete_pod(self, agent):
        [pod] = await self.pods(agent)
        if self.kind == "container":
            await asyncio.to_thread(self._podman, "rm", "--force", "--time=0", pod)
        else:
            await asyncio.to_thread(self._namespace.kubectl, "delete", "pod", pod, "--now")


@pytest.fixture(params=["local", *_ENGINES])
def place(request, idle_daemon):
    return Place(request.param, request, idle_daemon)


@pytest.fixture(params=_ENGINES)
def engine(request, idle_daemon):
    return Place(request.param, request, idle_daemon)
