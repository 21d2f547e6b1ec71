"""A Chat Completions server on loopback that plays the scripts."""

import asyncio
import contextlib
import json
import sys
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web

from subagent_client.demo.scripts import CLASHING_JOBS, JOBS, UnexpectedOutput

# Long enough for a person to follow. In a pipe, only for the agents to take turns.
THINKING_SECONDS = 0.4
UNWATCHED_SECONDS = 0.1


@contextlib.asynccontextmanager
async def scripted_model() -> AsyncIterator[str]:
    """Yields the server's host and port."""
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _complete)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield "{}:{}".format(*runner.addresses[0])
    finally:
        await runner.cleanup()


async def _complete(request: web.Request) -> web.Response:
    messages = (await request.json())["messages"]
    await asyncio.sleep(THINKING_SECONDS if sys.stdout.isatty() else UNWATCHED_SECONDS)
    try:
        delta = _next_turn(messages)
    except UnexpectedOutput as unexpected:
        return web.json_response({"error": {"message": str(unexpected)}}, status=400)
    finish = "tool_calls" if "tool_calls" in delta else "stop"
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return web.Response(text=body, content_type="text/event-stream")


def _next_turn(messages: list[dict[str, Any]]) -> dict[str, Any]:
    """Replay the prompt's script over the tool results so far, and see what it does next."""
    prompt = next(message["content"] for message in messages if message["role"] == "user")
    job = next(job for job in (*JOBS, *CLASHING_JOBS) if job.prompt in prompt)
    answers = [
        n for n, m in enumerate(messages) if m["role"] == "assistant" and not m.get("tool_calls")
    ]
    this_run = messages[answers[-1] + 1 :] if answers else messages
    outputs = [message["content"] for message in this_run if message["role"] == "tool"]
    told = "\n".join(message["content"] for message in this_run if message["role"] == "user")
    script = job.mend(told) if answers and job.mend else job.script()
    tool, arguments = next(script)
    try:
        for output in outputs:
            tool, arguments = script.send(output)
    except StopIteration as end:
        return {"role": "assistant", "content": end.value}
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": f"call_{len(messages)}", "type": "function", "function": function}
    return {"role": "assistant", "tool_calls": [call]}
