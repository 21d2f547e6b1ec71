import re
import tracemalloc
from pathlib import Path

from tests.support.repo import IDENTITY
from tests.workspace.fixtures import sh, sleepers


def saved(output):
    return Path(re.search(r" in (\S+)\]", output)[1])


async def test_output_is_merged_in_order_and_there_is_no_input(call, folder):
    assert await call("bash", command="pwd; echo b >&2; cat; echo c") == f"{folder}\nb\nc\n"
    assert await call("bash", command="true") == "[No output.]"


async def test_a_failure_carries_output_and_status(refusal):
    assert await refusal("bash", command="echo oh; exit 3") == "oh\n\n[Exit status 3.]"
    assert await refusal("bash", command="kill -9 $$") == "[Killed by signal 9.]"
    assert "not found" in await refusal("bash", command="--version")


async def test_a_program_that_only_the_project_has_is_pointed_out(call, refusal, folder):
    assert (await refusal("bash", command="own-linter")).endswith("[Exit status 127.]")
    (folder / "node_modules/.bin").mkdir(parents=True)
    (folder / "node_modules/.bin/own-linter").touch()
    assert "has node_modules/.bin/own-linter." in await refusal("bash", command="own-linter")
    assert "has node_modules/.bin/own-linter." in await call("bash", command="own-linter | tail")


async def test_what_a_command_prints_as_it_is_ended_is_kept(call, refusal):
    await call("bash", command="true")  # so that the sandbox's start is not timed
    command = "trap 'echo stuck in step 2; exit' TERM; sleep 600 & wait"
    assert (await refusal("bash", command=command, timeout=0.5)).startswith("stuck in step 2\n")


async def test_a_timeout_kills_the_tree_and_keeps_the_output(call, refusal, folder):
    await call("bash", command="true")  # so that the sandbox's start is not timed
    output = await refusal("bash", command="(sleep 600 & echo begun); sleep 600", timeout=0.5)
    assert output.startswith("begun\n\n[Timed out after 0.5 s")
    assert not sleepers(folder)


async def test_closing_stdout_does_not_end_the_call(refusal):
    assert "status 4" in await refusal("bash", command="exec >&- 2>&-; sleep 0.05; exit 4")


async def test_only_the_workspaces_environment_is_passed(call, workspace, monkeypatch):
    monkeypatch.setenv("DAEMON_ONLY", "leak")
    workspace.env.update(VIRTUAL_ENV="/venv", PAGER="less")
    assert await call("bash", command="echo $DAEMON_ONLY $VIRTUAL_ENV $PAGER") == "/venv cat\n"


async def test_git_never_waits_for_an_editor(refusal):
    command = f"git init -q repo; git -C repo {' '.join(IDENTITY)} commit --allow-empty"
    assert "empty commit message" in await refusal("bash", command=command)


async def test_cut_output_keeps_the_tail_and_saves_the_whole(call):
    output = await call("bash", command="seq 3000")
    assert output.split("\n")[:2000] == [str(n) for n in range(1001, 3001)]
    assert saved(output).read_text().split() == [str(n) for n in range(1, 3001)]


async def test_a_flood_of_invalid_bytes_is_bounded(call):
    tracemalloc.start()
    command = r"yes $'a\xff' | tr '\n' '\0' | head -c 70000000; echo end"
    output = await call("bash", command=command)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "a\ufffd\ufffdaend\n" in output and "70000004 bytes" in output
    assert saved(output).stat().st_size == 64 << 20
    assert peak < 5_000_000


async def test_the_tail_survives_when_the_rest_cannot_be_saved(machine):
    workspace = await machine.open(sandboxed=False)
    output = await sh(workspace, "rmdir $TMPDIR; touch $TMPDIR; seq 3000")
    assert "3000\n" in output and "could not be saved" in output


async def test_a_command_may_exceed_the_argument_limit(call):
    assert int(await call("bash", command=f"wc -c <<END\n{'x' * 3_000_000}\nEND")) == 3_000_001


async def test_a_missing_working_folder_is_named(refusal, folder):
    folder.rmdir()
    for tool, arguments in [
        ("bash", {"command": "true"}),
        ("find", {"pattern": "*", "path": str(folder.parent)}),
    ]:
        assert f"{folder} no longer exists" in await refusal(tool, **arguments)
