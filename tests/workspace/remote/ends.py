"""A tree and the real helper with its copy, which is a process on this machine and not in a pod."""

import contextlib
import os
import stat
import sys
from pathlib import Path

import pytest

from subagentd.config.rules.definitions import Rule
from subagentd.policy.path_rules import PathRules
from subagentd.workspace.remote.connection import Connection
from subagentd.workspace.remote.engine import HEARTBEAT, HELPER_FOLDER
from subagentd.workspace.remote.incoming import Admission
from subagentd.workspace.remote.tree_sync import TreeSync


class Ends:
    def __init__(self, job, folder, python, has_inotify):
        self.job, self.home, self.pod = job, job.root, folder / "tree"
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
        self.journals = folder / "journals"
        self._folder, self._python, self._has_inotify = folder, python, has_inotify

    def exec_argv(self, argv):
        here = {HELPER_FOLDER: str(self._folder), HEARTBEAT: f"{self._folder}/alive"}
        argv = [self._python, *(here.get(each, each) for each in argv[1:])]
        if not self._has_inotify:
            at = argv.index("-c") + 1
            argv[at] = f"import sys; sys.modules['ctypes'] = None; {argv[at]}"
        return argv

    async def open(self, stack, rules):
        self.pod.mkdir(parents=True)
        self.connection = await Connection.open(self, str(self.pod))
        stack.push_async_callback(self.connection.close)
        source = self.job.trees.manager.source_for_pod(self.job.plan)
        self.sync = TreeSync(self.connection, str(self.home), source, rules, self.journals)
        stack.push_async_callback(self.sync.close)
        if not self._has_inotify:
            self.sync.tracker.close()
        self._rules = rules
        await self.sync.send_all()
        return self

    async def pull(self, can_write=True, **options):
        """Why each path was refused."""
        judge = Admission(str(self.home), can_write, self._rules).judge
        return {path: how.why for path, how in (await self.sync.pull(judge, **options)).items()}


@pytest.fixture
async def connect(trees, root):
    """Gives a new helper the tree of a job, by default a new one."""
    made = []

    async def connect(job=None, python=sys.executable, has_inotify=True, rules=None):
        folder = root / f"pod{len(made)}"
        made.append(Ends(job or await trees.start(), folder, python, has_inotify))
        return await made[-1].open(stack, rules)

    async with contextlib.AsyncExitStack() as stack:
        yield connect


def denying(tree, *rules):
    top, parts = str(tree), (rule.removesuffix(")").split("(") for rule in rules)
    return PathRules([Rule("deny", *each, "settings.json", top) for each in parts], top, top, "/")


def contents(top):
    """All but git's folders: None for a folder, a link's target, or the x bit and the bytes."""
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = (name for name in folders if name != ".git")
        for path in (Path(folder, name) for name in (*folders, *files)):
            name, mode = str(path.relative_to(top)), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = os.readlink(path)
            else:
                found[name] = None if path.is_dir() else (bool(mode & 0o100), path.read_bytes())
    return found
