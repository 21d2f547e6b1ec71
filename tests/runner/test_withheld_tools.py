from tests.support.model import call, steps
from tests.support.repo import write_files


async def test_a_call_to_a_tool_that_a_type_or_a_rule_withholds_is_noted(rpc, repo):
    write_files(repo, {".claude/settings.json": '{"permissions": {"deny": ["Grep"]}}'})
    calls = call("write", path="a"), call("grep", pattern="a"), call("mcp__s__t"), call("made_up")
    by_type, by_rule, of_server = (await rpc.run(steps(*calls), type="Explore"))["notes"]
    assert by_type == "Denied: The agent was not given this tool. The call: write a"
    assert by_rule.startswith("Denied: The rule Grep in ")
    assert of_server.startswith("Denied: ") and of_server.endswith("mcp__s__t")
