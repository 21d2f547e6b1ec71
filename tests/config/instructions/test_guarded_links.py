"""A link under a usual name brings no file that a rule denies into a prompt."""

import pytest


@pytest.mark.parametrize(
    ("link", "fields"),
    [
        ("p/.pi/agent-memory/t/MEMORY.md", {"memory": "project"}),
        ("p/.claude/skills/s/SKILL.md", {}),
        ("p/.claude/skills/s/SKILL.md", {"skills": ("s",)}),
        ("p/.pi/skills/s.md", {"skills": ("s",)}),
        ("home/.claude/skills/s/SKILL.md", {}),
    ],
)
def test_skills_and_memory_are_held_to_read_rules(put, load, link, fields):
    put("p/private/x.md", "CANARY")
    put(link, link="p/private/x.md")
    assert "CANARY" in repr(load(**fields))
    context = load(denied=["./private/**"], **fields)
    assert "CANARY" not in repr(context)
    assert "Read(./private/**)" in context.notes[0]
