"""A history that any strict server accepts, whatever was added to it. No I/O."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from subagent_protocol.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    UserMessage,
)
from subagent_protocol.wire import ThinkingLevel
from subagentd.providers.base import Model, ToolSpec
from subagentd.providers.text import Json
from subagentd.providers.wire.body import Body
from subagentd.providers.wire.breakpoints import (
    MAX_BREAKPOINTS,
    REFUSED,
    CacheStyle,
    with_breakpoint,
)
from subagentd.providers.wire.options import RequestOptions
from subagentd.providers.wire.vendors import vendor_of
from subagentd.util.unicode import encode_json

Block = Text | Thinking | ToolCall

_IMAGE_DROPPED = "(Image left out: the server refused it, or the request was too large with it.)"
_ROUTING_HEADERS = {"openrouter": "x-session-id", "xai": "x-grok-conv-id"}
_NOT_IN_NAME = re.compile(r"[^A-Za-z0-9_-]")
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_BOUND = "bound to a different conversation"
# Signatures can be bound to the key, or to all that came before them, which compaction changes.
_STALE_THINKING = re.compile(
    r"invalid `?(signature|data)`? in `?(redacted_)?thinking|thinking`? blocks .*cannot be modified"
    rf"|{_BOUND}"
    r"|encrypted.content.* could not be|without its required following item",
    re.I,
)


class Request(ABC):
    """It starts and ends with the user, and every call is followed at once by one result."""

    _closing = b"]}"
    _breakpoint_closing = b"}"
    """How each of the user's parts ends, from the end of the object that takes a breakpoint."""

    def __init__(
        self,
        model: Model,
        system: Sequence[str],
        tools: bytes,
        thinking: ThinkingLevel | None,
        options: RequestOptions,
    ) -> None:
        """`system` is the prompt in sections, of which the first is the most widely shared."""
        self.call_ids: set[str] = set()
        self._model, self._level, self._options = model, thinking, options
        self._head: bytes | None = None
        self._role = ""  # of the last part: user, tool or assistant
        self._unanswered: list[tuple[str, str]] = []  # a call's own id, and its id on the wire
        self._deferred: list[tuple[str, Sequence[Image]]] = []  # said while results were still due
        self._last_request_end: int | None = None
        self._marked: list[int | None] = []
        self.thinking_was_refused = False
        self._vendor = vendor_of(model)
        self._style = self._cache_style()
        self._style = self.cache_style  # asked for first, so that it is withdrawn last
        self._opening_breakpoints: list[tuple[int, bytes]] = []  # positions, and their closings
        # It picks the machine that has the cache, and says nothing that the request does not.
        self._cache_key = hashlib.sha256(tools + encode_json(system[:1])).hexdigest()[:32]
        self._body = self._open(system, tools)
        self.text_size = self._body.size

    @staticmethod
    @abstractmethod
    def describe_tools(tools: Sequence[ToolSpec]) -> list[Json]: ...

    @abstractmethod
    def _cache_style(self) -> CacheStyle | None: ...

    @abstractmethod
    def _open(self, system: Sequence[str], tools: bytes) -> Body: ...

    @abstractmethod
    def _without_answer(self, settings: Json) -> Json | None:
        """The settings for the shortest answer. None if that would miss the cache."""

    @abstractmethod
    def _settings(self) -> Json:
        """The fields before the tools and the history."""

    @abstractmethod
    def _write_user(self, text: str, images: Sequence[Image]) -> None: ...

    @abstractmethod
    def _write_result(self, call_id: str, text: str, images: Sequence[Image], failed: bool) -> None:
        pass

    @abstractmethod
    def _write_assistant(self, blocks: list[Block]) -> None:
        """The last block is text or a call. No text is blank, and all echoes are this model's."""

    def _accepts_call_id(self, call_id: str, own: bool) -> bool:
        return bool(_PORTABLE_ID.fullmatch(call_id))

    @property
    def size(self) -> int:
        return self._body.size

    @property
    def thinking_size(self) -> int:
        return self._body.thinking_size

    @property
    def binds_thinking(self) -> bool:
        return self._options.is_refused(_BOUND)

    @property
    def headers(self) -> dict[str, str]:
        name = _ROUTING_HEADERS.get(self._vendor)
        return {name: self._cache_key} if name else {}

    @property
    def cache_style(self) -> CacheStyle | None:
        return self._style if self._style and self._options.may_send("cache", REFUSED) else None

    def mark(self) -> None:
        """Have the history so far cached by itself, for when what follows will be rewritten."""
        is_users = self._role in ("user", "tool")
        self._marked.append(len(self._body.parts) - 1 if is_users else self._last_request_end)

    def add(self, message: Message) -> None:
        self.text_size += _text_size(message)
        if isinstance(message, ToolResult):
            self._add_result(message)
        elif isinstance(message, UserMessage):
            text, images = self._visible(message)
            self._deferred.append((_unless_blank(text, "(empty)"), images))
        else:
            self._end_with_user()
            self._last_request_end = len(self._body.parts) - 1
            self._write_assistant(self._sendable(message))
            self._role = "assistant"
        if not self._unanswered:
            self._close_turn()

    def body(self) -> list[bytes]:
        self._end_with_user()
        if self._head is None:
            naming = self._model.model_fields or {"model": self._model.id}
            self._head = encode_json({**naming, "stream": True} | self._settings())[:-1]
        parts = self._body.parts.copy()
        if style := self.cache_style:
            for position, closing in self._breakpoints(style):
                parts[position] = with_breakpoint(parts[position], closing, style)
        return [self._head, *parts, self._closing]

    def cached_parts(self) -> tuple[list[bytes], list[int]]:
        """The next request's parts, and the positions of those at which a cached prefix ends."""
        self._end_with_user()
        parts, style = self._body.parts, self.cache_style
        if style and style.marks_history:
            return parts, [position for position, _ in self._breakpoints(style)]
        ends = filter(None, (self._last_request_end, len(parts) - 1))
        return parts, [*(position for position, _ in self._opening_breakpoints), *ends]

    def as_refresh(self, body: list[bytes]) -> list[bytes] | None:
        """An earlier `body`, changed to do no more than renew its cache entry."""
        settings = self._without_answer(json.loads(body[0] + b"}"))
        return [encode_json(settings)[:-1], *body[1:]] if settings else None

    def _breakpoints(self, style: CacheStyle) -> list[tuple[int, bytes]]:
        if not style.marks_history:
            return self._opening_breakpoints[: MAX_BREAKPOINTS - 1]
        # The cache is searched only 20 blocks back, so the last request's end is marked too.
        # Two marks are the ends of a rewritten part, after which that entry is of no use.
        ends = dict.fromkeys(
            (len(self._body.parts) - 1, *(self._last_request_end, *self._marked)[-2:])
        )
        history = [(position, self._breakpoint_closing) for position in ends if position]
        return [*history, *self._opening_breakpoints][:MAX_BREAKPOINTS]

    def _write_system(self, body: Body, system: Sequence[str], kind: str) -> None:
        """A block for each section, into an open list. The last and the first matter most."""
        for section in system:
            body.add({"type": kind, "text": section})
            self._opening_breakpoints.append((len(body.parts) - 1, b"}"))
        self._opening_breakpoints.insert(0, self._opening_breakpoints.pop())

    def _write_system_text(self, body: Body, system: Sequence[str]) -> None:
        """Into an open string, for a server that finds shared prefixes by itself."""
        for section in system:
            body.add_syntax(encode_json(section)[1:-1])
            self._opening_breakpoints.append((len(body.parts) - 1, b""))

    def adapt(self, error: str) -> bool:
        """Change what the server refused with these words. False if nothing can be done."""
        self._head = None
        if _STALE_THINKING.search(error):
            self.thinking_was_refused = True
            if _BOUND in error:
                self._options.refuse(_BOUND)
            return self.drop_thinking()
        return self._options.withdraw(error)

    def drop_images(self) -> bool:
        """Some of them, the old ones first. False if none is left."""
        return self._body.drop_images(self._last_request_end or 0)

    def accepted(self) -> None:
        self._options.share_learned()
        del self._marked[:-1]

    def drop_thinking(self) -> bool:
        return self._body.drop_thinking()

    def _write(
        self, item: Callable[[str, Sequence[Image]], Json], text: str, images: Sequence[Image]
    ) -> None:
        if images:
            self._body.add_images(item(text, images), item(f"{text}\n{_IMAGE_DROPPED}", ()))
        else:
            self._body.add(item(text, ()))

    def _end_with_user(self) -> None:
        """Many servers refuse an assistant's message that is first, last, or after another."""
        self._close_turn()
        if self._role in ("", "assistant"):
            self._deferred.append(("Continue.", ()))
            self._close_turn()

    def _close_turn(self) -> None:
        for _, wire_id in self._unanswered:
            self._write_result(wire_id, "No result was recorded for this call.", (), True)
            self._role = "tool"
        self._unanswered.clear()
        for text, images in self._deferred:
            self._write_user(text, images)
            self._role = "user"
        self._deferred.clear()

    def _visible(self, message: UserMessage | ToolResult) -> tuple[str, Sequence[Image]]:
        if message.images and not self._model.images:
            return f"{message.content}\n(Image left out: this model is not known to take any.)", ()
        return message.content, message.images

    def _add_result(self, result: ToolResult) -> None:
        text, images = self._visible(result)
        for position, (own_id, wire_id) in enumerate(self._unanswered):
            if own_id == result.tool_call_id:
                del self._unanswered[position]
                self._write_result(
                    wire_id, _unless_blank(text, "(no output)"), images, result.is_error
                )
                self._role = "tool"
                return
        self._deferred.append((f"Result of an earlier {result.tool_name} call:\n{text}", images))

    def _sendable(self, message: AssistantMessage) -> list[Block]:
        # Another model would refuse this one's signatures and fields.
        own = message.model == self._model.name
        blocks: list[Block] = []
        for block in message.content:
            if isinstance(block, ToolCall):
                name = _NOT_IN_NAME.sub("_", block.name[:64]) or "unnamed"
                echo = block.echo if own else None
                blocks.append(ToolCall(self._wire_id(block, own), name, block.arguments, echo=echo))
            elif block.text.strip() if isinstance(block, Text) else own and block.echo:
                blocks.append(block)
        if all(isinstance(block, Thinking) for block in blocks):
            blocks.append(Text("(no answer)"))
        while isinstance(blocks[-1], Thinking):  # what it led to was cut off
            blocks.pop()
        return blocks

    def _wire_id(self, call: ToolCall, own: bool) -> str:
        wire_id = call.id
        if wire_id in self.call_ids or not self._accepts_call_id(wire_id, own):
            wire_id = unused_id(call.id, self.call_ids)
        self.call_ids.update((call.id, wire_id))
        self._unanswered.append((call.id, wire_id))
        return wire_id


def unused_id(seed: str, used: set[str]) -> str:
    """Nine letters and digits suit every server. A restart gives the same, so the cache holds."""
    while True:
        seed = hashlib.sha256(encode_json([seed, len(used)])).hexdigest()[:9]
        if seed not in used:
            return seed


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def _text_size(message: Message) -> int:
    if isinstance(message, AssistantMessage):
        return len(message.text) + sum([len(encode_json(call.arguments)) for call in message.calls])
    return len(message.content)


def _unless_blank(text: str, placeholder: str) -> str:
    return placeholder if not text or text.isspace() else text
