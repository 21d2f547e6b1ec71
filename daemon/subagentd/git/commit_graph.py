"""A stretch of history, read by one git process."""

from collections.abc import Iterable

from subagentd.git.command import Git, joined


class CommitGraph:
    """What the tips reach and the excluded commits do not. Those that are gone are passed over."""

    def __init__(self, git: Git, tips: Iterable[str], excluded: Iterable[str]) -> None:
        self.tips = list(tips)
        revisions = joined([*self.tips, *(f"^{commit}" for commit in excluded)], "\n")
        options = ("--parents", "--topo-order", "--reverse", "--ignore-missing", "--stdin")
        lines = map(str.split, git("rev-list", *options, stdin=revisions).splitlines())
        self.parents = {commit: parents for commit, *parents in lines}
        """Parents come before their children."""

    @property
    def boundary(self) -> list[str]:
        """The commits on which the stretch rests, those that joined it last first."""
        parents = (parent for each in reversed(self.parents.values()) for parent in each)
        return [c for c in dict.fromkeys((*self.tips, *parents)) if c not in self.parents]

    def cut(self, commits: Iterable[str]) -> set[str]:
        """Take out these and their ancestors, and return what went."""
        waiting, gone = list(commits), set()
        while waiting:
            if (commit := waiting.pop()) in self.parents:
                gone.add(commit)
                waiting += self.parents.pop(commit)
        return gone
