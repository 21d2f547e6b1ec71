"""Files edited by hand, seen by the running daemon with no request to prompt it."""

import asyncio
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from subagent_protocol.places import Places
from subagentd.config.projects import Projects
from subagentd.config.settings.manager import SettingsManager
from subagentd.store.database import Database
from subagentd.store.trust import TrustStore
from tests.support.model import HANG, call, offered, steps
from tests.support.repo import write_files


def agent_file(tools="read", body="Be brief."):
    return f"---\ndescription: d\ntools: {tools}\n---\n{body}\n"


def save_by_rename(path, text):
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").replace(path)


@pytest.fixture
async def changes(rpc, repo):
    """`await changes(added="x")` waits for the next event that says so."""
    await rpc.call("events.subscribe", cwd=str(repo))
    read = 0

    async def next_change(**expected):
        nonlocal read
        [(field, name)] = expected.items()
        while True:
            read += 1
            data = (await rpc.event("types_changed", count=read))["data"]
            if name in json.dumps(data[field]):
                return data

    return next_change


async def test_a_folder_made_after_start_removed_and_made_again_is_followed(changes, repo):
    for _ in range(3):
        write_files(repo, {".claude/agents/deep/er/scout.md": agent_file()})
        assert (await changes(added="scout"))["cwd"] == str(repo)
        (repo / ".claude/agents/deep/er/scout.md").write_text(agent_file("ls"))
        await changes(changed="scout")
        shutil.rmtree(repo / ".claude")
        await changes(removed="scout")


async def test_a_folder_replaced_at_a_stroke_is_still_watched(changes, repo):
    for name in ("one", "two", "three"):
        shutil.rmtree(repo / ".pi/agents", ignore_errors=True)
        write_files(repo, {f".pi/agents/{name}.md": agent_file()})
        await changes(added=name)
    (repo / ".pi/agents/three.md").write_text(agent_file("ls"))
    await changes(changed="three")
    (repo / ".pi").rename(repo / "elsewhere")
    await changes(removed="three")


async def test_saves_by_rename_are_seen_each_time(changes, repo):
    write_files(repo, {".pi/agents/scout.md": agent_file()})
    await changes(added="scout")
    for tools in ("ls", "grep", "find"):
        save_by_rename(repo / ".pi/agents/scout.md", agent_file(tools))
        await changes(changed="scout")


async def test_the_targets_of_links_are_watched(changes, daemon, root):
    write_files(root, {"dotfiles/agents/inside.md": agent_file(), "lone/it.md": agent_file()})
    (daemon.home / "agents").symlink_to(root / "dotfiles/agents")
    await changes(added="inside")
    (root / "dotfiles/agents/linked.md").symlink_to("../../lone/it.md")
    await changes(added="linked")
    save_by_rename(root / "lone/it.md", agent_file("ls"))
    await changes(changed="linked")


async def test_a_broken_save_is_announced_and_widens_nothing(changes, rpc, repo, model):
    write_files(repo, {".pi/agents/scout.md": agent_file()})
    await changes(added="scout")
    (repo / ".pi/agents/scout.md").write_text("---\ntools: [read\n")
    await changes(broken="scout.md")
    listed = (await rpc.call("types.list", cwd=str(repo)))["types"]
    assert {tool for t in listed if t["name"] == "scout" for tool in t["tools"]} <= {"read"}


async def test_a_name_that_is_not_utf8_does_not_end_the_watching(changes, repo):
    write_files(repo, {".pi/agents/one.md": agent_file()})
    await changes(added="one")
    write_files(repo, {os.fsdecode(b".pi/agents/\xff/x"): "", os.fsdecode(b"\xfe"): ""})
    write_files(repo, {".pi/agents/two.md": agent_file()})
    await changes(added="two")


async def test_a_type_can_be_spawned_the_moment_it_is_saved(rpc, repo):
    await rpc.run("opens the project")
    write_files(repo, {".pi/agents/new.md": agent_file()})
    assert (await rpc.run("hi", type="NEW"))["type"] == "new"


async def test_an_agent_keeps_the_definition_it_began_with(changes, rpc, repo, model):
    write_files(repo, {".pi/agents/scout.md": agent_file("ls", "The old prompt.")})
    await changes(added="scout")
    await rpc.call("queue.pause")
    agent = await rpc.spawn(steps(call("ls")), type="scout")
    (repo / ".pi/agents/scout.md").write_text(agent_file("bash", "The new prompt."))
    await changes(changed="scout")
    await rpc.call("queue.resume")
    await rpc.wait(agent)
    await rpc.run("hi", type="scout")
    seen = [(r["tools"][0]["function"]["name"], "old prompt" in str(r)) for r in model.requests]
    assert seen == [("ls", True), ("ls", True), ("bash", False)]


