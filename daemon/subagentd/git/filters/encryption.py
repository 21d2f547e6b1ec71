"""Keeping the plain text of encrypted files out of the user's repository.

An agent can change the attributes, move a file and commit without the filter. So what must be
encrypted is also taken from the commit that it started from and from the user's checkout.
"""

import contextlib
import math
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from subagentd.git.command import Git, GitError, joined
from subagentd.git.filters import lfs, reading
from subagentd.git.filters.lfs_process import Pointer
from subagentd.git.filters.reading import files_in, filters_of, index_of
from subagentd.git.filters.secret_text import SecretText
from subagentd.git.filters.usage import ENCRYPTING_NAME, named_filters
from subagentd.git.raw_diff import tree_changes
from subagentd.util.listing import listed
from subagentd.util.unicode import valid_text

_PROBE = b"a line that only encryption would hide"


class _Encrypted:
    """What is encrypted in some commits and in the user's checkout."""

    def __init__(self, git: Git, commits: Collection[str], tree: Path) -> None:
        self._git, self._commits, self._tree = git, commits, tree
        self._verdicts: dict[str, bool] = {}
        names = set(git.drivers).union(*(named_filters(git, commit) for commit in commits))
        self.is_used = bool(commits) and any(map(self._encrypts, names))

    def among(self, git: Git, paths: Collection[str]) -> dict[str, str]:
        """The encrypting filter that this git's attributes give to each."""
        return {path: name for path, name in filters_of(git, paths).items() if self._encrypts(name)}

    def required_for(self, paths: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for commit in self._commits:
            with index_of(self._git, commit) as staging:
                found |= self.among(staging, paths)
        if self._git.filtering and os.path.isdir(self._git.filtering.checkout):
            found |= self.in_folder(self._git.filtering.checkout, paths)
        return found

    def in_folder(self, folder: str, paths: Collection[str]) -> dict[str, str]:
        with reading.empty_tree(self._git) as empty:
            return self.among(empty.on(folder, f"{empty.folder}/index"), paths)

    def contents(self) -> tuple[dict[str, str], SecretText]:
        """The blob of each encrypted file, and their plain text."""
        stored: dict[str, str] = {}
        secrets = SecretText(self._git, next(iter(self._commits)), self._tree)
        for commit in self._commits:
            with index_of(self._git, commit) as staging:
                files = files_in(staging)
                new = [p for p in self.among(staging, files) if stored.get(p) != files[p]]
                folder = reading.write_out(staging, new)
                ciphertext = dict(reading.blobs(staging, [files[p] for p in new], math.inf))
                for path in new:
                    stored[path] = files[path]
                    secrets.add(path, (folder / path).read_bytes(), ciphertext[files[path]])
        return stored, secrets

    def _encrypts(self, name: str) -> bool:
        if name not in self._verdicts:
            self._verdicts[name] = _encrypts(self._git, name)
        return self._verdicts[name]


def _encrypts(git: Git, name: str) -> bool:
    if (commands := git.drivers.get(name)) is None:
        return bool(ENCRYPTING_NAME.search(name))
    if name == lfs.NAME or ("process" not in commands and commands.get("smudge", "cat") == "cat"):
        return False
    if ENCRYPTING_NAME.search(name):
        return True
    with contextlib.suppress(GitError), _only_filter(git, name) as trial:
        oid = trial("hash-object", "-w", "--path=probe", "--stdin", stdin=_PROBE + b"\n")
        return _PROBE.decode() not in trial("cat-file", "blob", oid)
    return True


@contextlib.contextmanager
def _only_filter(git: Git, name: str) -> Iterator[Git]:
    """A git that gives every path this filter, and whose objects are thrown away."""
    with reading.empty_tree(git) as empty:
        Path(empty.folder, ".gitattributes").write_bytes(os.fsencode(f"* filter={name}\n"))
        os.mkdir(objects := f"{empty.folder}/objects")
        yield empty.with_objects(objects)


def safe_to_stage(git: Git, paths: list[str], bases: Collection[str]) -> list[str]:
    """Raises GitError if plain text would be stored. Leaves out what is as its blob has it.

    `bases` are the commits that an agent's files come from. The user's own files have none.
    """
    if not git.filtering:
        raise GitError("files cannot be stored by a git that runs no filters")
    tree = Path(git.folder)
    encrypted = _Encrypted(git, bases, tree)
    if not encrypted.is_used and not encrypted.among(git, paths):
        return paths
    files = [path for path in paths if _has_content(tree / path)]
    staged, raw = files_in(git), _hashes(git, files, "--no-filters")
    unchanged = {path for path in files if raw[path] == staged.get(path)}
    stored, secrets = encrypted.contents() if bases else ({}, None)
    known = set(stored.values())
    files = [path for path in files if path not in unchanged and raw[path] not in known]
    still_there = [p for p in stored if staged.get(p) == stored[p] and _has_content(tree / p)]
    now = encrypted.among(git, {*files, *still_there})

    if locked := [path for path in files if path in now and now[path] not in git.drivers]:
        raise _refusal(locked, f"the git filter {valid_text(now[locked[0]])!r} is not set up")
    if bare := encrypted.required_for({*files, *still_there} - now.keys()) if bases else {}:
        raise _refusal(bare, "the attribute of its encrypting filter was removed or changed")
    cleaned = _hashes(git, [path for path in files if path in now])
    if passed := [path for path, oid in cleaned.items() if oid == raw[path]]:
        raise _refusal(passed, f"the git filter {valid_text(now[passed[0]])!r} left it as it is")
    if secrets:
        _refuse_copies(secrets, tree, [path for path in files if path not in now])
    return [path for path in paths if path not in unchanged or path not in stored]


def _refuse_copies(secrets: SecretText, tree: Path, paths: list[str]) -> None:
    for path in paths:
        is_small = (tree / path).stat().st_size <= secrets.size_limit
        if is_small and (source := secrets.source_of((tree / path).read_bytes())):
            why = f"it has the content of {valid_text(source)}, but no encrypting filter"
            raise _refusal([path], why)


def plain_blobs(git: Git, folder: Path, objects: Collection[str], start: str) -> set[str]:
    """Among the new objects of the repository in `folder`. Their paths are noted in `git`."""
    if not git.filtering or not objects:
        return set()
    encrypted = _Encrypted(git, [start], folder)
    if not encrypted.is_used:
        return set()
    versions = {(path, oid) for path, oid in _versions(git, objects) if oid in objects}
    paths = {path for path, _ in versions}
    required = encrypted.in_folder(str(folder), paths) | encrypted.required_for(paths)
    secrets, plain = encrypted.contents()[1], set()
    sealed = [(path, oid) for path, oid in versions if path in required]
    contents = dict(reading.blobs(git, {oid for _, oid in sealed}, math.inf))
    for path, oid in sealed:
        if not (content := contents[oid]):
            continue
        text = _decrypted(git, required[path], path, content)
        if text == content or _is_file_with(folder / path, content):
            plain.add(oid)
        else:
            secrets.add(path, text, content)
    for oid, content in reading.blobs(git, {*objects} - plain, secrets.size_limit):
        pointer = Pointer.parse(content)
        is_small = pointer and pointer.size <= secrets.size_limit
        file = lfs.agents_copy(folder / ".git", pointer) if pointer and is_small else None
        if secrets.source_of(Path(file).read_bytes() if file else content):
            plain.add(oid)
    git.filtering.plain_in_history.update(path for path, oid in versions if oid in plain)
    return plain


def fault_of_history(git: Git) -> str | None:
    """What `plain_blobs` has found."""
    if git.filtering and (paths := git.filtering.plain_in_history):
        return f"holds plain text that must be encrypted, in {listed(paths)}"
    return None


def _versions(git: Git, objects: Collection[str]) -> Iterator[tuple[str, str]]:
    """The path and blob of each file that the commits among them change."""
    commits = joined(reading.objects_of_type(git, objects, "commit"), "\n")
    options = ("--stdin", "-m", "--root", "--no-commit-id")
    for path, change in tree_changes(git, *options, stdin=commits):
        if change.leaves_file:
            yield path, change.new


def _decrypted(git: Git, name: str, path: str, content: bytes) -> bytes:
    """The content itself if the filter cannot decrypt it."""
    with contextlib.suppress(GitError), _only_filter(git, name) as trial:
        oid = trial("hash-object", "-w", "--no-filters", "--stdin", stdin=content)
        text = trial.attempt("cat-file", "--filters", f"--path={path}", oid, allowed=(0,))[1]
        return os.fsencode(text)
    return content


def _hashes(git: Git, paths: list[str], *options: str) -> dict[str, str]:
    """The blob that each file would be. Nothing is stored."""
    escaped = (re.sub(r'["\\]', r"\\\g<0>", path).replace("\n", "\\n") for path in paths)
    quoted = joined((f'"{path}"' for path in escaped), "\n")
    found = git("hash-object", *options, "--stdin-paths", stdin=quoted).split() if paths else []
    return dict(zip(paths, found, strict=True))


def _has_content(file: Path) -> bool:
    return os.path.realpath(file) == str(file) and file.is_file() and file.stat().st_size > 0


def _is_file_with(file: Path, content: bytes) -> bool:
    is_like = _has_content(file) and file.stat().st_size == len(content)
    return is_like and file.read_bytes() == content


def _refusal(paths: Collection[str], why: str) -> GitError:
    return GitError(f"{listed(paths)} would be stored as plain text: {why}")
