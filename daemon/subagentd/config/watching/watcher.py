"""One set of watches for all configuration. A change makes its subscriber reload everything."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from subagentd.config.watching.plan import WatchedPaths, WatchPlan, is_affected, plan_watches
from subagentd.util.shortage import is_shortage
from subagentd.util.unicode import valid_text

log = logging.getLogger(__name__)

T = TypeVar("T")
Reload = Callable[[], Awaitable[None]]

# watchfiles wakes once a step, which is all that an idle daemon does. It reports a save within two.
STEP_MS = 150
FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 60.0


class Watcher:
    def __init__(self) -> None:
        self.reliable = True
        """False from a failure until the watches are back. Subscribers then reload at each use."""
        self._paths: dict[Reload, WatchedPaths] = {}
        self._plans: dict[Reload, WatchPlan] = {}
        self._to_plan: set[Reload] = set()
        self._folders: set[str] = set()
        self._changes: Generator[set[tuple[Any, str]], None, None] | None = None
        self._interrupt = threading.Event()
        self._thread = ThreadPoolExecutor(1, "watcher")
        self._closed = asyncio.Event()

    def add(self, reload: Reload, paths: WatchedPaths) -> None:
        """Call `reload` whenever one of the paths changes. They replace any given for it before."""
        self._paths[reload] = paths
        self._plans.setdefault(reload, {})
        self._to_plan.add(reload)
        self._interrupt.set()

    def remove(self, reload: Reload) -> None:
        del self._paths[reload], self._plans[reload]
        self._interrupt.set()

    def close(self) -> None:
        self._closed.set()
        self._interrupt.set()

    async def run(self) -> None:
        """Until closed. After a failure it starts again, ever less often if that fails too."""
        delay = FIRST_RETRY_SECONDS
        while not self._closed.is_set():
            try:
                await self._follow_changes()
            except Exception:
                if self.reliable:
                    log.exception("Watching files failed. Until it works, each use reads them.")
                    delay = FIRST_RETRY_SECONDS
                self.reliable, self._changes = False, None
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._closed.wait(), delay)
                delay = min(2 * delay, LAST_RETRY_SECONDS)
                self._plans = {reload: {} for reload in self._paths}
                self._to_plan = set(self._paths)
        self._changes = None
        self._thread.shutdown()

    async def _follow_changes(self) -> None:
        changed: set[str] = set()
        replanned: set[Reload] = set()
        while not self._closed.is_set():
            self._interrupt.clear()
            for reload, plan in list(self._plans.items()):
                stale = reload in replanned or any(is_affected(plan, path) for path in changed)
                if stale and reload in self._plans:
                    await self._reload(reload)
            # A folder that was removed and made again has lost its watch.
            renew = not self._changes or not self._folders.isdisjoint(changed)
            # What changed between a reload and its new watches was not seen.
            replanned = await self._plan(renew=renew)
            folders = {folder for plan in self._plans.values() for folder in plan}
            if replanned or renew or folders != self._folders:
                changed = await self._in_thread(self._watch, folders)
            else:
                self.reliable = True
                changed = await self._in_thread(self._wait)

    async def _reload(self, reload: Reload) -> None:
        try:
            await reload()
        except Exception as error:
            if is_shortage(error):  # the change is still unread, and starting again reads it
                raise
            log.exception("The configuration could not be reloaded.")
        self._to_plan.add(reload)

    async def _plan(self, *, renew: bool) -> set[Reload]:
        """Returns the subscribers whose watches change."""
        replanned = set()
        while self._to_plan:
            if paths := self._paths.get(reload := self._to_plan.pop()):
                plan = await self._in_thread(plan_watches, paths)
                if reload in self._plans:
                    if renew or plan != self._plans[reload]:
                        replanned.add(reload)
                    self._plans[reload] = plan
        return replanned

    async def _in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    def _watch(self, folders: set[str]) -> set[str]:
        """Blocks. The new watches begin before the old ones end, so there is no gap."""
        import watchfiles

        self._folders = folders
        # Each step yields, even with no change, because a stop event would discard changes.
        fresh = watchfiles.watch(
            *(folder for folder in folders if folder == valid_text(folder)),
            watch_filter=None,
            debounce=0,
            step=STEP_MS,
            rust_timeout=1,
            yield_on_timeout=True,
            debug=False,
            force_polling=False,
            recursive=False,
            ignore_permission_denied=True,
        )
        try:
            changed = {path for _, path in next(fresh)}
        except FileNotFoundError:
            return set(folders)  # one has just gone, so plan again
        changed |= self._step()
        self._changes = fresh
        return changed

    def _wait(self) -> set[str]:
        """Blocks until something has changed, or until interrupted."""
        while self._changes and not self._interrupt.is_set():
            if changed := self._step():
                return changed
        return set()

    def _step(self) -> set[str]:
        if not self._changes or self._closed.is_set():
            return set()
        try:
            return {path for _, path in next(self._changes)}
        except (OSError, RuntimeError):  # as for a name that is not UTF-8, which ends the watch
            self._changes = None
            return set(self._folders)
