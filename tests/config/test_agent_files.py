"""What an agent file means, in either dialect, and that no slip in it adds a tool."""

import contextlib
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from subagentd.config.agent_types.agent_file import is_field, read_type
from subagentd.config.agent_types.builtin import BUILTIN_TYPES
from subagentd.config.agent_types.definition import ALL_TOOLS, AgentType, Lockable
from subagentd.config.agent_types.markdown import to_markdown
from subagentd.config.formats.frontmatter import parse
from subagentd.config.formats.json_file import BadFile

ALL = " ".join(ALL_TOOLS)


def load(text):
    return read_type(parse(text.encode(), "f.md", is_field), "f.md", "f", "user")


def read(header):
    return load(f"---\n{header}\n---\nBody.\n")


def test_both_dialects_give_the_same_type():
    pi = "tools: read, find, edit\ndisallowed_tools: edit\nthinking: high\nmax_turns: 9"
    claude = "tools: Read, Glob, MultiEdit\ndisallowedTools: Edit\neffort: High\nmaxTurns: '9'"
    expected = AgentType(
        name="f",
        prompt="Body.",
        prompt_mode="replace",
        tools=("read", "find"),
        thinking="high",
        max_turns=9,
        background=True,
        source="user",
        path="f.md",
    )
    assert read(f"{pi}\nrun_in_background: true") == (expected, [])
    assert read(f"{claude}\nbackground: Yes\nmodel: inherit\nversion: 2\nmode: x") == (expected, [])


@pytest.mark.parametrize(
    ("header", "field", "value"),
    [
        ("thinking: off", "thinking", "off"),
        ("isolation: no", "isolation", "off"),
        ("Isolation: Worktree", "isolation", "worktree"),
        ("name: cafe\u0301", "name", "caf\xe9"),
        ("name: 007", "name", "007"),
        ("name: ''", "name", "f"),
        ("MAX-TURNS: 0", "max_turns", 0),
        ("systemPromptMode: append", "prompt_mode", "append"),
        ("enabled: No", "enabled", False),
        ("disabled: true\nenabled: true", "enabled", False),
        ("description: a: b\n enabled: false", "enabled", False),
        ("skills: a, b", "skills", ("a", "b")),
        ("skills: [My Skill]", "skills", ("My Skill",)),
        ("skills: none", "skills", False),
        ("inheritSkills: false", "skills", False),
        ("memory: Local", "memory", "local"),
        ("locked: true\nmodel: inherit\nmax_turns: 3", "locked", {"model", "maxTurns"}),
        ("locked: [effort, run_in_background, tools]", "locked", {"thinking", "background"}),
    ],
)
def test_values_are_read_as_people_type_them(header, field, value):
    kind, diagnostics = read(header)
    assert (getattr(kind, field), diagnostics) == (value, [])


