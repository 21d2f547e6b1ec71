"""Who is offered apply_patch, and what the rest of a run makes of its calls."""

import json

import pytest

from subagentd.providers.base import Model
from subagentd.runner.patch_offer import shown_to
from subagentd.runner.text_calls import written_call
from subagentd.tools.builtin import builtin_tools
from tests.support.model import call, offered, patch, steps
from tests.support.repo import git, write_files

NO_QUOTA = {"status": 429, "body": {"error": {"code": "insufficient_quota", "message": "no quota"}}}
UPDATE = "*** Update File: README.md\n-hello\n+patched"


def patching(*parts):
    return call("apply_patch", input=patch(*parts))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("gpt-5 openai/gpt-5.6-sol GPT-6 codex-mini prod-gpt5", {"apply_patch"}),
        ("gpt-4.1 gpt-35-turbo gpt-oss-120b o3 claude-opus-5", {"edit", "write"}),
    ],
)
def test_the_models_name_decides(names, expected):
    for name in names.split():
        model = Model(provider="any", id=name, api="", base_url="")
        shown = {tool.name for tool in shown_to(model, builtin_tools().values())}
        assert shown - {"read", "bash", "grep", "find", "ls"} == expected


def test_a_bare_patch_that_ends_a_reply_was_meant_as_a_call():
    text, tools = patch(UPDATE), {"apply_patch": {}}
    assert written_call(text, tools) == written_call(f"I'll fix it.\n{text}", tools) == "meant"
    assert not written_call(f"You could use:\n```\n{text}\n```", tools)
    assert not written_call(text, {"read": {}})


async def test_it_follows_the_type_and_the_model_in_use_and_can_be_undone(daemon, rpc, model, repo):
    daemon.write_config("models.json", model.config(models=[{"id": "mock"}, {"id": "gpt-5"}]))
    types = {"editor": "read, edit", "reader": "read"}
    files = {f".pi/agents/{name}.md": f"---\ntools: {t}\n---\nWork." for name, t in types.items()}
    write_files(repo, files | {"web/AGENTS.md": "Use tabs.", "old": "old\n", "run": "run\n"})
    (repo / "run").chmod(0o755)
    git(repo, "add", ".")
    git(repo, "commit", "-m", "More")
    await rpc.call("settings.get")

    new = "*** Add File: web/new/a\n+a", "*** Add File: web/new/b\n+b"
    moved = "*** Update File: run\n*** Move to: bin/run"
    model.script += [patching(UPDATE, *new, "*** Delete File: old", moved), NO_QUOTA]
    record = await rpc.run("work", model="mock/gpt-5", fallbackModels=["mock/mock"])
    first, second, fallen_back = model.requests
    assert offered(first) == ["read", "bash", "grep", "find", "ls", "apply_patch"]
    assert offered(fallen_back) == ["read", "bash", "edit", "write", "grep", "find", "ls"]
    assert "Use tabs." in json.dumps(second["messages"][-1])
    assert git(repo, "status", "--porcelain").count("\n") == 4
    await rpc.call("agents.undo", id=record["id"])
    assert not git(repo, "status", "--porcelain")
    assert not (repo / "web/new").exists() and not (repo / "bin").exists()

    script = steps(*map(patching, (new[0], moved, "*** Delete File: old", UPDATE)))
    for kind, tools, changed in ("reader", [], ""), ("editor", ["apply_patch"], "README.md"):
        record = await rpc.run(script, type=kind, model="mock/gpt-5")
        assert offered(model.requests[-1]) == ["read", *tools]
        assert git(repo, "status", "--porcelain").strip().removeprefix("M ") == changed
        assert record["notes"][0].startswith("Denied: The agent was not given")
        assert record["notes"][0].endswith("apply_patch web/new/a")
