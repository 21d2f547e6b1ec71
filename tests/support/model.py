"""The scripted model server, inside the test's own event loop."""

import asyncio
import contextlib
import json

from subagentd.runner.situations import HEADING, TASK_HEADING
from tests.bench.model_server import ModelServer


def steps(*script):
    """A prompt that makes the model play these steps, one a turn. See the server's docstring."""
    return "@@steps " + json.dumps(script)


def call(tool, **args):
    return {"tool": tool, "args": args}


def patch(*parts):
    return "\n".join(["*** Begin Patch", *parts, "*** End Patch"])


def offered(request):
    """The names of a request's tools, without the two that every agent has."""
    names = [tool["function"]["name"] for tool in request["tools"]]
    return [name for name in names if name not in ("ask_parent", "notify_parent")]


def contents(request):
    """The texts after a request's system prompt, without the lines on the agent's situation."""
    texts = (message["content"] or "" for message in request["messages"][1:])
    return [text.partition(TASK_HEADING)[2] if text.startswith(HEADING) else text for text in texts]


HANG = {"hang": True}


class ScriptedModel(ModelServer):
    def __init__(self):
        super().__init__(keep=10_000)
        self._arrived = asyncio.Event()
        self.connections = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/v1"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self.connections:
            task.cancel()
        await asyncio.gather(*self.connections)

    async def serve(self, reader, writer):
        task = asyncio.current_task()
        self.connections.add(task)
        try:
            # Python 3.11 logs an error for a connection's task that ends as cancelled.
            with contextlib.suppress(asyncio.CancelledError):
                await super().serve(reader, writer)
        finally:
            self.connections.remove(task)

    def config(self, **provider):
        """The content of a models.json that offers this server as mock/mock."""
        entry = {"baseUrl": self.url, "api": "openai-completions", "models": [{"id": "mock"}]}
        return {"providers": {"mock": entry | provider}}

    @property
    def requests(self):
        return [json.loads(body) for body in self.bodies]

    async def complete(self, *args):
        self._arrived.set()
        await super().complete(*args)

    async def requested(self, count):
        """Wait until this many model requests have arrived in all."""
        while len(self.arrivals) < count:
            self._arrived.clear()
            await self._arrived.wait()
