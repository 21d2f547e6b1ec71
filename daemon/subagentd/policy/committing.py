"""What may change in a checkout's git folder under the permission `commit`. All of it blocks.

Git replaces its files by renaming, so the folder itself must be writable. Mounts keep what names
programs read-only. What cannot be mounted on beforehand is put right when the command has ended.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from subagentd.policy import protected
from subagentd.policy.access import Denied
from subagentd.policy.known_places import PROTECTED_IN_GIT
from subagentd.util.files import write_exactly_at
from subagentd.util.timed_process import run_timed

# Other repositories' git folders, and the old way to name a remote.
_NESTED = ("modules", "worktrees", "remotes", "branches")
# Lists of steps, which may run programs. While one exists, even empty, git is in mid-operation.
_PLANS = ("rebase-merge", "rebase-apply", "sequencer")
_VALID_HEAD = re.compile(rb"ref: refs/\S+\n?|[0-9a-f]{40,64}\n?")
_GIT_SECONDS = 60


def git_folders(root: str) -> list[str]:
    """The checkout's own, and for a linked worktree also the shared one."""
    own = os.path.realpath(f"{root}/.git")
    return [own] if os.path.isfile(f"{own}/HEAD") else [*dict.fromkeys(protected.git_folders(root))]


def protected_in(folder: str) -> dict[str, bytes | None]:
    """Each path, with its placeholder as in PROTECTED_IN_GIT."""
    present = (name for name in (*_PLANS, "gitdir") if os.path.lexists(f"{folder}/{name}"))
    names = PROTECTED_IN_GIT | dict.fromkeys((*_NESTED, *present))
    return {f"{folder}/{name}": content for name, content in names.items()}


class GitFolderGuard:
    """Make it before the command, and call `restore` once all its processes have ended."""

    def __init__(self, git: str, root: str) -> None:
        self._git = git
        self._folders = git_folders(root)
        self._heads = {f"{each}/HEAD": Path(each, "HEAD").read_bytes() for each in self._folders}
        plans = (f"{folder}/{name}" for folder in self._folders for name in _PLANS)
        self._absent = [path for path in plans if not os.path.lexists(path)]
        self._tips = self._run("for-each-ref", "--format=%(objectname)")
        self._links = self._list_links()
        self._submodules = self._list_submodules()

    def restore(self) -> list[str]:
        """Returns a sentence for each thing that it took back."""
        notes = []
        for path in filter(os.path.lexists, self._absent):
            _remove(path)
            notes.append("An unfinished rebase or series of picks was given up where it stood.")
        # Without a valid HEAD, git would look for a repository among the agent's own files.
        for path, content in self._heads.items():
            is_plain = os.path.isfile(path) and not os.path.islink(path)
            if not (is_plain and _VALID_HEAD.fullmatch(Path(path).read_bytes())):
                _remove(path)
                write_exactly_at(path, content)
                notes.append("HEAD was not valid, and was put back.")
        for link, _ in self._list_links() - self._links:
            os.unlink(link)
            notes.append("A new link in the git folder was removed.")
        # `git status` enters a submodule, and obeys the config that it finds there.
        new = self._list_submodules() - self._submodules
        if added := [path for path in new if not self._was_submodule(path)]:
            self._run("update-index", "--force-remove", "-z", "--stdin", given=b"\0".join(added))
            notes.append("A nested repository was unstaged: adding one needs `unsandboxed`.")
        return notes

    def _list_links(self) -> set[tuple[str, str]]:
        links = (link for folder in self._folders for link in _links_in(folder))
        return {(link, os.readlink(link)) for link in links}

    def _list_submodules(self) -> set[bytes]:
        rows = self._run("ls-files", "--stage", "-z").split(b"\0")
        return {row.partition(b"\t")[2] for row in rows if row.startswith(b"160000 ")}

    def _was_submodule(self, path: bytes) -> bool:
        """In the history from before the command, as when it switched to a branch that has one."""
        options = ("--stdin", "--raw", "--format=", "--no-show-signature", "--", os.fsdecode(path))
        return bool(self._tips) and b" 160000 " in self._run("log", *options, given=self._tips)

    def _run(self, *arguments: str, given: bytes = b"") -> bytes:
        options = ("-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}")
        # With no files to look at, git runs no filter.
        with tempfile.TemporaryDirectory() as empty:
            places = (f"--git-dir={self._folders[0]}", f"--work-tree={empty}")
            try:
                argv = [self._git, "--literal-pathspecs", *options, *places, *arguments]
                done = run_timed(argv, {}, _GIT_SECONDS, given, cwd=empty)
                done.check_returncode()
                return done.stdout
            except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
                said = (error.stderr or b"").decode(errors="replace").strip() or "It took too long."
                raise Denied(
                    f"The git folder could not be checked. Tell the user. {said}"
                ) from None


def _links_in(folder: str) -> list[str]:
    """Git writes through a link at one of these, such as COMMIT_EDITMSG, to wherever it leads."""
    links = [each.path for each in protected.entries(folder) if each.is_symlink()]
    for parent, folders, files in os.walk(f"{folder}/logs"):
        links += filter(os.path.islink, (f"{parent}/{name}" for name in (*folders, *files)))
    return links


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)
