"""Finding what must not change inside the folders that an agent may write. All of it blocks."""

import itertools
import os
import subprocess
from collections import deque
from collections.abc import Iterator, Mapping

from subagent_protocol.places import expand_home
from subagentd.policy.access import Denied
from subagentd.policy.known_places import PROTECTED_NAMES
from subagentd.util.shortage import suppress_unless_shortage
from subagentd.util.timed_process import run_timed

_MAX_SCANNED_FOLDERS = 500
_GIT_SECONDS = 10


def entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress_unless_shortage():
        return list(os.scandir(folder))
    return []


def named_in(folder: str) -> Iterator[str]:
    """The protected names that exist in a folder, or in the projects directly inside it."""
    inner = (each for each in entries(folder) if each.is_dir(follow_symlinks=False))
    projects = (each.path for each in inner if each.name.casefold() not in PROTECTED_NAMES)
    for parent in (folder, *itertools.islice(projects, _MAX_SCANNED_FOLDERS)):
        with suppress_unless_shortage():
            dotted = [name for name in os.listdir(parent) if name[0] == "."]
            yield from (os.path.join(parent, n) for n in dotted if n.casefold() in PROTECTED_NAMES)


def links_in(folder: str) -> Iterator[str]:
    """Shallowest first. What such a link points to defines as much as the folder does."""
    pending = deque([folder])
    for _ in range(_MAX_SCANNED_FOLDERS):
        if not pending:
            return
        parent = pending.popleft()
        for entry in entries(parent):
            if entry.is_symlink():
                yield entry.path
            elif entry.is_dir() and _may_define(parent, entry.name):
                pending.append(entry.path)


def _may_define(parent: str, name: str) -> bool:
    if parent.endswith("/.git"):
        return name == "hooks"
    # An agent's own links in its memory must not lock the files that they point to.
    return name not in ("worktrees", "node_modules") and not name.startswith("agent-memory")


def git_folders(root: str) -> list[str]:
    """Where a linked worktree or a submodule keeps what `.git` otherwise holds."""
    folders: list[str] = []
    base, pointer = root, f"{root}/.git"
    while len(folders) < 2 and os.path.isfile(pointer):
        with open(pointer, "rb") as file:
            target = os.fsdecode(file.readline(4096)).removeprefix("gitdir: ").strip()
        folders.append(base := os.path.realpath(os.path.join(base, target)))
        pointer = f"{base}/commondir"
    # They become readable, so a pointer must not be able to name just anything.
    return [folder for folder in folders if os.path.isfile(f"{folder}/HEAD")]


def borrowed_objects(git_folder: str) -> list[str]:
    """Other repositories' object folders, as after `git clone --reference`."""
    with suppress_unless_shortage(), open(f"{git_folder}/objects/info/alternates", "rb") as file:
        named = map(os.fsdecode, file.read(4096).splitlines())
        folders = (os.path.realpath(os.path.join(git_folder, "objects", each)) for each in named)
        return [each for each in folders if os.path.isdir(f"{each}/pack")]
    return []


def hooks_folder(root: str, hooks_path: str) -> str:
    # Husky's generated hooks run the scripts one folder up.
    return os.path.join(root, hooks_path.removesuffix("/_"))


def named_by_git(git: str, repository: str, root: str, env: Mapping[str, str]) -> Iterator[str]:
    """The hooks folder, included config files and submodules' `.git`, as they lie in `root`."""
    for origin, key, value in _config(git, repository, env):
        path = expand_home(value or "", env)
        if key == "core.hookspath" and value:
            yield hooks_folder(root, path)
        elif key.startswith(("include.", "includeif.")) and origin.startswith("file:"):
            included = os.path.join(repository, os.path.dirname(origin[5:]), path)
            # A folder standing in for a missing one would stop every git command.
            if os.path.lexists(included):
                yield included
    yield from _submodules_git_folders(git, root, env)


def _submodules_git_folders(git: str, root: str, env: Mapping[str, str]) -> Iterator[str]:
    if os.path.isfile(modules := f"{root}/.gitmodules"):
        for _, key, value in _config(git, "/", env, "--file", modules):
            if key.endswith(".path") and os.path.lexists(inner := f"{root}/{value}/.git"):
                yield inner
                folder = os.path.realpath(f"{root}/{value}")
                if folder.startswith(f"{os.path.realpath(root)}/"):
                    yield from _submodules_git_folders(git, folder, env)


def settings_in(git: str, file: str) -> list[tuple[str, str | None]]:
    """Those of one config file, without its includes. A key may have no value."""
    return [(key, value) for _, key, value in _config(git, "/", {}, "--file", file)]


def _config(
    git: str, folder: str, env: Mapping[str, str], *source: str
) -> Iterator[tuple[str, str, str | None]]:
    wanted = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG")
    try:
        listing = run_timed(
            [
                git,
                "-C",
                folder,
                "-c",
                "safe.directory=*",
                "config",
                *source,
                "-lz",
                "--show-origin",
            ],
            env={name: value for name, value in env.items() if name.startswith(wanted)},
            seconds=_GIT_SECONDS,
        ).stdout
    except subprocess.TimeoutExpired:
        raise Denied("Git's config could not be read in time.") from None
    fields = os.fsdecode(listing).split("\0")
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = setting.partition("\n")
        yield origin, key, value if has_value else None
