"""The steps in a tree's life. They block, and only one at a time may run for an agent."""

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from subagent_protocol.records import Diffstat, Worktree
from subagentd.git import (
    branches,
    given_files,
    included_files,
    private_repo,
    processes,
    review,
    saving,
    snapshot,
    sparse,
    submodule_checkout,
    uncommitted,
)
from subagentd.git.command import Git, GitError, scratch_objects
from subagentd.git.excluded_paths import ExcludedPaths
from subagentd.git.filters import drivers, encryption, usage
from subagentd.git.reuse_pool import ReusePool, move_unchanged_files, write_stamp
from subagentd.git.snapshot import Snapshot
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout, TreeState, TreeStore
from subagentd.git.visits import Visits, changed_at
from subagentd.policy.generated_folders import CACHES
from subagentd.policy.rules import is_within
from subagentd.policy.tree_notes import TreeNotes, alias_of
from subagentd.util.files import write_atomically
from subagentd.util.listing import listed
from subagentd.workspace.trees.relocation import relocate

LATE_MESSAGE = "Save what was left in the worktree"
_BY_HAND_MESSAGE = "Changes made by hand in the worktree"


class RepositoryGone(GitError):
    def __init__(self, plan: TreePlan, missing: str, branch: str | None) -> None:
        old = plan.origin if Path(missing).is_relative_to(plan.origin) else missing
        link = f"ln -s NEW_PLACE {shlex.quote(old.removesuffix('/.git'))}"
        on_branch = f" What was saved is on its branch {branch}." if branch else ""
        super().__init__(
            f"the repository is no longer at {old}. If it was moved, move it back or run `{link}`, "
            f"and then `subagent merge {plan.agent_id}` works again.{on_branch}"
        )