@pytest.mark.parametrize("level", ["user", "project"])
async def test_a_hand_edit_of_the_limit_drains_the_queue(daemon, rpc, repo, level):
    cwd, path = None, daemon.home / "subagents.json"
    if level == "project":
        cwd, path = str(repo), repo / ".pi/subagents.json"
    await rpc.call("settings.set", key="maxConcurrent", value=1, cwd=cwd)
    _, queued = [await rpc.spawn(steps(HANG)) for _ in range(2)]
    await rpc.call("events.subscribe")
    save_by_rename(path, '{"maxConcurrent": ')
    assert (await rpc.event("settings_loaded"))["data"]["diagnostics"][0]["line"] == 1
    assert (await rpc.get(queued))["status"] == "queued"
    save_by_rename(path, '{"maxConcurrent": 2}')
    await rpc.event("started", queued)
    changed = (await rpc.event("settings_changed"))["data"]
    assert (changed["changed"], changed["cwd"]) == (["maxConcurrent"], cwd)
    assert len(rpc.seen("settings_changed")) == 1


async def test_an_edit_of_the_models_takes_effect(daemon, rpc, model):
    await rpc.call("events.subscribe")
    daemon.write_config("models.json", model.config(models=[{"id": "newer"}]))
    daemon.write_config("subagents.json", {"graceTurns": 2})
    await rpc.event("settings_changed")
    assert (await rpc.run("hi"))["model"] == "mock/newer"


async def test_a_project_is_let_go_once_nothing_uses_it(env, repo):
    places, users, asked = Places.from_env(env), {str(repo)}, asyncio.Queue()

    def in_use(root):
        asked.put_nowait(root in users)
        return root in users

    async def nothing():
        pass

    trust = TrustStore(database := Database(repo.parent / "db"))
    settings = SettingsManager(places, trust, lambda *_: None, lambda: None)
    projects = Projects(
        places, settings, trust, lambda *_: None, nothing, in_use, idle_seconds=0.01
    )
    await projects.start()
    first = await projects.open(str(repo))
    await asked.get()
    assert await projects.at(str(repo)) is first
    users.clear()
    while await asked.get():
        pass
    assert await projects.at(str(repo)) is not first
    await projects.close()
    await database.close()


async def test_a_spawn_right_after_a_narrowing_save_gets_the_narrow_type(rpc, repo, model):
    for name, tools in [("a", "all"), ("a", "read"), ("a", "all"), ("general-purpose", "ls")]:
        write_files(repo, {f".pi/agents/{name}.md": agent_file(tools)})
        await rpc.run("hi", type=name)
    assert [len(offered(request)) for request in model.requests] == [7, 1, 7, 1]


async def test_a_monstrous_link_does_not_end_the_watching(changes, repo):
    write_files(repo, {".pi/agents/one.md": agent_file()})
    (repo / ".pi/agents/b.md").symlink_to("x/" * 1200 + "y")
    await changes(added="one")
    write_files(repo, {".pi/agents/two.md": agent_file()})
    await changes(added="two")


async def test_a_project_made_anew_after_its_parent_moved_is_watched_again(rpc, root):
    project = root / "up/project"
    write_files(project, {".pi/agents/a.md": agent_file("all")})
    await rpc.call("events.subscribe", cwd=str(project))
    await rpc.run("hi", cwd=str(project), type="a")
    (root / "up").rename(root / "old")
    write_files(project, {".pi/agents/a.md": agent_file("read")})
    await rpc.run("hi", cwd=str(project), type="a")
    write_files(project, {".pi/agents/b.md": agent_file()})
    count = 1  # the watcher may also have seen the moment without `a`
    while (added := (await rpc.event("types_changed", count=count))["data"]["added"]) in (
        [],
        ["a"],
    ):
        count += 1
    assert added == ["b"]


@pytest.mark.parametrize("slip", ["", '{"maxConcurent": 1}', '{"maxConcurrent": "1o"}'])
async def test_a_slip_in_the_settings_lifts_no_limit(daemon, rpc, slip):
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    (daemon.home / "subagents.json").write_text(slip)
    assert (await rpc.call("settings.get"))["maxConcurrent"] == 1
    (daemon.home / "subagents.json").write_text("{}")
    assert (await rpc.call("settings.get"))["maxConcurrent"] == 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_an_idle_daemon_wakes_seldom_and_still_sees_a_save(daemon, changes, repo):
    def wakings():
        threads = Path(f"/proc/{daemon.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[2]) for thread in threads)

    for _ in range(20):
        before = wakings()
        await asyncio.sleep(0.5)
        if wakings() - before <= 5:
            break
    else:
        pytest.fail("the daemon never came to rest")
    write_files(repo, {".claude/agents/late.md": agent_file()})
    await changes(added="late")
