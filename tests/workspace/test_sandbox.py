"""The shell's confinement, and that ordinary work goes on inside it."""

import asyncio
import os
import shutil
import socket
import sys
import venv

import psutil
import pytest

from subagentd.workspace.factory import Workspaces
from tests.support.needs import require
from tests.support.repo import git, write_files
from tests.workspace.fixtures import TOOLS, connect, fails, python, sh, sleepers, use


async def test_pytest_runs_in_a_venv_under_tmp(sandboxed, root, folder):
    venv.create(root / "venv", symlinks=True)
    packages = next((root / "venv").glob("lib/*/site-packages"))
    (packages / "outer.pth").write_text(os.path.dirname(os.path.dirname(pytest.__file__)))
    sandboxed.env["PATH"] = f"{root}/venv/bin:{os.environ['PATH']}"
    write_files(folder, {"test_a.py": "def test_a(tmp_path):\n    (tmp_path / 'f').touch()\n"})
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest"
    assert "1 passed" in await sh(await sandboxed.open(), command)


async def test_npm_test_runs_with_a_local_server(sandboxed, folder):
    require("npm", "needs npm")
    script = """const server = require('http').createServer((_, out) => out.end('served'));
    server.listen(0, 'localhost', () => require('http').get(
      `http://localhost:${server.address().port}`,
      answer => answer.on('data', text => { console.log(`${text}`); process.exit(); })));"""
    write_files(folder, {"package.json": '{"scripts": {"test": "node t.js"}}', "t.js": script})
    assert "served" in await sh(await sandboxed.open(), "npm test")


async def test_c_compiles(sandboxed, folder):
    require("cc", "needs a C compiler")
    write_files(folder, {"a.c": '#include <stdio.h>\nint main(void) { puts("built"); }'})
    command = "mkdir x y && cc a.c -o x/a && ln x/a y/a && y/a"
    assert await sh(await sandboxed.open(), command) == "built\n"


@pytest.mark.parametrize("can_write", [True, False])
async def test_git_can_be_read_also_in_a_linked_worktree(sandboxed, repo, root, can_write):
    git(repo, "worktree", "add", "-q", str(root / "linked"))
    for each in (repo, root / "linked"):
        write_files(each, {"README.md": "changed\n"})
        workspace = await sandboxed.open(each, can_write=can_write)
        assert await sh(workspace, "git status --short") == " M README.md\n"
        assert "+changed" in await sh(workspace, "git diff")
        assert await sh(workspace, "git log --format=%s") == "first\n"


async def test_caches_are_writable_and_the_real_ones_stay_unchanged(sandboxed):
    write_files(sandboxed.home, {".cache/tool/old": "old"})
    command = "mkdir -p ~/.cache/tool ~/.npm/x && echo new >~/.cache/tool/old"
    await sh(await sandboxed.open(can_write=False), command)
    assert (sandboxed.home / ".cache/tool/old").read_text() == "old"
    assert os.listdir(sandboxed.home) == [".cache"]


async def test_a_server_is_reached_by_the_next_command_but_not_by_another_agent(sandboxed):
    workspace, other = await sandboxed.open(), await sandboxed.open()
    serve = python(
        "import socket, time; s = socket.create_server(('127.0.0.1', 8000)); "
        "u = socket.socket(socket.AF_UNIX); u.bind('/tmp/s'); u.listen(); "
        "print(flush=True); time.sleep(600)"
    )
    await sh(workspace, f"mkfifo up; {serve} >up & head -1 up")
    await sh(workspace, connect("AF_INET", ("127.0.0.1", 8000)))
    await sh(workspace, connect("AF_UNIX", "/tmp/s"))
    assert "refused" in await fails(other, connect("AF_INET", ("127.0.0.1", 8000)))


