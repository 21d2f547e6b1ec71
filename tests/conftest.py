"""Fixtures: a scratch home, a scripted model on loopback, and the real daemon as a process."""

import asyncio
import gc
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from subagent_protocol.places import Places
from subagentd.runtime import SubagentRuntime
from subagentd.service.instance import Instance
from tests.support.cluster import cluster, namespace  # noqa: F401
from tests.support.daemon import Daemon
from tests.support.model import ScriptedModel
from tests.support.repo import git, make_repo

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """A test spends about half its time waiting, so one worker for each core leaves them idle."""
    return 2 * (os.cpu_count() or 1) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection makes stays to the end, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def root():
    """A scratch folder with a short path, because a socket's path is limited to about 100 bytes."""
    folder = Path(tempfile.mkdtemp(prefix="sa", dir="/tmp")).resolve()
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
async def model():
    async with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="session")
def first_repo(tmp_path_factory):
    return make_repo(tmp_path_factory.mktemp("first") / "repo", {"README.md": "hello\n"})


@pytest.fixture
def repo(root, first_repo):
    folder = shutil.copytree(first_repo, root / "repo", copy_function=shutil.copy)
    git(folder, "update-index", "--refresh")
    return folder


@pytest.fixture
def env(root, model):
    """A whole environment, with nothing of the developer's in it but PATH."""
    (root / "home").mkdir()
    return {
        "HOME": str(root / "home"),
        "SUBAGENTD_HOME": str(root / "sd"),
        "OLLAMA_HOST": f"127.0.0.1:{model.port}",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LANG": "C.UTF-8",
    }


@pytest.fixture
async def idle_daemon(env, model, repo):
    """Configured for the scripted model, but not started. It is ended whoever starts it."""
    daemon = Daemon(env, repo)
    daemon.write_config("models.json", model.config())
    yield daemon
    await daemon.close()


@pytest.fixture
async def daemon(idle_daemon):
    await idle_daemon.start()
    return idle_daemon


@pytest.fixture
async def runtime(idle_daemon, env):
    """In place of `daemon`, in this process."""
    places, ready = Places.from_env(env), asyncio.Event()
    instance, runtime = Instance(places), SubagentRuntime(places, env)
    serving = asyncio.create_task(runtime.serve(instance, ready.set, lambda: None))
    await ready.wait()
    yield runtime
    runtime.request_shutdown()
    await serving


@pytest.fixture
async def rpc(daemon):
    return await daemon.connect()
