"""`/NAME arguments`: where the files are, how they are filled in, and what is not honoured."""

import pytest

from subagent_protocol.errors import RpcError
from subagent_protocol.places import Places
from subagent_protocol.saved_prompts import filled_in
from subagentd.config.saved_prompts.arguments import substituted
from subagentd.config.saved_prompts.finder import PromptFinder
from tests.support.model import contents
from tests.support.repo import write_files


@pytest.mark.parametrize(
    ("dialect", "body", "typed", "expected"),
    [
        ("claude", "<$ARGUMENTS> $0|$ARGUMENTS[1]", '"a b" c', '<"a b" c> a b|c'),
        ("claude", "$issue on $branch, $HOME", "7", "7 on , $HOME"),
        (
            "claude",
            r"$0 costs $5 or \$0 in ${CLAUDE_PROJECT_DIR}",
            "tea",
            "tea costs $5 or $0 in /p",
        ),
        ("claude", "Review.", "a.py", "Review.\n\nARGUMENTS: a.py"),
        ("claude", "$0 $1", r"$1 \1$ARGUMENTS", r"$1 \1$ARGUMENTS"),
        ("pi", "$1|$2|$3|$@|$ARGUMENTS", "'a b' c", "a b|c||a b c|a b c"),
        ("pi", "${@:2}|${@:1:2}|${4:-none}|${1:-none}", "a b c", "b c|a b|none|a"),
        ("pi", "$1|$3", "don't and won't", "don't|won't"),
    ],
)
def test_arguments_are_filled_in_once_and_stay_text(dialect, body, typed, expected):
    assert substituted(body, typed, dialect, ("issue", "branch"), "/p") == expected


def test_an_expansion_is_bounded():
    with pytest.raises(ValueError, match="would be over"):
        substituted("$ARGUMENTS " * 100, "x" * 200_000, "claude")


def test_an_item_cannot_name_a_saved_prompt():
    assert (filled_in("{}", "/deploy"), filled_in("/fix {}", "/fix a")) == (" /deploy", "/fix a")


@pytest.fixture
def finder(root):
    return PromptFinder(Places.from_env({"HOME": str(root), "SUBAGENTD_HOME": str(root / "sd")}))


@pytest.fixture
def find(finder, root):
    return lambda name: finder.find(name, str(root / "p"))


def test_a_projects_prompt_wins_and_a_subfolder_is_part_of_a_name(find, root):
    ours = {f"p/.claude/commands/{n}.md": n for n in ("a", "web/b", "web/c", "api/c")}
    write_files(root, ours | {".claude/commands/a.md": "user's", ".pi/agent/prompts/d.md": "d"})
    bodies = [find(name).body for name in ("A", "b", "web:b", "api:c", "d")]
    assert bodies == ["a", "web/b", "web/b", "api/c", "d"]
    with pytest.raises(RpcError, match="/api:c, /web:c"):
        find("c")


def test_a_path_stays_a_prompt_and_a_typo_gets_a_suggestion(find, root):
    write_files(root, {"p/.pi/prompts/review.md": "Review.", "p/src/a": ""})
    assert [find(name) for name in ("tmp", "tmp:", "src", "index.html")] == [None] * 4
    with pytest.raises(RpcError, match="Did you mean '/review'"):
        find("reveiw")
    with pytest.raises(RpcError, match="no saved prompt"):
        find("health")


async def test_a_sentence_that_starts_with_a_route_is_sent_with_a_note(rpc):
    record = await rpc.run("/health returns 500")
    assert record["status"] == "completed" and "sent as text" in record["notes"][0]


def test_what_cannot_be_honoured_is_noted_or_refused(finder, find, root):
    header = "---\r\nallowed-tools: Bash(git:*)\r\nargument-hint: [a] [b]\r\n---\r\n"
    files = {"noted.md": f"\ufeff{header}Diff: !`git diff` of @src/a.py for $1", "empty.md": "\n"}
    files["guarded.md"] = "---\ndisallowed-tools: Bash\n---\nGo."
    write_files(folder := root / "p/.claude/commands", files)
    write_files(root, {"p/.env": "KEY=1", "outside.md": "Private."})
    (folder / "env.md").symlink_to(root / "p/.env")
    (folder / "out.md").symlink_to(root / "outside.md")
    listed = finder.listing(str(root / "p"))
    [noted] = listed.prompts
    assert (noted.argument_hint, len(noted.notes), len(listed.diagnostics)) == ("[a] [b]", 4, 4)
    assert "have not been run" in find("noted").body
    with pytest.raises(RpcError, match=r"guarded\.md:2"):
        find("guarded")


async def test_the_daemon_expands_a_prompt_with_its_options(rpc, daemon, repo, model):
    header = "---\nagent: Explore\neffort: high\ndisable-model-invocation: true\n---\n"
    files = {"look.md": header + "Look at $0.", "mine.md": "---\nagent: mine\n---\nGo."}
    write_files(repo / ".claude/commands", files)
    write_files(daemon.home, {"agents/mine.md": "---\nnetwork: true\n---\nWork."})
    record = await rpc.run("/look 'a b'")
    assert (record["type"], record["description"]) == ("Explore", "/look 'a b'")
    assert model.requests[0]["reasoning_effort"] == "high"
    await rpc.call("agents.resume", id=record["id"], prompt="/look\nc")
    await rpc.wait(record["id"])
    assert contents(model.requests[1]) == ["Look at a b.", "DONE", "Look at c."]
    for text in ("/no/such/file is missing", " /look"):
        assert (await rpc.transcript((await rpc.run(text))["id"]))[0]["content"] == text

    here = {"cwd": str(repo)}
    by_model = await rpc.refused("agents.spawn", prompt="/look a", caller="model", **here)
    assert "not for a model" in by_model.message
    assert "your type mine" in (await rpc.refused("agents.spawn", prompt="/mine", **here)).message
    assert (await rpc.run("/mine", type="mine"))["status"] == "completed"
    listed = await rpc.call("prompts.list", **here)
    assert [each["name"] for each in listed["prompts"]] == ["look", "mine"]


async def test_a_link_makes_no_prompt_or_type_of_a_denied_file(rpc, repo, model):
    files = {
        "private/x.md": "---\ndescription: CANARY\n---\nCANARY",
        ".claude/settings.json": '{"permissions": {"deny": ["Read(./private/**)"]}}',
        ".claude/agents/lead.md": "---\nallowedSubagents: '*'\n---\nLead.",
    }
    write_files(repo, files)
    (repo / ".claude/commands").mkdir()
    for link in ("commands/p.md", "agents/linked.md"):
        (repo / ".claude" / link).symlink_to(repo / "private/x.md")
    record = await rpc.run("Go.", type="lead")
    assert "Read(./private/**)" in str(record["notes"])
    for refusal in (
        await rpc.refused("agents.spawn", prompt="/p", cwd=str(repo)),
        await rpc.refused("agents.spawn", prompt="Go.", type="linked", cwd=str(repo)),
        await rpc.refused("agents.resume", prompt="/p", id=record["id"]),
    ):
        assert "Read(./private/**)" in refusal.message
    assert "CANARY" not in str(model.requests)
