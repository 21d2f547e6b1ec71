import asyncio
import os
import shlex
import sys

import psutil
import pytest

from subagentd.util.uninterrupted import uninterrupted
from tests.support.processes import own_descriptors
from tests.workspace.fixtures import cancel, sleepers

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
SLEEPER = "sh -c 'echo $$; exec sleep 600'"
ESCAPEES = [
    f"({SLEEPER} &)",
    f"(env -i PATH=$PATH {SLEEPER} &)",
    f"(trap '' TERM; {SLEEPER} &)",
    pytest.param(f"(setsid {SLEEPER} &)", marks=needs_proc),
    pytest.param(f"(set -m; {SLEEPER} &)", marks=needs_proc),
]


def start(workspace, command):
    """The running task, and a stream of its output."""
    output = asyncio.StreamReader()

    async def sink(chunk):
        output.feed_data(chunk)

    return asyncio.create_task(workspace.run(["bash", "-c", command], sink)), output


@pytest.mark.parametrize(
    "escapee", [*ESCAPEES, pytest.param(f"{{ env -i setsid {SLEEPER} & }}", marks=needs_proc)]
)
async def test_stopping_ends_the_whole_tree(workspace, folder, escapee):
    task, output = start(workspace, f"{escapee}; {SLEEPER}")
    for _ in range(2):
        await output.readline()
    assert len(sleepers(folder)) == 2
    await cancel(task)
    assert not sleepers(folder)


@pytest.mark.parametrize("escapee", ESCAPEES)
async def test_a_child_holding_stdout_outlives_the_call_but_not_the_workspace(
    workspace, folder, escapee
):
    task, output = start(workspace, f"mkfifo up; {{ {escapee}; }} 2>&1 >up & head -1 up")
    assert await task == 0
    await output.readline()
    assert sleepers(folder)
    await workspace.close()
    assert not sleepers(folder)


async def test_stopping_one_command_spares_the_children_of_another(workspace, folder):
    task, output = start(workspace, f"mkfifo up; {SLEEPER} >up & head -1 up")
    await task
    server = sleepers(folder)
    task, output = start(workspace, SLEEPER)
    await output.readline()
    await cancel(task)
    assert sleepers(folder) == server != []


async def test_a_background_child_can_go_on_printing(workspace):
    chatty = "(read <go; head -c 300000 /dev/zero && echo survived >done) &"
    await start(workspace, f"mkfifo go done; {chatty}")[0]
    task, output = start(workspace, "echo >go; cat done")
    await task
    assert await output.readline() == b"survived\n"


async def test_a_command_can_clean_up_before_it_is_killed(workspace, folder):
    task, output = start(workspace, "trap 'echo >cleaned; exit' TERM; echo; sleep 600 & wait")
    await output.readline()
    await cancel(task)
    assert (folder / "cleaned").exists()


async def test_a_stop_at_any_moment_leaks_no_process_or_descriptor(workspace):
    await start(workspace, "true")[0]
    me = psutil.Process()
    before = own_descriptors(), me.children(recursive=True)
    for steps in range(1, 10):
        task, _ = start(workspace, "sleep 600")
        for _ in range(steps):
            await asyncio.sleep(0)
        await cancel(task)
    assert (own_descriptors(), me.children(recursive=True)) == before


async def test_a_slow_sink_loses_no_output(workspace):
    received = bytearray()

    async def sink(chunk):
        received.extend(chunk)
        await asyncio.sleep(0.15)

    await workspace.run(["head", "-c", "70000", "/dev/zero"], sink)
    assert len(received) == 70000


async def test_children_do_not_inherit_ignored_signals(workspace):
    task, output = start(workspace, "yes | head -1 >/dev/null; echo ${PIPESTATUS[0]}")
    await task
    assert await output.readline() == b"141\n"


async def test_closing_an_unused_workspace_does_not_even_yield(workspace, root):
    with pytest.raises(StopIteration):
        workspace.close().send(None)
    assert not (root / "sd/state/scratch").exists()


async def test_programs_are_not_taken_from_the_project_or_relative_entries(workspace, folder, root):
    for each in (folder, root):
        (each / "rg").write_text(f"#!{shlex.quote(sys.executable)}")
        (each / "rg").chmod(0o755)
    workspace.env["PATH"] = f"{os.path.relpath(root)}:{folder}"
    assert workspace.which("rg") is None
    workspace.env["PATH"] += f":{root}"
    assert workspace.which("rg") == str(root / "rg")


async def test_uninterrupted_work_outlasts_repeated_cancelling():
    work = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(uninterrupted(work))
    for _ in range(3):
        await asyncio.sleep(0)
        task.cancel()
    assert not task.done()
    work.set_result(None)
    await cancel(task)
