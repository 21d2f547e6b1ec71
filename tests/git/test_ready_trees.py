"""An agent at work with what its tree was given."""

import os
import venv

import psutil
import pytest

from tests.git.support import commit, files_on, install
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files
from tests.workspace.fixtures import sh, use
from tests.workspace.stand_ins import use_bubblewrap

TREE = {"isolation": "worktree"}


def bash(command, **more):
    return call("bash", command=command, **more)


def write(path, content="new\n"):
    return call("write", path=path, content=content)


@pytest.fixture(autouse=True)
def project(repo):
    require("bwrap", "needs bubblewrap")
    commit(repo, {".gitignore": "node_modules\nbuild\n", "src/a": "source\n"})
    install(repo / "node_modules")
    write_files(repo, {"node_modules/left/index.js": "original\n", "node_modules/gone/a": ""})


async def results(rpc, agent):
    return [message["content"] for message in await rpc.tool_results(agent)]


async def outputs(rpc, *calls, **options):
    record = await rpc.run(steps(*calls), **TREE, **options)
    assert record["status"] == "completed", record
    return record, await results(rpc, record["id"])


async def paused(rpc, before, after, **options):
    await rpc.call("events.subscribe", events=["question_asked"])
    agent = await rpc.spawn(
        steps(*before, call("ask_parent", question="?"), *after), **TREE, **options
    )
    await rpc.event("question_asked", agent)
    return agent


async def go_on(rpc, agent):
    await rpc.call("agents.answer", id=agent, answer="Go on.")
    await rpc.wait(agent)
    return await results(rpc, agent)


@pytest.mark.parametrize("sandbox", ["on", "off"])
async def test_shell_and_file_tools_share_changes_that_no_one_else_sees(rpc, repo, sandbox):
    await rpc.call("settings.set", key="sandbox", value=sandbox)
    edits = [{"oldText": "original", "newText": "edited"}]
    record, seen = await outputs(
        rpc,
        bash("ls node_modules/left; rm -r node_modules/gone; echo shell > node_modules/made"),
        call("edit", path="node_modules/left/index.js", edits=edits),
        write("node_modules/left/deep/new.js"),
        bash("cat node_modules/left/index.js node_modules/left/deep/new.js"),
        call("read", path="node_modules/made"),
        call("read", path="node_modules/gone/a"),
        call("ls", path="node_modules/left"),
        call("grep", pattern="edited", path="node_modules/left"),
    )
    assert seen[3:5] == ["edited\nnew\n", "shell\n"]
    assert "No such file" in seen[5] and "/proc" not in seen[5]
    assert seen[6:] == ["deep/\nindex.js", "node_modules/left/index.js:1:edited"]
    assert record["worktree"]["branch"] is None and "left/index.js" in record["notes"][-1]
    assert (repo / "node_modules/left/index.js").read_text() == "original\n"
    assert (repo / "node_modules/gone/a").exists() and not (repo / "node_modules/made").exists()


async def test_siblings_at_the_same_path_do_not_see_each_other(rpc, repo):
    look = bash("pwd; cat node_modules/left/index.js src/a")
    first = await paused(rpc, [bash("echo mine | tee node_modules/left/index.js src/a")], [look])
    assert (await outputs(rpc, look))[1] == [f"{repo}\noriginal\nsource\n"]
    assert (await go_on(rpc, first))[-1] == f"{repo}\nmine\nmine\n"


async def test_the_checkouts_path_leads_into_the_tree_and_its_alias_to_the_checkout(rpc, repo):
    write_files(repo, {"src/a": "uncommitted\n"})
    record, seen = await outputs(
        rpc,
        write(f"{repo}/src/b"),
        call("read", path=f"{repo}/src/a"),
        call("find", pattern="b", path=f"{repo}/src"),
        bash(f"cat {repo}/src/b $SUBAGENTD_CHECKOUT/src/a; git log --format=%s -1"),
        bash("touch $SUBAGENTD_CHECKOUT/x"),
        bash("echo >> .git/config"),
    )
    assert seen[1:4] == ["source\n", "src/b", "new\nuncommitted\nmore\n"]
    assert all("Read-only file system" in each for each in seen[4:])
    assert "src/b" in files_on(repo, record["worktree"]["branch"]) and not (repo / "src/b").exists()


