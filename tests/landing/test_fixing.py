"""Work that stays out goes back to its author. Each script goes on when its agent is resumed."""

import asyncio

import pytest

from tests.git.support import branches, commit
from tests.landing.support import CHECK, kinds, merge_all, stay_out, writes
from tests.support.model import HANG, steps
from tests.support.repo import git

pytestmark = pytest.mark.lengthy

DONE = {"text": "Add a user of the API"}


async def author(rpc, *script, **options):
    return await rpc.run(steps(*script), isolation="worktree", name="a", **options)


async def last_prompt(rpc):
    return [m["content"] for m in await rpc.transcript("a") if m.get("origin") == "prompt"][-1]


async def test_a_failure_is_mended_on_top_of_the_new_target(rpc, repo):
    commit(repo, {"api": "1"})
    await author(rpc, *writes({"a.uses": "1"}), DONE, *writes({"a.uses": "2"}), check=CHECK)
    commit(repo, {"api": "2"})
    assert "merged" in (await merge_all(rpc, "a", fix=True))["a"]
    assert "differ" in await last_prompt(rpc) and (repo / "a.uses").read_text() == "2"
    assert branches(repo) == ["main", "subagent/a"]
    assert [event["data"]["attempt"] for event in rpc.seen("merge_fix")] == [1]


async def test_a_conflict_is_handed_over_in_the_files(rpc, repo):
    look = {"tool": "read", "args": {"path": "README.md"}}
    await author(rpc, *writes({"README.md": "a\n"}), DONE, look, *writes({"README.md": "both\n"}))
    commit(repo, {"README.md": "mine\n"})
    assert "merged" in (await merge_all(rpc, "a", fix=True))["a"]
    assert "README.md" in await last_prompt(rpc)
    assert "<<<<<<<" in (await rpc.tool_results("a"))[1]["content"]
    assert (repo / "README.md").read_text() == "both\n" and git(repo, "status", "-s") == ""


async def test_where_and_how_it_was_to_land_is_kept_through_a_resume(rpc):
    await author(rpc, *writes({"new": "x"}), DONE, *writes({"more": "x"}), DONE)
    await stay_out(rpc, "a", "new", into="release", squash=True)
    await rpc.call("agents.resume", id="a", prompt="Go on.")
    landing = (await rpc.wait("a"))["landing"]
    assert landing == {"state": "unmerged", "into": "release", "askedFor": ["squash"]}
    [item] = (await rpc.call("inbox.list"))["items"]
    assert item["command"].startswith("subagent merge --into=release --squash ")


async def test_a_detached_head_is_not_offered_as_a_branch_to_merge_into(rpc, repo):
    git(repo, "switch", "-q", "--detach")
    await author(rpc, *writes({"a.test": "red"}), DONE)
    assert kinds(await merge_all(rpc, "a", check=CHECK)) == {"a": "checkFailed"}
    assert "into" not in (await rpc.get("a"))["landing"]


async def test_work_that_stayed_out_keeps_its_check_until_it_lands(rpc, repo):
    mends = (*writes({"a.test": "green"}), DONE)
    await author(rpc, *writes({"a.test": "red"}), DONE, DONE, *mends, *writes({"a.test": "red"}))
    why = (await merge_all(rpc, "a", check=CHECK, squash=True))["a"]["stayedOut"]
    assert "--fix --squash` asks" in why["message"]
    [item] = (await rpc.call("inbox.list"))["items"]
    assert "--fix --into=main --squash" in item["command"]
    assert kinds(await merge_all(rpc, "a")) == {"a": "checkFailed"}
    assert "merged" in (await merge_all(rpc, "a", fix=True))["a"]
    assert (repo / "a.test").read_text() == "green" and len(rpc.seen("resumed")) == 2

    await rpc.call("agents.resume", id="a", prompt="More.")
    await rpc.call("agents.wait", id="a")
    assert "Nothing was checked" in str((await merge_all(rpc, "a"))["a"]["merged"]["notes"])


async def test_it_gives_up_after_two_tries(rpc, repo):
    await author(rpc, *writes({"a.test": "red"}))
    results = await merge_all(rpc, "a", fix=True, check=CHECK)
    assert kinds(results) == {"a": "checkFailed"} and len(rpc.seen("resumed")) == 2
    assert "tried 2 times" in results["a"]["stayedOut"]["message"]


async def test_the_fixes_share_the_budget_of_the_run(rpc):
    dear = DONE | {"input_tokens": 6000}
    await author(rpc, *writes({"a.test": "red"}), dear, dear, dear, maxTokens=12_000)
    results = await merge_all(rpc, "a", fix=True, check=CHECK)
    assert "maxTokens" in results["a"]["stayedOut"]["message"] and len(rpc.seen("resumed")) == 1


async def test_others_land_while_it_is_mended_and_a_stopped_fix_stays_out(rpc, repo):
    await author(rpc, *writes({"a.test": "red"}), DONE, HANG)
    await rpc.run(steps(*writes({"b": ""})), isolation="worktree", name="b")
    merging = asyncio.create_task(merge_all(rpc, "a", "b", fix=True, force=True, check=CHECK))
    await rpc.event("merged")
    await rpc.call("agents.abort", id="a")
    assert kinds(await merging) == {"a": "wrongState", "b": "fastForward"}


async def test_a_successor_waits_while_its_predecessor_is_mended(rpc, repo):
    await author(rpc, *writes({"a.test": "red"}), DONE, *writes({"a.test": "green"}))
    await rpc.run(steps(*writes({"b": ""})), baseFrom="a", name="b")
    results = await merge_all(rpc, "a", "b", fix=True, check=CHECK)
    assert kinds(results) == {"a": "fastForward", "b": "merge"} and len(rpc.seen("resumed")) == 1
