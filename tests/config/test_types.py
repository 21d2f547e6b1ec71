"""The registry, over real folders."""

import asyncio
import os

import pytest

from subagent_protocol.errors import RpcError
from subagent_protocol.places import Places
from subagentd.config.agent_types import scan as type_files
from subagentd.config.agent_types.registry import AgentTypeRegistry
from tests.support.repo import write_files

BUILTIN = {"general-purpose", "Explore", "Plan"}


def agent(*fields):
    return "---\n{}\n---\nBody.\n".format("\n".join(fields))


@pytest.fixture
def user(root):
    env = {"HOME": str(root / "home"), "SUBAGENTD_HOME": str(root / "sd")}
    return AgentTypeRegistry.for_user(Places.from_env(env))


@pytest.fixture
def project(root, user):
    return user.for_project(str(root / "p"))


@pytest.fixture
def folder(root):
    (root / "p/.pi/agents").mkdir(parents=True)
    return root / "p/.pi/agents"


@pytest.fixture
def save(folder, user, project):
    async def save(files, where=folder):
        write_files(where, files)
        await user.reload()
        return await project.reload()

    return save


def names(registry):
    return {kind.name for kind in registry.listing().types} - BUILTIN


def faults(registry):
    return [str(found) for found in registry.listing().diagnostics]


def tools(registry, name):
    return registry.resolve(name, None)[0].tools


def refusal(registry, name, fallback="general-purpose"):
    with pytest.raises(RpcError) as raised:
        registry.resolve(name, fallback)
    return raised.value.message


async def test_the_first_folder_that_has_a_name_wins(root, save, project):
    order = ["p/.pi", "p/.agents", "p/.claude", "sd", "home/.pi/agent", "home/.claude"]
    await save({f"{place}/agents/plan.md": agent("tools: ls") for place in order}, root)
    for place in order:
        path = root / place / "agents/plan.md"
        assert project.resolve("PLAN", None)[0].path == str(path)
        path.unlink()
        await save({})
    assert project.resolve("plan", None)[0].source == "builtin"


async def test_a_reload_says_what_differs(save, project, folder, root):
    assert (await save({"a.md": agent(), "b.md": agent(), "c.md": agent()})).added == [*"abc"]
    assert await project.reload() is None
    (folder / "a.md").unlink()
    changes = await save({"b.md": agent("tools: ls"), "c.md": agent("tols: ls")})
    assert (changes.added, changes.changed, changes.removed) == ([], ["b"], ["a", "c"])
    assert ([found.line for found in changes.broken], changes.cwd) == ([2], str(root / "p"))
    assert (await save({"d.md": agent()})).broken == []


async def test_concurrent_reloads_report_a_change_once(project, folder):
    write_files(folder, {"a.md": agent()})
    results = await asyncio.gather(*(project.reload() for _ in range(5)))
    assert [changes.added for changes in results if changes] == [["a"]]


async def test_saves_of_one_size_in_quick_succession_are_all_seen(save, project):
    for tool in ("read", "grep") * 10:
        await save({"a.md": agent(f"tools: {tool}")})
        assert tools(project, "a") == (tool,)


async def test_one_broken_file_leaves_the_others(save, project, folder):
    await save({f"a{n}.md": agent() for n in range(19)} | {"bad.md": agent("", "tools: [read")})
    [fault] = faults(project)
    assert (len(names(project)), fault.startswith(f"{folder}/bad.md:3: ")) == (19, True)


async def test_no_moment_of_a_save_widens_a_type(save, project, root):
    text = agent("name: general-purpose", "description: d", "tools: read")
    await save({"mine.md": text})
    for length in range(text.rindex("---") + 3):
        await save({"mine.md": text[:length]})
        assert "mine.md" in refusal(project, "general-purpose")
    await save({"mine.md": text})
    assert (tools(project, "general-purpose"), faults(project)) == (("read",), [])


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("explore.md", ""),
        ("explore.md", "---\nname: Exp"),
        ("x.md", agent("name: Explore", "tols: read")),
        ("x.md", agent("name: Explore").encode() + b"\xff"),
        pytest.param("x.md", agent("name: Explore") + "x" * (1 << 20), id="huge"),
    ],
)
async def test_a_file_that_was_never_good_still_hides_the_type_below(save, project, file, content):
    await save({file: content})
    assert file in refusal(project, "Explore")


