"""A whole runtime in this process, for what cannot be seen through the socket."""

import gc
import weakref

import pytest

from subagent_protocol import params
from subagentd.policy.env_files import ProjectSecrets
from subagentd.workspace.base import CommandResult
from subagentd.workspace.factory import Workspaces
from tests.support.model import HANG, call, steps
from tests.support.repo import write_files


class Elsewhere:
    """A Workspace with no files and no processes: only what the Protocol has."""

    interrupted_output = ""

    def __init__(self, agent_id, *, cwd, env, access, **_):
        self.secrets = ProjectSecrets((), {})
        self.cwd, self.env, self.access = cwd, env, access

    async def prepare(self):
        pass

    async def call_tool(self, name, arguments):
        return f"{name} of {arguments['path']}, elsewhere"

    async def run_command(self, command, *, seconds):
        return CommandResult(0, f"{command}, elsewhere")

    async def close(self, *, keep_hosted=False):
        pass


async def test_a_run_needs_no_more_of_a_workspace_than_the_protocol(
    runtime, idle_daemon, repo, monkeypatch
):
    monkeypatch.setattr(Workspaces, "open", Elsewhere)
    rpc = await idle_daemon.connect()
    script = steps(call("read", path="a"), call("write", path="b", content=""))
    record = await rpc.run(script, check="exit 1")
    results = [result["content"] for result in await rpc.tool_results(record["id"])]
    assert results == ["read of a, elsewhere", "write of b, elsewhere"]
    assert (record["check"]["output"], (repo / "b").exists()) == ("exit 1, elsewhere", False)


@pytest.mark.parametrize("stopped", [False, True])
async def test_an_ended_family_is_freed_without_a_garbage_collection(
    runtime, idle_daemon, repo, model, stopped
):
    write_files(repo, {".pi/agents/boss.md": "---\nallowed_subagents: all\n---\nLead.\n"})
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    gc.disable()
    try:
        last = HANG if stopped else {"text": "done"}
        child = steps(call("ls"), call("ask_parent", question="Which?"), last)
        script = steps(call("subagent", prompt=child, run_in_background=True), {"text": "ok"})
        parent = await rpc.spawn(script, type="boss", group="g", maxSeconds=60)
        asker = (await rpc.event("question_asked"))["id"]
        agents = runtime.registry.live.values()
        parts = [weakref.ref(part) for agent in agents for part in (agent, agent.state)]
        assert len(parts) == 4
        await rpc.call("agents.answer", id=asker, answer="This.")
        await rpc.call("agents.abort" if stopped else "agents.wait", id=parent)
        await runtime.registry.get(params.AgentRef(id=parent))
        await rpc.call("daemon.status")
        assert [part() for part in parts] == [None] * 4
    finally:
        gc.enable()
