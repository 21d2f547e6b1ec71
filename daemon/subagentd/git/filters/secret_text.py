"""Recognizing an encrypted file's content under another name, also after an edit."""

import os
from pathlib import Path

from subagentd.git.command import Git

# How much of a secret a file must hold. A template made from one shares lines with it too.
_IF_MOVED, _IF_COPIED = 0.5, 0.9
# Shorter secrets are lines of many a file, so they count only if they are all of it.
_MIN_BYTES_WITHIN = 16
_MIN_SIZE_LIMIT = 16 << 20


class SecretText:
    def __init__(self, git: Git, commit: str, tree: Path) -> None:
        """The commit tells which lines are public, and the tree which secrets have gone."""
        self._git, self._commit, self._tree = git, commit, tree
        self._secrets: list[tuple[str, set[bytes]]] = []
        self.size_limit = _MIN_SIZE_LIMIT
        """Larger files are not worth reading."""

    def add(self, path: str, plain: bytes, stored: bytes) -> None:
        self._secrets.append((path, _lines(plain) - _lines(stored)))
        self.size_limit = max(self.size_limit, 2 * len(plain))

    def source_of(self, content: bytes) -> str | None:
        """The encrypted file whose plain text this is."""
        lines = _lines(content)
        for path, secret in self._secrets:
            share = _IF_COPIED if os.path.lexists(self._tree / path) else _IF_MOVED
            if _holds(lines, secret, share) and _holds(lines, secret - self._public(secret), share):
                return path
        return None

    def _public(self, lines: set[bytes]) -> set[bytes]:
        if not (patterns := b"\n".join(line for line in lines if b"\0" not in line)):
            return set()
        search = ("grep", "--no-color", "--no-line-number", "-hI", "-F", "-f", "-", self._commit)
        # If it fails, as in a partial clone, fewer lines count as public.
        found = self._git.attempt(*search, stdin=patterns, allowed=(0, 1, 128))[1]
        return _lines(os.fsencode(found))


def _lines(content: bytes) -> set[bytes]:
    return set(map(bytes.strip, content.splitlines())) - {b""}


def _holds(lines: set[bytes], secret: set[bytes], share: float) -> bool:
    shared = sum(map(len, lines & secret))
    is_telling = shared >= _MIN_BYTES_WITHIN or shared >= share * sum(map(len, lines))
    return shared > 0 and is_telling and shared >= share * sum(map(len, secret))
