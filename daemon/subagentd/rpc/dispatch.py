"""JSON-RPC 2.0: one frame in, at most one out.

jsonrpcserver routes each request and shapes its response. It is given one checked request at a
time, since it would refuse a whole batch for one bad member and send exception text to the client.
"""

import asyncio
import inspect
import json
import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import cache, cached_property
from typing import Any, Generic, Literal, Protocol, TypeVar

import msgspec
from jsonrpcserver import Error, Result, Success, async_dispatch_to_serializable
from msgspec import UNSET, Raw, Struct, UnsetType
from msgspec.json import Decoder

from subagent_protocol import methods
from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest
from subagent_protocol.methods import Method, P, R
from subagent_protocol.results import LIMITS
from subagentd.util.common_errors import internal_fault
from subagentd.util.nesting import TOO_DEEP, nests_deeper
from subagentd.util.unicode import encode_json

log = logging.getLogger(__name__)


class Context(Protocol):
    def read_slot(self) -> AbstractAsyncContextManager[None]:
        """Waits until the client can take a large reply."""

    def reserve(self, size: int) -> bool:
        """Whether there is room for a reply of this size, which then counts until it is sent."""


C = TypeVar("C", bound=Context)
Id = str | int | float | None
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NO_PARAMS = re.compile(rb"null|\[\s*\]|")
_ARRAY = re.compile(rb"\s*\[")
# They change nothing, so they can be put off, and their replies may be large.
_READS = frozenset(
    method.name
    for method in (
        *(methods.GET, methods.LIST, methods.TRANSCRIPT, methods.DIFF, methods.APPROVALS_LIST),
        methods.MASKED_DIFF,
        *(methods.TYPES_LIST, methods.TYPES_GET, methods.USAGE, methods.DISCOVER),
        methods.RULES_LIST,
    )
)
_UNREAD = (
    f"Over {LIMITS.max_unread_bytes >> 20} MiB of replies are waiting for this connection, so "
    "this one was dropped. Read them, or send smaller batches."
)


