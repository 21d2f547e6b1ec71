"""The time from the model's writing a delta to an editor's having it, and loading a session."""

import asyncio
import json
import statistics
import time

from tests.acp.editor import Editor
from tests.bench.mock.script import chunk
from tests.bench.model_server import SSE_HEAD, read_request
from tests.bench.stage import timed
from tests.support.model import call

DELTAS = 300


class TimingEditor(Editor):
    """Each word of the answer is the time at which it was written."""

    def __init__(self, cwd):
        super().__init__(cwd)
        self.delays = []

    async def session_update(self, session_id, update, **_):
        if update.session_update == "agent_message_chunk" and update.content.text[0].isdigit():
            now = time.perf_counter()
            self.delays += [(now - float(word)) * 1000 for word in update.content.text.split()]


def clock_model(gap):
    def event(**choice):
        return chunk(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n")

    async def serve(reader, writer):
        await read_request(reader)
        writer.write(SSE_HEAD)
        for _ in range(DELTAS):
            await asyncio.sleep(gap)
            writer.write(event(delta={"content": f"{time.perf_counter()} "}))
        writer.write(event(delta={}, finish_reason="stop") + chunk("data: [DONE]\n\n") + chunk(""))
        writer.close()

    return asyncio.start_server(serve, "127.0.0.1", 0)


async def measure(stage):
    for gap_ms in (2, 25):
        async with await clock_model(gap_ms / 1000) as server:
            daemon = stage.prepare()
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            models = [{"id": "clock", "contextWindow": 1_000_000}]
            provider = {"baseUrl": url, "api": "openai-completions", "models": models}
            daemon.write_config("models.json", {"providers": {"clock": provider}})
            await daemon.start()
            editor = await TimingEditor(daemon.repo).start(daemon.env)
            await editor.prompt(await editor.new(), "Tell the time.")
            await editor.quit()
        delays = sorted(editor.delays)
        assert len(delays) == DELTAS
        yield f"deltas {gap_ms} ms apart: to the editor, median ms", statistics.median(delays)
        yield f"deltas {gap_ms} ms apart: 99th percentile, ms", delays[DELTAS * 99 // 100 - 1]
        yield f"deltas {gap_ms} ms apart: worst, ms", delays[-1]

    daemon, rpc = await stage.start()
    editor = Editor(daemon.repo)
    yield "start to initialized, ms", await timed(editor.start(daemon.env))
    for turns in (100, 1000):
        script = json.dumps(
            {"turns": turns, "text": "Next.", **call("read", path="{here}README.md")}
        )
        record = await rpc.run(f"@@script {script}", maxTokens=10**9)
        yield f"loading {turns} turns, ms", await timed(editor.load(record["id"]))
        assert len(editor.calls()) == turns
    await editor.quit()
