"""A policy as bubblewrap's mounts. All of it blocks."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from subagentd.policy.covers import Covers
from subagentd.policy.known_places import PLACEHOLDERS_FOR_RUNNERS
from subagentd.policy.one_path import OnePath
from subagentd.policy.paths import PathPolicy
from subagentd.policy.protected import entries
from subagentd.policy.rules import HIDDEN, READ, WRITE, is_within, path_and_parents
from subagentd.policy.tree_notes import Layer
from subagentd.util.files import open_folder
from subagentd.workspace.local.cover_mounts import add_covers
from subagentd.workspace.local.path_watch import Identity, PathWatch, identity

# Each entry is a mount.
_MAX_HOME_ENTRIES = 300
_EMPTY = ("--tmpfs",)

# Bubblewrap reads the whole mount table for each of their parts, so they go first.
_FIRST = ("/", "/dev", "/proc", "/proc/sys")


class TreeOverlays(NamedTuple):
    tree: str
    layers: list[Layer]
    sources: dict[str, str]
    """Each place in the sandbox, and where its overlay is mounted in the tree's namespace."""
    writable: bool


class MountPlan(NamedTuple):
    arguments: list[str]
    """For bubblewrap."""
    expected: dict[str, Identity] = {}
    """What the launcher must find mounted, in case a link was swapped in after the planning."""
    links: list[str] = []
    """For the launcher to pin."""
    staged: dict[str, list[str]] = {}
    """Folders for the launcher to remove, after it has mounted these entries one level up."""
    read_only: list[str] = []
    """Mounts for the launcher to make so, once all mount points in them exist."""
    watch: PathWatch = PathWatch({})
    """A mount is lost when someone outside replaces or removes what it is on."""
    in_memory: list[str] = []
    """A path on each tmpfs that commands can write to."""
    overlays: TreeOverlays | None = None
    """For the launcher to bring along."""
    covers: Covers = Covers()
    """For the launcher to mount last."""


def mount_points(policy: PathPolicy) -> dict[str, bytes | None]:
    """What has to exist before the mounts are planned, with its content if it is a file."""
    rules = policy.rules
    paths = [path for path in rules.limits if _is_in_writable(policy, path)]
    inside = {}
    for name, content in PLACEHOLDERS_FOR_RUNNERS.items() if policy.copies else ():
        if os.path.dirname(path := f"{policy.root}/{name}") in paths:
            inside[path] = content
    paths += [path for path in rules.grants if rules.level(path) == WRITE]
    return {path: policy.placeholder_contents.get(path) for path in paths} | inside


def _is_in_writable(policy: PathPolicy, path: str) -> bool:
    """Whether a command could make, move or remove it, if it were not a mount point."""
    if policy.rules.level(os.path.dirname(path)) != WRITE:
        return False
    existing = next(
        each for each in path_and_parents(os.path.dirname(path)) if os.path.lexists(each)
    )
    return existing not in policy.writable_homes