async def test_documents_beside_the_agents_make_no_noise(save, project, folder, root):
    write_files(root, {"secret": "private"})
    (folder / "link.md").symlink_to(root / "secret")
    documents = {"README.md": b"caf\xe9\ntools: read", "a/readme.md": agent("title: x")}
    others = {"a/notes.md": "Notes.", ".#x.md": "", "x.md~": "", "CHANGELOG.md": ""}
    others |= dict.fromkeys(("SECURITY.md", "CODE_OF_CONDUCT.md", "LICENCE.md"), "# A policy")
    others["security.md"] = "Audit the code."
    await save(documents | others | {"bare.MD": "A prompt.", "readme-writer.md": agent("name: rw")})
    assert (names(project), faults(project)) == ({"bare", "rw", "security"}, [])


async def test_only_an_unknown_name_falls_back(save, project):
    await save({"reviewer.md": agent(), "off.md": agent("enabled: false")})
    assert "Did you mean 'reviewer'?" in refusal(project, "reveiwer", None)
    assert "Did you mean 'reviewer'?" in refusal(project, "reveiwer", "none")
    assert "'gone', the fallbackSubagent" in refusal(project, "reveiwer", "gone")
    assert "disabled" in refusal(project, "off")
    assert "disabled" in refusal(project, "reveiwer", "off")
    kind, note = project.resolve("reveiwer", "plan")
    assert (kind.name, "reveiwer" in note) == ("Plan", True)


async def test_a_typo_at_either_end_is_recognised_among_many_names(save, project):
    await save({f"{start}{n}.md": agent() for start in "agz" for n in range(50)})
    await save({"reviewer.md": agent()})
    for typo in ("beviewer", "reviewe5"):
        assert "'reviewer'" in refusal(project, typo, None)


async def test_duplicates_resolve_by_depth_then_name_and_are_reported(save, project, folder):
    await save({path: agent("name: Same") for path in ("a/a.md", "c.md", "b.md")})
    (folder / "d.md").symlink_to("b.md")
    await save({})
    assert project.resolve("same", None)[0].path == str(folder / "b.md")
    assert [fault.split(":")[0] for fault in faults(project)] == [
        str(folder / path) for path in ("c.md", "a/a.md")
    ]


async def test_odd_names_and_repeated_file_names_shadow_nothing(save, project):
    odd = ["R&D lead", "ui/ux", "ui-ux", "../up"]
    await save({f"{n}/agent.md": agent(f"name: {name}") for n, name in enumerate(odd)})
    assert (names(project), faults(project)) == (set(odd), [])
    await save({"api/tester.md": agent(), "web/tester.md": agent()})
    assert names(project) == {*odd, "tester", "web/tester"}


async def test_an_untrusted_project_cannot_widen_a_name(save, project, root):
    own = {"off.md": agent("enabled: false"), "apart.md": agent("isolation: worktree")}
    await save(own | {"bad.md": agent("tols: ls")}, root / "sd/agents")
    await save({name: agent() for name in ("explore.md", "new.md", "bad.md", *own)})
    assert tools(project, "explore") == ("read", "bash", "grep", "find", "ls")
    assert "cannot add edit, write" in "".join(faults(project))
    assert "disabled" in refusal(project, "off")
    assert "sd/agents/bad.md" in refusal(project, "bad")
    assert project.resolve("apart", None)[0].isolation == "worktree"
    assert "write" in tools(project, "new")
    project.granted = frozenset(project.requests)
    assert set((await project.reload()).changed) == {"explore", "off", "apart"}
    assert "write" in tools(project, "explore")


async def test_links_loops_and_odd_files_end_the_scan_nowhere(save, project, folder, root):
    write_files(root, {"far/one.md": agent(), "two.md": agent()})
    links = {"far": root / "far", "two.md": root / "two.md", "loop": ".", "self.md": "self.md"}
    for name, target in (links | {"gone.md": "nothing"}).items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe.md")
    await save({"d/" * 20 + "deep.md": agent(), os.fsdecode(b"\xff.md"): agent()})
    assert names(project) == {"one", "two", "\ufffd"}
    causes = ["nested more than", "does not exist", "not a regular file", "cannot be read"]
    assert all(cause in fault for cause, fault in zip(causes, faults(project), strict=True))
    folders, files = project.watched
    assert {str(folder / "far"), str(root / "p/.claude/agents")} <= folders
    assert files == {str(folder / name) for name in ("two.md", "self.md", "gone.md")}


async def test_a_scan_that_hits_its_limit_says_so_and_frees_no_name(save, project, folder):
    await save({"z/z/explore.md": agent("tools: ls")})
    for number in range(type_files.MAX_FOLDERS):
        (folder / str(number)).mkdir()
    await save({})
    assert "5,000 folders" in refusal(project, "explore")
