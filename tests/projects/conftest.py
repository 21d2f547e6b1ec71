"""A user who is not root, with real toolchains and a daemon that has only the scripted model."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.daemon import Daemon
from tests.support.model import call, steps
from tests.support.needs import program, require
from tests.support.ordinary_user import acting_as_user, as_ordinary_user, hand_over
from tests.support.repo import IDENTITY, write_files

# How this machine reaches its package registries.
PASSED_ON = ("SSL_CERT_", "NODE_EXTRA_CA_", "UV_DEFAULT_INDEX", "UV_INDEX", "NPM_CONFIG_REGISTRY")


class UsersDaemon(Daemon):
    async def open(self):
        """It serves only the user who runs it."""
        with socket.socket(socket.AF_UNIX) as client:
            with acting_as_user():
                client.connect(str(self.socket))
            return await asyncio.open_unix_connection(sock=client.dup(), limit=1 << 26)


class User:
    def __init__(self, root, env, model):
        self.root, self.home, self.model = root, Path(env["HOME"]), model
        self.checkout = self.home / "project"
        self.env = env | {k: v for k, v in os.environ.items() if k.upper().startswith(PASSED_ON)}
        self.env |= {"PATH": "/usr/local/bin:/usr/bin:/bin", "PNPM_CONFIG_UPDATE_NOTIFIER": "false"}
        self._readable = [sys.prefix, sys.base_prefix, Path(__file__).parents[2]]
        self.daemon = UsersDaemon(self.env, self.checkout, from_scratch=True)

    def install(self, *programs):
        """Put them on the PATH. Each lies in the bin folder of its installation."""
        for path in map(Path, programs):
            self._readable += [path.parents[1], path.resolve().parent]
            self.env["PATH"] = f"{path.parent}:{self.env['PATH']}"

    async def sh(self, command):
        process = await asyncio.create_subprocess_exec(
            *(*as_ordinary_user(self._readable), "sh", "-ec", command),
            cwd=self.checkout,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = (await process.communicate())[0].decode()
        assert process.returncode == 0, output
        return output

    async def create(self, files, install):
        write_files(self.checkout, files)
        hand_over(self.root)
        await self.sh(f"git init -qb main; {install}")
        await self.commit()

    async def commit(self):
        await self.sh(f"git add -A; git {' '.join(IDENTITY)} commit -qm more")

    async def start_daemon(self, sandbox):
        self.daemon.write_config("models.json", self.model.config())
        if sandbox == "off":
            self.daemon.write_config("subagents.json", {"sandbox": "off"})
        else:
            require("bwrap", "needs bubblewrap")
        hand_over(self.daemon.home)
        self.daemon.wrapper = as_ordinary_user(self._readable)
        await self.daemon.start()
        assert Path(f"/proc/{self.daemon.process.pid}").stat().st_uid != 0
        self.rpc = await self.daemon.connect()

    async def spawn(self, *script, **options):
        """A string in the script is a shell command."""
        script = (
            call("bash", command=f"({each}) 2>&1; echo status $?", timeout=20)
            if isinstance(each, str)
            else each
            for each in script
        )
        return await self.rpc.spawn(steps(*script), isolation="worktree", **options)

    async def finish(self, agent):
        """Its record, and the output of each of its commands."""
        record = await self.rpc.wait(agent)
        assert record["status"] == "completed", record
        results = await self.rpc.tool_results(agent)
        assert not any(each.get("isError") for each in results), results
        return record, [each["content"] for each in results if each["toolName"] == "bash"]

    def files(self):
        """All of the checkout but .git, ignored files included."""
        paths = (path for path in self.checkout.rglob("*") if ".git" not in path.parts)
        return {
            path: (path.lstat().st_mtime_ns, path.is_file() and hash(path.read_bytes()))
            for path in paths
            if not path.is_dir() or path.is_symlink()
        }

    async def changed_on_branch(self, record):
        branch = record["worktree"]["branch"]
        return (await self.sh(f"git diff --name-only main {branch}")).split()


@pytest.fixture
async def user(root, env, model):
    yield (user := User(root, env, model))
    await user.daemon.close()


@pytest.fixture
def uv(user):
    """Alone in its folder, so that the tests' own environment is not on the user's PATH."""
    require((found := Path(sys.executable).with_name("uv")).exists(), "needs uv")
    (folder := user.home / ".local/bin").mkdir(parents=True)
    user.install(Path(sys.base_prefix, "bin/python3"), shutil.copy(found, folder))
    user.env["UV_PYTHON_DOWNLOADS"] = "never"


@pytest.fixture
def pnpm(user):
    user.install(program("node"), program("pnpm"))


@pytest.fixture
def cargo(user):
    sysroot = subprocess.check_output([program("rustc"), "--print", "sysroot"], text=True)
    user.install(program("cc"), Path(sysroot.strip(), "bin/cargo"))
