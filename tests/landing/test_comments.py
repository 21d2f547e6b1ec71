"""Review comments wait, stored, and reach their agent once."""

import asyncio

from tests.landing.support import work, writes
from tests.support.model import HANG, steps


async def add(rpc, text, **place):
    return await rpc.call("comments.add", id="a", text=text, **place)


async def waiting(rpc):
    return [each["text"] for each in (await rpc.call("comments.list", id="a"))["comments"]]


async def said(rpc, origin):
    return [m["content"] for m in await rpc.transcript("a") if m.get("origin") == origin]


async def test_comments_survive_a_kill_and_resume_the_agent_once(daemon, rpc, repo):
    await work(rpc, "a", {"src/f": "one\ntwo\nthree\n"})
    await add(rpc, "Rename these", path="src/f", line=2, endLine=3)
    await add(rpc, "Dropped", path=str(repo / "src/f"), line=1)
    await add(rpc, "Add a test")
    assert (await rpc.refused("comments.remove", id="a", numbers=[1, 9])).kind == "notFound"
    await rpc.call("comments.remove", id="a", numbers=[2])
    rpc, other = await daemon.restart(), await daemon.connect()
    sends = (each.call("comments.send", id="a") for each in (rpc, other))
    outcomes = await asyncio.gather(*sends, return_exceptions=True)
    [sent] = [outcome for outcome in outcomes if isinstance(outcome, dict)]
    assert (sent["count"], sent["how"], (await rpc.wait("a"))["run"]) == (2, "resumed", 2)
    assert (await said(rpc, "prompt"))[1].endswith(
        "On src/f:2-3:\n> two\n> three\nRename these\n\nOn the work as a whole:\nAdd a test"
    )
    assert await waiting(rpc) == []


async def test_a_refused_resume_keeps_them_with_the_lines_as_they_were(rpc, repo):
    await rpc.run(steps(*writes({"f": "old\n"})), name="a")
    await add(rpc, "Why?", path="f", line=1)
    (repo / "f").write_text("new\n")
    assert (await rpc.refused("comments.send", id="a", env={"A=B": ""})).kind == "invalidParams"
    assert await waiting(rpc) == ["Why?"]
    await rpc.call("comments.send", id="a")
    assert (await said(rpc, "prompt"))[1].endswith("> old\nWhy?")


async def test_a_running_agent_is_steered_and_keeps_them_if_it_is_stopped(rpc, model):
    await rpc.spawn(steps(*writes({"f": "live\n"}), HANG), name="a", isolation="worktree")
    await model.requested(2)
    await add(rpc, "Shorter", path="f", line=1)
    assert (await rpc.call("comments.send", id="a"))["how"] == "steered"
    await rpc.call("agents.abort", id="a")
    [message] = await said(rpc, "steering")
    assert message.endswith("> live\nShorter") and await waiting(rpc) == []


async def test_only_lines_of_the_project_are_quoted_and_without_secrets(rpc, repo, tmp_path):
    (tmp_path / "private").write_text("outside\n")
    (repo / "link").symlink_to(tmp_path / "private")
    (repo / "folder").symlink_to(tmp_path)
    (repo / ".env").write_text("API_TOKEN=q8Zr2LmX0vTn4KpW7sYb\n")
    await rpc.run("hello", name="a")
    for path in ("link", "folder/private", str(tmp_path / "private"), "../private", "gone", "."):
        error = await rpc.refused("comments.add", id="a", text="x", path=path, line=1)
        assert error.kind == "invalidParams"
    for place in ({"line": 2}, {"line": 2, "endLine": 1}, {}):
        error = await rpc.refused("comments.add", id="a", text="x", path=".env", **place)
        assert error.kind == "invalidParams"
    assert (await add(rpc, "x", path=".env", line=1))["quote"].startswith("API_TOKEN=<hidden")
