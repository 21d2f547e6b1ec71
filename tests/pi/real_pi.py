"""Pi in its RPC mode or on a terminal, with the built extension installed."""

import asyncio
import json
from pathlib import Path

from tests.support import outside
from tests.support.needs import program, require
from tests.support.repo import write_files

PACKAGE = Path(__file__).parents[2] / "clients/pi"
LISTENER = """export default (pi) => {
  for (const name of ["created", "started", "steered", "completed", "failed"])
    pi.events.on(`subagents:${name}`, (data) => pi.appendEntry("heard", { name, ...data }));
};"""


async def launch(env, repo, *args, stdin=asyncio.subprocess.DEVNULL):
    return await asyncio.create_subprocess_exec(
        outside.agent("pi"),
        *args,
        env=env,
        cwd=repo,
        stdin=stdin,
        stdout=asyncio.subprocess.PIPE,
        limit=1 << 24,
    )


async def install(env, repo, model):
    """Only Pi knows the provider `parent`."""
    require((PACKAGE / "dist/subagentd.js").exists(), "needs `make pi`")
    outside.prepare(env)
    provider = model.config(apiKey="not-a-key")["providers"]["mock"]
    files = {
        "models.json": json.dumps({"providers": {"parent": provider}}),
        "settings.json": json.dumps({"defaultProvider": "parent", "defaultModel": "mock"}),
        "APPEND_SYSTEM.md": "The parent's own rule.",
        "extensions/listener.ts": LISTENER,
    }
    write_files(Path(env["HOME"], ".pi/agent"), files)
    assert await (await launch(env, repo, "install", str(PACKAGE))).wait() == 0


class Pi:
    def __init__(self, process):
        self.process, self.seen = process, []

    @classmethod
    async def open(cls, env, repo):
        """Goes on with the folder's last session, if there is one."""
        return cls(await launch(env, repo, "--mode", "rpc", "-c", stdin=asyncio.subprocess.PIPE))

    def send(self, **command):
        self.process.stdin.write(json.dumps(command).encode() + b"\n")

    async def next(self, **fields):
        async with asyncio.timeout(90):
            async for line in self.process.stdout:
                self.seen.append(message := json.loads(line))
                assert message["type"] != "extension_error", message
                assert message.get("success", True), message
                if fields.items() <= message.items():
                    return message
        raise AssertionError(f"Pi ended before {fields}")

    async def settled(self):
        await self.next(type="agent_settled")

    async def prompt(self, message):
        self.send(type="prompt", message=message)
        await self.settled()

    async def answer(self, method, pick):
        """Gives the dialog. For a `select`, `pick` is a part of the option."""
        dialog = await self.next(type="extension_ui_request", method=method)
        value = next(each for each in dialog.get("options", [pick]) if pick in each)
        self.send(type="extension_ui_response", id=dialog["id"], value=value)
        return dialog

    async def entries(self, kind):
        self.send(type="get_entries")
        entries = (await self.next(command="get_entries"))["data"]["entries"]
        return [entry for entry in entries if entry.get("customType") == kind]

    async def notices(self):
        return [entry["content"] for entry in await self.entries("subagent-notification")]

    @property
    def results(self):
        ends = (each for each in self.seen if each["type"] == "tool_execution_end")
        return [end["result"]["content"][0]["text"] for end in ends]

    async def close(self):
        self.process.stdin.close()
        await self.process.communicate()
        assert self.process.returncode == 0


class Screen:
    """Pi in tmux, 80 by 24. The namespace of an `isolated` test ends both."""

    def __init__(self, env, repo):
        self._options = {"env": env, "cwd": repo, "stdout": asyncio.subprocess.PIPE}
        self._tmux = [program("tmux"), "-S", f"{env['HOME']}/tmux"]

    async def _run(self, *args):
        process = await asyncio.create_subprocess_exec(*self._tmux, *args, **self._options)
        return (await process.communicate())[0].decode()

    async def open(self, prompt):
        await self._run("new", "-d", "-x", "80", "-y", "24", outside.agent("pi"), prompt)

    async def press(self, *keys):
        for key in keys:
            await self._run("send-keys", key)

    async def shows(self, text):
        """Gives the whole screen. tmux tells of no change, so this polls."""
        for _ in range(600):
            if text in (screen := await self._run("capture-pane", "-p")):
                return screen
            await asyncio.sleep(0.1)
        raise AssertionError(f"No {text!r} in:\n{screen}")