async def test_a_read_only_agent_cannot_change_them(rpc):
    attempts = (
        bash("cat node_modules/left/index.js; touch node_modules/x"),
        bash("ls node_modules/x"),
    )
    _, seen = await outputs(rpc, *attempts, type="Explore")
    assert seen[0].startswith("original") and "Read-only" in seen[0] and "No such" in seen[1]


@pytest.mark.parametrize("victim", ["daemon", "launcher"])
async def test_changes_to_them_outlast_a_crash(daemon, rpc, victim):
    change = bash("echo changed > node_modules/left/index.js")
    after = [write("node_modules/later"), bash("cat node_modules/left/index.js node_modules/later")]
    agent = await paused(rpc, [change], [bash("true"), *after])
    if victim == "daemon":
        await daemon.stop(9)
        await daemon.start()
        rpc = await daemon.connect()
    else:
        children = psutil.Process(daemon.process.pid).children()
        next(each for each in children if "subagentd-launcher" in each.cmdline()).kill()
    assert (await go_on(rpc, agent))[-1] == "changed\nnew\n"


async def test_a_folder_can_be_removed_and_made_anew(rpc):
    anew = "rm -rf node_modules && mkdir node_modules && ls node_modules"
    _, seen = await outputs(rpc, bash(anew), bash(anew))
    assert "repeat" in seen[0] and seen[1] == "[No output.]"
    record, _ = await outputs(rpc, check=anew, checkAttempts=1)
    assert record["check"]["passed"]


@pytest.mark.parametrize("how", ["write", "commit"])
async def test_what_the_agent_chooses_to_keep_in_a_build_folder_lands(rpc, repo, how):
    install(repo / "build")
    keep = bash("echo new > build/kept; git add -f build/kept; git commit -qm Keep")
    record, _ = await outputs(rpc, write("build/kept") if how == "write" else keep)
    assert git(repo, "diff", "--name-only", "main", record["worktree"]["branch"]) == "build/kept"


@pytest.mark.parametrize("folder", ["repo/build", "elsewhere"])
async def test_what_the_person_builds_meanwhile_is_not_taken_as_fresh(rpc, env, root, folder):
    install(build := root / folder)
    write_files(build, {"far/far/down/in/a.o": "old"})
    stale = bash(
        f"[ src/a -nt {build}/far/far/down/in/a.o ] && [ src/own.o -nt src/a ] && echo fine"
    )
    work = [write("src/a"), bash("sleep 0.01; touch src/own.o")]
    moved = {"CARGO_TARGET_DIR": str(build)} if folder == "elsewhere" else {}
    agent = await paused(rpc, work, [stale], env=env | moved)
    write_files(build, {"far/far/down/in/a.o": "from the person's source"})
    assert (await go_on(rpc, agent))[-1] == "fine\n"


async def test_an_edit_of_a_generated_file_is_named_and_does_not_land(rpc, repo):
    write_files(repo, {"build/a.js": "built"})
    record, _ = await outputs(rpc, write("build/a.js"))
    assert record["worktree"]["branch"] is None and "build/a.js" in record["notes"][-1]


async def test_an_environment_borrowed_from_the_main_checkout_leads_into_the_tree(
    rpc, env, repo, root
):
    commit(repo, {"src/module.py": "print('main')"})
    venv.create(prefix := root / "venv", symlinks=True)
    write_files(next(prefix.glob("lib/*/site-packages")), {"a.pth": f"{repo}/src"})
    git(repo, "worktree", "add", "-q", str(root / "linked"))
    calls = write("src/module.py", "print('tree')"), bash(f"{prefix}/bin/python -c 'import module'")
    _, seen = await outputs(
        rpc, *calls, cwd=str(root / "linked"), env=env | {"VIRTUAL_ENV": str(prefix)}
    )
    assert seen[1] == "tree\n"


