"""Confining a program that git starts for the daemon, where no launcher can serve it. Blocks."""

import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from subagent_protocol.places import Places
from subagentd.policy.access import Access
from subagentd.policy.path_context import PathContext
from subagentd.policy.paths import PathPolicy
from subagentd.workspace.local.backend import SandboxError
from subagentd.workspace.local.bubblewrap import Bubblewrap
from subagentd.workspace.local.reaper import Reaper
from subagentd.workspace.local.seatbelt import Seatbelt


def read_only_prefix(project: str, state: Path, env: Mapping[str, str]) -> list[str]:
    """Words to put before a command, so that it runs in the project as a read-only agent's would.

    It has no network, and no variables but these. Raises SandboxError if there is no sandbox.
    """
    on_mac = sys.platform == "darwin" or os.environ.get("SUBAGENTD_SANDBOX_EXEC")
    backend = Seatbelt(os.environ, Reaper()) if on_mac else Bubblewrap(os.environ)
    if fault := backend.locate():
        raise SandboxError(fault)
    scratch = state / "scratch" / f"filters-{hashlib.sha256(os.fsencode(project)).hexdigest()[:12]}"
    places, access = replace(Places.from_env(), state=state), Access(can_write=False)
    context = PathContext(project, project, str(scratch), None, env, access, places, os.environ)
    policy = PathPolicy(context, writes=False)
    variables = {"PATH": os.pathsep.join(os.get_exec_path()), **env}
    words, more = backend.prefix(policy)
    inside = ["/usr/bin/env", "-i", *(f"{k}={v}" for k, v in (variables | more).items())]
    return [*words, *inside, "/bin/sh", "-c", 'cd "$0" && exec "$@"', project]
