"""What an agent's branch has of its own that a target lacks."""

from functools import cached_property
from itertools import chain

from subagentd.git import lineage, submodule_merge
from subagentd.git.command import Git
from subagentd.git.commit_graph import CommitGraph
from subagentd.git.landing import ledger
from subagentd.git.tree_state import TreeState, TreeStore


class OwnWork:
    def __init__(self, git: Git, store: TreeStore, state: TreeState, tip: str, onto: str) -> None:
        self.git, self.state, self.tip, self.onto = git, state, tip, onto
        self._store = store
        self.lineage = lineage.of(state)
        self.graph = CommitGraph(git, [tip], [onto])
        self.commits = self.graph.parents
        """With their parents, oldest first."""
        self.users = self.graph.reach(self.lineage.users)
        """The user's commits among those that are left out."""
        self.left_out = self.graph.cut(self.lineage.foreign)
        """Commits under the work that are not in the target's history, and must not get there."""
        for commit in reversed(list(self.commits)):
            if commit in self.commits and self._has_landed(commit):
                self.left_out |= self.graph.cut([commit])
        self._above_work = self._leave_out_above_work()

    @property
    def snapshots(self) -> set[str]:
        """Of uncommitted changes that lie under the work."""
        return self.left_out.intersection((*self.lineage.snapshots, *self.lineage.borrowed))

    def merged(
        self, commit: str | None = None, *, agents_side_first: bool = False
    ) -> tuple[str, list[str] | None]:
        """The target's files with the work up to that commit, and any that conflict."""
        git, ours, commit = self.git, self._ours, commit or self.tip
        found: list[list[str]] = []

        def merge(ours: str, theirs: str) -> str:
            sides = (theirs, ours) if agents_side_first else (ours, theirs)
            tree, conflicts = submodule_merge.merged(git, self.state, *sides)
            found.extend([] if conflicts is None else [conflicts])
            return tree

        # First the work under each of the user's commits, which then is the base for the rest.
        for users in self._above_work:
            if git.is_ancestor(users, commit):
                for work in self.lineage.above_work[users]:
                    ours = git.commit(merge(ours, work), [ours, work], "Merge base")
                ours = self._stand_in(ours, [users])
        tree = merge(ours, commit)
        return tree, list(dict.fromkeys(chain(*found))) if found else None

    def takes(self) -> tuple[str, ...]:
        """What lands with it: its commits, and those they replace, which a successor may have."""
        replaced = (
            originals
            for copy, originals in self.lineage.originals.items()
            if copy not in self.left_out and not self._has_landed(copy)
        )
        return tuple(dict.fromkeys(chain(*replaced, self.commits)))

    def base(self) -> str:
        """All that the branch has from others."""
        return lineage.combined(self.git, self.graph.boundary) or self.state.plan.base

    def cancels_out(self) -> bool:
        """Merging such commits changes no file, though what they hold is nowhere else."""
        return bool(self.commits) and self.git.tree_of(self.base()) == self.git.tree_of(self.tip)

    @cached_property
    def _ours(self) -> str:
        return self._stand_in(self.onto, [c for c in self.graph.boundary if c in self.left_out])

    def _stand_in(self, commit: str, settled: list[str]) -> str:
        """With the same files. Its further parents become the base of a merge with it."""
        if not settled:
            return commit
        return self.git.commit(f"{commit}^{{tree}}", [commit, *settled], "Merge base")

    def _leave_out_above_work(self) -> list[str]:
        """Returns those of the user's commits under which work has yet to land."""
        graph, above = self.graph, self.lineage.above_work
        users = {c for top, work in above.items() for c in graph.reach([top]) - graph.reach(work)}
        self.users |= users
        self.left_out |= users
        graph.cut([top for top in above if graph.reach([top]) <= users])
        waiting = [commit for commit in self.commits if commit in above and commit in users]
        graph.skip(users)
        return waiting

    def _has_landed(self, commit: str) -> bool:
        """As itself, or as the commit of which it is a copy."""
        forms = [commit, *self.lineage.originals.get(commit, ())[-1:]]
        if len(forms) > 1 and any(self._holds(self.onto, form) for form in forms):
            return True
        return any(
            self.commits.keys().isdisjoint(landing.without)
            and self._holds(self.onto, landing.commit)
            for form in forms
            for landing in ledger.landings_of(self._store, self.state, form)
        )

    def _holds(self, tip: str, commit: str) -> bool:
        return bool(self.git.commit_at(commit)) and self.git.is_ancestor(commit, tip)
