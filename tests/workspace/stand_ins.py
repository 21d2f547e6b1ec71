"""Programs in the place of a back end's."""

import shutil
import sys

from subagentd.workspace.factory import Workspaces
from tests.workspace.fixtures import TOOLS


async def use_bubblewrap(machine, root, change):
    """`change` is Python that edits `a`, the arguments for the real one."""
    real = shutil.which("bwrap")
    script = (
        f"#!{sys.executable} -IS\nimport os, sys\na = sys.argv\n{change}\nos.execv({real!r}, a)"
    )
    await _use(machine, "SUBAGENTD_BWRAP", root / "bwrap", script)


async def use_sandbox_exec(machine, root, more_mounts="", before=""):
    """It confines the probe with bubblewrap, and only runs any other command."""
    script = f"""#!/bin/bash
{before}
[ "$1" = -p ] || exit 64
shift 2
while [ "$1" != -- ]; do [[ $1 == -DP*=/* ]] || exit 64; shift; done
[ -S s ] || {{ shift; exec "$@"; }}
scratch=${{XDG_CACHE_HOME%/*}}
exec {shutil.which("bwrap")} --unshare-all --ro-bind / / --tmpfs $HOME/.ssh \
  --ro-bind /dev/null $PWD/s --bind $scratch $scratch {more_mounts} "$@"
"""
    await _use(machine, "SUBAGENTD_SANDBOX_EXEC", root / "sandbox-exec", script)


async def _use(machine, variable, path, script):
    path.write_text(script)
    path.chmod(0o755)
    await machine.workspaces.close()
    machine.daemon_env[variable] = str(path)
    machine.workspaces = Workspaces(machine.places, TOOLS, machine.daemon_env)
