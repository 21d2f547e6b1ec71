"""Which instruction files a prompt gets, what they import, and what they may not."""

import pytest

from subagentd.config.instructions.imports import imports_in
from subagentd.config.instructions.instruction_files import MAX_FILES, MAX_INSTRUCTION_CHARS
from subagentd.config.instructions.rule_files import split_rule

SECRET = "hunter2-Zq81x7Lm"


def texts(context):
    return [(file.path, file.text) for file in context.instructions]


def test_the_users_files_come_first_and_then_the_projects_from_the_root_down(root, put, load):
    names = [
        *("home/.claude/CLAUDE.md", "home/.claude/rules/a.md", "home/.pi/agent/AGENTS.md"),
        *("sd/AGENTS.md", "p/AGENTS.md", "p/CLAUDE.md", "p/.claude/CLAUDE.md"),
        *("p/.claude/rules/z.md", "p/.claude/rules/deep/a.md", "p/CLAUDE.local.md"),
        "p/a/CLAUDE.md",
    ]
    for name in (*names, "AGENTS.md", "p/b/AGENTS.md", "p/.claude/rules/notes.txt"):
        put(name, name)
    context = load("p/a")
    assert [text for _, text in texts(context)] == names
    assert [path for path, _ in texts(context)][2:5] == [
        "~/.pi/agent/AGENTS.md",
        f"{root}/sd/AGENTS.md",
        "AGENTS.md",
    ]
    assert context.notes == ()


def test_claude_codes_folder_can_be_moved(root, put, load):
    put("home/.claude/CLAUDE.md", "usual")
    put("home/work/CLAUDE.md", "moved")
    assert texts(load(env={"CLAUDE_CONFIG_DIR": "~/work"})) == [("~/work/CLAUDE.md", "moved")]


def test_an_override_takes_the_place_of_its_folders_shared_files(put, load):
    for name in ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", "CLAUDE.local.md"):
        put(f"p/{name}", name)
    assert [path for path, _ in texts(load())] == ["AGENTS.override.md", "CLAUDE.local.md"]


def test_a_text_comes_once_however_it_is_reached(put, load):
    put("p/AGENTS.md", "top")
    put("p/CLAUDE.md", "top\r\n")
    put("p/a/CLAUDE.md", link="p/AGENTS.md")
    put("p/a/b/CLAUDE.md", "@../../AGENTS.md\n")
    put("p/a/b/c/AGENTS.md", "\n")
    put("p/a/b/c/CLAUDE.md", "@rules.md")
    put("p/a/b/c/rules.md", "near")
    assert texts(load("p/a/b/c")) == [("AGENTS.md", "top"), ("a/b/c/rules.md", "near")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See @README and @package.json, then @docs/a.md.", "README package.json docs/a.md"),
        ("- (@a.md) **@b.md** @c.md#usage [@d.md](d.md)", "a.md b.md c.md d.md"),
        ("`x` @pkg/__init__.py @~/a.md @/b.md", "pkg/__init__.py ~/a.md /b.md"),
        ("me@a.md, react@18 and '@b.md' or \"@c.md\"", ""),
        ("`@a.md` ``x ` @b.md`` `one\n@c.md` @d.md", "d.md"),
        ("````\n```\n@a.md\n```\n````\n~~~\n@b.md\n~~~\n@c.md", "c.md"),
        ("1. Do:\n   ```\n   @a.md\n   ```\n    - @b.md\n\nCode:\n\n    @c.md", "b.md"),
        ("<!--\n@a.md\n\n@b.md\n-->\nx <!-- @c.md -->", ""),
        ("<important>\nRead @a.md, not ` @b.md`\n</important>", "a.md"),
    ],
)
def test_imports_are_found_in_prose_only(text, expected):
    assert imports_in(text) == tuple(expected.split())