class Mounts:
    def __init__(self, policy: PathPolicy, *, overlays: bool, mask_sockets: bool) -> None:
        self._policy = policy
        self._rules = policy.rules
        self._mounts: dict[str, tuple[str, ...]] = {"/": ("--ro-bind", "/")}
        self._read_only: list[str] = []
        self._watched: dict[str, Identity] = {}
        self._expected: dict[str, Identity] = {}
        self._links = [link for link in policy.links if _is_in_writable(policy, link)]

        self._add_tmp()
        self._add_homes()
        self._add_caches(overlays)
        for path in sorted({*self._rules.grants, *self._rules.limits}):
            self._add_rule(path)
        for path, stand_in in policy.stand_ins.items():
            self._mounts[path] = ("--ro-bind", stand_in)
        for link in self._links:
            self._pin_parents(link)
            self._watched[link] = identity(link)
        for path, copy in policy.copies:
            self._show_copy(path, copy)
        for path in _listening_sockets() if mask_sockets else ():
            if self._shows_host(path) and not is_within(path, policy.scratch):
                self._mounts[path] = ("--ro-bind", os.devnull)
        if policy.one_path:
            self._move_tree_to_checkout(policy.one_path)
        self._mounts["/dev"], self._mounts["/proc"] = ("--dev",), ("--proc",)
        # Root needs no capability to write there.
        self._mounts["/proc/sys"] = ("--ro-bind", "/proc/sys")

    def plan(self, *, stages: bool = True) -> MountPlan:
        mounts, staged = dict(self._mounts), {}
        covers, read_only = self._policy.covers, self._read_only
        if not stages:
            closed = add_covers(self._policy, mounts)
            covers, read_only = Covers(), [*filter(mounts.get, read_only), *closed]
        elif one_path := self._policy.one_path:
            covers = covers.moved(one_path.places)
        parents = {each for path in mounts for each in path_and_parents(os.path.dirname(path))}
        # Most mounts are a home's entries. Bubblewrap's time grows with the square of their
        # number, so the launcher makes those that hold no other.
        for home in self._policy.homes.intersection(self._read_only) if stages else ():
            paths = [
                path
                for path, how in mounts.items()
                if how[0] == "--ro-bind-try"
                and os.path.dirname(path) == home
                and path not in parents
            ]
            for path in paths:
                del mounts[path]
            staging = f"{home}/.subagentd-{os.urandom(6).hex()}"
            mounts[staging] = ("--ro-bind", home)
            staged[staging] = [os.path.basename(path) for path in paths]
        order = sorted(mounts, key=lambda path: (path not in _FIRST, path))
        arguments = [word for path in order for word in (*mounts[path], path)]
        empty = [path for path in order if mounts[path] == _EMPTY and path not in self._read_only]
        overlays = [path for path in order if mounts[path][-1] == "--tmp-overlay"]
        return MountPlan(
            arguments,
            {
                path: found
                for path, found in self._expected.items()
                if stages or mounts.get(path) == self._mounts.get(path)
            },
            self._links,
            staged,
            read_only,
            PathWatch(self._watched),
            ["/dev", *empty, *overlays[:1]],  # The overlays share one.
            self._tree_overlays(),
            covers,
        )

    def _move_tree_to_checkout(self, one_path: OnePath) -> None:
        if self._shows_host(one_path.checkout) and one_path.checkout not in self._mounts:
            self._bind(one_path.checkout, self._rules.level(one_path.checkout))
        self._mounts.pop(one_path.alias, None)
        self._mounts, self._expected = one_path.moved(self._mounts), one_path.moved(self._expected)
        self._links = [place for path in self._links for place in one_path.places(path)]
        self._read_only = [place for path in self._read_only for place in one_path.places(path)]

    def _tree_overlays(self) -> TreeOverlays | None:
        notes, one_path = self._policy.tree_notes, self._policy.one_path
        if not (notes and one_path and (layers := notes.layers())):
            return None
        sources = one_path.moved({layer.target: f"{layer.store}/merged" for layer in layers})
        writable = self._rules.level(one_path.tree) == WRITE
        return TreeOverlays(one_path.tree, layers, sources, writable)

    def _add_tmp(self) -> None:
        policy = self._policy
        if policy.can_replace_tmp:
            self._mounts["/tmp"] = ("--bind", policy.scratch)
            for name in policy.shared_tmp:
                if os.path.islink(planted := f"{policy.scratch}/{name}"):
                    os.unlink(planted)
                if os.path.exists(path := f"/tmp/{name}"):
                    self._mounts[path] = ("--ro-bind", path)
                    self._expected[path] = None

    def _add_homes(self) -> None:
        for home in sorted(self._policy.homes - {"/", "/tmp"}):
            inside = entries(home)
            if home in self._policy.writable_homes:
                self._bind(home, READ)
                for entry in inside[:_MAX_HOME_ENTRIES]:
                    if self._rules.level(entry.path) == WRITE and not entry.is_symlink():
                        self._bind(entry.path, WRITE)
            elif len(inside) <= _MAX_HOME_ENTRIES and self._is_plain_folder(home):
                # Rebuilt without its secrets, so that one that is saved anew stays out of sight.
                self._cover(home)
                for entry in inside:
                    if self._rules.hides(entry.path):
                        continue
                    if entry.is_symlink():
                        self._mounts[entry.path] = ("--symlink", os.readlink(entry.path))
                    else:
                        self._mounts[entry.path] = ("--ro-bind-try", entry.path)

    def _add_caches(self, overlays: bool) -> None:
        for cache in self._policy.caches:
            path = cache.path
            is_granted = path in self._rules.grants
            exists = self._is_plain_folder(path) and (is_granted or self._shows_host(path))
            parent = os.path.dirname(path)
            is_covered = parent in self._read_only or (
                self._policy.is_private(path) and os.path.isdir(parent)
            )
            if exists and overlays:
                self._mounts[path] = ("--overlay-src", path, "--tmp-overlay")
            elif cache.may_start_empty and (exists or is_covered):
                self._mounts[path] = _EMPTY

    def _add_rule(self, path: str) -> None:
        level = self._rules.level(path)
        if level == HIDDEN:
            self._hide(path)
        elif level == READ and self._is_rebuilt(path):
            return
        elif (
            path in self._policy.writable_homes
            or os.path.dirname(path) in self._policy.writable_homes
        ):
            if level == WRITE and path not in self._policy.writable_homes:
                self._bind(path, WRITE)
        elif os.path.islink(path):
            if self._shows_host(path) or path in self._mounts:
                return
            if self._policy.is_private(os.path.dirname(path)) or path == self._policy.alias:
                self._mounts[path] = ("--symlink", os.readlink(path))
            elif os.path.exists(path):  # a program under /run
                self._mounts[path] = ("--ro-bind", path)
        elif not os.path.lexists(path):
            if _is_in_writable(self._policy, path):
                # Its placeholder could not be made, so nothing else may be made there either.
                self._bind(next(filter(os.path.lexists, path_and_parents(path))), READ)
        elif os.path.realpath(path) != path:
            self._mounts[path] = ("--ro-bind", path)
        else:
            self._bind(path, level)

    def _hide(self, path: str) -> None:
        if is_within(path, "/proc") or is_within(path, "/dev") or not self._shows_host(path):
            return
        self._watched[path] = identity(path)
        if os.path.exists(path) and os.path.realpath(path) == path:
            self._pin_parents(path)
            self._expected[path] = None
            if os.path.isdir(path) and path in self._policy.emptied:
                self._mounts[path] = _EMPTY
            elif os.path.isdir(path):
                self._cover(path)
            else:
                self._mounts[path] = ("--ro-bind", os.devnull)

    def _bind(self, path: str, level: int) -> None:
        self._pin_parents(path)
        self._mounts[path] = ("--bind" if level == WRITE else "--ro-bind", path)
        if path in self._read_only:
            self._read_only.remove(path)
        with open_folder(os.path.dirname(path)) as folder:
            found = identity(os.path.basename(path) or ".", folder)
        self._watched[path] = self._expected[path] = found

    def _show_copy(self, path: str, copy: str) -> None:
        # A folder that was only pinned would let writes through to the real one.
        for each in [each for each in self._mounts if is_within(each, path)]:
            if each == path or (
                self._mounts[each][0] == "--bind" and each not in self._rules.grants
            ):
                del self._mounts[each]
                self._watched.pop(each, None)
                self._expected.pop(each, None)
        self._mounts[path], self._expected[path] = ("--bind", copy), None

    def _pin_parents(self, path: str) -> None:
        """A mount point cannot be renamed, but a plain folder above one can."""
        parent = os.path.dirname(path)
        if parent not in self._mounts and self._rules.level(parent) == WRITE:
            self._bind(parent, WRITE)

    def _cover(self, path: str) -> None:
        self._mounts[path] = _EMPTY
        self._read_only.append(path)

    def _is_rebuilt(self, path: str) -> bool:
        """Whether it is a cache or a home that already has a mount of its own kind."""
        return self._mounts.get(path, ("",))[0] in ("--tmpfs", "--overlay-src")

    def _is_plain_folder(self, path: str) -> bool:
        return os.path.isdir(path) and self._rules.level(path) == READ

    def _shows_host(self, path: str) -> bool:
        nearest = next(each for each in path_and_parents(path) if each in self._mounts)
        return self._mounts[nearest][1:2] == (nearest,)


def _listening_sockets() -> Iterator[str]:
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().split(b"\n"))
    for name in {row[7] for row in rows if len(row) == 8 and row[7].startswith(b"/")}:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.stat(name).st_mode):
                yield os.path.realpath(os.fsdecode(name))
