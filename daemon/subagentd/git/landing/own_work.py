"""What an agent's branch has of its own that a target lacks."""

from subagentd.git import lineage, submodule_merge
from subagentd.git.command import Git
from subagentd.git.commit_graph import CommitGraph
from subagentd.git.landing import ledger
from subagentd.git.tree_state import TreeState, TreeStore


class OwnWork:
    def __init__(self, git: Git, store: TreeStore, state: TreeState, tip: str, onto: str) -> None:
        self.git, self.state, self.tip, self.onto = git, state, tip, onto
        self.lineage = lineage.of(state)
        self.graph = CommitGraph(git, [tip], [onto])
        self.commits = self.graph.parents
        """With their parents, oldest first."""
        self.left_out = self.graph.cut(self.lineage.foreign)
        """Commits under the work that are not in the target's history, and must not get there."""
        for commit in reversed(list(self.commits)):
            if commit in self.commits and self._has_landed(store, commit):
                self.left_out |= self.graph.cut([commit])
        for commit, work in self.lineage.above_work.items():
            if self.commits.keys().isdisjoint(work):
                self.left_out |= self.graph.cut([commit])
        self._ours: str | None = None

    @property
    def ours(self) -> str:
        """A stand-in for the target. Its further parents become the base of a merge with it."""
        if not self._ours:
            settled = [commit for commit in self.graph.boundary if commit in self.left_out]
            tree, parents = f"{self.onto}^{{tree}}", [self.onto, *settled]
            self._ours = self.git.commit(tree, parents, "Merge base") if settled else self.onto
        return self._ours

    def merged(self, commit: str | None = None) -> tuple[str, list[str] | None]:
        """The target's files with the work up to that commit, and any that conflict."""
        return submodule_merge.merged(self.git, self.state, self.ours, commit or self.tip)

    def base(self) -> str:
        """All that the branch has from others."""
        return lineage.combined(self.git, self.graph.boundary) or self.state.plan.base

    def cancels_out(self) -> bool:
        """Merging such commits changes no file, though what they hold is nowhere else."""
        return bool(self.commits) and self.git.tree_of(self.base()) == self.git.tree_of(self.tip)

    def _has_landed(self, store: TreeStore, commit: str) -> bool:
        return any(
            self.commits.keys().isdisjoint(landing.without)
            and self.git.commit_at(landing.commit)
            and self.git.is_ancestor(landing.commit, self.onto)
            for landing in ledger.landings_of(store, self.state, commit)
        )