@pytest.mark.parametrize(
    ("header", "tools", "severities"),
    [
        ("name: a", ALL, ""),
        ("tools: *", ALL, ""),
        ("tools: All tools", ALL, ""),
        ("tools: []", "", ""),
        ("tools: None", "", ""),
        ("tools:", "", "warning"),
        ("tools: READ grep", "read grep", ""),
        ("tools: Read,\n  Grep, # Bash", "read grep", ""),
        ("tools: `Read` # Bash", "read", ""),
        ("allowed-tools: Read, Bash\ntools: Read, Grep", "read", ""),
        ("description: Scout: finds things\n  tools: Read", "read", ""),
        ("description: A: b <example>\nuser: hi\nTools: Read", "read", ""),
        ("tools: Read, Glob, NotebookRun", "read find", "warning"),
        ("tools: WebFetch, mcp__a__*, Task(x, y)", "web_fetch", "warning"),
        ("tools: Read, WebFetch(domain:a.test)", "read", "warning"),
        ("tools: all, WebFetch\ndisallowedTools: '*'", "", ""),
        ("permission: {webfetch: ask}\ntools: ls, web_fetch", "ls", ""),
        ("tools: Read, Grpe", "read", "error"),
        ("tools: Read, Bash(git:*)", "read", "warning"),
        ("tools: Read, Bash (git: *)", "read", "warning"),
        ("tools: [Bash(git add, edit, x), Read]", "read", "warning"),
        ("tools: Bash(*)", "bash", ""),
        ("tools: {write: false, edit: no}", "read bash grep find ls", ""),
        ("disallowedTools: Bash(rm:*)", ALL, ""),
        ("disallowedTools: Bash(rm, mv)", "read edit write grep find ls", "warning"),
        ("disallowedTools: Read(.env) Edit(docs/**)", ALL, ""),
        ("disallowedTools: WebFetch, mcp__*, my_extension", ALL, ""),
        ("disallowedTools: '*'", "", ""),
        ("permissionMode: plan", "read bash grep find ls", ""),
        ("permissionMode: bypassPermissions\ntools: ls", "ls", ""),
        ("readonly: true", "read bash grep find ls", ""),
        ("permission: {'*': ask, read: allow}", "read", "warning"),
        ("permission: {edit: deny, bash: {'rm *': ask}}", "read grep find ls", "warning warning"),
        ("hooks: {PreToolUse: [{matcher: Bash|Edit|Write}]}", "read grep find ls", "warning"),
        ("hooks: {PreToolUse: [{matcher: 'B.*'}]}", "", "warning"),
        ("hooks: {PostToolUse: [{matcher: Edit}]}", ALL, "warning"),
        ("thinking: ultra\nmodle: x", ALL, "error warning"),
    ],
)
def test_the_tools_that_a_file_leaves(header, tools, severities):
    kind, diagnostics = read(header)
    assert kind.tools == tuple(tools.split())
    assert [found.severity for found in diagnostics] == severities.split()


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("tools: Raed", "'Raed' (did you mean 'read'?)"),
        ("tools: Hammer", "'Hammer'"),
        ("tols: Read", "did you mean `tools`"),
        ("description: a: b\nTols: Read", "did you mean `tools`"),
        ("disalowedTools: Bash", "did you mean `disallowed_tools`"),
        ("blocked_tools: Bash", "limit tools with"),
        ("enable: false", "did you mean `enabled`"),
        ("tools: Read\nTools: Bash", "twice"),
        ("disallowedTools: Bash\ndisallowed_tools: Write", "twice"),
        ("disallowedTools: Bsah", "did you mean 'bash'"),
        ("disallowedTools: run_shell", "'run_shell'"),
        ("disallowedTools: {a: b}", "list of names"),
        ("tools: all except Bash", "cannot exclude"),
        ("tools: !Bash", "cannot exclude"),
        ("tools: no bash", "beside"),
        ("tools: Bash(git add, Write", "unmatched bracket"),
        ("permissionMode: paln", "'paln'"),
        ("enabled: flase", "'flase'"),
        ("isolation: worktre", "'worktre'"),
        ("max_turns: -1", "whole number"),
        ("locked: modle", "'modle'"),
        ("description: a\ntools Read", "not read as a field"),
        ("description: |\n  a\n  tools: Read", "not read as a field"),
        ("config:\n  tools:\n    - Read\n    - Grep", "not read as a field"),
        ("model:\n  enabled: false", "must be text"),
        ("description: a\n---\ntools: Read", "not read as a field"),
    ],
)
def test_a_restriction_that_cannot_be_read_refuses_the_file(header, cause):
    with pytest.raises(BadFile) as raised:
        read(header)
    assert cause in str(raised.value)
    assert raised.value.diagnostic.line >= 2


@pytest.mark.parametrize("start", ["", "# Title\n---\n", "--\n", "+++\n", "```yaml\n---\n"])
def test_fields_without_their_opening_fence_refuse_the_file(start):
    with pytest.raises(BadFile, match="very top"):
        load(f"{start}tools: Read\n---\nBody.\n")


def test_a_prompt_may_show_an_agent_file():
    kind, _ = load("---\n---\nWrite files like:\n```\n---\ntools: Read\n---\n```\n")
    assert kind.tools == ALL_TOOLS


@pytest.mark.parametrize("limit", ["tools: Read, Grep", "disallowedTools: Bash"])
@pytest.mark.parametrize("description", ["Looks", "Scout: looks"])
def test_no_single_slip_of_the_finger_gives_a_shell(limit, description):
    text = f"---\ndescription: {description}\n{limit}\n---\nBody.\n"
    for at in range(len(text)):
        head, tail = text[:at], text[at:]
        slips = [tail[1:], tail[1::-1] + tail[2:], *(extra + tail for extra in "x \n\t:-\"'[")]
        for slip in slips:
            with contextlib.suppress(BadFile):
                assert "bash" not in load(head + slip)[0].tools, head + slip


line = st.text().map(str.strip).filter(bool)
types = st.builds(
    AgentType,
    name=st.text("aé&/:#'\"-1", min_size=1),
    description=line,
    display_name=st.none() | line,
    color=st.none() | line,
    prompt=st.sampled_from(["", "One.\n\n---\nTwo."]),
    prompt_mode=...,
    tools=st.sets(st.sampled_from(ALL_TOOLS)).map(lambda s: tuple(t for t in ALL_TOOLS if t in s)),
    model=st.sampled_from([None, "a/b:7b", "null"]),
    thinking=...,
    max_turns=st.none() | st.integers(0, 1000),
    inherit_context=...,
    background=...,
    isolation=...,
    enabled=...,
    locked=st.frozensets(st.sampled_from(get_args(Lockable))),
    skills=st.booleans() | st.lists(line, min_size=1).map(tuple),
    memory=...,
)


@given(types | st.sampled_from(BUILTIN_TYPES))
def test_a_type_written_as_a_file_reads_back_the_same(kind):
    assert load(to_markdown(kind)) == (replace(kind, source="user", path="f.md"), [])
