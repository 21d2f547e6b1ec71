import asyncio
import json

import pytest
from mcp import types

from subagentd.policy.secrets import Mask
from tests.clients.team import BOSS, delegate
from tests.mcp.hosts import bridge, id_in, use
from tests.support.model import call, steps
from tests.support.repo import make_repo, write_files

pytestmark = pytest.mark.lengthy

SECRET = "k3J9x0Qm7Zp2Lw8Rt5Vb"


def ask(name):
    return call("bash", command=f"touch {name}", needs="unsandboxed", why="Because.\x1b[2J")


async def news(client):
    return [each.text for each in (await client.call_tool("list_subagents", {})).content[1:]]


async def test_a_task_has_a_check_and_a_diff_and_its_end_is_told_once(rpc, env, root):
    rules = {"permissions": {"deny": ["Read(/privé/**)"]}}
    files = {".pi/subagents.json": json.dumps(rules), ".pi/agents/audit.md": "---\n---\nAudit.\n"}
    repo = make_repo(root / "project", files | {".env": f"API_KEY={SECRET}\n"})
    async with bridge(env, repo) as client:
        assert "general-purpose" in client.instructions and "audit" in client.instructions

        command = "cp .env copy; echo OTHER=1 >> .env; seq 20000 > long"
        script = steps({"text": "Not yet."}, call("bash", command=command))
        asked = {"check": "test -e long", "isolation": "worktree"}
        text = await use(client, "subagent", prompt=script, **asked)
        assert "passed on attempt 2: test -e long" in text
        text = await use(client, "get_subagent_result", agent_id=id_in(text), diff=True)
        assert "+API_KEY=<hidden:" in text and SECRET not in text and "OTHER" not in text
        assert "only the start" in text and len(text) < 32_000
        text = await use(client, "subagent", prompt="Hi", check="echo Why; false", fails=True)
        assert "failed on attempt 3" in text and "ends:\nWhy" in text
        assert await news(client) == []

        # A person changes a denied file while the agent's command runs.
        command = "touch begun; until [ -e go ]; do sleep 0.02; done"
        script = steps(call("bash", command=command), {"text": "Finished."})
        agent = id_in(await use(client, "subagent", prompt=script, run_in_background=True))
        assert await news(client) == []
        while not (repo / "begun").exists():
            await asyncio.sleep(0.02)
        write_files(repo, {"privé/plan": "For no model.\n", "go": ""})
        await rpc.wait(agent)
        first, second = await asyncio.gather(news(client), news(client))
        [told] = first + second
        assert agent in told and told.endswith("Finished.")
        assert await news(client) == []
        assert "For no model." in (await rpc.call("agents.diff", id=agent))["patch"]
        text = await use(client, "get_subagent_result", agent_id=agent, diff=True)
        assert "Left out: privé/plan" in text and "For no model." not in text and "b/begun" in text

        script = steps(
            call("bash", command="until [ -e on ]; do sleep 0.02; done"), {"text": "One."}
        )
        agent = id_in(await use(client, "subagent", prompt=script, run_in_background=True))
        (repo / "on").touch()
        await rpc.wait(agent)
        asked = {"resume": agent, "prompt": steps({"text": "Two."})}
        result, told = (await client.call_tool("subagent", asked)).content
        assert result.text.endswith("Two.") and told.text.endswith("One.")
        assert await news(client) == []


@pytest.mark.parametrize("sign", "+- ")
def test_a_private_key_in_a_diff_is_masked_to_its_end(sign):
    lines = ["aB3d" * 16, "Zy9x" * 16, "Qr7sTu8vWx==", "-----END PRIVATE KEY-----"]
    shown = Mask().hide("".join(f"{sign}{line}\n" for line in lines))
    assert [line in shown for line in lines] == [False, False, False, True]


async def test_a_models_check_is_confined_and_replaces_no_other(daemon, rpc, repo, root):
    hook = {"type": "command", "command": "! grep -q hooked || exit 2"}
    settings = {
        "check": "test ! -e bad",
        "checkAttempts": 1,
        "permissions": {"deny": ["Bash(touch denied)"]},
        "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]},
    }
    for key, value in settings.items():
        await rpc.call("settings.set", key=key, value=value)
    write_files(repo, {".pi/agents/reader.md": "---\ntools: read\n---\nRead.\n"})
    asked = {"prompt": "Hi", "cwd": str(repo), "caller": "model", "taskCheck": "true"}
    assert "bash" in (await rpc.refused("agents.spawn", type="reader", **asked)).message

    for path in ("denied", "hooked", root / "home/outside"):
        record = await rpc.run("Hi", caller="model", taskCheck=f"touch {path}")
        assert not (repo / path).exists()
        if isinstance(path, str):
            assert (record["reason"], record["taskCheck"]["attempts"]) == ("check", 0)

    record = await rpc.run("Hi", caller="model", taskCheck="touch bad", isolation="worktree")
    assert (record["taskCheck"]["passed"], record["check"]["passed"]) == (True, False)
    assert (await rpc.refused("agents.merge", id=record["id"], force=True)).kind == "checkFailed"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_only_a_choice_in_the_form_answers_an_approval(rpc, env, repo, mode):
    write_files(repo, BOSS)
    forms, replies = asyncio.Queue(), asyncio.Queue()

    async def person(_, form):
        forms.put_nowait(form)
        return await replies.get()

    def reply(action, decision=None):
        replies.put_nowait(types.ElicitResult(action=action, content={"decision": decision}))

    async def open_approval():
        [approval] = (await rpc.call("approvals.list"))["approvals"]
        return approval["approvalId"]

    async with bridge(env, repo, mode=mode, elicitation_callback=person) as client:
        reply("accept", "Allow once")
        reply("accept", "Deny")
        script = steps(delegate(ask("yes"), ask("no")))
        text = await use(client, "subagent", prompt=script, subagent_type="boss")
        assert "chose: Allow once" in text and "chose: Deny" in text
        assert (repo / "yes").exists() and not (repo / "no").exists()
        assert len((await rpc.call("agents.list", type="boss"))["agents"]) == 1
        assert "Because.\\x1b[2J\n    touch yes" in forms.get_nowait().message
        assert "default" not in forms.get_nowait().requested_schema["properties"]["decision"]

        for unanswered in (("decline", "Allow once"), ("accept",)):
            reply(*unanswered)
            text = await use(client, "subagent", prompt=steps(ask("no")))
            forms.get_nowait()
            assert "Nothing was granted" in text and (approval := await open_approval()) in text
            await rpc.call("approvals.respond", approvalId=approval, decision="deny")
            await use(client, "get_subagent_result", agent_id=id_in(text), wait=True)

        waiting = asyncio.create_task(use(client, "subagent", prompt=steps(ask("no"))))
        await forms.get()
        await rpc.call("approvals.respond", approvalId=await open_approval(), decision="deny")
        if mode == "auto":  # such a form cannot be withdrawn
            reply("accept", "Allow once")
        assert "DONE" in await waiting
        assert not (repo / "no").exists() and await news(client) == []
