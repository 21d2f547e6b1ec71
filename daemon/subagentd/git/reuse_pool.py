"""Trees that are done with: kept a short while for their unchanged files, then deleted."""

import asyncio
import logging
import os
from pathlib import Path

from subagentd.git import processes
from subagentd.git.command import joined, run_tool
from subagentd.git.tree_state import TreeLayout
from subagentd.policy.tree_notes import TreeNotes
from subagentd.util.thread_pool import ThreadPool

SPARE_SECONDS = 60.0
MAX_SPARES = 16

SpareKey = tuple[str, str]
"""A repository and the commit that was checked out."""

log = logging.getLogger(__name__)


class ReusePool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spares: dict[TreeLayout, tuple[SpareKey, asyncio.TimerHandle]] = {}
        self._deleter = ThreadPool(1, "worktree-delete")

    def set_aside(self, layout: TreeLayout) -> TreeLayout:
        """Blocks. One rename, so that a tree is never found half removed."""
        self._folder.mkdir(exist_ok=True)
        return TreeLayout(layout.folder.rename(self._folder / os.urandom(8).hex()))

    def keep(self, layout: TreeLayout, key: SpareKey) -> None:
        timer = asyncio.get_running_loop().call_later(SPARE_SECONDS, self._drop, layout)
        self._spares[layout] = key, timer
        if len(self._spares) > MAX_SPARES:
            self._drop(next(iter(self._spares)))

    def take(self, key: SpareKey) -> TreeLayout | None:
        layout = next((layout for layout, (its, _) in self._spares.items() if its == key), None)
        if layout:
            self._spares.pop(layout)[1].cancel()
        return layout

    def delete(self, layout: TreeLayout, *, force: bool = False) -> None:
        """In the background. Any thread may call this."""
        self._deleter.submit(self._delete, layout, force)

    def keep_if_occupied(self, layout: TreeLayout) -> bool:
        """Blocks. A person may have gone into a tree just as it was set aside."""
        if is_occupied := bool(processes.occupants(layout.tree)):
            self.keep_for_good(layout)
        return is_occupied

    def keep_for_good(self, layout: TreeLayout) -> None:
        """Blocks. It is no agent's any more, so only the person can tell when it may go."""
        (kept := self._folder.with_name(".kept")).mkdir(exist_ok=True)
        place = layout.folder.rename(kept / layout.folder.name)
        log.warning("A worktree that someone has been in was moved to %s, and stays.", place)

    def leftovers(self) -> list[TreeLayout]:
        """Blocks. Those of an earlier daemon, if asked before any tree is set aside."""
        return [TreeLayout(folder) for folder in self._folder.glob("*")]

    async def deletions_done(self) -> None:
        await asyncio.wrap_future(self._deleter.submit(lambda: None))

    async def close(self) -> None:
        for layout in list(self._spares):
            self._drop(layout)
        await asyncio.to_thread(self._deleter.shutdown)

    def _drop(self, layout: TreeLayout) -> None:
        self._spares.pop(layout)[1].cancel()
        self.delete(layout)

    def _delete(self, layout: TreeLayout, force: bool) -> None:
        if not force and self.keep_if_occupied(layout):
            return
        # Neither program follows links.
        unlock = ["find", str(layout.folder), "-type", "d", "!", "-perm", "-700"]
        run_tool(*unlock, "-exec", "chmod", "u+rwx", "{}", ";")
        if errors := run_tool("rm", "-rf", str(layout.folder)).stderr:
            log.warning("Could not delete %s: %r", layout.folder, errors[:500])


def _top_of(layout: TreeLayout) -> bytes:
    """The top folder gets its `.git` just before the stamp, so its time alone tells too little."""
    return joined([str(layout.tree.lstat().st_ctime_ns), *sorted(os.listdir(layout.tree))])


def write_stamp(layout: TreeLayout) -> None:
    layout.stamp.write_bytes(_top_of(layout))
    # The file system's clock ticks coarsely, and a change in this same tick must count as later.
    earlier = layout.stamp.stat().st_mtime_ns - 1
    os.utime(layout.stamp, ns=(earlier, earlier))


def move_unchanged_files(spare: TreeLayout, layout: TreeLayout) -> bool:
    """Move over only the files and folders that nothing has touched since their checkout.

    It goes by the change time, which no program can set, and which any write, rename, new entry
    or change of mode or attributes moves. Returns whether that was all of them.
    """
    if spare.tree.is_symlink():
        raise NotADirectoryError(spare.tree)
    search = ["find", str(spare.tree), "-mindepth", "1", "-cnewer", str(spare.stamp), "-prune"]
    found = run_tool(*search, "-print0", check=True).stdout
    touched = {Path(os.fsdecode(path)) for path in found.split(b"\0")[:-1]}
    touched.add(spare.tree / ".git")
    if is_whole := len(touched) == 1 and spare.stamp.read_bytes() == _top_of(spare):
        (spare.tree / ".git").rename(spare.folder / "git")
        spare.tree.rename(layout.tree)
    else:
        for number, path in enumerate(path for path in touched if path.parent != spare.tree):
            path.rename(spare.folder / f"touched-{number}")
        for path in set(spare.tree.iterdir()) - touched:
            path.rename(layout.tree / path.name)
    spare.index.rename(layout.index)
    TreeNotes(spare.tree).sources_time.rename(TreeNotes(layout.tree).sources_time)
    # The files are now known to be unchanged, so git need not read them to be sure.
    layout.index.touch()
    return is_whole
