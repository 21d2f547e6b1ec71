"""A diff for a model, with no more in it than the agent's own tools would show. It blocks."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from subagent_protocol.worktrees import Diff
from subagentd.config.formats.json_file import BadFile
from subagentd.policy.env_files import is_env_file
from subagentd.policy.instruction_guard import InstructionGuard

_START = "diff --git "


def masked(diff: Diff, root: str, guard: InstructionGuard) -> Diff:
    """`root` is the folder in the user's checkout that its paths start from."""
    patch, *sections = re.split(f"(?m)^(?={_START})", diff.patch)
    left_out = [*diff.left_out]
    for section in sections:
        names = [*_names(section)]
        paths = [os.path.join(root, name.removeprefix("(outside)")) for name in names]
        if all(_may_show(path, guard) for path in paths):
            patch += section
        else:
            left_out += names
    return replace(diff, patch=guard.masked(patch, root), left_out=[*dict.fromkeys(left_out)])


def _may_show(path: str, guard: InstructionGuard) -> bool:
    """A file of secrets is not shown at all, since no mask knows the values that it had before."""
    try:
        guard.check_shown(path)
    except BadFile:
        return False
    return not is_env_file(path)


def _names(section: str) -> Iterator[str]:
    if renamed := re.findall(r"(?m)^rename (?:from|to) (.*)$", section):
        yield from map(_unquoted, renamed)
    else:
        both = section.partition("\n")[0].removeprefix(_START)
        yield _unquoted(both[: len(both) // 2]).removeprefix("a/")


def _unquoted(name: str) -> str:
    """Git writes an unusual name as a C string."""
    if not name.startswith('"'):
        return name
    return name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
