"""The daemon's own programs, on a Python that needs LD_LIBRARY_PATH to start."""

import os
import sys

import pytest

from subagentd.workspace.factory import Workspaces
from tests.workspace.fixtures import TOOLS


@pytest.mark.parametrize("sandboxed_run", [True, False])
async def test_a_search_gets_pythons_library_folder_and_no_other(machine, folder, sandboxed_run):
    own = os.path.realpath(f"{sys.base_prefix}/lib")
    env = {**machine.daemon_env, "LD_LIBRARY_PATH": f"{folder}::lib:{own}:{sys.base_prefix}/.."}
    await machine.workspaces.close()
    machine.workspaces = Workspaces(machine.places, TOOLS, env)
    machine.env["LD_LIBRARY_PATH"] = str(folder)
    if sandboxed_run:
        await machine.require_sandbox()
    workspace = await machine.open(sandboxed=sandboxed_run)
    printed = bytearray()

    async def keep(data):
        printed.extend(data)

    await workspace.search(
        ["/usr/bin/env", "printenv", "LD_LIBRARY_PATH"], keep, workspace.plan_search()
    )
    assert printed.decode() == f"{own}\n"
