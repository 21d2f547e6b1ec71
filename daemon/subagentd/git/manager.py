"""WorktreeManager: orders the work on each tree, and keeps all of it off the loop."""

import asyncio
import contextlib
import logging
import os
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.records import Worktree
from subagentd.git import branches, child_branches, leftovers, removal, review
from subagentd.git.command import Git, GitError
from subagentd.git.planning import make_plan, throwaway_plan
from subagentd.git.reuse_pool import ReusePool, SpareKey
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeState, TreeStore
from subagentd.git.trees import LATE_MESSAGE, RepositoryGone, Tree
from subagentd.git.visits import Visits
from subagentd.util.background_tasks import BackgroundTasks
from subagentd.util.listing import listed
from subagentd.util.shortage import outwait_shortage
from subagentd.util.thread_pool import ThreadPool
from subagentd.util.unicode import valid_text
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.base import WorkspaceError

if TYPE_CHECKING:
    from subagentd.workspace.remote.source import TreeSource

T = TypeVar("T")
Args = TypeVarTuple("Args")
Setup = Callable[[], Awaitable[None]]
Note = Callable[[str], None]

TIDY_SECONDS = 600

log = logging.getLogger(__name__)


class WorktreeManager:
    def __init__(
        self, state_dir: Path, saved_later: Callable[[str, Worktree], None] | None = None
    ) -> None:
        """`saved_later` hears of a tree that was saved or given up after its run had ended."""
        self._store = TreeStore(state_dir.resolve() / "worktrees")
        self._reuse_pool = ReusePool(self._store.spent)
        self._saved_later = saved_later
        threads = min(max(os.cpu_count() or 2, 2), 4)
        self._pool = ThreadPool(threads, "worktree")
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._holds: Counter[str] = Counter()
        self._known_supported: deque[object] = deque(maxlen=16)
        self._open: set[str] = set()
        self._deferred_saves: dict[str, tuple[TreePlan, Worktree]] = {}
        self._late_saves = BackgroundTasks()
        self._kept: dict[str, tuple[TreePlan, Worktree]] = {}
        """Trees that no run has, and that stay for a person."""
        self._tidy_timer: asyncio.TimerHandle | None = None
        self._started_ns = time.time_ns()

    async def plan(
        self,
        agent_id: str,
        cwd: str,
        *,
        label: str,
        base: str | None,
        include_uncommitted: bool,
        env: Mapping[str, str],
        follows: str | None = None,
    ) -> tuple[TreePlan, list[str]]:
        """Choose the base, or raise RpcError and leave nothing behind. The list holds notes."""

        def pin(plan: TreePlan) -> None:
            self._store.note_plan(plan)
            branches.pin_base(plan)

        with _as_rpc_error("Could not plan a worktree"):
            request = agent_id, cwd, label, base, include_uncommitted, env, follows
            plan, notes = await self._run(make_plan, self._store, self._known_supported, *request)
            try:
                await self._run(pin, plan)
            except BaseException:
                await self.abandon(plan)
                raise
            return plan, notes

    async def plan_throwaway(self, like: TreePlan, commit: str) -> TreePlan:
        """For a tree that is never saved, of the same repository. `discard` must follow `open`."""
        name = f"check-{os.urandom(6).hex()}"
        with _as_rpc_error("Could not plan a tree for the check"):
            return await self._run(throwaway_plan, self._store, like, name, commit)

    def source_for_pod(self, plan: TreePlan) -> "TreeSource":
        """Blocks. Raises OSError."""
        from subagentd.git.pod_source import source_of

        return source_of(self._store, plan)

    async def abandon(self, plan: TreePlan) -> None:
        """Undo `plan` for a spawn that was refused. A failure is logged, not raised."""

        def unpin() -> None:
            self._store.forget_plan(plan.agent_id)
            branches.remove_stale_locks(TreeState(plan=plan, start=plan.base), self._started_ns)
            branches.unpin_base(plan)

        try:
            # Not in our pool, which a shutdown may have closed by now.
            await uninterrupted(asyncio.to_thread(unpin))
        except (GitError, OSError):
            log.warning("Could not delete %s", branches.pin_ref(plan.agent_id), exc_info=True)

    async def open(
        self, plan: TreePlan, previous: Worktree, setup: Setup | None, note: Note = log.info
    ) -> Worktree:
        """Make the tree ready, or raise WorkspaceError.

        `save` must follow, also after an error or a cancellation, unless the daemon is stopping.
        """
        self._open.add(plan.agent_id)
        self._deferred_saves.pop(plan.agent_id, None)
        self._kept.pop(plan.agent_id, None)
        try:
            async with self._lock(f"making {plan.agent_id}"):
                async with self._lock(plan.agent_id):
                    tree = await self._tree(plan, previous)
                    await self._check_out(tree)
                    if paths := listed(tree.not_included):
                        note(f"A link is in the way of these paths of .worktreeinclude: {paths}.")
                    await self._run(tree.hand_to_run, setup is not None)
                if tree.needs_setup:
                    if setup:
                        await setup()
                    await self._run(tree.mark_ready, setup is not None)
                return await self._run(tree.record)
        except (GitError, OSError) as error:
            raise WorkspaceError(valid_text(f"Could not make the worktree: {error}")) from error

    async def open_for_person(
        self, plan: TreePlan, worktree: Worktree, *, in_sandbox: bool = False
    ) -> Worktree:
        """The tree of a run once it is ready, or else one with the saved work. Runs no setup."""

        def share_as_it_lies() -> bool:
            if exists := layout.tree.exists():
                Visits(layout).note_opening()
            return exists

        layout = self._store.layout(plan.agent_id)
        async with self._lock(f"making {plan.agent_id}"), self._lock(plan.agent_id):
            with _as_rpc_error("Could not open the worktree"):
                try:
                    tree = await self._with_work(plan, worktree)
                except RepositoryGone:
                    if await self._run(share_as_it_lies):
                        return replace(worktree, path=plan.root)
                    raise
                # Under a command that is writing there, a copy could miss something.
                if not in_sandbox and not self._in_use(plan.agent_id):
                    await self._run(tree.relocate)
                await self._run(tree.visits.note_opening)
                worktree = replace(await self._run(tree.record), error=worktree.error)
                if await self._run(lambda: tree.visits.is_at_rest):
                    self._keep(plan, worktree)
                return worktree

    async def change_files(
        self,
        plan: TreePlan,
        worktree: Worktree,
        message: str,
        change: Callable[[], Awaitable[T]],
    ) -> tuple[T, Worktree]:
        """Await `change` with an ended agent's work at `plan.root`, and save what it did.

        Runs no setup. `change` must not call this manager about the same agent.
        """
        async with self._lock(plan.agent_id):
            with _as_rpc_error("Could not bring back the worktree"):
                tree = await self._with_work(plan, worktree)
                if await self._run(lambda: tree.visits.is_shared):
                    await self._run(tree.save_changes_by_hand)
            try:
                result = await change()
            finally:
                saved = await uninterrupted(self._save_locked(plan, worktree, message, log.info))
            return result, saved

    async def _with_work(self, plan: TreePlan, worktree: Worktree) -> Tree:
        tree = await self._tree(plan, worktree)
        if self._in_use(plan.agent_id) and await self._run(lambda: tree.holds_work):
            return tree
        await self._run(tree.visits.notice_changes)
        if await self._check_out(tree):
            await self._run(tree.mark_ready_without_setup)
        return tree

    async def _check_out(self, tree: Tree) -> bool:
        if needed := await self._run(tree.needs_checkout):
            start = await self._run(tree.begin)
            await self._run(tree.check_out, self._reuse_pool.take((tree.plan.git_dir, start)))
        return needed

    async def save(
        self, plan: TreePlan, previous: Worktree, message: str, note: Note = log.info
    ) -> Worktree:
        """Put the work on a branch and give up the tree. Can be repeated, and never raises.

        `note` hears of what the branch does not get.
        """
        self._open.discard(plan.agent_id)
        return await uninterrupted(self._save(plan, previous, message, note))

    async def _save(self, plan: TreePlan, previous: Worktree, message: str, note: Note) -> Worktree:
        async with self._lock(plan.agent_id):
            return await self._save_locked(plan, previous, message, note)

    async def _save_locked(
        self, plan: TreePlan, previous: Worktree, message: str, note: Note
    ) -> Worktree:
        async def attempt() -> Worktree:
            nonlocal previous
            tree = await self._tree(plan, previous)
            # Asked first: whoever leaves while we save may have written after we looked.
            was_used = self._in_use(plan.agent_id)
            is_fresh = tree.state.ready and not tree.state.saved_before
            spare_key = (plan.git_dir, tree.state.start) if is_fresh else None
            for text in await self._run(tree.save, message):
                note(text)
            previous = await self._run(tree.record)
            if was_used or self._in_use(plan.agent_id):
                await self._run(tree.guard_start)
                self._deferred_saves[plan.agent_id] = plan, previous
                self._save_if_free(plan.agent_id)
                return previous
            return await self._give_up(tree, previous, spare_key)

        try:
            return await outwait_shortage(attempt)
        except Exception as error:
            log.warning("Could not save %s", plan.root, exc_info=True)
            if not await self._run(os.path.exists, plan.root):
                return replace(previous, path=None)
            with contextlib.suppress(OSError):  # the message sends the person there
                await self._run(Visits(self._store.layout(plan.agent_id)).share)
            problem = valid_text(f"Could not save the work, which is kept in {plan.root}: {error}")
            return replace(previous, path=plan.root, error=problem)

    async def _give_up(self, tree: Tree, saved: Worktree, spare_key: SpareKey | None) -> Worktree:
        """Unless a person still needs it."""

        def let_go() -> bool:
            if tree.visits.is_open or tree.why_kept():
                tree.guard_start()
                return False
            return True

        if not await self._run(let_go):
            self._keep(tree.plan, saved)
            return saved
        self._kept.pop(tree.plan.agent_id, None)
        was_shared = await self._run(lambda: tree.visits.is_shared)
        if old := await self._run(tree.set_aside):
            if spare_key and not was_shared:
                self._reuse_pool.keep(old, spare_key)
            else:
                self._reuse_pool.delete(old)
        await self._run(tree.release_base)
        return replace(saved, path=None)

    def _keep(self, plan: TreePlan, worktree: Worktree) -> None:
        def tidy_now() -> None:
            self._tidy_timer = None
            self._late_saves.start(self.tidy())

        self._kept[plan.agent_id] = plan, worktree
        if not self._tidy_timer:
            self._tidy_timer = asyncio.get_running_loop().call_later(TIDY_SECONDS, tidy_now)

    async def tidy(self) -> None:
        """Give up the trees that stayed for a person who has left them unchanged."""
        for agent_id in list(self._kept):
            async with self._lock(agent_id):
                if not (kept := self._kept.get(agent_id)):
                    continue
                self._keep(*kept)  # to look again, unless it goes now
                try:
                    tree = await self._tree(*kept)
                    if self._in_use(agent_id) or tree.state.needs_branch:
                        continue
                    worktree = await self._give_up(tree, await self._run(tree.record), None)
                except (GitError, OSError) as error:
                    log.info("The worktree of %s stays: %s", agent_id, error)
                    continue
                if not worktree.path:
                    self._announce(agent_id, worktree)

    def hold(self, cwd: str) -> Callable[[], None]:
        """Keep the tree that `cwd` lies in, if any, until the result is called."""
        agent_id = self._store.agent_at(cwd)
        if agent_id is None:
            return lambda: None
        self._holds[agent_id] += 1

        def release() -> None:
            self._holds -= Counter([agent_id])
            self._save_if_free(agent_id)

        return release

    def _in_use(self, agent_id: str) -> bool:
        return agent_id in self._holds or agent_id in self._open

    def _save_if_free(self, agent_id: str) -> None:
        if not self._in_use(agent_id) and (deferred := self._deferred_saves.pop(agent_id, None)):
            self._late_saves.start(self._save_late(*deferred))

    async def _save_late(self, plan: TreePlan, previous: Worktree) -> None:
        self._announce(plan.agent_id, await self._save(plan, previous, LATE_MESSAGE, log.info))

    def _announce(self, agent_id: str, worktree: Worktree) -> None:
        if self._saved_later and agent_id not in self._open:
            self._saved_later(agent_id, worktree)

    async def show_branch(self, parent: TreePlan, branch: str, note: Note) -> None:
        """Let those who work in a tree merge a child's branch. Never raises."""

        def show() -> None:
            if tip := branches.tip_of(Git.of_repository(parent.git_dir, parent.env), branch):
                child_branches.show(self._store.layout(parent.agent_id), branch, tip)

        try:
            async with self._lock(parent.agent_id):
                await self._run(show)
        except (GitError, OSError) as error:
            note(valid_text(f"The parent's worktree did not get the new {branch}: {error}."))

    async def diff(
        self, plan: TreePlan, worktree: Worktree, view: review.View[review.Shown]
    ) -> review.Shown:
        return await self.with_tree(plan, worktree, "Could not compare", lambda t: t.diff(view))

    async def take_in_changes(self, plan: TreePlan, worktree: Worktree) -> None:
        """Before a merge: save what a person has changed in a tree that stayed."""
        async with self._lock(plan.agent_id):
            with _as_rpc_error("Could not merge"):
                tree = await self._tree(plan, worktree)
                if not self._in_use(plan.agent_id) and await self._run(lambda: tree.holds_work):
                    await self._run(tree.save_changes_by_hand)
                    saved = await self._give_up(tree, await self._run(tree.record), None)
                    self._announce(plan.agent_id, saved)

    async def discard(self, plan: TreePlan) -> None:
        """A throwaway tree, whatever is in it."""
        self._open.discard(plan.agent_id)
        await uninterrupted(self.remove(plan, Worktree(None, None, plan.base), force=True))

    async def is_merged(self, plan: TreePlan, worktree: Worktree) -> bool:
        """Whether removing it would lose nothing."""

        def check(tree: Tree) -> bool:
            if tree.visits.is_open or tree.why_kept():
                return False
            is_saved = not tree.holds_work or (
                plan.agent_id in self._kept and not tree.state.needs_branch
            )
            return is_saved and not review.unmerged_branches(tree.git, tree.store, tree.state)

        return await self.with_tree(plan, worktree, "Could not compare", check)

    async def remove(
        self, plan: TreePlan, worktree: Worktree, *, force: bool
    ) -> tuple[str | None, str | None]:
        """Delete the tree and the branch. Returns the branch and the commit where it stood."""
        if self._in_use(plan.agent_id):
            message = f"An agent is still working in {plan.root}. Stop it first."
            raise RpcError(ErrorKind.wrongState, message)
        delete = partial(removal.delete, force=force)
        deleted: tuple[str | None, str | None] = None, None
        if await self._run(os.path.isdir, plan.git_dir):
            deleted = await self.with_tree(plan, worktree, "Could not remove the work", delete)
        else:
            await self._run(
                removal.delete_without_repository,
                self._store,
                self._reuse_pool,
                plan,
                worktree.branch,
                force,
            )
        self._kept.pop(plan.agent_id, None)
        return deleted

    async def sweep(
        self, unfinished: Collection[str], is_stored: Callable[[str], Awaitable[bool]]
    ) -> None:
        """Clear up after the last daemon, and save and give up the trees of ended agents.

        Runs that work in another agent's tree must hold it by now.
        """
        store = self._store
        # Not in our pool, so that a daemon that never isolates starts no thread for it.
        plans, strays = await asyncio.to_thread(
            leftovers.take_over, store, self._reuse_pool, unfinished
        )
        for plan in plans:
            if plan.agent_id in unfinished or await is_stored(plan.agent_id):
                await asyncio.to_thread(store.forget_plan, plan.agent_id)
            else:
                await self.abandon(plan)
        for state in strays:
            agent_id = state.plan.agent_id
            if state.plan.is_throwaway:
                with contextlib.suppress(RpcError):
                    await self.discard(state.plan)
            elif await self._run(
                leftovers.was_changed_by_hand, store.layout(agent_id), self._in_use(agent_id)
            ):
                self._kept[agent_id] = state.plan, _last_known(state)
            else:
                await self._save_late(state.plan, _last_known(state))
        if self._kept:
            self._late_saves.start(self.tidy())

    async def deletions_done(self) -> None:
        await self._reuse_pool.deletions_done()

    async def close(self) -> None:
        self._kept.clear()
        await self._late_saves.finish()
        if self._tidy_timer:
            self._tidy_timer.cancel()
        await asyncio.to_thread(self._pool.shutdown)
        await self._reuse_pool.close()
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self._store.token_link.unlink)

    async def with_tree(
        self, plan: TreePlan, worktree: Worktree, failure: str, work: Callable[[Tree], T]
    ) -> T:
        """Do blocking work on an agent's tree or branches, with no one else at them."""
        async with self._lock(plan.agent_id):
            with _as_rpc_error(failure):
                return await self._run(work, await self._tree(plan, worktree))

    async def _tree(self, plan: TreePlan, known: Worktree) -> Tree:
        def load() -> Tree:
            tree = Tree(self._store, self._reuse_pool, plan, known)
            branches.remove_stale_locks(tree.state, self._started_ns)
            return tree

        return await self._run(load)

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    async def _run(self, work: Callable[[*Args], T], *args: *Args) -> T:
        """A thread cannot be stopped, so a cancelled caller keeps its lock until the step ends."""
        loop = asyncio.get_running_loop()
        return await uninterrupted(loop.run_in_executor(self._pool, work, *args))


def _last_known(state: TreeState) -> Worktree:
    return Worktree(None, state.branch, state.plan.base)


@contextlib.contextmanager
def _as_rpc_error(failure: str) -> Iterator[None]:
    try:
        yield
    except (GitError, OSError) as error:
        raise RpcError(ErrorKind.git, valid_text(f"{failure}: {error}")) from error