class _Envelope(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    params: Raw = Raw()
    id: Id | UnsetType = UNSET


class _OnlyId(Struct):
    id: Id = None


# A request, or the reply to what could not be read as one.
_Member = _Envelope | bytes
Parsed = _Member | list[_Member]


def error_frame(error: RpcError, request_id: Id = None) -> bytes:
    fields = {"code": error.kind.value, "message": error.message, "data": error.data}
    return encode_json({"jsonrpc": "2.0", "error": fields, "id": request_id})


class Dispatcher(Generic[C]):
    """`C` is the context that each handler gets with its params."""

    def __init__(self) -> None:
        self._methods: dict[str, Callable[..., Any]] = {}
        self._envelope = Decoder(_Envelope)

    @cached_property
    def _batch(self) -> Decoder[Struct]:
        """Skips members past the limit. A list would hold millions before they could be counted."""
        slots = [(f"m{n}", Raw, Raw()) for n in range(LIMITS.max_batch_size + 1)]
        return Decoder(msgspec.defstruct("Batch", slots, array_like=True))

    def route(self, method: Method[P, R], handler: Callable[[P, C], Awaitable[R]]) -> None:
        decoder = cache(lambda: Decoder(method.params))  # making all would slow the start

        async def call(context: C, envelope: _Envelope) -> Result:
            try:
                params = _read_params(method, decoder(), envelope.params)
                result = encode_json(await handler(params, context))
                # At once, or thousands of large results could be encoded before any is counted.
                if envelope.id is UNSET or context.reserve(len(result)):
                    return Success(Raw(result))
                return _failure(_dropped(applied=method.name not in _READS))
            except RpcError as error:
                return _failure(error)
            except (Exception, asyncio.CancelledError):
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                log.exception("%s failed.", method.name)
                return _failure(RpcError(ErrorKind.internal, internal_fault()))

        # jsonrpcserver inspects the signature on every call, which is slow unless it is at hand.
        call.__signature__ = inspect.signature(call)  # type: ignore[attr-defined]
        self._methods[method.name] = call

    def parse(self, frame: bytes) -> Parsed:
        if nests_deeper(frame):
            return _refuse_nesting(frame)
        if not _ARRAY.match(frame):
            return self._member(frame)
        try:
            members = list(filter(len, msgspec.structs.astuple(self._batch.decode(frame))))
        except _UNREADABLE as error:
            return _refuse_frame(frame, error)
        if len(members) > LIMITS.max_batch_size:
            text = f"A batch holds at most {LIMITS.max_batch_size} requests. Split it."
            return error_frame(RpcError(ErrorKind.limitExceeded, text))
        if not members:
            return error_frame(_invalid("a batch is one or more request objects"))
        return [self._member(member) for member in members]

    async def dispatch(self, parsed: Parsed, context: C, refusal: RpcError | None) -> bytes | None:
        """With a `refusal`, no handler runs, and that is each request's answer."""
        if not isinstance(parsed, list):
            return await self._call(parsed, context, refusal)
        replies = await asyncio.gather(*(self._call(part, context, refusal) for part in parsed))
        joined = b",".join(filter(None, replies))
        return b"[%b]" % joined if joined else None

    def _member(self, text: bytes | Raw) -> _Member:
        try:
            return self._envelope.decode(text)
        except _UNREADABLE as error:
            return _refuse_frame(text, error)

    async def _call(self, envelope: _Member, context: C, refusal: RpcError | None) -> bytes | None:
        if isinstance(envelope, bytes):
            return envelope
        request_id = None if envelope.id is UNSET else envelope.id
        if bytes(memoryview(envelope.params)[:1]) not in b"{[n":
            return error_frame(_invalid("`params` must be an object"), request_id)
        if envelope.method not in self._methods:
            hint = suggest(envelope.method, self._methods) or " rpc.discover lists the methods."
            text = f"There is no method {quote(envelope.method)}.{hint}"
            refusal = RpcError(ErrorKind.methodNotFound, text)
        if refusal:
            return None if envelope.id is UNSET else error_frame(refusal, request_id)
        only_reads = envelope.method in _READS
        async with context.read_slot() if only_reads else nullcontext():
            if only_reads and not context.reserve(0):
                reply = error_frame(_dropped(applied=False), request_id)
            else:
                request = {"method": envelope.method, "params": [envelope], "id": request_id}
                response = await async_dispatch_to_serializable(
                    "",
                    self._methods,
                    context=context,
                    deserializer=lambda _: request,
                    validator=lambda checked: checked,
                )
                reply = encode_json(response)
        return None if envelope.id is UNSET else reply


def _failure(error: RpcError) -> Result:
    return Error(error.kind.value, error.message, error.data)


def _dropped(*, applied: bool) -> RpcError:
    return RpcError(ErrorKind.limitExceeded, _UNREAD, applied=applied)


def _invalid(why: str) -> RpcError:
    return RpcError(ErrorKind.invalidRequest, f"Not a JSON-RPC 2.0 request: {why[:300]}.")


def _refuse_nesting(frame: bytes) -> bytes:
    request_id = None
    with suppress(*_UNREADABLE):
        request_id = msgspec.json.decode(frame, type=_OnlyId).id
    text = f"The JSON is {TOO_DEEP}. Flatten it."
    error = RpcError(ErrorKind.limitExceeded, text, limit=LIMITS.max_nesting)
    return error_frame(error, request_id)


def _refuse_frame(frame: bytes | Raw, error: Exception) -> bytes:
    try:
        # More lenient than msgspec, so a request with half a surrogate pair is answered by its id.
        value = json.loads(bytes(frame))
    except (ValueError, RecursionError) as why:
        return error_frame(RpcError(ErrorKind.parseError, f"The frame is not valid JSON: {why}."))
    try:
        return error_frame(_invalid(str(error)), msgspec.convert(value, _OnlyId).id)
    except (msgspec.ValidationError, UnicodeError):
        return error_frame(_invalid(str(error)))


def _read_params(method: Method[P, Any], decoder: Decoder[P], raw: Raw) -> P:
    try:
        # Lua and Lisp clients cannot tell an empty object from an empty list or nil.
        return decoder.decode(b"{}" if _NO_PARAMS.fullmatch(memoryview(raw)) else raw)
    except _UNREADABLE as error:
        why = str(error)[:300].replace(r"matching regex '\\S'", "that is not blank")
        names = method.params.__struct_encode_fields__
        hint = ""
        if unknown := re.search(r"unknown field `(.*)`", why):
            hint = suggest(unknown[1], names) or f" It takes: {', '.join(names) or 'none'}."
        elif why == "Expected `object`, got `array`":
            hint = " Params go by name."
        message = f"Wrong params for {method.name}: {why}.{hint}"
        raise RpcError(ErrorKind.invalidParams, message) from error
