"""A real podman with scratch storage and the workspace image, for `slow` tests.

from tests.support.containers import container_engine, podman  # noqa: F401

async def test_it(container_engine):
    settings = {"engines": {"box": container_engine}}
"""

import fcntl
import os
import resource
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import TOOLS, program, require

IMAGE = "localhost/workspace:1"
ARCHIVE = TOOLS / "cluster/workspace.tar"
_RUNC = TOOLS / "cluster/env/bin/runc"  # crun refuses a machine with both versions of cgroups

# Even `network: true` gets none, so that no test changes this machine's bridges and firewall.
CONFIG = """[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
[containers]
"""
_NO_NETWORK = 'netns = "none"\n'
_WRAPPER = """#!/bin/sh
folder={folder}
export CONTAINERS_CONF="${{CONTAINERS_CONF:-$folder/containers.conf}}"
export PATH="$PATH:/usr/sbin:/usr/bin"
verb=$1; shift
case $verb in
  run) set -- {limits} --cgroups=no-conmon --cgroup-parent=. "$@" ;;  # beneath our own cgroup
  pull) offline="unshare --net" ;;
esac
exec $offline {podman} --root "$folder/root" --runroot "$folder/run" --tmpdir "$folder/tmp" \\
  --network-config-dir "$folder/networks" --storage-driver overlay \\
  --storage-opt overlay.skip_mount_home=true --runtime {runc} "$verb" "$@"
"""


def _modest_limits():
    """Podman's own are higher, and raising a limit needs CAP_SYS_RESOURCE."""
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    return f"--ulimit=nofile={files}:{files} --ulimit=nproc=8192:8192"


class Podman:
    def __init__(self, folder):
        self.path = str(folder / "podman")

    def __call__(self, *arguments, given=None):
        done = subprocess.run([self.path, *arguments], input=given, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def names(self, *filters):
        """Of the containers, which are those of all workers unless a filter says otherwise."""
        options = [f"--filter={one}" for one in filters]
        return self("ps", "--all", "--format={{.Names}}", *options).split()


@pytest.fixture(scope="session")
def podman():
    """Runs it. The workers of a run share one storage, which the last of them removes."""
    programs = {"podman": shlex.quote(program("podman")), "runc": shlex.quote(str(_RUNC))}
    require(os.geteuid() == 0, "needs root, for podman's scratch storage")
    require(ARCHIVE.exists(), "needs .tools/cluster/workspace.tar, which .ci/run builds")
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID", str(os.getpid()))[:12]
    folder = Path(f"/tmp/sa-podman-{run}")  # podman takes no long path for its sockets
    podman = Podman(folder)
    with ARCHIVE.open() as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        folder.mkdir(mode=0o700, exist_ok=True)
        if not (folder / "users").exists():
            (folder / "containers.conf").write_text(CONFIG + _NO_NETWORK)
            wrapper = _WRAPPER.format(folder=folder, limits=_modest_limits(), **programs)
            Path(podman.path).write_text(wrapper)
            os.chmod(podman.path, 0o755)
            podman("load", "--quiet", "--input", str(ARCHIVE))
        users = (folder / "users").open("w")
        fcntl.flock(users, fcntl.LOCK_SH)
    yield podman
    with ARCHIVE.open() as turn, users:
        fcntl.flock(turn, fcntl.LOCK_EX)
        try:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        podman("rm", "--all", "--force", "--time=0")
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def container_engine(podman):
    """One entry of the setting `engines`."""
    return {"kind": "container", "image": IMAGE, "program": podman.path}