async def test_an_unsandboxed_command_has_them_and_cannot_name_the_checkout(rpc, repo):
    write_files(repo, {"node_modules/.bin/where": f"#!/bin/sh\ncat {repo}/src/a\n"})
    (repo / "node_modules/.bin/where").chmod(0o755)
    outside = {"needs": "unsandboxed", "why": "A test"}
    change = "echo tree > src/a; cd node_modules; rm -r gone left; mkdir left; touch left/new"
    _, seen = await outputs(
        rpc,
        bash(change),
        bash("cd node_modules; .bin/where; ls -d gone* left/* 2>/dev/null; touch host", **outside),
        bash(f"rm -r '{repo}/src'", **outside),
        bash("ls node_modules/host"),
        approveAll=True,
    )
    assert seen[1] == "tree\nleft/new\n" and seen[3] == "node_modules/host\n"
    assert "Nothing was run" in seen[2] and (repo / "src/a").exists()


async def test_a_link_in_place_of_the_checkouts_folder_shows_nothing(daemon, rpc, repo, root):
    write_files(root, {"user/.ssh/id": "the key"})
    agent = await paused(
        rpc, [], [bash("cat node_modules/id"), call("read", path="node_modules/id")]
    )
    await daemon.stop()
    os.rename(repo / "node_modules", repo / "old")
    (repo / "node_modules").symlink_to(root / "user/.ssh")
    await daemon.start()
    seen = await go_on(await daemon.connect(), agent)
    assert all("No such file" in each for each in seen[-2:])


async def test_without_overlays_they_are_copied_and_still_at_one_path(root, trees, enter):
    await use_bubblewrap(enter.machine, root, 'if "--userns" in a: sys.exit("no")')
    job = await trees.start()
    workspace = await enter(job)
    assert await sh(workspace, "pwd; cat node_modules/left/*") == f"{trees.repo}\noriginal\n"
    assert (job.root / "node_modules/left/index.js").exists()


async def test_the_overlays_go_when_the_workspace_closes(trees, enter):
    def namespaces():
        links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
        return [link for link in links if "mnt:" in link]

    workspace = await enter(await trees.start())
    await sh(workspace, "echo changed > node_modules/left/index.js")
    assert len(namespaces()) == 1
    await workspace.close()
    assert namespaces() == []
    assert await use(workspace, "read", path="node_modules/left/index.js") == "changed\n"


async def test_with_the_daemons_state_in_the_checkout_a_tree_keeps_its_own_path(idle_daemon, repo):
    commit(repo, {".gitignore": "node_modules\n.cache\n"})
    idle_daemon.home.rename(home := repo / ".cache")
    idle_daemon.socket, idle_daemon.env["SUBAGENTD_HOME"] = home / "daemon.sock", str(home)
    await idle_daemon.start()
    _, [seen] = await outputs(
        await idle_daemon.connect(), bash("pwd; ls -A; cat node_modules/left/*")
    )
    folder, *rest = seen.split()
    assert folder.endswith("/tree") and rest == [
        ".git",
        ".gitignore",
        "README.md",
        "node_modules",
        "src",
        "original",
    ]


async def test_an_agent_that_a_person_starts_in_the_tree_has_them_too(rpc):
    owner = await paused(rpc, [bash("echo changed > node_modules/left/index.js")], [])
    tree = (await rpc.get(owner))["worktree"]["path"]
    script = steps(call("read", path="node_modules/left/index.js"), bash("pwd; git status -s"))
    assert await results(rpc, (await rpc.run(script, cwd=tree))["id"]) == ["changed\n", f"{tree}\n"]
