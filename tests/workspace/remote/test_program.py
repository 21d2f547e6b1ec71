import asyncio
import os

import psutil
import pytest

from subagent_protocol.settings import EngineSettings
from subagentd.workspace.remote.engine import EngineError
from subagentd.workspace.remote.program import Outcome, Program

SETTINGS = EngineSettings("container")


async def test_the_first_program_found_runs_with_only_what_it_is_given(monkeypatch):
    monkeypatch.setenv("OURS", "leaked")
    program = Program("e", SETTINGS, ["no-such", "sh"], {"PATH": os.defpath, "GIVEN": "given"})
    script = r"cat; echo $GIVEN $OURS; yes | head -c 1000000 >&2; printf 'no\033\n' >&2; exit 3"
    done = await program.run("-c", script, given=b"in ")
    assert (done.status, done.output) == (3, "in given\n")
    assert done.complaint.endswith("y y no")


async def test_a_program_in_a_relative_folder_is_not_found(monkeypatch):
    monkeypatch.chdir("/bin")
    with pytest.raises(EngineError, match="Engine e needs sh, which was not found"):
        await Program("e", SETTINGS, ["sh"], {"PATH": ".:"}).run()


async def test_it_is_killed_when_late_or_cancelled(tmp_path):
    program = Program("e", SETTINGS, ["sh"], {"PATH": os.defpath})
    late = await program.run("-c", "sleep 99", seconds=0.01)
    assert (late.status, late.complaint) == (None, "sh did not finish in 0.01 s")
    os.mkfifo(fifo := tmp_path / "pid")
    running = asyncio.create_task(program.run("-c", 'echo $$ >"$0"; exec sleep 99', str(fifo)))
    pid = int(await asyncio.to_thread(fifo.read_text))
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not psutil.pid_exists(pid)


def test_a_complaint_leaves_out_warnings_unless_they_are_all():
    retry = 'time="2027-01-04T05:43:43Z" level=warning msg="Failed, retrying"\n'
    assert Outcome(125, "", f"{retry * 20}Error: no route\n").complaint == "Error: no route"
    assert Outcome(125, "", retry).complaint == retry.strip()
