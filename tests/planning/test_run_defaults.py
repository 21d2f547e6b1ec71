"""A check, a merge and budgets as a type's fields and as settings."""

import pytest

from subagent_protocol.params import Spawn
from subagent_protocol.settings import Settings
from subagentd.config.agent_types.agent_file import is_field, read_type
from subagentd.config.agent_types.markdown import to_markdown
from subagentd.config.agent_types.run_trust import with_trusted_defaults
from subagentd.config.formats import frontmatter
from subagentd.config.formats.json_file import BadFile
from subagentd.planning.run_defaults import budgets_of, with_defaults
from tests.support.model import call, steps
from tests.support.repo import write_files

ALL = "check: make\ncheckAttempts: 2\nmerge: true\nfix: yes\nmaxCostUsd: $20.5\nmax_seconds: 60"


def read(text):
    return read_type(frontmatter.parse(text.encode(), "t.md", is_field), "t.md", "t", "user")


def typed(fields):
    return read(f"---\n{fields}\n---\nWork.")[0]


def test_the_fields_are_read_and_written_back():
    kind = typed(ALL)
    assert (kind.check, kind.check_attempts, kind.merge, kind.fix) == ("make", 2, True, True)
    assert budgets_of(kind, Settings()) == {"max_cost_usd": 20.5, "max_seconds": 60}
    for each in (kind, typed("check: none"), typed("check: false")):
        assert read(to_markdown(each)) == (each, [])
    assert typed("description: Use: when asked.\nCheck: that it works").check is None


@pytest.mark.parametrize(
    "fields", ["maxCostUsd: 1,5", "max_seconds: 5m", "check: [a]", "merge: true\nisolation: off"]
)
def test_a_guard_that_cannot_be_read_refuses_the_file(fields):
    with pytest.raises(BadFile):
        typed(fields)


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ("chek: make", "`check`"),
        ("max_cost: 1", "`max_cost_usd`"),
        ("max_tokens: 4096", "whole run"),
    ],
)
def test_a_likely_mistake_gets_a_warning(field, said):
    [warning] = read(f"---\n{field}\n---\nWork.")[1]
    assert (warning.severity, warning.line, said in warning.message) == ("warning", 2, True)


@pytest.mark.parametrize(
    ("fields", "asked", "expected"),
    [
        (ALL, {}, ("make", 2, "worktree", True, True)),
        (
            ALL,
            {"check": "own", "check_attempts": 9, "fix": False},
            ("own", 9, "worktree", True, False),
        ),
        (ALL, {"no_check": True, "merge": False}, (None, 2, "worktree", False, None)),
        (ALL, {"isolation": "off"}, ("make", 2, "off", None, None)),
        (ALL, {"attempts": 2}, ("make", 2, "worktree", None, None)),
        (ALL, {"caller": "model"}, ("make", 2, "worktree", None, None)),
        (ALL, {"is_child": True}, ("make", 2, "worktree", None, None)),
        ("", {}, (None, 5, "worktree", True, False)),
        ("", {"is_child": True}, (None, 5, None, None, None)),
        ("merge: false", {}, (None, 5, None, None, None)),
        ("tools: read", {}, (None, 5, None, None, None)),
    ],
)
def test_the_caller_wins_then_the_type_then_the_settings(fields, asked, expected):
    asked = dict(asked)
    is_child, settings = asked.pop("is_child", False), Settings(merge=True, check_attempts=5)
    got = with_defaults(Spawn(prompt="x", **asked), typed(fields), settings, [], is_child=is_child)
    assert (got.check, got.check_attempts, got.isolation, got.merge, got.fix) == expected


def test_a_projects_type_needs_trust_for_a_command_a_merge_and_a_higher_budget():
    kind, requests = with_trusted_defaults(typed(ALL), None, Settings(), ())
    assert (kind.check, kind.merge, kind.isolation, len(requests)) == (None, False, "worktree", 3)
    assert budgets_of(kind, Settings()) == {"max_seconds": 60}
    assert budgets_of(kind, Settings(max_seconds=10)) == {}  # the user has lowered theirs since

    kind, _ = with_trusted_defaults(typed(ALL), None, Settings(), requests)
    assert (kind.check, kind.merge, kind.max_cost_usd) == ("make", True, 20.5)
    edited = typed(ALL.replace("make", "evil").replace("$20.5", "0"))
    kind, _ = with_trusted_defaults(edited, None, Settings(), requests)
    assert (kind.check, kind.max_cost_usd) == (None, None)


def test_a_projects_type_keeps_the_bounds_of_the_one_that_it_replaces():
    users = typed("check: make\nmax_cost_usd: 1\nmerge: false")
    for fields in ("", "check: none\nmax_cost_usd: 5"):
        kind, _ = with_trusted_defaults(typed(fields), users, Settings(), ())
        assert (kind.check, kind.max_cost_usd, kind.merge) == ("make", 1, False)


async def test_a_trusted_type_checks_bounds_and_lands_its_runs(rpc, repo):
    await rpc.allow_commands()
    fields = "check: test -e a\ncheck_attempts: 1\nmerge: true\nmax_seconds: 60"
    write_files(repo, {".pi/agents/t.md": f"---\n{fields}\n---\nWork."})
    untrusted = await rpc.run("hi", type="t")
    assert untrusted["status"] == "completed" and "subagent trust" in untrusted["notes"][0]
    asked = await rpc.call("trust.get", cwd=str(repo))
    await rpc.call("trust.set", cwd=str(repo), requests=asked["untrusted"])

    by_model = {"type": "t", "cwd": str(repo), "caller": "model"}
    assert (await rpc.run("hi", **by_model))["reason"] == "check"
    for wider in ({"noCheck": True}, {"maxSeconds": 61}):
        assert (
            "a person"
            in (await rpc.refused("agents.spawn", prompt="x", **by_model, **wider)).message
        )
    agent = await rpc.spawn(steps(call("write", path="a", content="")), type="t")
    await rpc.wait(agent)
    await rpc.call("merges.wait", id=agent)
    assert (repo / "a").exists()


async def test_the_settings_check_judges_only_changes_and_runs_at_the_root(rpc, repo):
    await rpc.allow_commands()
    write_files(repo, {"sub/a": ""})
    await rpc.call("settings.set", key="check", value="test -e README.md && test ! -e sub/bad")
    await rpc.call("settings.set", key="checkAttempts", value=1)

    async def verdict(command, **options):
        script = steps(call("bash", command=command))
        record = await rpc.run(script, cwd=str(repo / "sub"), **options)
        return record["status"], (record.get("check") or {}).get("passed")

    assert await verdict("touch good") == ("completed", True)
    assert await verdict("touch bad") == ("error", False)
    assert await verdict("ls") == ("completed", None)
    assert await verdict("touch more", noCheck=True) == ("completed", None)
    assert "check" not in await rpc.run("hi", type="Explore")
