"""A real one-node Kubernetes, from the scripts in tests/cluster, in a network of its own.

    @pytest.mark.slow
    @pytest.mark.timeout(SECONDS)
    async def test_it(namespace):
        engines = {"pods": namespace.settings}

All workers and pytest runs share one cluster. Its image is also in `image_archive()`, which is
.tools/cluster/workspace.tar, for podman to load. It has bash, git, rg and Python 3.11.
"""

import fcntl
import json
import os
import secrets
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.needs import TOOLS, require

IMAGE = "localhost/workspace:1"
SECONDS = 300
"""A timeout for a test, with time for the cluster to start."""
_SCRIPTS = Path(__file__).parents[1] / "cluster"
_FOLDER = (TOOLS / "cluster").resolve()
_STATE = _FOLDER / "state"
_ENV = {"PATH": os.environ["PATH"], "K": str(_FOLDER), "LIFE": "86400"}


def image_archive():
    path = _FOLDER / "workspace.tar"
    require(path.exists(), "needs .tools/cluster, which .ci/run installs")
    return path


def _run(*argv, given=""):
    done = subprocess.run(argv, env=_ENV, input=given, capture_output=True, text=True)
    assert done.returncode == 0, f"{argv}: {done.stderr}"
    return done.stdout


def _is_up():
    if not (_STATE / "ready").exists():
        return False
    pid = (_STATE / "unshare.pid").read_text().strip()
    try:
        return "k8s-test-" in Path(f"/proc/{pid}/cgroup").read_text()
    except OSError:
        return False


@pytest.fixture(scope="session")
def cluster():
    """Each user holds a shared lock, and whoever gets that lock alone stops the cluster."""
    require(os.geteuid() == 0, "the cluster needs root")
    require(Path("/sys/fs/cgroup/memory").is_dir(), "the cluster needs cgroup v1")
    image_archive()
    users, stop = _FOLDER / "users.lock", _SCRIPTS / "down.sh"
    with users.open("w") as using:
        fcntl.flock(using, fcntl.LOCK_SH)
        with (_FOLDER / "start.lock").open("w") as starting:
            fcntl.flock(starting, fcntl.LOCK_EX)
            if not _is_up():
                _run(stop)
                # For when the last user is killed. This checkout may be gone by then.
                watch = 'setsid flock "$0" bash -c "$1" </dev/null >/dev/null 2>&1 &'
                _run("bash", "-c", watch, users, stop.read_text())
                _run(_SCRIPTS / "up.sh")
        yield
    subprocess.run(["flock", "--nonblock", users, stop], env=_ENV)
    # Another may have been first to stop it.
    _run("flock", "--shared", users, "true")


class Namespace:
    """`program` is a kubectl whose context, `test`, has this namespace and every permission."""

    def __init__(self, folder):
        self.name = f"test-{secrets.token_hex(4)}"
        self._folder = folder
        self.program = self.write_program("kubectl")
        self.settings = {
            "kind": "kubernetes",
            "image": IMAGE,
            "program": self.program,
            "namespace": self.name,
            "network": True,
            "resources": {"cpu": "10m"},
        }

    def write_program(self, name, user=None, server=None):
        """Another kubectl, perhaps as a `user` who has no permission yet. It can be replaced."""
        config = json.loads((_STATE / "kubeconfig").read_text())
        context = {**config["contexts"][0]["context"], "namespace": self.name}
        config |= {"current-context": "test", "contexts": [{"name": "test", "context": context}]}
        if user:
            config["users"][0]["user"]["as"] = user
        if server:
            config["clusters"][0]["cluster"]["server"] = server
        kubeconfig = self._folder / f"{name}.json"
        draft = self._folder / "draft"
        draft.write_text(json.dumps(config))
        draft.replace(kubeconfig)
        argv = ["env", f"K={_FOLDER}", _SCRIPTS / "in", "kubectl", f"--kubeconfig={kubeconfig}"]
        draft.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, argv))} "$@"\n')
        draft.chmod(0o755)
        return str(draft.replace(self._folder / name))

    def kubectl(self, *arguments, given=""):
        """Its output. It blocks."""
        return _run(self.program, *arguments, given=given)

    def create(self, *objects):
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create", "--validate=false", "-f", "-", given=json.dumps(items))

    def get(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]

    def pods(self):
        return self.get("pods")

    def wait_until_empty(self, seconds=60):
        """Fails if a Job or a pod is left by then."""
        while left := self.kubectl("get", "jobs,pods", "-o", "name").split():
            self.kubectl("wait", "--for=delete", f"--timeout={seconds}s", *left)


@pytest.fixture
def namespace(cluster, tmp_path_factory):
    """A new one, which enforces the `restricted` Pod Security level."""
    made = Namespace(tmp_path_factory.mktemp("kubectl"))
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    made.create(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": made.name, "labels": labels}}
    )
    made.kubectl("wait", "--for=create", "serviceaccount/default")
    yield made
    made.kubectl("delete", "namespace", made.name, "--wait=false")
