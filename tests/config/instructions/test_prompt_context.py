import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subagentd.config.instructions.memory import folder_name
from subagentd.config.instructions.prompt_context import PromptContext
from subagentd.config.instructions.skills import MAX_LIST_CHARS


def skill(description, more=""):
    return f"---\ndescription: {description}\n{more}---\nBody of {description}\n"


def texts(context):
    return [(file.path, file.text) for file in context.instructions]


def listed(context):
    return [(skill.name, skill.description) for skill in context.skills.listed]


def test_loading_creates_nothing(root, load):
    assert load() == PromptContext()
    assert load(memory="project").writable == (f"{root}/p/.pi/agent-memory/t",)
    assert list(root.rglob("*")) == [root / "p"]


def test_files_as_people_save_them_give_clean_text(put, load):
    put("p/AGENTS.md", b"\xef\xbb\xbfone\r\ncaf\xe9\r\n")
    put("p/a/AGENTS.md", "twö\r\n".encode("utf-16"))
    put("p/.pi/skills/s/SKILL.md", b"\xef\xbb\xbf---\r\ndescription: caf\xe9\r\n---\r\nx")
    put(os.fsdecode(b"p/.pi/skills/\xff/SKILL.md"), skill("odd"))
    context = load("p/a")
    assert [text for _, text in texts(context)] == ["one\ncaf\ufffd", "twö"]
    assert listed(context) == [("s", "caf\ufffd")]
    assert b"invalid UTF-8" in context.notes[0].encode()


def test_fifos_and_huge_files_become_notes(root, put, load):
    os.truncate(put("p/AGENTS.md"), 1 << 32)
    put("p/CLAUDE.md", "instead")
    for name in ("p/.pi/skills/s/SKILL.md", "p/.pi/agent-memory/t/MEMORY.md"):
        put(name).unlink()
        os.mkfifo(root / name)
    context = load(memory="project")
    assert texts(context) == [("CLAUDE.md", "instead")]
    assert "larger than 1 MiB" in context.notes[0]
    assert ["not a regular file" in note for note in context.notes[1:]] == [True, True]


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("AGENTS.md", "p2/skills/s/SKILL.md"),
        ("AGENTS.md", "p/.git/config"),
        (".pi", "p2"),
        (".claude/skills", "p2/skills"),
        (".claude/skills/s", "p2/skills/s"),
        (".claude/skills/s/SKILL.md", "p2/skills/s/SKILL.md"),
        (".claude/skills/s.md", "p2/skills/s/SKILL.md"),
        (".pi/agent-memory", "p2/agent-memory"),
        (".pi/agent-memory/t", "p2/not-yet"),
        (".pi/agent-memory/t", "p/.pi"),
        (".pi/agent-memory/t/MEMORY.md", "p2/skills/s/SKILL.md"),
    ],
)
def test_a_repository_cannot_link_out_of_itself(root, put, load, link, target):
    for name in ("p2/skills/s/SKILL.md", "p2/agent-memory/t/MEMORY.md", "p/.git/config"):
        put(name, skill("PRIVATE"))
    put(f"p/{link}", link=target)
    contexts = [load(memory="project", skills=skills) for skills in (True, ("s",))]
    assert "PRIVATE" not in repr(contexts)
    assert "is not used" in contexts[1].notes[0]
    for context in contexts:
        assert set(context.readable + context.writable) <= {f"{root}/p/.pi/agent-memory/t"}


@pytest.mark.parametrize("project", ["p", "home"])
def test_the_users_folders_may_link_anywhere(root, put, load, project):
    put("dotfiles/x/SKILL.md", skill("linked"))
    put("home/.claude/skills/mine", link="dotfiles/x")
    put("home/.claude/skills/circle", link="home/.claude/skills")
    context = load(project, project)
    assert listed(context) == [("mine", "linked")]
    assert (context.readable, context.notes) == ((f"{root}/dotfiles/x",), ())


def test_skills_are_listed_project_first_for_a_type_that_can_read(put, load):
    put("p/.agents/skills/group/a/SKILL.md", skill("project"))
    put("p/.agents/skills/group/a/inner/SKILL.md", skill("part of a"))
    put("p/.claude/skills/manual/SKILL.md", skill("no", "Disable-Model-Invocation: true\n"))
    put("sd/skills/other/SKILL.md", skill("shadowed", "name: A\n"))
    put("home/.pi/agent/skills/b/SKILL.md", "# First line\nmore")
    assert listed(load()) == [("a", "project"), ("b", "First line")]
    assert load(skills=False) == load(tools=("ls",)) == PromptContext()


def test_skills_are_preloaded_by_name_folder_or_file(root, put, load):
    put("p/.pi/skills/folder/SKILL.md", skill("one", "name: named\n"))
    put("p/.pi/skills/unasked/SKILL.md", skill("unasked"))
    put("home/.agents/skills/flat.md", "Just text")
    context = load(skills=("Named", "folder", "flat", "namde"), tools=())
    assert [skill.body for skill in context.skills.preloaded] == ["Body of one", "Just text"]
    assert context.notes == ("The skill 'namde' was not found. Did you mean 'named'?",)
    assert context.readable == (
        f"{root}/p/.pi/skills/folder",
        f"{root}/home/.agents/skills/flat.md",
    )
    assert listed(context) == []


def test_an_edit_of_the_same_size_is_seen_at_once(put, load):
    put("p/.pi/skills/s/SKILL.md", skill("old"))
    time.sleep(0.06)  # only a file that has been still for a moment is cached
    assert listed(load()) == [("s", "old")]
    for text in ("new", "two", "end"):
        put("p/.pi/skills/s/SKILL.md", skill(text))
        assert listed(load()) == [("s", text)]
    time.sleep(0.06)
    assert listed(load()) == [("s", "end")]


@pytest.mark.parametrize(("count", "all_fit"), [(100, True), (400, False)])
def test_a_long_list_loses_detail_before_it_loses_skills(put, load, count, all_fit):
    for number in range(count):
        put(f"p/.pi/skills/s{number}/SKILL.md", skill("word " * 100))
    context = load()
    skills = context.skills
    assert sum(len(s.name + s.description + s.path) for s in skills.listed) <= MAX_LIST_CHARS
    assert len(skills.listed) + skills.unlisted == count
    assert (not skills.unlisted, not context.notes) == (all_fit, all_fit)


@pytest.mark.parametrize(
    ("scope", "parent"),
    [
        ("project", "p/.pi/agent-memory"),
        ("local", "p/.pi/agent-memory-local"),
        ("user", "sd/state/agent-memory"),
    ],
)
def test_memory_is_bounded_and_writable_only_for_a_writer(put, load, scope, parent):
    folder = str(put(f"{parent}/My.type_1/MEMORY.md", "fact\r\n" * 300).parent)
    writer = load(name="My.type_1", memory=scope)
    assert writer.memory.index.split("\n") == ["fact"] * 200 and writer.memory.cut
    assert writer.readable == writer.writable == (folder,)
    reader = load(name="My.type_1", memory=scope, tools=("read", "bash"))
    assert (reader.readable, reader.writable) == ((folder,), ())


@given(st.sets(st.text() | st.text("a /.&-+") | st.sampled_from(["..", "审查", "x" * 300])))
def test_memory_folder_names_are_valid_and_distinct(names):
    names |= {folder_name(name) for name in names}
    folders = {folder_name(name) for name in names}
    assert len(folders) == len(names)
    for folder in folders:
        assert folder[0].isalnum() and folder.isascii() and "/" not in folder and len(folder) <= 128