async def test_the_hosts_network_needs_a_grant(sandboxed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = connect("AF_INET", server.getsockname())
        workspace = await sandboxed.open()
        await fails(workspace, command)
        sandboxed.person.agrees = True
        await use(workspace, "bash", command=command, needs="network", why="to fetch")
        assert sandboxed.person.asked == [("network", command, "to fetch")]
        await fails(workspace, command)
        online = await sandboxed.open(network=True)
        await use(online, "bash", command=command, needs="network")
        assert len(sandboxed.person.asked) == 1
    with open("/etc/resolv.conf") as resolver:
        assert await sh(online, "cat /etc/resolv.conf; echo") == resolver.read() + "\n"


@pytest.mark.parametrize("landlock", [True, False])
@pytest.mark.parametrize("network", [True, False])
async def test_outside_sockets_cannot_be_reached(machine, root, folder, network, landlock):
    machine.workspaces.backend.use_landlock = landlock
    await machine.require_sandbox()
    write_files(root, {"sd/f": "", "home/app/f": ""})
    addresses = [machine.places.socket, root / "home/app/s", folder / "s", f"\0{root}"]
    servers = [socket.create_server(str(each), family=socket.AF_UNIX) for each in addresses]
    workspace = await machine.open(network=network)
    for address, server in zip(addresses, servers, strict=True):
        with server:
            assert "Error: [Errno" in await fails(workspace, connect("AF_UNIX", str(address)))
    await sh(workspace, python("import socket; socket.socketpair(); socket.socket()"))


async def test_a_command_has_no_capabilities_and_cannot_end_the_sandbox(sandboxed):
    workspace = await sandboxed.open()
    assert await sh(workspace, "grep ^Cap /proc/self/status | cut -f2 | sort -u") == "0" * 16 + "\n"
    await fails(workspace, "test -w /proc/sys/kernel/core_pattern")
    await sh(workspace, "touch /dev/shm/kept; kill -INT 1; kill -KILL 1")
    await sh(workspace, "test -e /dev/shm/kept")


async def test_mount_points_last_until_the_last_agent_ends(sandboxed, folder):
    first, second = await sandboxed.open(), await sandboxed.open()
    await asyncio.gather(sh(first, "true"), sh(second, "true"))
    assert await use(first, "ls") == "[The folder is empty.]"
    await first.close()
    await fails(second, "mkdir -p .claude/agents")
    write_files(folder, {".pi/subagents.json": "{}"})
    await second.close()
    assert os.listdir(folder) == [".pi"]


@pytest.mark.parametrize("user_writes", [True, False])
async def test_the_mcp_placeholder_is_a_file_that_the_user_can_write(sandboxed, repo, user_writes):
    write_files(repo, {".git/info/exclude": "mine"})
    workspace = await sandboxed.open(repo)
    await sh(workspace, "true")
    assert git(repo, "status", "--porcelain") == ""
    if user_writes:
        (repo / ".mcp.json").write_text("{}".ljust((repo / ".mcp.json").stat().st_size))
    await fails(workspace, "echo >.mcp.json")
    assert (".mcp.json" in await use(workspace, "ls")) == user_writes
    await workspace.close()
    assert git(repo, "status", "--porcelain") == "?? .mcp.json" * user_writes
    assert (repo / ".git/info/exclude").read_text() == "mine"


async def test_placeholders_make_way_for_an_approved_command_but_end_no_job(sandboxed, repo):
    workspace, sandboxed.person.agrees = await sandboxed.open(), True
    await sh(workspace, "true")
    await use(workspace, "bash", command=f"git clone {repo} .", needs="unsandboxed", why="to clone")
    await fails(workspace, "touch .git/hooks/x")
    await sh(workspace, "sleep 600 & echo $! >pid")
    await use(workspace, "bash", command="true", needs="unsandboxed", why="to test")
    await sh(workspace, "kill $(cat pid)")


async def test_a_mount_point_that_the_user_removes_is_protected_again(sandboxed, folder):
    workspace = await sandboxed.open()
    await sh(workspace, "true")
    (folder / ".claude").rmdir()
    await fails(workspace, "mkdir -p .claude/agents")


async def test_commands_die_with_the_daemon_and_the_next_one_tidies_up(sandboxed, root, folder):
    script = f"""
import asyncio, pathlib
from tests.workspace.fixtures import Machine, sh
async def main():
    machine = Machine(pathlib.Path({str(root)!r}), {str(folder)!r})
    await sh(await machine.open(), "mkfifo /tmp/up; sh -c 'echo; exec sleep 600' >/tmp/up & "
             "head -1 /tmp/up")
    print(flush=True)
    await asyncio.Event().wait()
asyncio.run(main())"""
    daemon = await asyncio.create_subprocess_exec(sys.executable, "-c", script, stdout=-1)
    await daemon.stdout.readline()
    (sleeper,) = sleepers(folder)
    daemon.kill()
    await daemon.wait()
    assert not psutil.wait_procs([sleeper], timeout=10)[1]
    assert os.listdir(folder)
    await Workspaces(sandboxed.places, TOOLS).tidy()
    assert os.listdir(folder) == []


async def test_an_older_bubblewrap_without_overlays_works(sandboxed, root):
    real = shutil.which("bwrap")
    write_files(root, {"old": '#!/bin/sh\ncase "$*" in *--tmp-overlay*) exit 1;; esac\n'})
    with open(root / "old", "a") as script:
        script.write(f'exec {real} "$@"\n')
    (root / "old").chmod(0o755)
    write_files(sandboxed.home, {".cache/old": ""})
    await sandboxed.workspaces.close()
    sandboxed.workspaces = Workspaces(
        sandboxed.places, TOOLS, {"SUBAGENTD_BWRAP": str(root / "old")}
    )
    assert await sh(await sandboxed.open(), "touch ~/.cache/new; ls ~/.cache") == "new\n"


async def test_discarding_removes_locked_folders_and_follows_no_link(machine, folder):
    workspace = await machine.open(sandboxed=False)
    write_files(folder, {"kept": ""})
    await sh(workspace, f"cd $TMPDIR; mkdir -p a/b; ln -s {folder} a/b/link; chmod 0 a/b a")
    await machine.workspaces.discard("agent0")
    assert os.listdir(machine.places.state / "scratch") == []
    assert os.listdir(folder) == ["kept"]
