"""Real outside programs (Node, Pi, other agents, code-server), and a safe place to run them.

@outside.isolated  # above any other decorator
async def test_it(env, ...):
    outside.prepare(env)  # before the daemon starts, if the daemon runs the program
    subprocess.run([outside.agent("pi"), "--version"], env=env)
"""

import inspect
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.needs import TOOLS, program, require
from tests.support.repo import write_files

SECONDS = 600
_INSIDE = "SUBAGENTD_TEST_ISOLATED"
_MODULES = TOOLS / "agents/node_modules"
_OFFLINE = {
    **dict.fromkeys(("DO_NOT_TRACK", "NO_BROWSER", "PI_OFFLINE", "DISABLE_AUTOUPDATER"), "1"),
    **dict.fromkeys(("DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"), "1"),
    **{
        f"OPENCODE_DISABLE_{name}": "1"
        for name in "AUTOUPDATE MODELS_FETCH LSP_DOWNLOAD DEFAULT_PLUGINS EXTERNAL_SKILLS".split()
    },
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "PI_TELEMETRY": "0",
    "npm_config_offline": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
}
_CODEX = """check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false }
"""
_GEMINI = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
}


def _installed(path):
    require(path.exists(), f"needs .tools/{path.relative_to(TOOLS)}, which .ci/run installs")
    return str(path)


def node():
    return _installed(TOOLS / "node/bin/node")


def agent(command):
    """Such as `pi`, `claude-agent-acp`, `codex-acp`, `gemini` or `opencode`."""
    node()
    return _installed(_MODULES / ".bin" / command)


def package(name):
    """The folder of an npm package, such as `playwright-core`."""
    node()
    return Path(_installed(_MODULES / name))


def code_server():
    node()
    return _installed(TOOLS / "code-server/bin/code-server")


def chromium():
    return program("chromium")


def prepare(env):
    """Puts Node and the agents on the PATH of `env`, with their updates and telemetry off."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "the test must be @isolated"
    folders = [Path(node()).parent.resolve(), (_MODULES / ".bin").resolve(), env["PATH"]]
    env.update(_OFFLINE, PATH=os.pathsep.join(map(str, folders)))
    files = {".codex/config.toml": _CODEX, ".gemini/settings.json": json.dumps(_GEMINI)}
    write_files(Path(env["HOME"]), files)
    return env


def isolated(test):
    """Makes a test `slow`, and runs it, fixtures and all, in a pytest of its own.

    That has a scratch HOME and only a loopback, and no process outlives it.
    """
    if os.environ.get(_INSIDE):
        return pytest.mark.slow(pytest.mark.timeout(SECONDS)(test))

    def outer(request, tmp_path, **_):
        _run_isolated(request, tmp_path)

    marks = outer.pytestmark = [*getattr(test, "pytestmark", ())]
    names = ["request", "tmp_path"]
    for given in (mark.args[0] for mark in marks if mark.name == "parametrize"):
        names += given.replace(",", " ").split() if isinstance(given, str) else given
    outer.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    )
    return pytest.mark.slow(pytest.mark.timeout(SECONDS + 60, method="signal")(outer))


def _run_isolated(request, folder):
    unshare = [program("unshare"), *["--map-root-user"] * bool(os.geteuid())]
    unshare += ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    require(ip is not None, "needs iproute2")
    can_unshare = subprocess.run([*unshare, "true"], capture_output=True).returncode == 0
    require(can_unshare, "needs network namespaces")
    (home := folder / "home").mkdir()
    env = {name: value for name, value in os.environ.items() if name.startswith("SUBAGENTD_")}
    env.pop("SUBAGENTD_HOME", None)
    env |= {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", _INSIDE: "1"}
    # The shell stays as the first process, which has to reap orphans.
    shell = ["bash", "-c", '"$0" link set lo up && "$@"; exit $?', ip]
    report = folder / "report.xml"
    inner = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
    inner += [f"--junitxml={report}", f"--basetemp={folder / 'tmp'}"]
    done = subprocess.run(
        [*unshare, *shell, *inner],
        cwd=request.config.rootpath,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        pytest.fail(done.stdout, pytrace=False)
    if (skipped := ElementTree.parse(report).find(".//skipped")) is not None:
        pytest.skip(skipped.get("message"))
