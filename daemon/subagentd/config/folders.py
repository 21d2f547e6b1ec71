"""Which project a folder belongs to."""

import asyncio
import os
import re

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagentd.util.unicode import valid_text

CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
"""Claude Code's settings in a folder of a project."""


def locate(cwd: str, *, must_exist: bool) -> tuple[str, str]:
    """Blocks. The real folder, and its project's root: the nearest git checkout, else itself."""

    def refuse(fault: str) -> RpcError:
        return RpcError(ErrorKind.badFolder, f"cwd {quote(cwd, 300)} {fault}.")

    if not os.path.isabs(cwd) or "\0" in cwd:
        raise refuse("is not an absolute path")
    real = os.path.realpath(cwd)
    if must_exist and not os.path.isdir(real):
        raise refuse("is not a folder" if os.path.exists(real) else "does not exist")
    if real != valid_text(real):
        raise refuse("leads to a path that is not valid UTF-8")
    folder = real
    while not _is_checkout(folder):
        folder, child = os.path.split(folder)
        if not child:
            return real, real
    return real, folder


def original_checkout(root: str, state: str) -> str:
    """Blocks. An agent can change any file in a worktree, so that is never a project of its own."""
    trees = f"{os.path.realpath(state)}/worktrees/"
    link = f"{trees}{root.removeprefix(trees).partition('/')[0]}/origin"
    return os.readlink(link) if root.startswith(trees) and os.path.islink(link) else root


def _is_checkout(folder: str) -> bool:
    # An empty `.git` may be a sandbox's mount point.
    git = folder + "/.git"
    return os.access(git, os.F_OK) and (os.access(git + "/HEAD", os.F_OK) or os.path.isfile(git))


async def project_root(cwd: str | None) -> str | None:
    """For filters and lookups, which still work after the folder has been removed."""
    return None if cwd is None else await asyncio.to_thread(project_of, cwd, must_exist=False)


def project_of(cwd: str, *, must_exist: bool) -> str:
    """Blocks. Inside an agent's worktree, that is the checkout from which it was made."""
    real, root = locate(cwd, must_exist=must_exist)
    for found in re.finditer("/worktrees/", real):
        if os.path.exists(f"{real[: found.start()]}/subagentd.db"):
            original = original_checkout(real, real[: found.start()])
            return root if original == real else original
    return root
