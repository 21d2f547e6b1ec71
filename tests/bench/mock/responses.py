"""OpenAI Responses."""

import json
from collections.abc import Iterator
from typing import Any

from tests.bench.mock.rules import Calls, require
from tests.bench.mock.script import Json, Reply, halves, named_event, signature

HISTORY = "input"
_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


def check(request: Json) -> None:
    require(request["input"], "input is empty")
    require(request.get("max_output_tokens", 16) >= 16, "max_output_tokens is below 16")
    calls, previous = Calls(r"(?s).{1,64}"), None
    types: dict[str, str] = {}
    for item in request["input"]:
        kind = (item.get("role") or item["type"]).replace("custom_tool", "function")
        if "call_id" in item:
            made_as = item["type"].removesuffix("_output")
            require(types.setdefault(item["call_id"], made_as) == made_as, "wrong kind of output")
        if previous == "reasoning":
            require(kind in ("reasoning", "assistant", "function_call"), "reasoning leads nowhere")
        if kind == "function_call":
            calls.made(
                item["call_id"], item["name"], "{}" if "input" in item else item["arguments"]
            )
        elif kind == "function_call_output":
            calls.answered(item["call_id"])
        elif kind == "reasoning":
            sealed = signature(request["model"], item["id"])
            require(item.get("encrypted_content") == sealed, "the reasoning is altered or missing")
            require(isinstance(item["summary"], list), "summary is required")
        elif "role" in item:
            require(item["content"], f"a message of the {kind} is empty")
            if kind != "assistant":
                calls.settled()
        previous = kind
    calls.settled()
    require(previous != "reasoning", "reasoning leads nowhere")


def error_event(message: str) -> bytes:
    failed = {"status": "failed", "error": {"code": "server_error", "message": message}}
    return named_event("response.failed", response=failed)


def events(reply: Reply) -> Iterator[bytes]:
    output: list[Json] = []

    def event(kind: str, **fields: Any) -> bytes:
        return named_event(f"response.{kind}", output_index=len(output), **fields)

    def done(item: Json) -> bytes:
        last = event("output_item.done", item=item)
        output.append(item)
        return last

    base = {"id": f"resp_{reply.serial}", "object": "response", "model": reply.model}
    yield named_event("response.created", response=base | {"status": "in_progress", "output": []})
    if reply.thinking:
        item = {"type": "reasoning", "id": f"rs_{reply.serial}", "summary": []}
        yield event("output_item.added", item=item | {"encrypted_content": "unfinished"})
        for half in halves(reply.thinking):
            where = {"item_id": item["id"], "summary_index": 0}
            yield event("reasoning_summary_text.delta", delta=half, **where)
        summary = [{"type": "summary_text", "text": reply.thinking}]
        sealed = signature(reply.model, item["id"])
        yield done(item | {"summary": summary, "encrypted_content": sealed})
    if reply.deltas:
        item = {"type": "message", "id": f"msg_{reply.serial}", "role": "assistant"}
        part = {"type": "output_text", "text": "", "annotations": []}
        where = {"item_id": item["id"], "content_index": 0}
        yield event("output_item.added", item=item | {"content": []})
        yield event("content_part.added", part=part, **where)
        encoded = {t: event("output_text.delta", delta=t, **where) for t in set(reply.deltas)}
        yield from (encoded[text] for text in reply.deltas)
        yield done(item | {"content": [part | {"text": "".join(reply.deltas)}]})
    for index, (tool, arguments) in enumerate(reply.calls):
        ids = {"id": f"fc_{reply.serial}_{index}", "call_id": f"call_{reply.serial}_{index}"}
        kind, field, text = "function_call", "arguments", arguments
        if tool in reply.custom_tools:
            kind, field, text = "custom_tool_call", "input", json.loads(arguments)["input"]
        item = {"type": kind, "name": tool, **ids}
        yield event("output_item.added", item=item | {field: ""})
        for half in halves(text):
            yield event(f"{kind}_{field}.delta", delta=half, item_id=ids["id"])
        yield done(item | {field: text})
    end = base | {"output": output, "usage": reply.usage("input_tokens", "output_tokens")}
    if reason := _REASONS.get(reply.finish):
        end |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    status = end.setdefault("status", "completed")
    yield named_event(f"response.{status}", response=end)
