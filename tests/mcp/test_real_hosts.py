"""Real hosts, each with the config in the docs, delegate on a scripted model."""

import asyncio
import json
from functools import partial
from pathlib import Path

import pytest

from tests.mcp.hosts import documented_configs
from tests.support import outside
from tests.support.model import ScriptedModel, call, steps
from tests.support.repo import write_files


def claude(env, repo, config, model):
    [program] = outside.package("@anthropic-ai").glob("claude-agent-sdk-*/claude")
    write_files(repo, {".mcp.json": config})
    env.update(ANTHROPIC_BASE_URL=model.url.removesuffix("/v1"), ANTHROPIC_API_KEY="none")
    env["MAX_THINKING_TOKENS"] = "0"
    command = [program, "--model=claude-haiku-4-5", "--allowedTools=mcp__subagent", "-p"]
    return command, partial(call, "mcp__subagent__subagent")


def codex(env, repo, config, model):
    file = Path(env["HOME"], ".codex/config.toml")
    provider = f'{{ name = "mock", base_url = "{model.url}", wire_api = "responses" }}'
    own = f'model = "mock"\nmodel_provider = "mock"\nmodel_providers.mock = {provider}\n'
    file.write_text(file.read_text() + own + config)
    return [outside.agent("codex"), "exec"], call_in_namespace


def call_in_namespace(**arguments):
    item = {"type": "function_call", "call_id": "1", "arguments": json.dumps(arguments)}
    item |= {"namespace": "mcp__subagent", "name": "subagent"}
    end = {"type": "response.completed", "response": {"id": "1"}}
    return {"raw": [{"type": "response.output_item.done", "item": item}, end]}


def opencode(env, repo, config, model):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": model.url}}
    own = {"provider": {"mock": provider | {"models": {"mock": {}}}}, "model": "mock/mock"}
    env["OPENCODE_CONFIG_CONTENT"] = json.dumps(own | {"enabled_providers": ["mock"]})
    write_files(repo, {"opencode.json": config})
    # Or it would try to install its plugin package.
    lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    files = {"package-lock.json": json.dumps(lock), "node_modules/.keep": ""}
    write_files(Path(env["HOME"], ".config/opencode"), files)
    return [outside.agent("opencode"), "run", "--title=Task"], partial(call, "subagent_subagent")


HOSTS = {"Claude Code": claude, "Codex": codex, "opencode": opencode}


@outside.isolated
@pytest.mark.parametrize("host", HOSTS)
async def test_a_real_host_delegates_with_the_documented_config(rpc, env, repo, host):
    env = outside.prepare({**env, "PWD": str(repo)})
    async with ScriptedModel() as model:
        command, delegate = HOSTS[host](env, repo, documented_configs()[host][0], model)
        task = steps(call("write", path="made", content="x"), {"text": "It is made."})
        model.script += [delegate(prompt=task, check="test -e made"), {"text": "Over."}]
        process = await asyncio.create_subprocess_exec(
            *command, "Delegate.", cwd=repo, env=env, stdin=asyncio.subprocess.DEVNULL
        )
        assert await process.wait() == 0
        assert "Its types include: general-purpose" in json.dumps(model.requests[0])
        assert "The check passed on attempt 1" in json.dumps(model.requests[-1])
    assert (repo / "made").read_text() == "x"
