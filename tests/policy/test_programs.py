"""What the daemon runs outside a sandbox never comes from where agents write."""

import os
import sys

from subagentd.policy.programs import without_projects
from subagentd.providers.key_command import KeyCommand
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import write_files


def plant(folder, name, evidence):
    write_files(folder, {name: f"#!/bin/sh\necho {name} >> {evidence}\n"})
    (folder / name).chmod(0o755)


def test_search_paths_lose_projects_and_keep_version_managers(root, repo):
    write_files(root, {"home/.nvm/.git/HEAD": "", "home/.state/tree/.git/HEAD": ""})
    kept = [f"{root}/home/.nvm/v1/bin", "/usr/bin"]
    path = [f"{repo}/bin", ".", "", f"{root}/home/.state/tree/bin", *kept]
    env = {"HOME": f"{root}/home", "PATH": ":".join(path), "NODE_PATH": f"{repo}/lib"}
    assert without_projects(env) == {"HOME": env["HOME"], "PATH": ":".join(kept)}


async def test_a_key_command_runs_no_program_of_the_project(root, repo):
    plant(repo / "bin", "basename", root / "ran")
    env = {"PATH": f"{repo}/bin:{os.environ['PATH']}"}
    assert (await KeyCommand("basename /a/key", "here").key(env)).value == "key"
    assert not (root / "ran").exists()


async def test_a_daemon_started_in_a_projects_shell_runs_nothing_of_it(idle_daemon, root, repo):
    idle_daemon.env["PATH"] = f"{repo}/bin:{idle_daemon.env['PATH']}"
    idle_daemon.env["PYTHONPATH"] = f"{repo}/src"
    idle_daemon.write_config("subagents.json", {"sandbox": "off"})  # which starts the reaper
    await idle_daemon.start()
    for name in ("git", "nice", "rm"):
        plant(repo / "bin", name, root / "ran")
    write_files(repo, {"src/sitecustomize.py": f"open('{root}/ran', 'a').write('python')"})

    rpc = await idle_daemon.connect()
    record = await rpc.run(steps(call("bash", command="echo $PYTHONPATH")), isolation="worktree")
    [result] = await rpc.tool_results(record["id"])
    await idle_daemon.stop()
    assert "/src" in result["content"] and not (root / "ran").exists()


async def test_an_agent_cannot_change_the_environment_that_the_daemon_runs_from(idle_daemon):
    require("bwrap", "needs bubblewrap")
    idle_daemon.write_config("subagents.json", {"writablePaths": [os.path.dirname(sys.prefix)]})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    probe = f"for f in {sys.prefix}/.. {sys.prefix}/lib; do test -w $f && echo yes || echo no; done"
    [result] = await rpc.tool_results((await rpc.run(steps(call("bash", command=probe))))["id"])
    assert result["content"].split() == ["yes", "no"]
