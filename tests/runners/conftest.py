"""A daemon whose settings name the scripted ACP agent in several guises."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.needs import require


class Outsider:
    def __init__(self, home):
        self.state = home / ".codex"  # which holds a file that is normally hidden

    def settings(self, *flags, **more):
        return {
            "command": sys.executable,
            "args": ["-IS", str(Path(__file__).with_name("acp_agent.py")), *flags],
            "env": {"ACP_STATE": "~/.codex/frames"},
            "state": ["~/.codex", "~/.codex/frames", "~/absent.json"],
        } | more

    @property
    def log(self):
        return [*map(json.loads, (self.state / "frames/log").read_text().splitlines())]

    def got(self, method):
        return [message["params"] for _, message in self.log if message.get("method") == method]

    @property
    def prompts(self):
        return [params["prompt"][0]["text"] for params in self.got("session/prompt")]


@pytest.fixture
def outsider(env):
    return Outsider(Path(env["HOME"]))


@pytest.fixture
def configured(idle_daemon, outsider):
    require("bwrap", "needs bubblewrap")
    runners = {flag: outsider.settings(flag) for flag in ("forgetful", "logged-out")}
    runners["scripted"] = outsider.settings("banner", secrets=["AGENT_API_KEY"])
    runners["able"] = outsider.settings("able", "logged-out", authMethod="token")
    runners["online"] = outsider.settings(network=True)
    runners["mute"] = outsider.settings("mute", startSeconds=0.5)
    runners["tardy"] = outsider.settings("tardy", "logged-out")
    runners["missing"] = outsider.settings(command="no-such-agent")
    runners["greedy"] = outsider.settings(state=["~/"])
    idle_daemon.write_config("subagents.json", {"runners": runners, "maxConcurrent": 1})
    return idle_daemon


@pytest.fixture
async def rpc(configured):
    await configured.start()
    connection = await configured.connect()
    await connection.call("events.subscribe", deltas=True)
    return connection
