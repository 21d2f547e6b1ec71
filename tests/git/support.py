import contextlib
import subprocess
import time

import psutil
import pytest

from subagent_protocol.errors import RpcError
from subagentd.git.ignored_files import SMALL_ENTRIES
from tests.support.repo import git, write_files


def commit(folder, files, message="more"):
    write_files(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)
    return git(folder, "rev-parse", "HEAD")


def branches(repo):
    return git(repo, "branch", "--format=%(refname:lstrip=2)").split()


def files_on(repo, branch):
    return git(repo, "ls-tree", "-rz", "--name-only", branch).split("\0")[:-1]


async def refused(kind, call):
    with pytest.raises(RpcError) as caught:
        await call
    assert caught.value.kind.name == kind, caught.value
    return caught.value


@contextlib.contextmanager
def person_in(folder):
    """A process that works there, and is no child of ours, since we may stand for the daemon."""
    start = ["sh", "-c", "sleep 60 > /dev/null & echo $!"]
    process = psutil.Process(int(subprocess.check_output(start, cwd=folder)))
    try:
        yield process
    finally:
        process.kill()
        with contextlib.suppress(psutil.Error):
            while process.cwd():
                time.sleep(0.001)


def install(folder):
    """Enough files for it to become an overlay."""
    write_files(folder, {f"file-{number}.js": "" for number in range(SMALL_ENTRIES + 1)})
