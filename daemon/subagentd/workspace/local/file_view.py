"""The files as an agent's shell sees them, for tools that run in the daemon. All of it blocks."""

import asyncio
import contextlib
import fcntl
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from subagent_protocol.places import expand_home
from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Denied, PrivatePath
from subagentd.policy.links import read_link, resolve
from subagentd.policy.one_path import OnePath
from subagentd.policy.path_context import PathContext
from subagentd.policy.paths import PathPolicy
from subagentd.policy.rules import HIDDEN, Rules, is_within
from subagentd.policy.tree_notes import Layer
from subagentd.util.files import OpenFolder
from subagentd.workspace.local import rule_guard
from subagentd.workspace.local.placeholders import Placeholders

# Safe even if the path has become a FIFO or a terminal since it was looked at.
_READING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class OpenFile(NamedTuple):
    descriptor: int
    status: os.stat_result
    """From just before it was opened."""
    location: str
    """Its real path on the host."""


class FileView:
    def __init__(
        self, context: PathContext, placeholders: Placeholders, *, has_mounts: bool
    ) -> None:
        self.in_sandbox = context.access.sandboxed
        self.overlaid: tuple[OpenFolder, list[Layer]] | None = None
        """The tree as its sandboxes have it, and the folders where that makes a difference."""
        self._has_mounts = has_mounts
        self._context = context
        self._placeholders = placeholders
        self._reading: PathPolicy | None = None
        self._writing: PathPolicy | None = None

    @property
    def reading(self) -> PathPolicy:
        self._reading = self._reading or PathPolicy(self._context, writes=False)
        return self._reading

    @property
    def one_path(self) -> OnePath | None:
        is_possible = self._context.isolated_from and self.in_sandbox and self._has_mounts
        return self.reading.one_path if is_possible else None

    @property
    def cwd(self) -> str:
        """As the shell has it."""
        return self.in_shell(self._context.cwd)

    def in_shell(self, path: str) -> str:
        """The agent's name for a real path of the host's."""
        return one_path.in_sandbox(path) if (one_path := self.one_path) else path

    def original(self, path: str) -> str:
        """For a copy that a call works on, the path that it stands for. Else the path itself."""
        return path

    def top_for(self, path: str) -> OpenFolder | None:
        """Where to start from, for a path of the host's that lies in an overlay."""
        top, layers = self.overlaid or (None, [])
        return top if any(is_within(path, layer.target) for layer in layers) else None

    @contextlib.contextmanager
    def reaching(self, path: str) -> Iterator[str]:
        """What to hand to the system for a path of the host's."""
        reached = top.reach(path) if (top := self.top_for(path)) else path
        try:
            yield reached
        except OSError as error:
            error.filename = self.in_shell(path) if error.filename == reached else error.filename
            raise

    def status(self, path: str) -> os.stat_result:
        """Of a path of the host's."""
        with self.reaching(path) as reached:
            return os.stat(reached)

    async def load_policy(self) -> PathPolicy:
        """`reading`, for the loop's thread."""
        return self._reading or await asyncio.to_thread(lambda: self.reading)

    def scratch(self) -> Path:
        """The agent's private temporary folder, made on first use."""
        folder = Path(self._context.scratch)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder

    def resolve(self, path: str) -> str:
        """A path that a model gave, as its shell would resolve it. Raises Denied if hidden."""
        return self._resolve(path, writes=False)

    def rules_for(self, path: str, *, writes: bool, by_program: bool = False) -> list[Rule]:
        """Those that deny or ask about a path that a model gave."""
        seen, links = self._follow(path)
        return self._rules_on_the_way(path, map(self.on_host, (*links, seen)), writes, by_program)

    def _resolve(self, path: str, *, writes: bool) -> str:
        seen, links = self._follow(path)
        self._check_rules(path, map(self.on_host, (*links, seen)), writes=writes)
        self.reading.check_read(self.on_host(seen), map(self.on_host, links))
        return seen

    def _check_rules(self, path: str, way: Iterable[str], *, writes: bool = False) -> None:
        if self.reading.path_rules:
            rule_guard.check(self._rules_on_the_way(path, way, writes), path)

    def _rules_on_the_way(
        self, path: str, way: Iterable[str], writes: bool, by_program: bool = False
    ) -> list[Rule]:
        """For a path as it was given, and the host's paths that it leads by."""
        rules, given = self.reading.path_rules, os.path.normpath(self._absolute(path))
        spellings = {self.on_host(given), *way} if rules else ()
        return rules.for_call(spellings, writes=writes, by_program=by_program) if rules else []

    def on_host(self, path: str) -> str:
        """Where the daemon finds a resolved path."""
        policy = self.reading
        if (one_path := self.one_path) and (moved := one_path.on_host(path)) != path:
            return moved
        if not (self.in_sandbox and policy.can_replace_tmp and f"{path}/".startswith("/tmp/")):
            return path
        is_shared = path[5:].partition("/")[0] in policy.shared_tmp
        return path if is_shared else policy.scratch + path[4:]

    def open_file(self, path: str) -> OpenFile:
        """Open a regular file for reading."""
        given = self._absolute(path)
        # Unlike "./", what ".." means depends on the links before it.
        plain = self.on_host(given if ".." in given else os.path.normpath(given))
        # Most paths hold no link, which the descriptor shows without a look at each part.
        if not (self.reading.path_rules or self.reading.rules.hides(plain)):
            with contextlib.suppress(OSError, Denied):
                descriptor, status = self._open_regular(plain)
                if _location(descriptor) == plain:
                    return OpenFile(descriptor, status, plain)
                os.close(descriptor)
        if stand_in := self.reading.stand_ins.get(location := self.on_host(self._follow(path)[0])):
            self._check_rules(path, [location])
            return OpenFile(*self._open_regular(stand_in), location)
        descriptor, status = self._open_regular(self.on_host(self.resolve(path)))
        return OpenFile(self._checked(descriptor), status, _location(descriptor))

    def names(self, path: str, location: str) -> tuple[str, ...]:
        """A file's real path, then the link that was given for it, which may be pointed away."""
        given = self.on_host(os.path.normpath(self._absolute(path)))
        return (location,) if given == location else (location, given)

    def listing_rules(self, top: str, *, only_files: bool = False) -> Rules:
        """For a path of the host's, and in the host's terms."""
        rules = self.reading.rules
        placeholders = self._placeholders.untouched(top, only_files=only_files)
        unlisted = dict.fromkeys(placeholders - rules.grants.keys(), HIDDEN)
        return Rules(rules.grants, rules.limits | unlisted) if unlisted else rules

    def list_folder(self, path: str) -> dict[str, bool]:
        """Each name that is not hidden, and whether it is a folder."""
        seen = self.resolve(path)
        if seen == "/tmp":
            self.scratch()
        with self.reaching(self.on_host(seen)) as reached:
            descriptor = self._checked(os.open(reached, _READING | os.O_DIRECTORY))
        try:
            folder = _location(descriptor)
            rules = self.listing_rules(folder)
            denied = self.reading.path_rules
            inside = os.path.join(folder, "")
            with os.scandir(descriptor) as entries:
                return {
                    entry.name: self._leads_to_folder(os.path.join(seen, entry.name))
                    if entry.is_symlink()
                    else entry.is_dir()
                    for entry in entries
                    if not rules.hides(inside + entry.name)
                    and not (
                        denied
                        and denied.naming(
                            "deny", "Read", inside + entry.name, is_folder=entry.is_dir()
                        )
                    )
                }
        finally:
            os.close(descriptor)

    def writable(self, path: str) -> str:
        """The real path to write, following no link, for one that a model gave."""
        self._writing = self._writing or PathPolicy(self._context, writes=True)
        try:
            target = self.on_host(self._resolve(path, writes=True))
        except PrivatePath as private:
            self._writing.check_write(private.path)
            raise Denied(f"A link on the way is hidden. Write to {private.path}.") from None
        self._writing.check_write(target)
        if target.startswith(self.reading.scratch):
            self.scratch()
        elif (notes := self._writing.tree_notes) and is_within(target, self._writing.root):
            notes.note_write(target)
        return target

    def is_link(self, path: str) -> bool:
        """Whether the last part of a path that a model gave is one."""
        folder, name = os.path.split(self._absolute(path))
        return self._read_link(os.path.join(self._follow(folder)[0], name)) is not None

    def _follow(self, path: str) -> tuple[str, list[str]]:
        return resolve(self._absolute(path), self._read_link)

    def _read_link(self, path: str) -> str | None:
        with self.reaching(self.on_host(path)) as reached:
            return read_link(reached)

    def _leads_to_folder(self, link: str) -> bool:
        with contextlib.suppress(OSError):
            return stat.S_ISDIR(self.status(self.on_host(self._follow(link)[0])).st_mode)
        return False

    def _open_regular(self, path: str) -> tuple[int, os.stat_result]:
        with self.reaching(path) as reached:
            status = os.stat(reached)
            # A FIFO or a device could block for ever.
            if stat.S_ISREG(status.st_mode):
                return os.open(reached, _READING), status
        if stat.S_ISDIR(status.st_mode):
            raise Denied(
                f"{self.in_shell(path)} is a folder, not a file. Use ls to see what it holds."
            )
        raise Denied(f"{self.in_shell(path)} is a FIFO, socket or device, not a regular file.")

    def _checked(self, descriptor: int) -> int:
        try:
            self.reading.check_read(location := _location(descriptor))
            self._check_rules(self.in_shell(location), [location])
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _absolute(self, path: str) -> str:
        if "\0" in path:
            raise ValueError("a path cannot hold a NUL character")
        return os.path.join(self.cwd, expand_home(path, self._context.env))


def _location(descriptor: int) -> str:
    """Where the kernel says that an open file is."""
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}").removesuffix(" (deleted)")
