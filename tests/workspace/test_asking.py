"""When a command needs a person's consent."""

import asyncio
import os
import shutil
import sys

import pytest

from subagentd.policy.access import Denied, Grants
from subagentd.policy.programs import system_program
from tests.support.needs import require
from tests.support.repo import write_files
from tests.workspace.fixtures import Machine, cancel, fails, python, refused, sh, sleepers, use


@pytest.fixture
def bare(machine, root):
    machine.daemon_env["SUBAGENTD_BWRAP"] = str(root / "bwrap")
    return machine


async def test_leaving_the_sandbox_runs_nothing_until_it_is_approved(sandboxed, root):
    workspace, command = await sandboxed.open(), f"touch {root}/outside"
    assert 'needs: "unsandboxed"' in await fails(workspace, command)
    asking = {"command": command, "needs": "unsandboxed", "why": "to install"}
    assert await refused(workspace, "bash", **asking) == "The user said no."
    assert not (root / "outside").exists()
    sandboxed.person.agrees = True
    await use(workspace, "bash", **asking)
    assert (root / "outside").exists()
    assert sandboxed.person.asked == [("unsandboxed", command, "to install")] * 2


async def test_a_read_only_agent_cannot_ask_to_leave(sandboxed):
    workspace = await sandboxed.open(can_write=False)
    assert "read-only" in await refused(workspace, "bash", command="true", needs="unsandboxed")
    assert "needs" not in await fails(workspace, "touch f")
    assert not sandboxed.person.asked


async def test_a_failure_that_looks_like_no_network_says_how_to_ask(sandboxed):
    command = "echo 'Could not resolve host: example.invalid'; exit 6"
    assert 'needs: "network"' in await fails(await sandboxed.open(), command)
    assert "needs" not in await fails(await sandboxed.open(network=True), command)


async def test_the_wait_for_an_answer_is_not_part_of_the_timeout(bare):
    async def approve(*_):
        await asyncio.sleep(0.6)

    bare.person.approve = approve
    assert await (await bare.open()).run_command("echo ran", seconds=0.5) == (0, "ran\n")


async def test_without_bubblewrap_every_command_asks_and_searches_do_not(bare, folder):
    write_files(folder, {"f": "hit"})
    workspace = await bare.open()
    assert await use(workspace, "grep", pattern="hit") == "f:1:hit"
    assert await use(workspace, "find", pattern="*") == "f"
    assert not bare.person.asked
    with pytest.raises(Denied):
        await workspace.run_command("touch new", seconds=10)
    assert os.listdir(folder) == ["f"]
    bare.person.agrees = True
    assert await sh(workspace, "echo ran") == "ran\n"
    for permission, _, why in bare.person.asked:
        assert permission == "unsandboxed" and "bubblewrap" in why and 'sandbox: "off"' in why
    assert len(bare.person.asked) == 2


async def test_installing_bubblewrap_needs_no_restart(bare, root, folder):
    await (usual := Machine(root, folder)).require_sandbox()
    await usual.workspaces.close()
    assert "Install it" in await bare.workspaces.sandbox_fault()
    (root / "bwrap").symlink_to(shutil.which("bwrap"))
    assert await bare.workspaces.sandbox_fault() is None


async def test_a_program_that_only_exits_is_no_sandbox(bare, root):
    require(sys.platform == "linux", "needs Linux")
    (root / "bwrap").symlink_to(shutil.which("true"))
    assert "does not work" in await bare.workspaces.sandbox_fault()


def test_the_daemon_takes_no_program_from_a_project(root, repo):
    for folder in (repo, root):
        write_files(folder, {"bin/some-tool": ""})
        (folder / "bin/some-tool").chmod(0o755)
    found = system_program("some-tool", {"PATH": f"{repo}/bin:{root}/bin"})
    assert found == f"{root}/bin/some-tool"


async def test_shell_gives_the_status_and_bounded_output(workspace):
    assert await workspace.run_command("echo a; exit 3", seconds=10) == (3, "a\n")
    assert (await workspace.run_command("sleep 600", seconds=0.1))[0] is None
    _, output = await workspace.run_command("seq 100000", seconds=10)
    assert len(output) == 50_000 and output.endswith("100000\n")


