import asyncio
import json
import re
import sys
from pathlib import Path
from subprocess import PIPE

from tests.support.model import HANG, call, steps
from tests.support.needs import node_modules, program

HERE = Path(__file__).parent


async def start(daemon, *command, **env):
    return await asyncio.create_subprocess_exec(
        *command, cwd=daemon.repo, env=daemon.env | env, stdout=PIPE, stderr=PIPE
    )


async def test_the_documented_client_streams_an_answer_and_reports_a_refusal(daemon, rpc):
    page = (HERE.parents[1] / "docs/protocol.md").read_text()
    [code] = re.findall(r"```python\n(.*?)```", page.partition("## With only a socket")[2], re.S)
    client = sys.executable, "-I", "-S", "-c", code, daemon.socket

    process = await start(daemon, *client, steps({"text": "Né 🙂"} | call("ls"), {"text": "End"}))
    assert (await process.communicate(), process.returncode) == (("Né 🙂\nEnd\n".encode(), b""), 0)

    process = await start(daemon, *client, steps({"chunks": 1000, "delay_ms": 50}))
    assert await process.stdout.read(1)
    [agent] = (await rpc.call("agents.list", status="running"))["agents"]
    await rpc.call("agents.abort", id=agent["id"])
    assert ((await process.communicate())[1], process.returncode) == (b"stopped\n", 1)

    process = await start(daemon, *client, " ")
    assert b"not blank" in (await process.communicate())[1]


async def test_vscode_jsonrpc_gets_replies_errors_and_events_and_may_cancel(daemon):
    modules = str(node_modules("vscode-jsonrpc"))
    answering = steps({"text": "Né 🙂", "chunks": 3, "delay_ms": 10})
    script = HERE / "vscode_jsonrpc.cjs", daemon.socket, daemon.repo, answering, steps(HANG)
    process = await start(daemon, program("node"), *script, NODE_PATH=modules)
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode()
    seen = json.loads(out)

    assert (seen["hello"]["protocolVersion"], seen["faults"]) == (1, [])
    assert (seen["error"]["code"], seen["error"]["data"]["kind"]) == (1010, "notFound")
    events = [event for event in seen["events"] if event["id"] == seen["answered"]["id"]]
    streamed = "".join(e["data"]["text"] for e in events if e["event"] == "subagents:delta")
    assert "Né 🙂" in streamed
    assert streamed == seen["answered"]["result"]
    assert (events[0]["event"], events[-1]["event"]) == ("subagents:created", "subagents:completed")

    assert "$/cancelRequest" in seen["sent"]
    assert seen["afterCancel"]["status"] in ("queued", "running")
    assert seen["waited"]["status"] == "stopped"
