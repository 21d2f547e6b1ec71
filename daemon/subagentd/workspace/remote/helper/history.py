"""The commits that the pod's git folder borrows, as the one at home borrows the repository's."""

import contextlib
import os
import subprocess
import zlib
from pathlib import Path
from typing import IO

from subagentd.workspace.remote.helper.tracker import parents


class History:
    def __init__(self, folder: str, root: str) -> None:
        self._folder = Path(folder, "history")
        self._root = root
        self._own = Path(root, ".git")
        self._ignores = Path(folder, "ignore")
        self._hidden: set[str] = set()

    @property
    def git(self) -> list[str]:
        """For the tree's files and index, whatever commands do to its own git folder."""
        return [
            *("env", f"GIT_INDEX_FILE={self._own}/index", "git", "-C", self._root),
            *(f"--git-dir={self._folder}", f"--work-tree={self._root}"),
        ]

    def receive(self, pack: IO[bytes], object_format: str, ignores: str) -> None:
        """`ignores` is the text of the user's own ignore file."""
        self._ignores.write_bytes(os.fsencode(ignores))
        # The root of a volume belongs to another user.
        _git("config", "--global", "--add", "safe.directory", self._root)
        format_option = [f"--object-format={object_format}"] * (object_format != "sha1")
        _git("init", "-q", "--bare", "--template=", *format_option, str(self._folder))
        _git("config", "-f", f"{self._folder}/config", "core.excludesFile", str(self._ignores))
        (self._folder / "info").mkdir()
        (self._folder / "info/exclude").symlink_to(self._own / "info/exclude")
        _git(f"--git-dir={self._folder}", "index-pack", "--stdin", stdin=pack)

    def lend(self, shallow: list[str]) -> None:
        """Once the tree's git folder has come. Refs to commits that did not come are dropped."""
        (self._own / "objects/info").mkdir(parents=True, exist_ok=True)
        (self._own / "objects/info/alternates").write_text(f"{self._folder}/objects\n")
        if shallow:
            (self._own / "shallow").write_text("".join(f"{commit}\n" for commit in shallow))
        _git("config", "-f", f"{self._own}/config", "core.excludesFile", str(self._ignores))
        if (packed := self._own / "packed-refs").is_file():
            refs = [line for line in packed.read_bytes().splitlines() if line[:1].isalnum()]
            asked = b"".join(line.split()[0] + b"\n" for line in refs)
            answers = _git("-C", self._root, "cat-file", "--batch-check", given=asked).splitlines()
            found = (ref for at, ref in enumerate(refs) if not answers[at].endswith(b"missing"))
            packed.write_bytes(b"".join(ref + b"\n" for ref in found))

    def hide(self, blobs: list[str], paths: list[str], patterns: str) -> None:
        """Keep git working without the files that stayed at home.

        Each blob gets a stand-in under its own id, or `git log -p` and merges would stop at it.
        """
        for blob in blobs:
            text = f"This content ({blob[:12]}) is kept out of the container.\n".encode()
            (folder := self._folder / "objects" / blob[:2]).mkdir(exist_ok=True)
            (folder / blob[2:]).write_bytes(zlib.compress(b"blob %d\0%s" % (len(text), text)))
        if not paths:
            return
        config, file = ("config", "-f", f"{self._own}/config"), self._own / "info/sparse-checkout"
        is_sparse = _git(*config, "--type=bool", "--default=false", "core.sparseCheckout")
        taken = file.read_bytes() if is_sparse.strip() == b"true" and file.exists() else b"/*"
        file.write_bytes(taken + b"\n" + os.fsencode(patterns))
        _git(*config, "core.sparseCheckout", "true")
        _git(*config, "core.sparseCheckoutCone", "false")
        self._hidden = set(paths)
        self.mark_hidden()

    def mark_hidden(self) -> None:
        """In an index that has come from home, so that git does not take them for deleted."""
        if not self._hidden:
            return
        with contextlib.suppress(OSError):  # a command may have broken the index, or may hold it
            paths = os.fsdecode(_git("-C", self._root, "ls-files", "-z")).split("\0")
            hidden = (path for path in paths if not self._hidden.isdisjoint((path, *parents(path))))
            given = os.fsencode("".join(f"{path}\0" for path in hidden))
            _git("-C", self._root, "update-index", "-z", "--skip-worktree", "--stdin", given=given)


def _git(*arguments: str, stdin: IO[bytes] | None = None, given: bytes | None = None) -> bytes:
    source = stdin or (subprocess.DEVNULL if given is None else None)
    done = subprocess.run(["git", *arguments], stdin=source, input=given, capture_output=True)
    if done.returncode:
        raise OSError(f"git failed: {os.fsdecode(done.stderr).strip()}")
    return done.stdout
