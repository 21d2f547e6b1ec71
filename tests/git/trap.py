"""A stand-in for git, by which something happens at an exact step."""

import asyncio
import os
import shutil

import psutil

from tests.support.repo import write_files

GIT = shutil.which("git")
SWITCH = "read-tree -m -u"
"""The call that writes a merge's files."""


class Trap:
    """A git that, once, runs a script in place of the call whose arguments hold some words."""

    def __init__(self, root):
        self._root = root
        write_files(root, {"bin/git": f'#!/bin/sh\nexec {GIT} "$@"'})
        (root / "bin/git").chmod(0o755)
        os.mkfifo(root / "sprung")
        os.mkfifo(root / "released")
        self.path = f"{root}/bin:{os.environ['PATH']}"
        self.dead = root / "dead"
        """While it exists no git runs, as if the daemon had died too."""
        self.tell = f"echo $$ > {root}/sprung"
        self.pause = f"{self.tell}; cat {root}/released"

    def set(self, words, script):
        once = f"mkdir {self._root}/once 2> /dev/null"
        trap = f'case "$*" in *"{words}"*) if {once}; then {script}; fi;; esac'
        dead = f"[ -e {self.dead} ] && exit 137"
        write_files(self._root, {"bin/git": f'#!/bin/sh\n{dead}\n{trap}\nexec {GIT} "$@"'})

    async def sprung(self):
        return psutil.Process(int(await asyncio.to_thread((self._root / "sprung").read_text)))

    async def release(self):
        await asyncio.to_thread((self._root / "released").write_text, "")
