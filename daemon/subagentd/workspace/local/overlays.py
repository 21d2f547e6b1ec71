"""Each tree's overlays, mounted once for all of its sandboxes and for the file tools.

Two mounts of one overlay would not see each other's changes. So they live in a mount namespace
that no process is in: a sandbox gets clones of them, and the daemon an open folder.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable

from subagentd.policy.tree_notes import Layer
from subagentd.util.files import OpenFolder
from subagentd.util.shortage import is_shortage
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.local.backend import SandboxError
from subagentd.workspace.local.channel import receive_descriptors, send, socket_pair


class MountedTree:
    def __init__(self, tree: str) -> None:
        self.tree = tree
        self.users = 0
        self.lock = asyncio.Lock()
        self.launcher: socket.socket | None = None
        """Only the one that made the namespace can enter it."""
        self.descriptors: list[int] = []

    @property
    def namespace(self) -> int:
        return self.descriptors[0]

    @property
    def folder(self) -> OpenFolder:
        return OpenFolder(self.tree, self.descriptors[1])


class Overlays:
    def __init__(self, launcher: Callable[[], Awaitable[socket.socket]]) -> None:
        self._launcher = launcher
        self._trees: dict[str, MountedTree] = {}

    @contextlib.asynccontextmanager
    async def mounted(self, tree: str, layers: list[Layer]) -> AsyncIterator[MountedTree]:
        """Raises SandboxError where the kernel or the file system has no overlays for us."""
        # A later tree at the same path has other names for its layers.
        key = layers[0].store.rpartition("-")[0]
        mounted = self._trees.setdefault(key, MountedTree(tree))
        mounted.users += 1
        try:
            async with mounted.lock:
                if (launcher := await self._launcher()) is not mounted.launcher:
                    await uninterrupted(_mount(mounted, launcher, layers))
            yield mounted
        finally:
            await uninterrupted(self._release(key, mounted))

    async def _release(self, key: str, mounted: MountedTree) -> None:
        async with mounted.lock:
            mounted.users -= 1
            if not mounted.users:
                descriptors, mounted.descriptors, mounted.launcher = mounted.descriptors, [], None
                await asyncio.to_thread(_close, descriptors)  # which unmounts them
            if not mounted.users:
                del self._trees[key]


async def _mount(mounted: MountedTree, launcher: socket.socket, layers: list[Layer]) -> None:
    ours, theirs = socket_pair()
    try:
        with ours:
            with theirs:
                request = mounted.tree, [(each.target, each.lower, each.store) for each in layers]
                send(launcher, request, theirs.fileno(), kind=b"o")
            descriptors = await receive_descriptors(ours, 2)
    except OSError as error:
        if is_shortage(error):
            raise
        raise SandboxError(f"its overlays could not be mounted ({error})") from None
    if mounted.descriptors:
        await asyncio.to_thread(_replace, mounted.descriptors, descriptors)
    else:
        mounted.descriptors = descriptors
    mounted.launcher = launcher


def _replace(old: list[int], new: list[int]) -> None:
    """Under the same numbers, which other threads may be using."""
    for number, descriptor in zip(old, new, strict=True):
        os.dup2(descriptor, number, inheritable=False)
    _close(new)


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
