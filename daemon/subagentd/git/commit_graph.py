"""A stretch of history, read by one git process."""

from collections.abc import Container, Iterable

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

    def reach(self, commits: Iterable[str]) -> set[str]:
        """These and their ancestors, as far as they are in the stretch."""
        waiting, found = list(commits), set()
        while waiting:
            if (commit := waiting.pop()) in self.parents and commit not in found:
                found.add(commit)
                waiting += self.parents[commit]
        return found

    def cut(self, commits: Iterable[str]) -> set[str]:
        """Take out these and their ancestors, and return what went."""
        for commit in (gone := self.reach(commits)):
            del self.parents[commit]
        return gone

    def skip(self, commits: Container[str]) -> None:
        """Take out only these. Their children get the nearest ancestors that stay."""
        nearest: dict[str, list[str]] = {}
        for commit, old in list(self.parents.items()):
            parents = list(dict.fromkeys(new for each in old for new in nearest.get(each, [each])))
            if commit in commits:
                nearest[commit] = [parent for parent in parents if parent in self.parents]
                del self.parents[commit]
            else:
                self.parents[commit] = parents
        self.tips = [new for tip in self.tips for new in nearest.get(tip, [tip])]
