"""The body of a Messages request. Each part is one block of content."""

import re
from collections.abc import Sequence
from functools import partial

from subagent_protocol.messages import Image, Text, Thinking
from subagentd.providers.base import ToolSpec
from subagentd.providers.text import Json
from subagentd.providers.wire.body import Body
from subagentd.providers.wire.breakpoints import CLAUDE, CacheStyle
from subagentd.providers.wire.request import Block, Request
from subagentd.providers.wire.tools import tool_json
from subagentd.util.unicode import encode_json

_MIN_BUDGET = 1024
_BUDGETS = {
    "minimal": _MIN_BUDGET,
    "low": 4096,
    "medium": 8192,
    "high": 16384,
    "xhigh": 32768,
    "max": 48000,
}
_NO_ROOM = re.compile(r"exceed context limit: (\d+) \+ \d+ > (\d+)")
_MIN_ROOM = 4096


class AnthropicRequest(Request):
    _closing = b"]}]}"
    _turn_lacks_thinking = False
    _output_room: int | None = None

    @staticmethod
    def describe_tools(tools: Sequence[ToolSpec]) -> list[Json]:
        return [tool_json(tool, "input_schema") for tool in tools]

    def _cache_style(self) -> CacheStyle:
        return CLAUDE

    def _open(self, system: Sequence[str], tools: bytes) -> Body:
        self._open_role = self._turn = ""
        body = Body(tools)
        if system:
            body.add_syntax(b',"system":[')
            self._write_system(body, system, "text")
            body.add_syntax(b"]")
        if tools:
            self._opening_breakpoints.append((0, b"}]"))
        body.add_syntax(b',"messages":[')
        return body

    def _without_answer(self, settings: Json) -> Json | None:
        # A budget must be below the limit, and another budget misses the cache.
        has_budget = "budget_tokens" in settings.get("thinking", ())
        return None if has_budget else settings | {"max_tokens": 1}

    def _settings(self) -> Json:
        model = self._model
        usual = 64000 if self._level in ("xhigh", "max") else 32000
        if model.context_window:
            usual = max(min(usual, model.context_window // 4), 1)
        limit = self._options.limit(model.max_tokens or usual)
        limit = min(limit, self._output_room or limit)
        return {"max_tokens": limit, **self._thinking(limit)}

    def _thinking(self, max_tokens: int) -> Json:
        level, may_send = self._level, self._options.may_send
        if level is None or self._model.reasoning is False:
            return {}
        if level == "off":
            for kind in ("disabled", "between_tools"):
                if may_send(kind, rf"{kind}|thinking\.type"):
                    return {"thinking": {"type": kind}}
        if may_send("adaptive", r"adaptive|thinking\.type"):
            settings: Json = {"thinking": {"type": "adaptive"}}
            if may_send("display", r"\bdisplay\b"):
                settings["thinking"]["display"] = "summarized"
            if level in ("off", "minimal") and not self._model.thinking_levels.get(level):
                level = "low"
            if effort := self._options.effort(self._model, level):
                settings["output_config"] = {"effort": effort}
            return settings
        budget = min(_BUDGETS.get(level, 0), max_tokens * 3 // 4)
        # With a budget, a turn of calls must have opened with thinking, which we cannot forge.
        if budget < _MIN_BUDGET or (self._turn == "calls" and self._turn_lacks_thinking):
            return {}
        if not may_send("enabled", r"thinking\.type|(not support|unsupported).{0,20}thinking"):
            return {}
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def adapt(self, error: str) -> bool:
        """Some models refuse a request whose longest answer would not fit the window."""
        if not (found := _NO_ROOM.search(error)):
            return super().adapt(error)
        room = int(found[2]) - int(found[1])
        if room < _MIN_ROOM or room >= (self._output_room or room + 1):
            return False
        self._output_room, self._head = room, None
        return True

    def drop_thinking(self) -> bool:
        self._turn_lacks_thinking = True
        return super().drop_thinking()

    def _open_message(self, role: str) -> None:
        if role != self._open_role:
            opening = b'{"role":"%b","content":[' % role.encode()
            self._body.add_syntax(b"]}," + opening if self._open_role else opening)
            self._open_role = role

    def _enter(self, turn: str) -> None:
        if turn != self._turn:
            self._turn, self._head = turn, None

    def _write_user(self, text: str, images: Sequence[Image]) -> None:
        if self._open_role != "user":  # words beside results do not end a turn of calls
            self._enter("")
        self._open_message("user")
        for image in images:
            self._write(_block, "", [image])
        self._body.add(_text(text))

    def _write_result(self, call_id: str, text: str, images: Sequence[Image], failed: bool) -> None:
        self._enter("calls")
        self._open_message("user")
        self._write(partial(_result, call_id, failed), text, images)

    def _write_assistant(self, blocks: list[Block]) -> None:
        self._open_message("assistant")
        if not self._turn:
            self._turn_lacks_thinking = not (isinstance(blocks[0], Thinking) and _signed(blocks[0]))
        for block in blocks:
            if isinstance(block, Text):
                self._body.add(_text(block.text))
            elif not isinstance(block, Thinking):
                call = {"id": block.id, "name": block.name, "input": block.arguments}
                self._body.add({"type": "tool_use", **call})
            elif signed := _signed(block):
                self._body.add_thinking(encode_json(signed))


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": image.data}
    return {"type": "image", "source": source}


def _block(text: str, images: Sequence[Image]) -> Json:
    return _image(images[0]) if images else _text(text)


def _result(call_id: str, failed: bool, text: str, images: Sequence[Image]) -> Json:
    content = [_text(text), *map(_image, images)] if images else text
    result: Json = {"type": "tool_result", "tool_use_id": call_id, "content": content}
    return result | {"is_error": True} if failed else result


def _signed(block: Thinking) -> Json | None:
    echo = block.echo or {}
    if "redacted" in echo:
        return {"type": "redacted_thinking", "data": echo["redacted"]}
    if "signature" in echo:
        return {"type": "thinking", "thinking": block.text, "signature": echo["signature"]}
    return None
