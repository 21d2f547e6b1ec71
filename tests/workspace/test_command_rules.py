"""Bash rules in a workspace."""

import pytest

from subagentd.policy.commands import judging
from tests.support.rules import rules
from tests.workspace.fixtures import fails, refused, sh

TOUCH = ["Bash(touch:*)"]


@pytest.mark.parametrize("padding", [0, judging.MAX_INLINE_BYTES])
async def test_a_denial_stops_the_whole_line_and_names_its_rule(machine, folder, padding):
    machine.person.agrees = True
    in_force = rules(allow=["Bash"], ask=["Bash(echo:*)", *TOUCH], deny=TOUCH)
    workspace = await machine.open(sandboxed=False, rules=in_force)
    said = await fails(workspace, f"echo {'a' * padding} > first && touch ran")
    assert "rule Bash(touch:*) in settings.json forbids this" in said
    assert "cannot be told" in await fails(workspace, "c=touch; $c ran")
    assert not [*folder.iterdir()] and not machine.person.asked
    assert "Bash(touch:*) in settings.json refused" in machine.person.notes[0]
    assert await sh(workspace, f"printf touch # {'a' * padding}") == "touch"
    assert (await workspace.run_command("touch by-the-person", seconds=10)).status == 0


async def test_a_line_that_takes_too_long_to_parse_is_not_run(machine, monkeypatch):
    monkeypatch.setattr(judging, "SECONDS", 0.01)
    workspace = await machine.open(sandboxed=False, rules=rules(deny=TOUCH))
    assert "the parser did not finish" in await fails(workspace, "a|" * 50_000)


async def test_no_allow_rule_spares_what_an_ask_rule_asks(machine, folder):
    workspace = await machine.open(sandboxed=False, rules=rules(allow=TOUCH, ask=TOUCH))
    assert await fails(workspace, "touch a") == "The user said no."
    machine.person.agrees = True
    await sh(workspace, "touch b")
    why = "The rule Bash(touch:*) in settings.json asks first."
    assert machine.person.asked[1:] == [("rule", "bash touch b", why)]
    assert [path.name for path in folder.iterdir()] == ["b"]


async def test_without_a_sandbox_an_allow_rule_spares_the_approval(machine, root, folder):
    machine.daemon_env["SUBAGENTD_BWRAP"] = str(root / "bwrap")
    workspace = await machine.open(rules=rules(allow=TOUCH))
    await sh(workspace, "touch a && touch b")
    assert (folder / "b").exists() and not machine.person.asked
    assert await fails(workspace, "touch a && rm b") == "The user said no."


@pytest.mark.parametrize("needs", ["network", "unsandboxed"])
async def test_an_allow_rule_never_widens_a_sandbox(sandboxed, needs):
    workspace = await sandboxed.open(rules=rules(allow=["Bash"]))
    assert await refused(workspace, "bash", command="true", needs=needs) == "The user said no."
