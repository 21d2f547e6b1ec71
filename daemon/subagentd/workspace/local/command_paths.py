"""Holds a command to the Read and Edit rules, as far as its text names a path."""

import asyncio
import contextlib
import glob
import itertools
from collections.abc import Iterator

import msgspec

from subagent_protocol.places import expand_home
from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Approver
from subagentd.policy.call_rules import enforce_first
from subagentd.policy.commands.judging import is_quick_to_parse, parsed_by_child
from subagentd.policy.commands.named_paths import NamedPath, paths_named
from subagentd.workspace.local.file_view import FileView

_MAX_EXPANDED = 1000
_UNBOUND = (
    "Outside the sandbox, Read and Edit rules stop only the commands that plainly name a path."
)


async def check_paths(command: str, files: FileView, approver: Approver, *, is_bound: bool) -> None:
    """Raises Denied, or asks. It `is_bound` if a sandbox will stop what this misses."""
    if not is_bound:
        approver.note(_UNBOUND, _UNBOUND)
    if is_quick_to_parse(command):
        named = paths_named(command)
    else:
        answer = await parsed_by_child(paths_named.__module__, command.encode(errors="replace"))
        named = msgspec.json.decode(answer, type=list[NamedPath])
    if named := [each for each in named if not (is_bound and each.use == "unknown")]:
        rules = await asyncio.to_thread(lambda: list(_rules_for(named, files, is_bound)))
        await enforce_first(rules, f"bash {command}", approver)


def _rules_for(named: list[NamedPath], files: FileView, is_bound: bool) -> Iterator[Rule]:
    for path, use in named:
        with contextlib.suppress(OSError, ValueError):
            # A word of unknown use counts only if there is such a file.
            paths = [] if use == "unknown" else [path]
            if not is_bound:
                pattern = expand_home(path, {"HOME": files.reading.home})
                found = glob.iglob(pattern, root_dir=files.reading.cwd)
                paths += itertools.islice(found, _MAX_EXPANDED)
            for each in paths:
                yield from files.rules_for(each, writes=use == "write", by_program=use != "read")
