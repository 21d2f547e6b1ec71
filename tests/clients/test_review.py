"""The commands for reviewing work: comment, compare and rm --group."""

from tests.landing.support import work


async def test_the_command_adds_lists_and_sends_comments(rpc, cli):
    await work(rpc, "a", {"f": "one\ntwo\n"})
    await cli.ok("comment", "a", "f:1-2", "Join these")
    assert (await cli.ok("comment", "a")).out == "1. f:1-2\n   > one\n   > two\n   Join these\n"
    assert "resumed with 2 comments" in (await cli.ok("comment", "a", "Thanks", "--send")).err
