"""Reading the lines that a review comment is about, from the agent's version of a file."""

import asyncio
import contextlib
import os
from functools import partial
from pathlib import Path

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagentd.git import branches, submodules
from subagentd.git.command import GitError
from subagentd.git.manager import WorktreeManager
from subagentd.git.trees import Tree
from subagentd.policy.env_files import ProjectSecrets
from subagentd.run.state import RunState
from subagentd.util.ellipsis import cut_after
from subagentd.util.files import open_folder

MAX_FILE_BYTES = 16 << 20
MAX_QUOTE_CHARS = 8000


async def quote_lines(
    owner: RunState,
    root: str,
    worktrees: WorktreeManager,
    path: str,
    first: int,
    last: int,
    first_text: str | None,
) -> tuple[str, int, str]:
    """The path from `root`, the first line's number, and the lines without their secrets.

    `owner` has the files.
    """
    plan, worktree = owner.spec.tree, owner.record.worktree
    tops = (root, plan.origin) if plan else (root,)
    path = await asyncio.to_thread(_from_top, path, tops)
    if plan and worktree:
        read = partial(_from_tree, path)
        data = await worktrees.with_tree(plan, worktree, f"Could not read {path}", read)
    else:
        data = await asyncio.to_thread(_from_folder, root, path)

    start = await asyncio.to_thread(_nearest, data, first_text, first)

    def excerpt() -> str:
        mask = ProjectSecrets(tops, {}).mask_for(*(f"{top}/{path}" for top in tops))
        text = mask.hide(_lines(data, path, start, start + last - first))
        return cut_after(text, MAX_QUOTE_CHARS)

    return path, start, await asyncio.to_thread(excerpt)


def _from_top(path: str, tops: tuple[str, ...]) -> str:
    folder, name = os.path.split(os.path.normpath(os.path.join(tops[0], path)))
    whole = Path(os.path.realpath(folder) if os.path.isabs(path) else folder, name)
    for top in tops:
        if whole.is_relative_to(top):
            return str(whole.relative_to(top))
    raise RpcError(ErrorKind.invalidParams, f"{quote(path)} is not in {tops[-1]}.")


def _from_folder(root: str, path: str) -> bytes | None:
    """Follows no link, since an agent may have aimed one at a file that it cannot read."""
    folder, name = os.path.split(os.path.join(root, path))
    with contextlib.suppress(OSError), open_folder(folder) as opened:

        def opener(name: str, flags: int) -> int:
            return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=opened)

        with open(name, "rb", opener=opener) as file:
            return file.read(MAX_FILE_BYTES + 1)
    return None


def _from_tree(path: str, tree: Tree) -> bytes | None:
    if tree.holds_work:
        return _from_folder(tree.plan.root, path)
    tip = branches.tip_of(tree.git, tree.state.branch) or tree.state.start
    for git, _, commit, folder in submodules.comparisons(tree.git, tree.state, tree.plan.base, tip):
        if path.startswith(folder):
            name = f"{commit}:{path.removeprefix(folder)}"
            with contextlib.suppress(GitError):
                return git.first_bytes(MAX_FILE_BYTES + 1, "cat-file", "blob", name)
    return None


def _nearest(data: bytes | None, text: str | None, near: int) -> int:
    if data is None or text is None:
        return near
    lines = enumerate(data.decode(errors="replace").split("\n"), 1)
    same = (number for number, line in lines if line.rstrip("\r") == text.rstrip("\r"))
    return min(same, key=lambda number: abs(number - near), default=near)


def _lines(data: bytes | None, path: str, first: int, last: int) -> str:
    if data is None:
        fault = "is no plain file in the agent's work. Give the path as `subagent diff` shows it"
    elif len(data) > MAX_FILE_BYTES or b"\0" in data:
        fault = "is binary or too large to quote. Comment without a place"
    elif last > len(lines := data.removesuffix(b"\n").split(b"\n")):
        fault = f"ends at line {len(lines)} in the agent's work"
    else:
        return b"\n".join(lines[first - 1 : last]).decode(errors="replace")
    raise RpcError(ErrorKind.invalidParams, f"{quote(path)} {fault}.")
