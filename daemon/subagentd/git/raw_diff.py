"""Reading git's raw diffs: the mode and object on each side of every changed path. It blocks."""

from collections.abc import Iterator

from msgspec import Struct

from subagentd.git.command import Git, Input


class Change(Struct, frozen=True, gc=False):
    old_mode: str
    new_mode: str
    old: str
    new: str
    status: str

    @property
    def leaves_file(self) -> bool:
        """A regular one: no link, no submodule and no deletion."""
        return self.new_mode.startswith("100")


def tree_changes(git: Git, *args: str, stdin: Input = None) -> Iterator[tuple[str, Change]]:
    """By `diff-tree`. `args` must not ask for renames, which have two paths."""
    found = git.items("diff-tree", "-r", "-z", *args, stdin=stdin)
    lines = zip(found[::2], found[1::2], strict=True)
    return ((path, Change(*line[1:].split())) for line, path in lines)
