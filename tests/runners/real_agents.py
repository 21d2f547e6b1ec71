"""What the real agents need in order to work on the scripted model."""

import asyncio
import json
from pathlib import Path
from typing import NamedTuple

from tests.bench.model_server import error, plain, read_request
from tests.support.model import ScriptedModel, call, patch
from tests.support.repo import write_files

KEY = "a-key-for-the-scripted-model"


class Agent(NamedTuple):
    command: str
    choice: dict
    """Options for a run, which `sent` finds again in the model's requests."""
    sent: tuple


AGENTS = {
    "claude": Agent(
        "claude-agent-acp", {"model": "sonnet", "thinking": "low"}, ("sonnet", '"effort": "low"')
    ),
    "codex": Agent(
        "codex-acp", {"model": "gpt-5.5", "thinking": "high"}, ("gpt-5.5", '"effort": "high"')
    ),
    "gemini": Agent("gemini", {"model": "gemini-2.5-pro"}, ("gemini-2.5-pro",)),
    "opencode": Agent("opencode", {"model": "mock/other"}, ("other",)),
}


def edit(name):
    """The steps that turn hello into goodbye in README.md."""
    change = {"file_path": "README.md", "old_string": "hello", "new_string": "goodbye"}
    hunk = patch("*** Update File: README.md", "@@", "-hello", "+goodbye")
    return {
        "claude": [call("Read", file_path="README.md"), call("Edit", **change)],
        "codex": [call("apply_patch", input=hunk)],
        "gemini": [call("replace", **change, instruction="Part.")],
        "opencode": [
            call("read", filePath="README.md"),
            call("edit", filePath="README.md", oldString="hello", newString="goodbye"),
        ],
    }[name]


def shell(name, command):
    return {
        "claude": call("Bash", command=command),
        "codex": call("exec_command", cmd=command, yield_time_ms=30_000),
        "gemini": call("run_shell_command", command=command),
        "opencode": call("bash", command=command, description="Run it"),
    }[name]


class AgentModel(ScriptedModel):
    """Plays `turns` in order, also in Gemini's API. Side calls, as for a title, take none."""

    def __init__(self):
        super().__init__()
        self.turns, self.asked = [], []
        self.gemini_url = None

    async def __aenter__(self):
        self._gemini = await asyncio.start_server(self._serve_gemini, "127.0.0.1", 0)
        self.gemini_url = f"http://127.0.0.1:{self._gemini.sockets[0].getsockname()[1]}"
        return await super().__aenter__()

    async def __aexit__(self, *_):
        self._gemini.close()
        await super().__aexit__()

    def _next(self, request):
        has_tools = request.get("tools") or "additional_tools" in str(request.get("input"))
        if not has_tools or (request.get("text") or {}).get("format"):
            return {"text": "Aside."}
        self.asked.append(request)
        if self.turns and "status" in self.turns[0]:
            return self.turns[0]
        return self.turns.pop(0) if self.turns else {"text": "Done."}

    async def complete(self, api, body, reader, writer):
        request = json.loads(body)
        self.script.append(self._next(request))
        # The checks of a history know only what the daemon itself sends.
        kept = {api.HISTORY: "Go.", "model": request["model"], "stream": True}
        kept["tools"] = [{"type": "custom", "name": "apply_patch"}]
        lenient = type("Api", (), vars(api) | {"check": lambda request: None})
        await super().complete(lenient, json.dumps(kept).encode(), reader, writer)

    async def _serve_gemini(self, reader, writer):
        _, target, headers, body = await read_request(reader)
        self.headers.append(headers)
        step = self._next(json.loads(body) | {"model": target})
        part = {"text": step.get("text")}
        if "tool" in step:
            part = {"functionCall": {"name": step["tool"], "args": step["args"]}}
        reply = {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 1},
        }
        events = f"data: {json.dumps(reply)}\n\n" if "alt=sse" in target else reply
        answer = plain(200, events, "Connection: close\r\n")
        writer.write(error(step["status"], "scripted") if "status" in step else answer)
        writer.close()


def connect(name, env, model):
    """Only what a user would have: the agent's own variables and files."""
    if name == "opencode":
        return _configure_opencode(Path(env["HOME"], ".config/opencode"), env, model)
    key, variable, address = {
        "claude": ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", model.url.removesuffix("/v1")),
        "codex": ("OPENAI_API_KEY", "OPENAI_BASE_URL", model.url),
        "gemini": ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL", model.gemini_url),
    }[name]
    env.update({key: KEY, variable: address})


def _configure_opencode(folder, env, model):
    limits = {"limit": {"context": 200_000, "output": 32_000}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",  # built into the binary
        "options": {"baseURL": model.url, "apiKey": "{env:OPENAI_API_KEY}"},
        "models": {"mock": limits, "other": limits},
    }
    config = {
        "provider": {"mock": provider},
        "enabled_providers": ["mock"],
        "model": "mock/mock",
        "small_model": "mock/mock",
        "permission": {"edit": "ask", "bash": "ask"},
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
        "lsp": False,
        "formatter": False,
    }
    # It downloads its plugin SDK unless the lock file lists it.
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    files = {"opencode.json": json.dumps(config), "package-lock.json": json.dumps(lock)}
    write_files(folder, files)
    (folder / "node_modules").mkdir()
    env["OPENAI_API_KEY"] = KEY
