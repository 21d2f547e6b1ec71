"""The events of a stream. Servers differ in what they leave out or set to null."""

from typing import Any

import msgspec
from msgspec import Struct


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class CallFragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: Function | None = None
    extra_content: Any = None


class Part(Struct, gc=False):
    """Mistral's content is a list of these when the model thinks."""

    text: str | None = None
    thinking: "list[Part] | str | None" = None
    signature: str | None = None


class Delta(Struct, gc=False):
    content: str | list[Part] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[CallFragment] | None = None


class Choice(Struct, gc=False):
    delta: Delta | None = None
    finish_reason: str | None = None
    native_finish_reason: Any = None
    content_filter_results: Any = None
    error: Any = None


class Groq(Struct, gc=False):
    usage: Any = None
    error: Any = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Any = None
    error: Any = None
    x_groq: Groq | None = None


DECODER = msgspec.json.Decoder(Chunk)
