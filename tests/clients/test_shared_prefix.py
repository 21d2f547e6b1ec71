"""What agents share reaches the server as equal blocks, and the commands say what was cached."""

import asyncio

import pytest

from tests.providers.wire.talks import unmarked
from tests.support.model import steps
from tests.support.repo import write_files


@pytest.fixture
async def daemon(idle_daemon, model):
    idle_daemon.write_config("models.json", model.config(api="anthropic-messages"))
    await idle_daemon.start()
    return idle_daemon


async def test_types_trees_and_forks_share_a_marked_prefix(rpc, cli, model, repo):
    files = {
        "AGENTS.md": "A rule of this project.",
        ".agents/skills/pdf/SKILL.md": "---\ndescription: PDFs\n---\nSTEPS",
        ".pi/agents/heron.md": "You are a heron.",
    }
    write_files(repo, files)
    cached = steps({"text": "hi", "input_tokens": 1000, "cached_tokens": 759})
    source = (await rpc.run(cached, isolation="worktree", name="one"))["id"]
    await rpc.run("two", isolation="worktree", type="heron")
    await rpc.run("three")
    await rpc.wait((await rpc.call("agents.fork", id=source, prompt="go on"))["id"])

    tree, other_type, checkout, _ = (request["system"] for request in model.requests)
    assert all("cache_control" in block for block in tree)
    assert "A rule" in tree[0]["text"] and tree[0] == checkout[0]
    assert "PDFs" in tree[1]["text"] and tree[:2] == other_type[:2] and tree != other_type
    assert model.requests[0]["tools"] == model.requests[1]["tools"]
    assert unmarked(model.bodies[3]).startswith(unmarked(model.bodies[0]))
    assert "cache_control" in model.requests[3]["messages"][0]["content"][-1]

    shown, summed = await asyncio.gather(cli.ok("show", source), cli.ok("usage", "--by", "agent"))
    assert "75% of its input" in shown.out and " 75% " in summed.out
