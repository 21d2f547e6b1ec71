"""Which filters a commit uses, and whether they can work."""

import contextlib
import os
import re
import shutil
from collections import deque
from collections.abc import Collection, Mapping
from pathlib import Path

from subagent_protocol.places import expand_home
from subagentd.git.command import Git, GitError
from subagentd.git.filters import lfs
from subagentd.git.filters.reading import files_in, filters_of, index_of, write_out
from subagentd.git.raw_diff import tree_changes
from subagentd.util.listing import listed
from subagentd.util.unicode import valid_text

# A filter that is not set up can be told only by its name.
ENCRYPTING_NAME = re.compile(
    r"crypt|secret|cipher|sops|vault|gpg|pgp|seal|strongbox|agebox|(\b|git)age\b", re.IGNORECASE
)

_named_in_commits: deque[tuple[str, set[str]]] = deque(maxlen=64)


def named_filters(git: Git, commit: str) -> set[str]:
    """All that the attributes mention, whether or not a file has them."""
    # A copy, for other threads add to it.
    if (names := dict(_named_in_commits.copy()).get(commit)) is None:
        with index_of(git, commit) as staging:
            search = ("grep", "--cached", "--no-color", "-ha", "-F", "filter=")
            names = _names_in(staging.attempt(*search, "--", ":(glob)**/.gitattributes")[1])
        _named_in_commits.append((commit, names))
    env = git.environment
    folder = env.get("XDG_CONFIG_HOME") or "~/.config"
    users = expand_home(git.config.get("core.attributesfile") or f"{folder}/git/attributes", env)
    for file in (users, f"{git.filtering.git_dir}/info/attributes" if git.filtering else ""):
        with contextlib.suppress(OSError):
            names = names | _names_in(os.fsdecode(Path(file).read_bytes()))
    return names


def _names_in(attributes: str) -> set[str]:
    return set(re.findall(r"\sfilter=(\S+)", attributes))


def check_base(git: Git, commit: str, env: Mapping[str, str]) -> list[str]:
    """Raises GitError if a tree of the commit could not be made or saved. Returns notes."""
    if not git.filtering or not named_filters(git, commit):
        return []
    notes = []
    with index_of(git, commit) as staging:
        files = files_in(staging)
        if git.is_set("core.sparsecheckout"):
            checkout = git.filtering.checkout
            files = {p: oid for p, oid in files.items() if os.path.lexists(f"{checkout}/{p}")}
        used = filters_of(staging, files)
        for name in sorted(set(used.values())):
            paths = [path for path, its in used.items() if its == name]
            if name not in git.drivers:
                if ENCRYPTING_NAME.search(name):
                    notes.append(
                        f"The git filter {valid_text(name)!r} is not set up, as in a locked "
                        f"repository. These files stay encrypted, and no change to them can be "
                        f"saved: {listed(paths)}."
                    )
            elif name == lfs.NAME:
                _check_lfs(git, env)
                notes += _pointer_notes(git, {path: files[path] for path in paths})
            else:
                _try_both_ways(staging, name, paths[0])
    return notes


def _check_lfs(git: Git, env: Mapping[str, str]) -> None:
    if lfs.has_extensions(git):
        raise GitError(lfs.NO_EXTENSIONS)
    if not shutil.which("git-lfs", path=env.get("PATH")):
        raise GitError("it uses Git LFS, and git-lfs is not on the PATH")


def _try_both_ways(staging: Git, name: str, path: str) -> None:
    try:
        write_out(staging, [path])
        staging("update-index", "--info-only", "--", path)
    except GitError as error:
        raise GitError(
            f"the git filter {valid_text(name)!r} fails on {valid_text(path)} ({error}). A filter "
            "runs without the network, and of your home it sees only toolchains"
        ) from error


def _pointer_notes(git: Git, files: Mapping[str, str]) -> list[str]:
    absent = lfs.missing(git, set(files.values()))
    if not (paths := [path for path, oid in files.items() if oid in absent]):
        return []
    return [
        f"These Git LFS files are only pointers, for their content is not in the repository: "
        f"{listed(paths)}. Nothing is downloaded; `git lfs fetch` gets what a server has."
    ]


def notes_on_changes(git: Git, old: str, new: str) -> list[str]:
    """On pointers that an agent saved without their content."""
    if old == new or lfs.NAME not in git.drivers or lfs.NAME not in named_filters(git, old):
        return []
    changes = tree_changes(git, "--diff-filter=AM", old, new)
    return _pointer_notes(git, {path: each.new for path, each in changes if each.leaves_file})


def try_checkout(git: Git, commit: str, paths: Collection[str]) -> None:
    """A filter that failed in the middle of a merge would fail in its roll-back too."""
    if not (risky := git.drivers.keys() - {lfs.NAME}):
        return
    with index_of(git, commit) as staging:
        used = filters_of(staging, files_in(staging).keys() & paths)
        write_out(staging, (path for path, name in used.items() if name in risky))