async def test_a_stopped_command_leaves_its_output(workspace, folder):
    os.mkfifo(folder / "up")
    # More than a pipe holds, so that most of it has been read by the time of the signal.
    task = asyncio.create_task(sh(workspace, "yes | head -c 2000000; echo >up; sleep 600"))
    await asyncio.to_thread((folder / "up").read_text)
    await cancel(task)
    assert workspace.interrupted_output.startswith("y\ny\n")


@pytest.fixture
def notes(machine):
    write_files(machine.home, {"notes/a": "wanted\n", "diary": "stand-in"})
    return machine.home / "notes"


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("read", {"path": "~/notes/a"}, "wanted"),
        ("ls", {"path": "~/notes"}, "a"),
        ("grep", {"path": "~/notes", "pattern": "."}, "wanted"),
        ("find", {"path": "~/notes", "pattern": "*"}, "notes/a"),
    ],
)
async def test_a_file_tool_asks_for_one_call(workspace, machine, notes, tool, arguments, expected):
    assert "repeat the call with why" in await refused(workspace, tool, **arguments)
    assert not machine.person.asked
    assert await refused(workspace, tool, **arguments, why="w") == "The user said no."
    machine.person.agrees = True
    assert expected in await use(workspace, tool, **arguments, why="w")
    assert "hidden" in await refused(workspace, tool, **arguments)
    machine.person.granted = Grants(paths=(str(notes),))
    assert expected in await use(workspace, tool, **arguments)
    assert len(machine.person.asked) == 2


async def test_a_read_only_shell_asks_for_a_path_for_one_call(sandboxed, notes):
    workspace, sandboxed.person.agrees = await sandboxed.open(can_write=False), True
    assert "readPath" in await fails(workspace, "cat ~/notes/a")
    command = "cat ~/notes/a ~/diary 2>/dev/null; sleep 600 &"
    assert await use(workspace, "bash", command=command, readPath="~/notes", why="w") == "wanted\n"
    assert sandboxed.person.asked == [(f"path {notes}", command, "w")]
    assert not sleepers(sandboxed.folder)
    await fails(workspace, "cat ~/notes/a")


async def test_a_grant_ends_no_background_job(sandboxed, notes):
    workspace = await sandboxed.open()
    job = (await sh(workspace, "sleep 600 & echo $!")).strip()
    sandboxed.person.granted = Grants(paths=(str(notes),))
    assert await use(workspace, "bash", command="cat ~/notes/a", readPath="~/notes") == "wanted\n"
    await sh(workspace, f"kill {job} && while kill -0 {job} 2>/dev/null; do :; done")
    assert await sh(workspace, "cat ~/notes/a") == "wanted\n"
    assert not sandboxed.person.asked


async def test_no_approval_opens_credentials_or_the_daemon(sandboxed, root, notes):
    secrets = ["home/.ssh/id", "sd/models.json", "sd/state/agents.db"]
    write_files(root, dict.fromkeys(secrets, "stand-in"))
    sandboxed.person.agrees = True
    sandboxed.person.granted = Grants(paths=tuple(str(root / p) for p in ("home", *secrets)))
    workspace = await sandboxed.open()
    assert await sh(workspace, "cat ~/notes/a") == "wanted\n"
    for path in (str(root / name) for name in secrets):
        assert "hidden" in await refused(workspace, "read", path=path, why="w")
        assert "hidden" in await refused(workspace, "bash", command="true", readPath=path)
        assert "stand-in" not in await fails(workspace, f"cat {path}")
    assert not sandboxed.person.asked


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("touch ../x 2>&1 | tail", '"unsandboxed"'),
        ("cat ~/diary | wc -l", "readPath"),
        ("ls ~/notes/*; true", "readPath"),
        (python("import os; open(os.path.expanduser('~/diary'))") + " 2>&1 | tail", "readPath"),
    ],
)
async def test_a_block_is_explained_when_the_status_is_hidden(sandboxed, notes, command, advice):
    assert advice in await sh(await sandboxed.open(), command)


@pytest.mark.parametrize(
    "command",
    ["cat log", "cat log | tail", "cd . ; grep -rn system . | head", "cat ~/absent missing | wc"],
)
async def test_ordinary_output_raises_no_alarm(sandboxed, folder, command):
    write_files(folder, {"log": "touch: cannot touch '/x': Read-only file system\n"})
    workspace = await sandboxed.open()
    assert "sandbox" not in await sh(workspace, command)
    assert "sandbox" not in await fails(workspace, f"{command}; false")
