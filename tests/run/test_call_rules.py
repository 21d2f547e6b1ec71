"""Rules that ask and deny, through the daemon."""

import json

import pytest

from tests.clients.team import BOSS, delegate
from tests.outside_tools.test_mcp_servers import UNRULY
from tests.run.test_grants import asked, respond
from tests.support.daemon import Refused
from tests.support.model import call, offered, steps
from tests.support.needs import require
from tests.support.repo import write_files


def set_rules(repo, **lists):
    write_files(repo, BOSS | {".claude/settings.json": json.dumps({"permissions": lists})})


async def test_yes_answers_for_no_rule(rpc, repo):
    set_rules(repo, deny=["Bash(touch:*)", "Agent(explore)"], ask=["Bash(mkdir:*)"])
    commands = [call("bash", command=f"{program} made") for program in ("touch", "mkdir")]
    script = steps(*commands, delegate(subagent_type="Explore"))
    record = await rpc.run(script, type="boss", approveAll=True)
    denied, unasked, child = [each["content"] for each in await rpc.tool_results(record["id"])]
    assert f"Bash(touch:*) in {repo}/.claude/settings.json forbids" in denied
    assert "No one is asked" in unasked and "Agent(explore)" in child
    assert not (repo / "made").exists() and len((await rpc.call("agents.list"))["agents"]) == 1
    for text in ("Bash(touch:*)", "--yes does not answer", "Agent(explore)"):
        assert any(text in note for note in record["notes"])


async def test_a_rule_asks_each_time_and_across_a_restart(daemon, rpc, repo):
    set_rules(repo, ask=["Agent(general-*)"])
    await rpc.call("events.subscribe")
    child = delegate({"text": "From the child."})
    agent = await rpc.spawn(steps(child, child), type="boss")
    first = await asked(rpc, agent)
    assert first["permission"] == "rule" and first["command"].startswith("subagent general-purpose")
    for decision in ("agent", "project"):
        with pytest.raises(Refused, match="only be approved once"):
            await respond(rpc, first, decision)

    rpc = await daemon.restart()
    await rpc.call("events.subscribe")
    await respond(rpc, first, "once")
    await respond(rpc, await asked(rpc, agent, 2), "deny")
    await rpc.wait(agent)
    approved, denied = [each["content"] for each in await rpc.tool_results(agent)]
    assert "From the child." in approved and "The user refused" in denied


async def test_an_mcp_tool_is_asked_about_or_not_offered(idle_daemon, repo, root, model):
    barred = {"command": "touch", "args": [str(root / "started")], "sandbox": False}
    idle_daemon.write_config("mcp.json", {"mcpServers": {"u": UNRULY, "barred": barred}})
    set_rules(repo, deny=["mcp__barred", "mcp__u__crash"], ask=["mcp__u"], allow=["mcp__u__where"])
    require("bwrap", "needs bubblewrap")
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    agent = await rpc.spawn(steps(call("mcp__u__where", a=1)))
    approval = await asked(rpc, agent)
    assert approval["command"] == 'mcp__u__where {"a": 1}'
    await respond(rpc, approval, "once")
    record = await rpc.wait(agent)
    assert not (await rpc.tool_results(agent))[0]["isError"]
    assert "mcp__u__crash" not in offered(model.requests[0])
    assert not (root / "started").exists() and "barred" not in str(record.get("notes"))