def test_an_import_follows_its_importer_and_starts_beside_it(root, put, load):
    text = rf"Ask @alice about @types/node and @docs. See @docs/My\ Style.md and @{root}/p/b.json"
    put("p/CLAUDE.md", text)
    put("p/docs/My Style.md", "Style: @more.md @../CLAUDE.md @gone.md @logo.png")
    put("p/docs/more.md", "More")
    put("p/docs/logo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    put("p/b.json", '{"see": " @c.md "}')
    put("p/c.md", "Code imports nothing")
    context = load()
    assert [path for path, _ in texts(context)] == [
        *("CLAUDE.md", "docs/My Style.md", "docs/more.md", "b.json")
    ]
    assert texts(context)[0][1] == text
    missing, binary = context.notes
    assert "imports @gone.md, which is no file" in missing and "logo.png: is not text" in binary


def test_imports_go_five_deep_by_the_shortest_way(put, load):
    put("p/AGENTS.md", "0 @1.md")
    for n in range(1, 7):
        put(f"p/{n}.md", f"{n} @{n + 1}.md" if n < 6 else "6")
    assert [text[0] for _, text in texts(load())] == list("012345")
    assert "6.md: is left out" in load().notes[0]
    put("p/CLAUDE.md", "@5.md")
    assert [text[0] for _, text in texts(load())] == list("0123456")


def test_only_so_many_files_are_read(put, load):
    for n in range(MAX_FILES + 1):
        put(f"p/.claude/rules/{n:03}.md", f"rule {n}")
    context = load()
    assert len(context.instructions) == MAX_FILES and "is left out" in context.notes[0]


def test_imports_are_cut_first_and_the_nearest_file_last(put, load):
    put("p/AGENTS.md", "x" * 2 * MAX_INSTRUCTION_CHARS)
    put("p/a/AGENTS.md", "near @big.md")
    put("p/a/big.md", "y" * MAX_INSTRUCTION_CHARS)
    context = load("p/a")
    (_, top), (_, near), (_, big) = texts(context)
    assert near == "near @big.md" and big.strip() == "[Cut here. The rest is in a/big.md]"
    assert "[Cut here." in top and len(top) < MAX_INSTRUCTION_CHARS + 100
    assert ["is cut" in note for note in context.notes] == [True, True]


@pytest.mark.parametrize(
    "header",
    [
        'paths:\n  - "**/*.{ts,tsx}"\n  - lib/**',
        "paths:\n  - **/*.{ts,tsx}  # unquoted\n  - lib/**",
        "paths: **/*.{ts,tsx}, lib/**",
        'description: x\nPaths: ["**/*.{ts,tsx}", "lib/**"]',
        "paths: [**/*.{ts,tsx}, 'lib/**']",
    ],
)
def test_a_rules_paths_are_read_as_people_write_them(header):
    assert split_rule(f"---\n{header}\n---\nBody", "r.md") == (("**/*.{ts,tsx}", "lib/**"), "Body")


def test_a_rule_with_paths_waits_and_one_with_a_fault_does_not(root, put, load):
    put("home/.claude/rules/mine.md", "---\npaths: '*.py'\n---\nMine")
    put("p/.claude/rules/a.md", "---\npaths: src/**\n---\nScoped")
    put("p/.claude/rules/b.md", "---\ndescription: d\npaths:\n---\nAlways")
    put("p/.claude/rules/c.md", "---\npaths: src/**\nUnclosed")
    put("p/.claude/rules/circle", link="p/.claude/rules")
    context = load()
    assert [text for _, text in texts(context)] == ["Always", "---\npaths: src/**\nUnclosed"]
    assert [(rule.folder, rule.patterns) for rule in context.scoped_rules] == [
        (f"{root}/p", ("*.py",)),
        (f"{root}/p", ("src/**",)),
    ]
    [note] = context.notes
    assert "never closed" in note


@pytest.mark.parametrize(
    "written",
    [
        "../out.md",
        "{root}/out.md",
        "~/notes.md",
        "link.md",
        ".git/config",
        "private/a.md",
        "via.md",
    ],
)
def test_a_project_cannot_import_what_its_agent_could_not_read(root, put, load, written):
    for name in ("out.md", "home/notes.md", "p/.git/config", "p/private/a.md"):
        put(name, "PRIVATE")
    put("p/link.md", link="out.md")
    put("p/via.md", link="p/private/a.md")
    put("p/CLAUDE.md", f"See @{written.format(root=root)}")
    context = load(denied=["./private/**"])
    assert "PRIVATE" not in repr(context) and "is not used" in context.notes[0]


def test_a_project_cannot_link_its_rules_out_of_itself(put, load):
    put("out/a.md", "PRIVATE")
    put("p/.claude/rules/shared", link="out")
    put("p/.claude/rules/a.md", link="out/a.md")
    context = load()
    assert texts(context) == [] and ["leads outside" in n for n in context.notes] == [True, True]


def test_what_is_hidden_stays_so_in_a_project_that_holds_it(put, load):
    put("home/.aws/config", "PRIVATE")
    put("home/.password-store/AGENTS.md", "PRIVATE")
    put("home/AGENTS.md", "See @.aws/config @.password-store/AGENTS.md")
    put("home/CLAUDE.md", link="home/.aws/config")
    context = load("home", "home")
    assert "PRIVATE" not in repr(context)
    assert ["is hidden" in note for note in context.notes] == [True] * 3


def test_a_user_imports_from_their_home_but_no_credentials(root, put, load):
    private = ["home/.ssh/config", "home/.pi/agent/auth.json", "home/work/.credentials.json"]
    private += ["home/app/.env", "sd/models.json", "sd/state/notes.md", "home/denied.md"]
    private += ["home/work/.claude.json"]
    for name in private:
        put(name, "PRIVATE")
    put("home/notes/style.md", "Style")
    put("sd/more.md", "More")
    put("home/key.md", link="home/.ssh/config")
    imports = " ".join(f"@{root}/{name}" for name in (*private, "home/key.md"))
    put("sd/AGENTS.md", f"@~/notes/style.md @more.md {imports}")
    context = load(denied=["~/denied.md"])
    assert [text for _, text in texts(context)] == ["Style", "More"]
    assert len(context.notes) == len(private) + 1


def test_a_projects_file_gains_nothing_from_a_users_import_of_it(root, put, load):
    put("home/diary.md", "PRIVATE")
    put("p/notes.md", "Notes @~/diary.md")
    put("p/link.md", link="home/diary.md")
    put("p/folder", link="home")
    put("sd/AGENTS.md", "@../p/notes.md @../p/link.md @../p/folder/diary.md")
    put("home/.claude/CLAUDE.md", link="p/notes.md")
    assert [text for _, text in texts(load())] == ["Notes @~/diary.md"]


def test_secrets_are_masked_in_an_import_and_before_a_cut(put, load):
    put("p/.env", f"DB_PASSWORD={SECRET}")
    put("p/build/.env", "API_TOKEN=tok-93jfKq02mZ")
    put("p/CLAUDE.md", "See @build/.env")
    assert "API_TOKEN=<hidden:" in texts(load())[1][1]
    put("p/CLAUDE.md", "x " * (MAX_INSTRUCTION_CHARS // 2 - 5) + SECRET)
    assert SECRET[:8] not in repr(load())


def test_a_link_that_appears_after_the_check_is_not_followed(root, put, load, monkeypatch):
    put("out.md", "PRIVATE")
    file = put("p/AGENTS.md", "fine")

    def swap(*_, **__):
        file.unlink()
        file.symlink_to(root / "out.md")

    monkeypatch.setattr("subagentd.policy.instruction_guard.InstructionGuard.check", swap)
    assert texts(load()) == []
