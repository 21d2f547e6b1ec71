"""The body of a Responses request. Each part is one input item."""

from collections.abc import Sequence
from functools import partial

from subagent_protocol.messages import Image, Text, ToolCall
from subagentd.providers.base import ToolSpec
from subagentd.providers.responses.freeform import Freeform
from subagentd.providers.text import Json
from subagentd.providers.wire.body import Body
from subagentd.providers.wire.breakpoints import GPT, CacheStyle
from subagentd.providers.wire.request import Block, Request, data_url
from subagentd.providers.wire.tools import tool_json
from subagentd.providers.wire.vendors import is_gpt_with_breakpoints
from subagentd.util.unicode import encode_json

_MIN_OUTPUT_TOKENS = 16


class ResponsesRequest(Request):
    @staticmethod
    def describe_tools(tools: Sequence[ToolSpec]) -> list[Json]:
        # Left to its default, `strict` makes every optional argument a required one.
        return [{"type": "function", **tool_json(t, "parameters"), "strict": False} for t in tools]

    def _cache_style(self) -> CacheStyle | None:
        return GPT if is_gpt_with_breakpoints(self._model) else None

    def _open(self, system: Sequence[str], tools: bytes) -> Body:
        self._freeform = Freeform(tools, self._options)
        tools = self._freeform.tools
        if not system:
            return Body(tools, b',"input":[')
        if not self._style:
            body = Body(tools, b',"instructions":"')
            self._write_system_text(body, system)
            body.add_syntax(b'","input":[')
            return body
        # `instructions` cannot hold a breakpoint.
        body = Body(tools, b',"input":[{"type":"message","role":"developer","content":[')
        self._write_system(body, system, "input_text")
        body.close(b"]}")
        return body

    def _without_answer(self, settings: Json) -> Json:
        return settings | {"max_output_tokens": _MIN_OUTPUT_TOKENS}

    def _settings(self) -> Json:
        model, options = self._model, self._options
        settings: Json = {"store": False}
        if options.may_send("include", r"encrypted content is not supported|\binclude['\"`]"):
            settings["include"] = ["reasoning.encrypted_content"]
        if options.may_send("prompt_cache_key", "prompt_cache_key"):
            settings["prompt_cache_key"] = self._cache_key
        if model.max_tokens:
            settings["max_output_tokens"] = max(options.limit(model.max_tokens), _MIN_OUTPUT_TOKENS)
        if effort := options.openai_effort(model, self._level):
            settings["reasoning"] = {"effort": effort}
            if effort != "none" and options.may_send("summary", r"reasoning.summar"):
                settings["reasoning"]["summary"] = "auto"
        return settings

    def adapt(self, error: str) -> bool:
        has_changed = super().adapt(error)
        self._freeform.undo_if_refused(self._body)
        return has_changed

    def _write_user(self, text: str, images: Sequence[Image]) -> None:
        self._write(_user, text, images)

    def _write_result(self, call_id: str, text: str, images: Sequence[Image], failed: bool) -> None:
        self._write(partial(_result, self._freeform.output_type(call_id), call_id), text, images)

    def _write_assistant(self, blocks: list[Block]) -> None:
        # Item ids are left out: with one, an item is refused once its reasoning has been dropped.
        phase: Json = {}
        for block in blocks:
            if isinstance(block, Text):
                message = {"type": "message", "role": "assistant", "content": block.text}
                self._body.add(message | phase)
                phase = {}
            elif isinstance(block, ToolCall):
                arguments = encode_json(block.arguments).decode()
                call = {"call_id": block.id, "name": block.name, "arguments": arguments}
                self._body.add(self._freeform.call(block) or {"type": "function_call", **call})
            elif block.echo and "item" in block.echo:
                self._body.add_thinking(encode_json(block.echo["item"]))
            elif block.echo and "phase" in block.echo:
                phase = block.echo


def _user(text: str, images: Sequence[Image]) -> Json:
    return {"type": "message", "role": "user", "content": _content(text, images)}


def _result(kind: str, call_id: str, text: str, images: Sequence[Image]) -> Json:
    return {"type": kind, "call_id": call_id, "output": _content(text, images)}


def _content(text: str, images: Sequence[Image]) -> str | list[Json]:
    if not images:
        return text
    shown = [{"type": "input_image", "image_url": data_url(i), "detail": "auto"} for i in images]
    return [{"type": "input_text", "text": text}, *shown]
