"""What checkpoints learn from a folder's git repository, which they only read. All of it blocks."""

import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from subagentd.git.command import Git, GitError
from subagentd.git.planning import git_variables
from subagentd.git.tree_state import TreeStore
from subagentd.util.shortage import suppress_unless_shortage


class Repository:
    """Outside a repository, or if git fails, nothing is tracked and nothing is ignored."""

    def __init__(self, root: str, env: Mapping[str, str], trees: TreeStore) -> None:
        self._root = root
        self._env = env
        self._trees = trees

    def ignored(self, paths: Collection[bytes]) -> set[bytes]:
        """A folder with a tracked file in it is not."""
        # The prefix keeps a name that starts with a colon from being read as magic.
        given = b"".join(b"./" + path + b"\0" for path in paths)
        found = self._items("check-ignore", "-z", "--stdin", stdin=given) if paths else []
        return {path.removeprefix(b"./") for path in found}

    def has_tracked_files(self, folder: bytes) -> bool:
        return bool(self._items("ls-files", "-z", "--", f":(literal){os.fsdecode(folder)}"))

    def unchanged_files(self) -> dict[bytes, tuple[bytes, int]]:
        """The id and size of the object for each file that git takes to be as in the index."""
        ids: dict[bytes, bytes] = {}
        sizes = b""
        with suppress_unless_shortage(GitError):
            if not (git := self._git):
                return {}
            changed = set(_output(git, "diff-files", "-z", "--name-only").split(b"\0"))
            listing = _output(git, "ls-files", "-zsv", "--", ":(attr:!filter)").split(b"\0")[:-1]
            # Any other tag marks a conflict, or a file whose changes git is told to overlook.
            entries = (line.split(b"\t", 1) for line in listing if line.startswith(b"H 1"))
            ids = {path: about.split()[2] for about, path in entries if path not in changed}
            form = "--batch-check=%(objectsize)"
            sizes = _output(git, "cat-file", form, "--buffer", stdin=b"\n".join(ids.values()))
        return {
            path: (bytes.fromhex(hexadecimal.decode()), int(size))
            for (path, hexadecimal), size in zip(ids.items(), sizes.splitlines(), strict=False)
            if size.isdigit()
        }

    def contents(self, digests: Collection[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Those that it still has."""
        with suppress_unless_shortage(GitError), tempfile.TemporaryFile() as wanted:
            if not digests or not (git := self._git):
                return
            wanted.writelines(digest.hex().encode() + b"\n" for digest in digests)
            wanted.seek(0)
            with git.started("cat-file", "--batch=%(objectsize)", stdin=wanted) as process:
                for digest in digests:
                    if (size := process.stdout.readline().strip()).isdigit():
                        content = process.stdout.read(int(size))
                        if process.stdout.read(1):
                            yield digest, content

    def _items(self, *args: str, stdin: bytes | None = None) -> list[bytes]:
        with suppress_unless_shortage(GitError):
            if git := self._git:
                return _output(git, *args, stdin=stdin, allowed=(0, 1)).split(b"\0")[:-1]
        return []

    @cached_property
    def _git(self) -> Git | None:
        if agent := self._trees.agent_at(self._root):
            # The tree's own `.git` is the agent's to write, so git never runs with it.
            if not (tree := self._trees.read(agent)):
                return None
            index = str(self._trees.layout(agent).index)
            return Git.of_repository(tree.plan.git_dir, tree.plan.env).on(self._root, index)
        if not any(map(os.path.isfile, (f"{self._root}/.git", f"{self._root}/.git/HEAD"))):
            return None
        return Git(self._root, git_variables(self._env))


def _output(
    git: Git, *args: str, stdin: bytes | None = None, allowed: tuple[int, ...] = (0,)
) -> bytes:
    return os.fsencode(git.attempt(*args, stdin=stdin, allowed=allowed)[1])
