"""The commands for reviewing work: comment, compare and rm --group."""

from tests.landing.support import work, writes
from tests.support.model import steps


async def test_the_command_adds_lists_and_sends_comments(rpc, cli):
    await work(rpc, "a", {"f": "one\ntwo\n"})
    await cli.ok("comment", "a", "f:1-2", "Join these")
    assert (await cli.ok("comment", "a")).out == "1. f:1-2\n   > one\n   > two\n   Join these\n"
    assert "resumed with 2 comments" in (await cli.ok("comment", "a", "Thanks", "--send")).err


async def test_attempts_end_in_a_comparison_and_a_merge_offers_to_remove_the_rest(rpc, cli, repo):
    task = steps(*writes({"f": "1\n"}), {"text": "Add f"})
    done = await cli.ok("run", "--attempts", "2", "-m", "mock/mock", "-n", "t", "-g", "g", task)
    heading, *rows = done.out.splitlines()
    assert heading.split() == ["AGENT", "MODEL", "STATUS", "CHECK", "SIZE", "COST", "REPORT"]
    assert len(rows) == 2 and all("1 file, +1 -0" in row and "Add f" in row for row in rows)
    terminal = await cli.on_terminal("merge", "t-2")
    await terminal.shows("Remove the 1 other attempt")
    terminal.type("y\n")
    assert await terminal.finish() == 0
    assert [r["name"] for r in (await cli.ok("compare", "g", "--json")).json["agents"]] == ["t-2"]


async def test_without_a_terminal_a_merge_prints_the_command_to_remove_the_rest(rpc, cli):
    spawned = await cli.ok("spawn", "--attempts", "2", "-g", "g", steps(*writes({"f": "1\n"})))
    first, second = spawned.out.split()
    await rpc.call("groups.wait", group="g")
    assert f"subagent rm --force {second}\n" in (await cli.ok("merge", first)).err
    await work(rpc, "late", {"f": "2\n"}, group="g")
    await work(rpc, "later", {"f": "3\n"}, group="g")
    assert "late (f)" in (await cli.ok("show", "later")).out
    await cli.ok("rm", "--group", "g", "--force")
    assert await rpc.all_agents() == []
