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
        self.withdrawn: list[str] = []
        """Work that landed and that the user has since rewritten or dropped. It is left out."""
        self.again: set[str] = set()
        """The landings of such work that is not, since it is all that there is to merge."""
        self._held: dict[tuple[str, str], bool] = {}
        self._leave_out_landed()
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
            if copy not in self.left_out and not self._is_in(copy, self.onto)
        )
        return tuple(dict.fromkeys(chain(*replaced, self.commits)))

    def predecessors(self) -> dict[str, str]:
        """The other agents' commits that land with it, each with that agent's branch."""
        takes = self.takes() if self.lineage.predecessors else ()
        return {c: branch for c, branch in self.lineage.predecessors.items() if c in takes}

    def base(self) -> str:
        """All that the branch has from others."""
        return lineage.combined(self.git, self.graph.boundary) or self.state.plan.base

    def continues_target(self) -> bool:
        """Whether a fast-forward would keep the target on the line of first parents."""
        commit = self.tip
        while parents := self.commits.get(commit):
            commit = parents[0]
        return commit == self.onto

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

    def _leave_out_landed(self) -> None:
        asked_for: set[str | None] = set()
        for commit in reversed(list(self.commits)):
            if commit not in self.commits:
                continue
            if self._has_landed(commit, self.onto):
                self.left_out |= self.graph.cut([commit])
            elif landings := self._withdrawn_landings(commit):
                agents, commits = {x.agent for x in landings}, {x.commit for x in landings}
                if commit == self.tip:
                    asked_for = agents | {self.state.plan.agent_id}
                if agents & asked_for or commits.issubset(self.state.wanted_again):
                    self.again |= commits
                else:
                    self.withdrawn.append(commit)
                    self.left_out |= self.graph.cut([commit])

    def _withdrawn_landings(self, commit: str) -> list[ledger.LandedAs]:
        """Those whose target no longer has it."""
        return [
            landing
            for landing in self._landings(commit)
            if landing.ref
            and self._still_exists(landing.ref)
            and not self._is_in(commit, landing.ref)
        ]

    def _still_exists(self, ref: str) -> bool:
        if ref == "HEAD":
            return not self.git("branch", "--show-current")
        return self._holds(ref, ref)

    def _is_in(self, commit: str, target: str) -> bool:
        return self._has_landed(commit, target) or self._holds(target, commit)

    def _has_landed(self, commit: str, target: str) -> bool:
        """As another commit, or as the one of which it is a copy."""
        forms = [*self._original(commit), *(each.commit for each in self._landings(commit))]
        return any(self._holds(target, form) for form in forms)

    def _original(self, commit: str) -> tuple[str, ...]:
        return self.lineage.originals.get(commit, ())[-1:]

    def _landings(self, commit: str) -> list[ledger.LandedAs]:
        return [
            landing
            for form in (commit, *self._original(commit))
            for landing in ledger.landings_of(self._store, self.state, form)
            if self.commits.keys().isdisjoint(landing.without)
        ]

    def _holds(self, tip: str, commit: str) -> bool:
        if (key := (tip, commit)) not in self._held:
            self._held[key] = bool(self.git.commit_at(commit)) and self.git.is_ancestor(commit, tip)
        return self._held[key]
