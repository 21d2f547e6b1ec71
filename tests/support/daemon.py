"""The installed daemon as a process, and a client that knows nothing but the wire."""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import signal
import sys
from pathlib import Path

from tests.support import zygote


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.message, self.data = error["code"], error["message"], error["data"]
        self.kind = self.data["kind"]


class Rpc:
    def __init__(self, reader, writer, repo):
        self.writer, self.repo = writer, repo
        self.events = []
        self._arrived = asyncio.Event()
        self._serial = itertools.count()
        self._replies = {}
        self._listener = asyncio.create_task(self._listen(reader))

    async def _listen(self, reader):
        with contextlib.suppress(ConnectionError):
            async for line in reader:
                message = json.loads(line)
                if message.get("method") == "event":
                    self.events.append(message["params"])
                    self._arrived.set()
                elif not (reply := self._replies.pop(message["id"])).done():
                    reply.set_result(message)
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(ConnectionError("the daemon closed the connection"))

    async def call(self, method, /, **params):
        key = next(self._serial)
        reply = self._replies[key] = asyncio.get_running_loop().create_future()
        request = {"jsonrpc": "2.0", "id": key, "method": method, "params": params}
        self.writer.write(json.dumps(request).encode() + b"\n")
        message = await reply
        if "error" in message:
            raise Refused(message["error"])
        return message["result"]

    async def refused(self, method, /, **params):
        try:
            result = await self.call(method, **params)
        except Refused as error:
            return error
        raise AssertionError(f"{method} was not refused: {result}")

    async def allow_commands(self):
        """Without bubblewrap, each shell command would wait for an approval."""
        if not shutil.which("bwrap"):
            await self.call("settings.set", key="sandbox", value="off")

    async def spawn(self, prompt, **params):
        """Returns the id."""
        params.setdefault("cwd", str(self.repo))
        return (await self.call("agents.spawn", prompt=prompt, **params))["id"]

    async def get(self, agent):
        return await self.call("agents.get", id=agent)

    async def wait(self, agent):
        return await self.call("agents.wait", id=agent)

    async def run(self, prompt, **params):
        """Returns the final record."""
        return await self.wait(await self.spawn(prompt, **params))

    async def all_agents(self):
        page = await self.call("agents.list")
        records = page["agents"]
        while page["cursor"]:
            page = await self.call("agents.list", cursor=page["cursor"])
            records += page["agents"]
        return records

    async def transcript(self, agent):
        return (await self.call("agents.transcript", id=agent, limit=1000))["messages"]

    async def tool_results(self, agent):
        return [m for m in await self.transcript(agent) if m["role"] == "toolResult"]

    def seen(self, name, agent=None):
        return [
            event
            for event in self.events
            if event["event"] == f"subagents:{name}" and agent in (None, event["id"])
        ]

    async def event(self, name, agent=None, count=1):
        """Wait for the count-th such event of this connection's subscriptions."""
        while len(found := self.seen(name, agent)) < count:
            self._arrived.clear()
            await self._arrived.wait()
        return found[count - 1]

    def close(self):
        self._listener.cancel()
        self.writer.close()


class Daemon:
    def __init__(self, env, repo, stderr=None, from_scratch=False):
        self.from_scratch = from_scratch
        self.env, self.repo, self.stderr = env, repo, stderr
        self.home = Path(env["SUBAGENTD_HOME"])
        self.socket = self.home / "daemon.sock"
        self.process = None
        self.wrapper = ()
        """A command that runs the daemon, if it is started from scratch."""
        self._clients = []

    def write_config(self, name, value):
        self.home.mkdir(exist_ok=True)
        (self.home / name).write_text(json.dumps(value))

    async def launch(self, fork=False):
        """Start a process, and return it with what it said of its start: "ready", or why not."""
        reading, writing = os.pipe()
        if fork:
            with open(os.devnull) as nothing:
                descriptors = [nothing.fileno(), 1, 2, writing]
                argv = ["subagentd", "--ready-fd", "3"]
                process = await zygote.fork(argv, self.env, os.getcwd(), descriptors)
        else:
            process = await asyncio.create_subprocess_exec(
                *self.wrapper,
                *(sys.executable, "-P", "-m", "subagentd", "--ready-fd", str(writing)),
                env=self.env,
                stderr=self.stderr,
                pass_fds=[writing],
            )
        os.close(writing)
        with open(reading) as pipe:
            return process, (await asyncio.to_thread(pipe.read)).strip()

    async def start(self):
        self.process, said = await self.launch(fork=not self.from_scratch)
        assert said == "ready"

    async def restart(self, how=signal.SIGKILL):
        """Returns a connection that is subscribed to all events from the first."""
        await self.stop(how)
        await self.start()
        rpc = await self.connect()
        await rpc.call("events.subscribe", after=0)
        return rpc

    async def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return await self.process.wait()

    async def open(self):
        return await asyncio.open_unix_connection(self.socket, limit=1 << 26)

    async def connect(self):
        self._clients.append(Rpc(*await self.open(), self.repo))
        return self._clients[-1]

    async def close(self):
        if self.process and self.process.returncode is None:
            await self.stop()
        with contextlib.suppress(OSError):
            # One that a command started on demand, behind this test's own socket.
            reader, writer = await self.open()
            writer.write(b'{"jsonrpc": "2.0", "method": "daemon.shutdown"}\n')
            await reader.read()
            writer.close()
        for client in self._clients:
            client.close()
