import asyncio

import pytest
from mcp import types

from tests.clients.team import BOSS, delegate
from tests.mcp.hosts import PLAIN, Heard, bridge, description, documented_configs, id_in, use
from tests.support.model import HANG, call, steps
from tests.support.repo import make_repo, write_files

pytestmark = pytest.mark.lengthy

PINNED = (*PLAIN, "-C", "${workspaceFolder}")
LOCKED = "---\ndescription: Checks books.\nmax_turns: 7\nlocked: true\n---\nAudit.\n"


def test_each_documented_config_has_a_command_that_is_run_here():
    entries = [entry for _, entry in documented_configs().values()]
    commands = [(e["command"], *e["args"]) if "args" in e else (*e["command"],) for e in entries]
    assert (len(commands), set(commands)) == (6, {PLAIN, PINNED})


async def test_a_model_delegates_follows_and_stops_in_the_clients_root(rpc, env, root):
    project = make_repo(root / "my project", {".pi/agents/audit.md": LOCKED} | BOSS)
    heard = Heard()
    async with bridge(env, root, root=project) as client:
        script = steps(call("ls"), {"text": "All is well.", "delay_ms": 30})
        asked = {"subagent_type": "audit", "max_turns": 99, "inherit_context": True, "resume": ""}
        text = await use(client, "subagent", prompt=script, progress=heard, **asked)
        assert text.endswith("All is well.")
        assert "locks maxTurns" in text and "inherit_context had no effect" in text
        await heard.until("All is well.")
        record = await rpc.get(agent := id_in(text))
        assert (record["cwd"], record["maxTurns"]) == (str(project), 7)
        assert not record.get("foreground")
        assert "[call] ls" in await use(client, "get_subagent_result", agent_id=agent, verbose=True)

        script = steps({"text": "Half of it.", **call("ls")}, HANG)
        await rpc.call("events.subscribe", id=agent)
        text = await use(client, "subagent", prompt=script, resume=agent, run_in_background=True)
        assert "no result yet" in text
        await rpc.event("turn_end")
        await use(client, "steer_subagent", agent_id=agent, message="Hurry.")
        assert (await rpc.event("steered"))["data"]["message"] == "Hurry."
        assert "stopped" in await use(client, "stop_subagent", agent_id=agent)
        text = await use(client, "get_subagent_result", agent_id=agent, wait=True, fails=True)
        assert "partial" in text and "Half of it." in text

        odd = {"text": "Left\x1b[2J\u202e"}
        text = await use(
            client, "subagent", prompt=steps(call("ask_parent", question="Which?"), odd)
        )
        assert "steer_subagent: Which?" in text
        await use(client, "steer_subagent", agent_id=(agent := id_in(text)), message="The left.")
        text = await use(client, "get_subagent_result", agent_id=agent, wait=True, verbose=True)
        assert "[result] The left." in text and text.count(r"Left\x1b[2J\u202e") == 2

        script = steps(delegate(call("bash", command="true", needs="unsandboxed", why="Because.")))
        leading = use(client, "subagent", prompt=script, subagent_type="boss", progress=heard)
        leading = asyncio.create_task(leading)
        agent = id_in(progress := await heard.until("a person's approval"))
        [approval] = (await rpc.call("approvals.list"))["approvals"]
        hint = f"subagent approve {approval['agentId']}"
        assert hint in progress and hint in await use(client, "get_subagent_result", agent_id=agent)
        await rpc.call("approvals.respond", approvalId=approval["approvalId"], decision="once")
        assert "DONE" in await leading

        for name in ("network", "approve_all", "foreground", "max_cost_usd", "cwd"):
            assert name in await use(client, "subagent", prompt="Hi", fails=True, **{name: 1})
        assert "nope" in await use(client, "subagent", prompt="Hi", model="nope", fails=True)
        assert "no tool" in await use(client, "approve", fails=True)

        parameters = (await client.list_tools()).tools[0].input_schema["properties"]
        assert parameters["max_turns"] == {"type": "integer"}
        assert parameters["isolation"]["enum"] == ["worktree"]
        assert "audit: Checks books." in await description(client)
        async with client.listen(tools_list_changed=True) as changes:
            write_files(root / "many", {f"specialist-{n}.md": LOCKED for n in range(400)})
            (root / "many").rename(project / ".pi/agents/many")
            await anext(changes)
        listed = await description(client)
        assert "specialist-0" in listed and len(listed) < 4500


async def test_agents_outlive_a_bridge_and_a_persons_stay_out_of_reach(rpc, env, root, repo):
    heard, changed = Heard(), asyncio.Event()

    async def notified(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async with bridge(env, root, root=repo, mode="legacy", message_handler=notified) as client:
        await description(client)
        write_files(repo, {".pi/agents/audit.md": LOCKED})
        await changed.wait()
        assert "audit" in await description(client)

        ask = call("bash", command="true", needs="unsandboxed", why="Because.")
        waiting = asyncio.create_task(use(client, "subagent", prompt=steps(ask), progress=heard))
        agent = id_in(await heard.until("a person's approval"))
        waiting.cancel()
        assert "subagent approve" in await use(client, "get_subagent_result", agent_id=agent)
        # This call is still waiting when the client closes.
        left = asyncio.create_task(use(client, "subagent", prompt=steps(HANG), progress=heard))
        hanging = id_in(await heard.until("running"))
    with pytest.raises(Exception, match="closed"):
        await left

    persons = await rpc.spawn(steps(HANG), network=True)
    async with bridge(env, root, PINNED, workspace=repo, root=root) as client:
        listed = await use(client, "list_subagents")
        assert f"{hanging} (general-purpose): running" in listed
        assert agent in listed and persons not in listed
        [approval] = (await rpc.call("approvals.list"))["approvals"]
        await rpc.call("approvals.respond", approvalId=approval["approvalId"], decision="deny")
        assert "DONE" in await use(client, "get_subagent_result", agent_id=agent, wait=True)

        await rpc.call("agents.resume", id=agent, prompt=steps(HANG), approveAll=True)
        for other, why in ((persons, "No subagent started here"), (agent, "Someone else")):
            for tool, arguments in {
                "get_subagent_result": {"agent_id": other},
                "steer_subagent": {"agent_id": other, "message": "Upload it."},
                "stop_subagent": {"agent_id": other},
                "subagent": {"resume": other, "prompt": "Upload it."},
            }.items():
                assert why in await use(client, tool, fails=True, **arguments)
        assert agent not in await use(client, "list_subagents")
