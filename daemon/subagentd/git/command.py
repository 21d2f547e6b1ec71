"""Running git so that it starts no program that a repository configured. All of it blocks."""

import contextlib
import copy
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

from subagentd.git import processes
from subagentd.util.search_path import path_folders
from subagentd.util.shortage import shortage_named_in
from subagentd.util.unicode import valid_text

# Only against a git that hangs, as it does on a named pipe called .gitignore.
TIMEOUT_SECONDS = 600
# Checkouts keep every core busy, and the loop must not have to queue behind them.
_NICENESS = 10
# A person waits for these, or they hold a lock, so a busy machine must not starve them.
_INTERACTIVE = ("merge", "merge-tree", "diff-tree", "update-ref")
# These change the user's repository, so if the daemon dies, the next one lets them finish.
_MUST_FINISH = ("update-ref", "unpack-objects")

_OVERRIDES = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "commit.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "core.quotePath": "false",
    "core.safecrlf": "false",
    # A tree is deleted on the strength of these writes.
    "core.fsync": "objects,reference",
    "core.fsyncMethod": "batch",
}
# Short cuts that suit the user's checkout would hide an agent's changes.
_FOR_OUR_INDEX = {
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "core.ignoreStat": "false",
    "core.trustctime": "true",
    "core.checkStat": "default",
}
# A partial clone fetches what it lacks, by programs that its config names. Old gits know only the
# second variable.
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_NOT_FETCHED = re.compile(r"(?s).*could not fetch (\w+) from promisor remote")
_FETCH_ADVICE = r"this partial clone lacks an object. To fetch it, run `git cat-file -t \1`"
_DEFAULT_IDENTITY = {"user.name": "subagentd", "user.email": "subagentd@localhost"}
_SKIPPED_PATH = re.compile("^(warning: could not open directory|Ignoring path) ", re.M)
# These repeat a filter's command line, sandbox and all. Other lines name the filter and the file.
_FILTER_COMMAND = re.compile(r"^error: .*(external filter|for subprocess) '.*\n?", re.M)

GITLINK = "160000"
"""The mode of a submodule's entry."""

Input = bytes | IO[bytes] | None


class GitError(Exception):
    """Git's own words, or ours on why it was not run."""


@dataclass(frozen=True)
class Filtering:
    """Whose filters a `Git` runs."""

    checkout: str
    git_dir: str
    plain_in_history: set[str] = field(default_factory=set)
    """The paths for whose sake an agent's commits were not taken."""


def failure(command: str, errors: str) -> GitError:
    if found := _NOT_FETCHED.match(errors):
        errors = found.expand(_FETCH_ADVICE)
    said = _FILTER_COMMAND.sub("", errors).strip()[-2000:] or "it ended without a word"
    error = GitError(f"git {command}: {valid_text(said)}")
    error.__cause__ = shortage_named_in(errors)
    return error


def joined(items: Iterable[str], end: str = "\0") -> bytes:
    return os.fsencode("".join(item + end for item in items))


def tool_environment(*, must_finish: bool = False) -> dict[str, str]:
    return {"PATH": _daemon_path(), **processes.mark(must_finish=must_finish)}


def run_tool(*command: str, check: bool = False) -> subprocess.CompletedProcess[bytes]:
    """For `find` and `rm`. In a process the work does not compete with the loop."""
    env = tool_environment()
    return subprocess.run(
        ["nice", "-n", str(_NICENESS), *command], env=env, capture_output=True, check=check
    )


