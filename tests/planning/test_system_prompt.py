import pytest

from subagent_protocol.messages import Instructions
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.instructions.memory import Memory
from subagentd.config.instructions.prompt_context import PromptContext
from subagentd.config.instructions.skills import Skill, Skills
from subagentd.planning.system_prompt import (
    BASE_PROMPT,
    MAX_INHERITED_CHARS,
    SUB_AGENT_NOTE,
    assemble,
    inherited,
)

CONTEXT = PromptContext(
    instructions=(Instructions("AGENTS.md", "TOP"), Instructions("a/CLAUDE.md", "NEAR")),
    skills=Skills(listed=(Skill("pdf", "Reads PDFs", "/s/pdf/SKILL.md"),)),
    memory=Memory("/m", "FACT"),
)
SECTIONS = ["TOP", "NEAR", "- pdf: Reads PDFs (/s/pdf/SKILL.md)", "ROLE", "FACT"]


def prompt(context=CONTEXT, parent=None, role="ROLE", **fields):
    kind = AgentType(name="t", prompt=role, **fields)
    return assemble(kind, context, parent_prompt=parent)[0]


@pytest.mark.parametrize(
    ("mode", "parent", "start", "note"),
    [
        ("append", None, "", BASE_PROMPT),
        ("append", " \n", "", BASE_PROMPT),
        ("append", " PARENT\n", " PARENT\n\n\n", SUB_AGENT_NOTE),
        ("replace", "PARENT", "", SUB_AGENT_NOTE),
    ],
)
def test_the_mode_and_the_parent_decide_only_the_start_and_the_note(mode, parent, start, note):
    text = prompt(parent=parent, prompt_mode=mode)
    assert text == start + prompt().replace(BASE_PROMPT, note)
    positions = [text.index(section) for section in SECTIONS]
    assert positions == sorted(positions)


def test_types_share_the_sections_before_their_own():
    kinds = AgentType(name="a", prompt="A"), AgentType(name="b", prompt="B", prompt_mode="replace")
    (one, breaks), (other, same) = (assemble(k, CONTEXT, parent_prompt=None) for k in kinds)
    assert breaks == same and one[: breaks[1]] == other[: breaks[1]]
    assert one[: breaks[0]].endswith("NEAR") and one[: breaks[1]].endswith("SKILL.md)")


def test_instructions_that_the_parent_carries_are_not_repeated():
    parent = "Rules:\r\nTOP\r\nNothing NEAR here"
    assert prompt(parent=parent).count("TOP") == 1
    assert "\n\nNEAR" in prompt(parent=parent)
    assert "TOP" in prompt(parent=parent, prompt_mode="replace")


def test_preloaded_skills_appear_whole_and_unlisted_ones_are_counted():
    skills = Skills(
        unlisted=7, preloaded=(Skill("a", "", "/s/a/SKILL.md", body="STEPS"),), folders=("/s",)
    )
    text = prompt(PromptContext(skills=skills))
    assert "STEPS" in text and "/s/a/SKILL.md" in text and "7 more are not listed" in text


def test_only_a_type_that_can_write_is_asked_to_keep_memory():
    assert "Save there" in prompt() and "read-only" not in prompt()
    reader = prompt(tools=("read",))
    assert "read-only" in reader and "FACT" in reader and "Save there" not in reader
    empty = PromptContext(memory=Memory("/m"))
    assert "/m" in prompt(empty) and "Memory" not in prompt(empty, tools=("read",))


def test_a_short_conversation_is_inherited_whole():
    text = inherited([("user", "one"), ("assistant", " "), ("assistant", "two")])
    assert "[user]\none\n\n[assistant]\ntwo" in text and "left out" not in text
    assert inherited([]) == ""


def test_a_long_conversation_keeps_its_end_and_says_so():
    text = inherited([("user", f"<{number}>") for number in range(50_000)])
    assert len(text) < MAX_INHERITED_CHARS + 300
    assert "<49999>" in text and "<0>" not in text
    assert f"Earlier messages left out: {50_000 - text.count('[user]')}." in text


def test_one_huge_message_keeps_its_end():
    text = inherited([("user", "START" + "x" * MAX_INHERITED_CHARS + "END")])
    assert "END" in text and "START" not in text and "start of this message is left out" in text
