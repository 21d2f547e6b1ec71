"""Logging in, choosing a model and steering, where the agent has them."""

from tests.support.model import steps
from tests.support.repo import write_files


async def test_it_is_authenticated_and_given_the_chosen_model(rpc, configured, outsider):
    record = await rpc.run("Go.", runner="able", model="huge")
    assert "has no model 'huge'. It offers small." in record["error"] and not outsider.prompts
    for choice in ({"model": "small"}, {}):
        await rpc.call("agents.resume", id=record["id"], prompt="Go.", **choice)
        assert (await rpc.wait(record["id"]))["status"] == "completed"
    chosen = [params["value"] for params in outsider.got("session/set_config_option")]
    assert chosen == ["huge", "small", "small"]
    assert outsider.got("authenticate") == [{"methodId": "token"}] * 3

    write_files(configured.home, {"agents/big.md": "---\nrunner: able\nmodel: huge\n---\n"})
    record = await rpc.run("Go.", type="big")
    assert record["status"] == "completed" and "type's model" in record["notes"][-1]
    assert "no choice of thinking" in (await rpc.run("Go.", runner="able", thinking="low"))["error"]


async def test_steering_reaches_it_once_whether_or_not_it_takes_it_in_mid_turn(rpc, outsider):
    cases = [{"steered": "injected", "late": True}, {"steered": "promptRequired"}]
    for case in cases:
        agent = await rpc.spawn(steps({"text": "At work."} | case), runner="able")
        await rpc.event("delta", agent)
        await rpc.call("agents.steer", id=agent, message=f"Mind {case['steered']}.")
        assert (await rpc.wait(agent))["status"] == "completed"
    assert len(outsider.got("_session/steering")) == 2
    assert [each for each in outsider.prompts if "@@" not in each] == ["Mind promptRequired."]


async def test_an_approval_and_the_transcript_show_the_whole_edit(rpc):
    new = "".join(f"line {number}\n" for number in range(4000))
    diff = {"type": "diff", "path": "a.txt", "oldText": "gone\n", "newText": new}
    edit = {"toolCallId": "1", "kind": "edit", "status": "completed", "content": [diff]}
    ended = {"terminal_output_delta": {"data": "oops"}, "terminal_exit": {"exit_code": 3}}
    command = {"toolCallId": "2", "kind": "execute", "status": "completed", "_meta": ended}
    sent = [{"send": "tool_call", "fields": fields} for fields in (edit, command)]
    agent = await rpc.spawn(steps({"ask": edit | {"status": "pending"}}, *sent), runner="online")
    asked = (await rpc.event("approval_requested"))["data"]
    await rpc.call("approvals.respond", approvalId=asked["approvalId"], decision="once")
    await rpc.wait(agent)
    edited, failed = await rpc.tool_results(agent)
    assert "-gone\n+line 0\n" in asked["command"] and asked["command"].endswith("+line 3999")
    assert "-gone\n+line 0\n" in edited["content"] and not edited["isError"]
    assert "+line 3999" in str((await rpc.transcript(agent))[1])
    assert (failed["isError"], failed["content"]) == (True, "Exit code 3\noops")


async def test_a_missing_built_in_runner_says_how_to_install_it(rpc, configured):
    record = await rpc.run("Go.", runner="codex", env=configured.env | {"PATH": "/nowhere"})
    assert "`npm install -g @agentclientprotocol/codex-acp`" in record["error"]
