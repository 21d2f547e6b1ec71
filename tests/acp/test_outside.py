"""The command as other programs start it."""

import asyncio
import json
import shutil
from pathlib import Path
from subprocess import PIPE

import pytest
from jsonschema import Draft202012Validator

from tests.support.cli import Cli, finish
from tests.support.model import HANG, call, steps
from tests.support.needs import node_modules, program


async def test_the_bridge_refuses_to_run_without_pipes(env, repo, idle_daemon):
    done = await Cli(env, repo)("acp")
    assert (done.status, "An editor starts" in done.err) == (2, True)


@pytest.mark.slow
async def test_npms_client_prompts_permits_cancels_and_loads(idle_daemon, env, root, repo):
    (root / "node_modules").symlink_to(node_modules("@agentclientprotocol/sdk"))
    script = shutil.copy(Path(__file__).with_name("client.mjs"), root)
    prompts = [
        steps({"text": "Hello.", **call("write", path="README.md", content="b")}),
        steps(call("bash", command="touch ran", needs="unsandboxed", why="To test.")),
        steps({"text": "Hanging.", **call("ls")}, HANG),
    ]
    command = program("node"), script, *prompts, "subagent", "acp"
    done = await finish(
        await asyncio.create_subprocess_exec(*command, env=env, cwd=repo, stdout=PIPE, stderr=PIPE)
    )
    assert (done.status, done.err) == (0, "")
    seen = done.json
    capabilities = seen["hello"]["agentCapabilities"]
    assert capabilities["loadSession"] and capabilities["sessionCapabilities"]["list"] == {}
    assert seen["stops"] == ["end_turn", "end_turn", "cancelled"]
    assert (seen["asked"], (repo / "ran").exists()) == (["bash touch ran (unsandboxed)"], True)
    assert seen["listed"] == [seen["sessionId"]]

    assert seen["left"] == []
    # The SDK's clients drop what they cannot read, so the frames are checked as they were sent.
    sdk = root / "node_modules/@agentclientprotocol/sdk"
    definitions = json.loads((sdk / "schema/v1/schema.json").read_text())["$defs"]
    answers = "Initialize NewSession Prompt Prompt Prompt LoadSession ListSessions CloseSession"
    answers += " ResumeSession SetSessionConfigOption DeleteSession ListSessions"
    kinds = {
        "session/update": "SessionNotification",
        "session/request_permission": "RequestPermissionRequest",
    }
    results = [frame["result"] for frame in seen["frames"] if "result" in frame]
    sent = [*zip((f"{name}Response" for name in answers.split()), results, strict=True)]
    sent += [(kinds[each["method"]], each["params"]) for each in seen["frames"] if "method" in each]
    for kind, value in sent:
        Draft202012Validator({"$ref": f"#/$defs/{kind}", "$defs": definitions}).validate(value)
    assert [method["type"] for method in results[0]["authMethods"]] == ["terminal"]
    assert [option["type"] for option in results[1]["configOptions"]] == ["select"] * 3

    def of(updates, kind):
        return [update["content"] for update in seen[updates] if update["sessionUpdate"] == kind]

    assert [block["text"] for block in of("loaded", "user_message_chunk")] == prompts
    for updates in ("live", "loaded"):
        said = "".join(block["text"] for block in of(updates, "agent_message_chunk"))
        assert said.startswith("Hello.DONEDONEHanging.")
