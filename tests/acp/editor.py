"""An editor made of the Python SDK's client, on a real `subagent acp` process."""

import asyncio
from subprocess import PIPE

import acp
from acp import schema


class Editor:
    def __init__(self, cwd):
        self.cwd = str(cwd)
        self.updates = []
        self.permissions = asyncio.Queue()
        self._arrived = asyncio.Event()

    async def start(self, env, command=("subagent", "acp")):
        # Editors start it in any folder: only the session's counts.
        self.process = await asyncio.create_subprocess_exec(
            *command, env=env, cwd="/", stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        self.agent = acp.connect_to_agent(self, self.process.stdin, self.process.stdout)
        self.hello = await self.agent.initialize(protocol_version=1)
        return self

    async def quit(self):
        """Returns the exit status and stderr."""
        self.process.stdin.close()
        errors = await self.process.stderr.read()
        await self.agent.close()
        return await self.process.wait(), errors.decode()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        self._arrived.set()

    async def request_permission(self, tool_call, options, **_):
        """Queues the call and a future for an option's kind or name, or None to dismiss it."""
        answer = asyncio.get_running_loop().create_future()
        self.permissions.put_nowait((tool_call, answer))
        if (kind := await answer) is None:
            return schema.RequestPermissionResponse(outcome={"outcome": "cancelled"})
        [chosen] = [option.option_id for option in options if kind in (option.kind, option.name)]
        return schema.RequestPermissionResponse(outcome={"outcome": "selected", "optionId": chosen})

    async def new(self):
        self.updates.clear()
        return (await self.agent.new_session(cwd=self.cwd, mcp_servers=[])).session_id

    async def load(self, session):
        self.updates.clear()
        return await self.agent.load_session(cwd=self.cwd, session_id=session, mcp_servers=[])

    async def prompt(self, session, text, *blocks):
        """Returns the stop reason."""
        prompt = [schema.TextContentBlock(type="text", text=text), *blocks]
        return (await self.agent.prompt(session_id=session, prompt=prompt)).stop_reason

    def begin(self, session, text):
        return asyncio.create_task(self.prompt(session, text))

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message"):
        return "".join(update.content.text for update in self.of(f"{kind}_chunk"))

    async def shows(self, text):
        while text not in self.text():
            self._arrived.clear()
            await self._arrived.wait()

    async def gets(self, kind):
        while not self.of(kind):
            self._arrived.clear()
            await self._arrived.wait()
        return self.of(kind)[0]

    def calls(self):
        """Each tool call with its updates applied."""
        calls = {call.tool_call_id: call.model_dump() for call in self.of("tool_call")}
        for update in self.of("tool_call_update"):
            calls[update.tool_call_id] |= update.model_dump(exclude_none=True)
        return list(calls.values())
