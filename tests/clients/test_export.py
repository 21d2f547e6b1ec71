import json
import os
import subprocess
from pathlib import Path

import pytest

from subagent_client.pi_export import Entries
from subagent_protocol.messages import (
    AssistantMessage,
    Image,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from subagent_protocol.records import Usage
from tests.support.model import call, steps

PROMPT = steps(call("read", path="README.md"), {"text": "It says h\u00e9llo\u2028\x1b."})
# A folder where npm has installed @earendil-works/pi-coding-agent. `node` must be on the PATH.
PI_FOLDER = os.environ.get("SUBAGENTD_LIVE_PI")
OPEN_IN_PI = """
import { SessionManager } from "@earendil-works/pi-coding-agent";
console.log(JSON.stringify(SessionManager.open(process.argv[1]).buildSessionContext()));
"""


def answer(*blocks, stop="stop"):
    return AssistantMessage([*blocks], "a/org/m", stop, Usage(10, 5, 100, 1, 0.25), 1_000)


COMPACTED = [
    UserMessage("the task", "prompt", 0),
    answer(Text("early")),
    UserMessage("go on", "steering", 0),
    answer(Thinking("hm", {"signature": "s"}), ToolCall("c", "read", {}), stop="toolUse"),
    ToolResult("c", "read", "a picture", False, 0, (Image("image/png", "AAAA"),)),
    UserMessage("so far", "summary", 1_700_000_000_123, keeps_from=3),
    answer(Text("late"), stop="cut"),
]


@pytest.fixture
async def export(cli):
    agent = (await cli("run", "--json", PROMPT)).json["id"]
    return agent, await cli("logs", agent, "--format", "pi")


def lines_of(text):
    return [json.loads(line) for line in text.rstrip("\n").split("\n")]


async def test_an_export_is_a_header_and_a_chain_of_messages(cli, export, repo):
    agent, done = export
    header, *entries = lines_of(done.out)
    assert (header["type"], header["version"], header["cwd"]) == ("session", 3, str(repo))
    assert [e["parentId"] for e in entries] == [None, *(e["id"] for e in entries[:-1])]
    prompt, calling, result, final = (entry["message"] for entry in entries)
    assert (prompt["content"], calling["stopReason"]) == (PROMPT, "toolUse")
    assert result["toolCallId"] == calling["content"][0]["id"]
    assert final["content"] == [{"type": "text", "text": "It says h\u00e9llo\u2028\x1b."}]
    assert (await cli("logs", agent, "--format", "pi", "-f")).out == done.out
    assert (await cli("logs", agent, "--format", "pi", "--json")).status == 2


def test_a_summary_is_a_compaction_entry():
    *_, calling, result, compaction, last = map(Entries().next, COMPACTED)
    assert compaction == {
        "type": "compaction",
        "id": last["parentId"],
        "parentId": result["id"],
        "timestamp": "2023-11-14T22:13:20.123Z",
        "summary": "so far",
        "firstKeptEntryId": calling["id"],
        "tokensBefore": 116,
    }
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    assert (result["message"]["content"][1], last["message"]["stopReason"]) == (image, "aborted")


@pytest.mark.live
@pytest.mark.skipif(not PI_FOLDER, reason="SUBAGENTD_LIVE_PI names no folder with Pi's package")
async def test_pi_builds_the_same_conversation(export, root, env):
    def opened(text):
        (path := root / "session.jsonl").write_text(text)
        argv = ["node", "--input-type=module", "-e", OPEN_IN_PI, path]
        output = subprocess.check_output(argv, cwd=Path(PI_FOLDER), env=env | {"PI_OFFLINE": "1"})
        return json.loads(output)

    header, *entries = lines_of(export[1].out)
    context = opened(export[1].out)
    assert context["messages"] == [entry["message"] for entry in entries]
    assert context["model"] == {"provider": "mock", "modelId": "mock"}

    again = [UserMessage("all of it", "summary", 0, keeps_from=3), answer(Text("last"))]
    for messages, summary in [(COMPACTED, "so far"), (COMPACTED + again, "all of it")]:
        entries = list(map(Entries().next, messages))
        first, *kept = opened("".join(json.dumps(e) + "\n" for e in [header, *entries]))["messages"]
        assert (first["role"], first["summary"]) == ("compactionSummary", summary)
        assert kept == [entry["message"] for entry in entries[3:] if "message" in entry]