class Tree:
    def __init__(
        self, store: TreeStore, reuse_pool: ReusePool, plan: TreePlan, known: Worktree
    ) -> None:
        self.store = store
        self._reuse_pool = reuse_pool
        self._included: list[str] = []
        self.not_included: list[str] = []
        self.plan = plan
        self.layout = store.layout(plan.agent_id)
        self.visits = Visits(self.layout)
        if not os.path.isdir(plan.git_dir):
            raise RepositoryGone(plan, plan.git_dir, known.branch)
        self._git: Git | None = None
        self.state = store.read(plan.agent_id) or TreeState(
            plan=plan,
            start=branches.tip_of(self.git, known.branch) or plan.base,
            # A tree of which we know nothing is taken to hold work.
            ready=self.layout.tree.exists(),
            branch=known.branch,
            branches=[known.branch] if known.branch else [],
        )

    @property
    def git(self) -> Git:
        """Blocks at first: it takes a process to read the config, which many steps never need."""
        if not self._git:
            plan = self.plan
            self._git = drivers.for_repository(plan)
        return self._git

    @property
    def holds_work(self) -> bool:
        return self.state.ready and self.layout.tree.exists()

    @property
    def needs_setup(self) -> bool:
        return not self.state.ready or self.state.setup != "done"

    def needs_checkout(self) -> bool:
        """Also if the user has moved the branch, and the tree has nothing that would be lost."""
        if not self.holds_work:
            return True
        if not self.visits.is_at_rest or self.state.needs_branch:
            return False
        tip = branches.tip_of(self.git, self.state.branch)
        return tip not in (None, self.state.start) and not self.why_kept()

    def begin(self) -> str:
        """Clear the folder for a new tree, and return the commit to check out."""
        state = self.state
        if not state.ready and self.visits.was_touched() and (old := self.set_aside()):
            self._reuse_pool.keep_for_good(old)
        self.discard()
        tip = None if state.needs_branch else branches.tip_of(self.git, state.branch)
        if not tip and not self.git.commit_at(state.start):
            raise GitError(f"its commit {state.start[:12]} is no longer in the repository")
        state.start = tip or state.start
        state.ready, state.saved_before, state.excluded = False, False, {}
        self.store.write(state)
        self.store.forget_plan(self.plan.agent_id)
        return state.start

    def check_out(self, spare: TreeLayout | None) -> None:
        plan, layout, start = self.plan, self.layout, self.state.start
        layout.tree.mkdir(parents=True)
        notes, is_whole = TreeNotes(layout.tree), False
        if spare and not self._reuse_pool.keep_if_occupied(spare):
            try:
                # A key or an LFS object may have arrived since the spare was checked out.
                fits = sparse.can_reuse(plan, spare) and not usage.named_filters(self.git, start)
                is_whole = fits and move_unchanged_files(spare, layout)
            except (OSError, subprocess.CalledProcessError):
                self.discard()
                layout.tree.mkdir(parents=True)
            self._reuse_pool.delete(spare)
        layout.origin.symlink_to(plan.origin)
        _make_alias(plan)
        if plan.one_path:
            notes.one_path.touch()
        if not notes.sources_time.exists():
            notes.sources_time.touch()
        if not is_whole:
            sparse.prepare_index(self.git, plan, layout, start)
            self.git.on(plan.root, str(layout.index))("read-tree", "--reset", "-u", start)
        private_repo.create(self.git, plan, layout, start)
        uncommitted.lay_out(self.git, plan, layout, start)
        write_stamp(layout)
        submodule_checkout.check_out(self.state, layout)
        self._add_worktree_entry()
        if not Path(os.path.realpath(plan.cwd)).is_relative_to(plan.root):
            raise GitError(f"{plan.cwd} is a link that leads out of the tree")
        # The folder may be one that git does not track.
        os.makedirs(plan.cwd, exist_ok=True)
        given_files.give(self.git, self.state, layout)
        self._included, self.not_included = included_files.copy_included(self.git, plan, layout)

    def relocate(self) -> None:
        """For a person, who has no overlays. The copies must not pass for changes of theirs."""
        if relocate(TreeNotes(self.layout.tree)) and self.visits.is_at_rest:
            self.visits.note_save()

    def hand_to_run(self, has_setup: bool) -> None:
        """What a person changed is saved first, so that the agent cannot undo it for good."""
        if not self.holds_work:
            return
        starts_setup = has_setup and self.needs_setup
        if starts_setup or (self.visits.is_at_rest and self.visits.is_shared):
            try:
                self.save_changes_by_hand()
            except GitError:
                if starts_setup:  # else the run may mend the cause, and its end saves again
                    raise
        self.visits.note_run()
        if starts_setup:
            self.state.setup = "started"
            self.store.write(self.state)

    def mark_ready(self, was_set_up: bool) -> None:
        if was_set_up or not self.state.ready:
            included_files.record(self.git, self.state, self.layout, self._included, was_set_up)
        self.state.ready, self.state.setup = True, "done"
        self.store.write(self.state)

    def mark_ready_without_setup(self, was_begun: bool = False) -> None:
        included_files.record(self.git, self.state, self.layout, self._included, was_begun)
        self.state.ready, self.state.setup = True, "wanted"
        self.store.write(self.state)
        self.visits.note_save()

    def save_changes_by_hand(self) -> None:
        """Also whatever a failed save left, for its cause may have been mended since."""
        self.visits.notice_changes()
        self.save(_BY_HAND_MESSAGE if self.visits.is_shared else LATE_MESSAGE)
        self.guard_start()

    def save(self, message: str) -> list[str]:
        """Returns notes on what it could not take."""
        if not self.holds_work:
            return []
        if self.state.setup == "started":  # and cut short; its output is no work
            self.mark_ready_without_setup(was_begun=True)
        self.visits.note_save()
        start = self.state.start
        current = saving.save(self.git, self.store, self.state, message)
        if current.broken:  # the files that were just stored may be all that its history lacked
            current = saving.save(self.git, self.store, self.state, message)
        notes = saving.notes(current) + usage.notes_on_changes(self.git, start, self.state.start)
        if dropped := self._dropped(current):
            notes.append(
                "These ignored or withheld paths are not on the branch, and go when the worktree "
                f"does: {listed(dropped)}."
            )
        if current.broken:
            self.visits.share()
            fault = encryption.fault_of_history(self.git) or (
                "needs objects that are no longer in the repository, as after `git gc --prune=now`"
            )
            notes.append(
                f"The history of {listed(current.broken)} in the worktree {fault}. The files were "
                f"saved without it, and the rest stays in {self.plan.root} until "
                "`subagent rm --force`."
            )
        return notes

    def _dropped(self, current: Snapshot) -> list[str]:
        """Less what the tree was given, and caches."""
        given = set(self.state.ignored_by_setup) | self.state.excluded_digests.keys()
        excluded, began = ExcludedPaths(self.state, self.layout), self.state.setup_ended_at
        from_checkout = (notes := TreeNotes(self.layout.tree)).given()

        def is_new(path: str) -> bool:
            is_cache = not CACHES.isdisjoint(os.fsencode(path).split(b"/"))
            if is_cache or any(
                is_within(each, path.rstrip("/")) or is_within(path, each) for each in from_checkout
            ):
                return False
            if os.fsencode(path) in given and (path.endswith("/") or path in excluded):
                return False
            changed = changed_at(self.layout.tree / path)
            return not changed or changed > began or (changed == began and path not in excluded)

        return [
            *filter(is_new, current.left_out),
            *given_files.throwaway_edits(notes, notes.written()),
        ]

    def why_kept(self) -> str | None:
        """What a person would lose if the tree went now."""
        if not self.layout.tree.exists():
            return None
        visits = self.visits
        if found := processes.occupants(self.layout.tree):
            visits.share(self.state.setup_ended_at if self.holds_work else 0)
            return "it is the working folder of " + listed(f"{name} ({pid})" for pid, name in found)
        visits.notice_changes()
        if not self.holds_work:
            return "it has been changed by hand" if visits.was_touched() else None
        if not visits.is_shared:
            return None
        with scratch_objects(self.git, self.layout.scratch) as git:
            current, commit = self._as_commit(git)
            if commit != self.state.start or saving.has_other_work(git, self.state, current):
                return "it has changes that are not saved, which a merge or resume takes in"
        if current.broken:
            return f"it has what is left of {listed(current.broken)}"
        if paths := visits.changed_among(current.left_out):
            return f"it has changes that git does not take, in {listed(paths)}"
        return None

    def diff(self, view: review.View[review.Shown]) -> review.Shown:
        state, new = self.state, self.state.start
        tip = branches.tip_of(self.git, state.branch)
        with scratch_objects(self.git, self.layout.scratch) as git:
            if self.holds_work:
                new = self._as_commit(git)[1]
            if tip and new == state.start and (not self.holds_work or self.visits.is_at_rest):
                new = tip
            return review.diff(git, self.store, state, state.branch if tip else None, new, view)

    def _as_commit(self, git: Git) -> tuple[Snapshot, str]:
        current = snapshot.of_tree(git, self.state, self.layout)
        return current, snapshot.result_commit(git, self.state, self.layout, current, LATE_MESSAGE)

    def checkout(self) -> Git:
        """Git in the user's checkout."""
        if not os.path.isdir(self.plan.origin):
            raise RepositoryGone(self.plan, self.plan.origin, self.state.branch)
        return drivers.for_tree(Git(self.plan.origin, self.plan.env), self.plan)

    def guard_start(self) -> None:
        """For a tree that stays after a save: its last commit must outlive a deleted branch."""
        head, text = self._worktree_entry / "HEAD", f"{self.state.start}\n".encode()
        if head.exists() and head.read_bytes() != text:
            write_atomically(head, text)

    def release_base(self) -> None:
        """The pin is not needed once a branch leads to the base. If this fails, it just stays."""
        with contextlib.suppress(GitError):
            if self.plan.base_is_users and not private_repo.only_in(
                self.git, [self.plan.base], [], "-1"
            ):
                branches.unpin_base(self.plan, self.git)

    def set_aside(self) -> TreeLayout | None:
        """Take the tree away, and return where it now lies."""
        shutil.rmtree(self._worktree_entry, ignore_errors=True)
        return self._reuse_pool.set_aside(self.layout) if self.layout.folder.exists() else None

    def discard(self, *, force: bool = False) -> None:
        if old := self.set_aside():
            self._reuse_pool.delete(old, force=force)

    def record(self) -> Worktree:
        tip = branches.tip_of(self.git, self.state.branch)
        return Worktree(
            path=self.plan.root if self.layout.tree.exists() else None,
            branch=self.state.branch if tip else None,
            base=self.plan.base,
            diffstat=review.own_diffstat(self.git, self.state, tip) if tip else Diffstat(),
        )

    @property
    def _worktree_entry(self) -> Path:
        return Path(self.plan.git_dir, "worktrees", f"subagent-{self.plan.agent_id}")

    def _add_worktree_entry(self) -> None:
        """Show the tree in `git worktree list`, which also keeps its commit from being pruned.

        `git worktree add` would show other git processes a half-written entry, and fail them.
        """
        if "extensions.refstorage" in self.git.config:
            return
        files = {
            "HEAD": self.state.start,
            "commondir": "../..",
            "gitdir": f"{self.plan.root}/.git",
        }
        # Under the same name each time, so that the next attempt takes over what a crash left.
        entry = Path(self.plan.git_dir, self._worktree_entry.name)
        entry.mkdir(exist_ok=True)
        for name, text in files.items():
            (entry / name).write_bytes(os.fsencode(text + "\n"))
        self._worktree_entry.parent.mkdir(exist_ok=True)
        entry.rename(self._worktree_entry)


def _make_alias(plan: TreePlan) -> None:
    alias = Path(alias_of(plan.root, plan.origin))
    alias.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        alias.symlink_to(plan.origin)
