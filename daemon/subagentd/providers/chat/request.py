"""The body of a Chat Completions request, with what each compatible server needs."""

import re
from collections.abc import Sequence

from subagent_protocol.messages import Image, Text, Thinking, ToolCall
from subagentd.providers.base import ToolSpec
from subagentd.providers.text import Json
from subagentd.providers.wire.body import Body
from subagentd.providers.wire.breakpoints import CLAUDE, GPT, GPT_AT_OPENROUTER, CacheStyle
from subagentd.providers.wire.request import Block, Request, data_url
from subagentd.providers.wire.tools import tool_json
from subagentd.providers.wire.vendors import is_claude, is_gpt_with_breakpoints
from subagentd.util.unicode import encode_json

_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
# Google's stand-in for the signature of a call that Gemini did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
_ECHO_REFUSED = (
    r"property 'reasoning(_content|_details)?' is unsupported|ThinkChunk|chunk.{0,40}thinking"
)
_MIN_OUTPUT_TOKENS = 16


class ChatRequest(Request):
    _breakpoint_closing = b"}]}"

    @staticmethod
    def describe_tools(tools: Sequence[ToolSpec]) -> list[Json]:
        return [{"type": "function", "function": tool_json(tool, "parameters")} for tool in tools]

    def _cache_style(self) -> CacheStyle | None:
        if is_claude(self._model):
            return CLAUDE
        if is_gpt_with_breakpoints(self._model):
            return {"openai": GPT, "azure": GPT, "openrouter": GPT_AT_OPENROUTER}.get(self._vendor)
        return None

    def _open(self, system: Sequence[str], tools: bytes) -> Body:
        body = Body(tools, b',"messages":[')
        if system and self._style:
            body.add_syntax(b'{"role":"system","content":[')
            self._write_system(body, system, "text")
            body.close(b"]}")
        elif system:
            body.add_syntax(b'{"role":"system","content":"')
            self._write_system_text(body, system)
            body.close(b'"}')
        return body

    def _settings(self) -> Json:
        model, options = self._model, self._options
        settings: Json = {}
        if options.may_send("stream_options", "stream_options"):
            settings["stream_options"] = {"include_usage": True}
        if model.max_tokens:
            settings[self._max_tokens_field()] = options.limit(model.max_tokens)
        takes_key = self._vendor in ("openai", "mistral") or self._style is GPT
        if takes_key and options.may_send("prompt_cache_key", "prompt_cache_key"):
            settings["prompt_cache_key"] = self._cache_key
        return settings | self._thinking()

    def _thinking(self) -> Json:
        model, options = self._model, self._options
        is_off = self._level == "off" and model.reasoning is not False
        if is_off and self._vendor == "deepseek" and not model.thinking_levels.get("off"):
            may_send = options.may_send("thinking", r"['\"`]thinking['\"`]|thinking\.type")
            return {"thinking": {"type": "disabled"}} if may_send else {}
        effort = options.openai_effort(model, self._level)
        return {"reasoning_effort": effort} if effort else {}

    def _without_answer(self, settings: Json) -> Json | None:
        # A gateway may turn Claude's effort into a share of the limit, which misses the cache.
        if self._style is CLAUDE and "reasoning_effort" in settings:
            return None
        return settings | {self._max_tokens_field(): _MIN_OUTPUT_TOKENS}

    def _max_tokens_field(self) -> str:
        """OpenAI's reasoning models refuse the old name, and Ollama knows no other."""
        if self._model.max_tokens_field:
            return self._model.max_tokens_field
        is_old = self._vendor != "openai" and self._options.may_send(
            "max_tokens", r"use 'max_completion_tokens'"
        )
        return "max_tokens" if is_old else "max_completion_tokens"

    def adapt(self, error: str) -> bool:
        changed = super().adapt(error)
        return (bool(re.search(_ECHO_REFUSED, error)) and self.drop_thinking()) or changed

    def _accepts_call_id(self, call_id: str, own: bool) -> bool:
        if self._vendor == "mistral":
            return bool(_MISTRAL_ID.fullmatch(call_id))
        # Some servers keep the tool's name, or a signature, in their ids.
        return (own and bool(call_id)) or super()._accepts_call_id(call_id, own)

    def _content(self, text: str) -> str | list[Json]:
        return [{"type": "text", "text": text}] if self._style is CLAUDE else text

    def _write_user(self, text: str, images: Sequence[Image]) -> None:
        if self._role == "tool" and self._vendor == "mistral":  # it takes no user after a tool
            self._body.add({"role": "assistant", "content": "(results read)"})
        self._write(self._user, text, images)

    def _user(self, text: str, images: Sequence[Image]) -> Json:
        content = self._content(text)
        if images:
            content = [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in images]
            content.append({"type": "text", "text": text})
        return {"role": "user", "content": content}

    def _write_result(self, call_id: str, text: str, images: Sequence[Image], failed: bool) -> None:
        self._body.add({"role": "tool", "tool_call_id": call_id, "content": self._content(text)})
        if images:  # a tool's message can hold only text
            self._deferred.append((f"(From the result of call {call_id}.)", images))

    def _write_assistant(self, blocks: list[Block]) -> None:
        text = "".join([block.text for block in blocks if isinstance(block, Text)])
        message: Json = {"role": "assistant", "content": text or None}
        if calls := [_call(block) for block in blocks if isinstance(block, ToolCall)]:
            message["tool_calls"] = calls
            if self._vendor == "gemini":
                calls[0] = _UNSIGNED | calls[0]
        thinking = _echoed(blocks)
        if (chunk := thinking.pop("chunk", None)) and self._options.may_send("echo", _ECHO_REFUSED):
            content = [chunk, {"type": "text", "text": text}] if text else [chunk]
            self._body.add_with_thinking(message | {"content": content}, message)
            return
        if self._vendor == "deepseek":  # it wants the field even where there was no thinking
            thinking.setdefault("reasoning_content", "")
        if thinking and self._options.may_send("echo", _ECHO_REFUSED):
            self._body.add_syntax(b"{", separated=True)
            self._body.add_thinking(encode_json(thinking)[1:-1])
            self._body.add_encoded(encode_json(message)[1:])
        else:
            self._body.add(message)


def _call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": encode_json(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function, **(call.echo or {})}


def _echoed(blocks: list[Block]) -> Json:
    fields: Json = {}
    for block in blocks:
        if isinstance(block, Thinking) and block.echo:
            if "field" in block.echo:
                fields[block.echo["field"]] = block.text
            elif "reasoning_details" in block.echo:
                fields |= block.echo
            elif "chunk" in block.echo:  # Mistral's, which it takes back only in one piece
                inner = [{"type": "text", "text": block.text}]
                fields["chunk"] = {"type": "thinking", "thinking": inner, **block.echo["chunk"]}
    return fields