class Git:
    """Git in one folder, with the user's configuration less whatever runs a program."""

    def __init__(self, folder: str, env: Mapping[str, str]) -> None:
        self.folder = folder
        self._env = {**env, "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
        self._env |= _NO_FETCHING
        self._overrides: dict[str, str] = {}
        entries = (entry.partition("\n") for entry in self.items("config", "--list", "-z"))
        self.config = {key: value if has_value else "true" for key, has_value, value in entries}
        self.identity = {key: self.config.get(key) or v for key, v in _DEFAULT_IDENTITY.items()}
        if "EMAIL" in env and not self.config.get("user.email"):
            self.identity["user.email"] = env["EMAIL"]
        self.drivers: dict[str, dict[str, str]] = {}
        """Each filter's commands. None is run until `with_filters` says how."""
        self.filtering: Filtering | None = None
        self._overrides = _OVERRIDES | self.identity
        for key in self.config:
            if found := re.fullmatch(r"filter\.(.+)\.(clean|smudge|process)", key):
                if command := self.config[key]:
                    self.drivers.setdefault(found[1], {})[found[2]] = command
                self._overrides |= {key: "", f"filter.{found[1]}.required": "false"}
            elif re.fullmatch(r"merge\..+\.driver", key):
                # A conflict: merging such a file as text could be wrong without a sign.
                self._overrides[key] = "false"
            elif re.fullmatch(r"branch\..+\.mergeoptions", key):
                self._overrides[key] = ""

    @classmethod
    def of_repository(cls, git_dir: str, env: Mapping[str, str]) -> Self:
        return cls(git_dir, {**env, "GIT_DIR": git_dir})

    def using(self, **variables: str) -> Self:
        other = copy.copy(self)
        other._env = self._env | variables
        return other

    def setting(self, values: Mapping[str, str]) -> Self:
        other = copy.copy(self)
        other._overrides = {**self._overrides, **values}
        return other

    def is_set(self, key: str) -> bool:
        return self.config.get(key, "").lower() not in ("", "false", "no", "off", "0")

    def on(self, tree: str, index: str) -> Self:
        """With these files, and an index of our own."""
        other = self.using(GIT_WORK_TREE=tree, GIT_INDEX_FILE=index)
        other.folder, other._overrides = tree, self._overrides | _FOR_OUR_INDEX
        return other

    def with_filters(self, filtering: Filtering, settings: Mapping[str, str]) -> Self:
        other = copy.copy(self)
        other.filtering, other._overrides = filtering, self._overrides | dict(settings)
        return other

    @property
    def environment(self) -> Mapping[str, str]:
        return self._env

    @property
    def objects(self) -> str | None:
        """The folder that takes new objects, if that is not the repository's own."""
        return self._env.get("GIT_OBJECT_DIRECTORY")

    def with_objects(self, folder: str | None) -> Self:
        if folder is None:
            return self
        other = self.using(GIT_OBJECT_DIRECTORY=folder)
        other._overrides = self._overrides | {"core.fsync": "none"}
        return other

    def __call__(self, *args: str, stdin: Input = None) -> str:
        return self.attempt(*args, stdin=stdin, allowed=(0,))[1].removesuffix("\n")

    def items(self, *args: str, stdin: Input = None) -> list[str]:
        return self(*args, stdin=stdin).split("\0")[:-1]

    def attempt(
        self, *args: str, stdin: Input = None, allowed: tuple[int, ...] = (0, 1)
    ) -> tuple[int, str]:
        """For the commands whose exit status is an answer."""
        if isinstance(stdin, bytes):
            with tempfile.TemporaryFile() as file:
                file.write(stdin)
                file.seek(0)
                return self.attempt(*args, stdin=file, allowed=allowed)
        with self.started(*args, stdin=stdin) as process:
            watchdog = threading.Timer(TIMEOUT_SECONDS, os.killpg, (process.pid, signal.SIGKILL))
            watchdog.start()
            try:
                out, said = process.communicate()
            finally:
                watchdog.cancel()
        status, errors = process.returncode, os.fsdecode(said)
        if status == -signal.SIGKILL and not errors:
            errors = f"it was killed, or took over {TIMEOUT_SECONDS} s"
        if status not in allowed or _SKIPPED_PATH.search(errors):
            raise failure(args[0], errors)
        return status, os.fsdecode(out)

    @contextlib.contextmanager
    def started(self, *args: str, stdin: IO[bytes] | None = None) -> Iterator[Any]:
        """The process, for output that is read as it comes."""
        running = self._execute(args, as_process=True, istream=stdin)
        with running.proc as process:
            if args[0] not in _INTERACTIVE:
                with contextlib.suppress(OSError):  # the daemon may be nicer still
                    os.setpriority(os.PRIO_PROCESS, process.pid, _NICENESS)
            yield process

    def first_bytes(self, count: int, *args: str) -> bytes:
        with self.started(*args) as process:
            data: bytes = process.stdout.read(count)
            if len(data) == count:
                process.kill()
            elif process.wait():
                raise GitError(f"git {args[0]}: {process.stderr.read().decode(errors='replace')}")
        return data

    def commit_at(self, revision: str) -> str | None:
        status, out = self.attempt(
            "rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )
        return None if status else out.strip()

    def tree_of(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def path_of(self, name: str) -> str:
        """Where git keeps one of its own files, such as `index`."""
        return self("rev-parse", "--path-format=absolute", "--git-path", name)

    def set_entries(self, entries: Iterable[str]) -> None:
        """In the index. Each is `MODE OBJECT`, a tab and a path."""
        self("update-index", "-z", "--index-info", stdin=joined(entries))

    def is_ancestor(self, old: str, new: str) -> bool:
        return old == new or self.attempt("merge-base", "--is-ancestor", old, new)[0] == 0

    def commit(self, tree: str, parents: Iterable[str], message: str) -> str:
        links = [f for parent in dict.fromkeys(parents) for f in ("-p", parent)]
        text = (message.replace("\0", "").strip() + "\n").encode(errors="replace")
        return self("commit-tree", tree, *links, stdin=text)

    def repeatable_commit(self, tree: str, parents: list[str], message: str) -> str:
        """With its first parent's time, so that making it again gives the same commit."""
        date = "@" + self("rev-list", "-1", "--timestamp", parents[0]).split()[0] + " +0000"
        dated = self.using(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        return dated.commit(tree, parents, message)

    def merged(self, ours: str, theirs: str, *options: str) -> tuple[str, list[str] | None]:
        """The resulting tree, and if there is a conflict, its files."""
        options += ("--write-tree", "--name-only", "--no-messages", "-z")
        status, out = self.attempt("merge-tree", *options, ours, theirs)
        tree, *files = out.split("\0")
        return tree, [path for path in files if path] if status else None

    def command_line(self, *args: str, must_finish: bool) -> list[str]:
        """With its whole environment."""
        env = self._env | processes.mark(must_finish=must_finish)
        env["GIT_CONFIG_COUNT"] = str(len(self._overrides))
        for number, (key, value) in enumerate(self._overrides.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        # GitPython can only add to the daemon's environment, which may hold GIT_DIR and keys.
        variables = [f"PATH={_daemon_path()}", *(f"{k}={v}" for k, v in env.items())]
        return ["/usr/bin/env", "-i", *variables, "git", "-C", self.folder, *args]

    def _execute(self, args: tuple[str, ...], **options: Any) -> Any:
        try:
            import git
        except ImportError:
            raise GitError("git is not installed, or not on the daemon's PATH") from None
        must_finish = args[0] in _MUST_FINISH
        command = self.command_line(*args, must_finish=must_finish)
        mark = processes.mark(must_finish=must_finish)
        # In a group of its own, so that a signal to the daemon's does not stop it halfway.
        return git.Git("/").execute(command, env=mark, process_group=0, **options)


@contextlib.contextmanager
def scratch_index(git: Git, tree: str | Path, like: str | Path | None) -> Iterator[Git]:
    with tempfile.TemporaryDirectory(prefix="subagent-") as folder:
        index = f"{folder}/index"
        if like and os.path.exists(like):
            # With its time, by which git knows whether it can trust the times of the files.
            shutil.copy2(like, index)
        yield git.on(str(tree), index)


@contextlib.contextmanager
def scratch_objects(git: Git, parent: Path) -> Iterator[Git]:
    """For `Git.of_repository`: it reads the same objects, and what it writes is thrown away."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        yield borrowing_objects(git, folder)


def borrowing_objects(git: Git, folder: str) -> Git:
    for name in ("info", "pack"):
        os.makedirs(f"{folder}/{name}", exist_ok=True)
    borrowed = git.objects or f"{git.folder}/objects"
    Path(folder, "info/alternates").write_bytes(joined([borrowed], "\n"))
    return git.with_objects(folder)


def _daemon_path() -> str:
    return os.pathsep.join(path_folders())
