"""One failed attempt, and turning what a server said into a line that a person can read."""

import html
import json
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from subagentd.policy.secrets import Secrets
from subagentd.providers import error_body
from subagentd.providers.asked_wait import asked_wait
from subagentd.providers.base import Model, ProviderError, ProviderErrorKind
from subagentd.providers.error_kinds import answer_fault, classify, may_be_images, stated_window
from subagentd.providers.text import BAD_JSON
from subagentd.util.ellipsis import cut_after
from subagentd.util.unicode import valid_text

MAX_MESSAGE_CHARS = 800
_SEARCHED_CHARS = 8192  # for a wait
# Errors inside a stream have no status, but some have a name that stands for one.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "authentication": 401,
    "invalid_api_key": 401,
    "payment_required": 402,
    "permission_error": 403,
    "permission_denied": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "usage_limit_reached": 429,
    "overloaded_error": 529,
}


class AttemptFailed(Exception):
    """`summary` is in our words. `detail` is in someone else's, and may hold a key."""

    def __init__(
        self,
        summary: str,
        detail: str = "",
        *,
        retry: bool,
        retry_after: float | None = None,
        kind: ProviderErrorKind | None = None,
        blames_images: bool = False,
        hung_up: bool = False,
        status: int | None = None,
    ) -> None:
        super().__init__(summary)
        self.summary, self.detail = summary, detail
        self.retry, self.retry_after = retry, retry_after
        self.status = status
        """The HTTP status, or the one that an error inside a stream stands for."""
        self.blames_images = blames_images
        self.hung_up = hung_up
        """The server closed the connection before it said anything."""
        # What might have passed, and did not, might not befall another model.
        self.kind: ProviderErrorKind = kind or ("unavailable" if retry else "rejected")

    def explain(self, model: Model) -> str:
        detail = readable(model, self.detail)
        return f"{model.provider} {self.summary}" + (f": {detail}" if detail else "")

    def to_error(self, model: Model, note: str = "") -> ProviderError:
        window = stated_window(self.detail[:MAX_MESSAGE_CHARS]) if self.kind == "overflow" else None
        return ProviderError(self.explain(model) + note, self.kind, window, self.status)


def is_transient(status: int) -> bool:
    return status in (408, 429) or status >= 500


def http_failure(
    model: Model, status: int, body: bytes, headers: Mapping[str, str] | None
) -> AttemptFailed:
    summary = f"answered HTTP {status}"
    if status in (401, 403):
        summary += (
            f" to the key from {model.key_source}"
            if model.key_source
            else f" and was sent no key (save one with `subagent auth set {model.provider}`)"
        )
    elif 300 <= status < 400:
        summary += ", a redirect, which is not followed (set baseUrl to the final address)"
    return _classified(summary, status, describe_body(body), body.decode(errors="replace"), headers)


def stream_failure(error: Any) -> AttemptFailed:
    """An error inside an HTTP 200 answer is transient, unless it shows that it is not."""
    return _classified(
        "reported an error in mid-answer", _status_of(error), _describe(error), json.dumps(error)
    )


def no_stream_failure(body: bytes, headers: Mapping[str, str]) -> AttemptFailed:
    """A gateway may send HTTP 200 before it knows, and then an error as plain JSON."""
    summary, message = "answered with no event stream", describe_body(body)
    raw = body.decode(errors="replace")
    failure = _classified(summary, _status_of(raw), message, raw, headers)
    if failure.kind in ("blocked", "bad_call") or is_transient(failure.status or 200):
        return failure
    return AttemptFailed(summary, message, retry=False)


def rejected_call(why: str) -> AttemptFailed:
    return AttemptFailed("rejected the model's tool call", why, retry=False, kind="bad_call")


def _status_of(error: Any) -> int | None:
    for code in error_body.codes([*error_body.layers(error)]):
        if status := int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUSES.get(code):
            return status
    return None


def _classified(
    summary: str,
    status: int | None,
    message: str,
    raw: str,
    headers: Mapping[str, str] | None = None,
) -> AttemptFailed:
    layers, headers = [*error_body.layers(raw)], headers or {}
    codes = error_body.codes(layers)
    fault = answer_fault(status, message, codes)
    if fault == "bad_call":
        return rejected_call(message)
    if fault == "blocked":
        # The reasons come first, so that a long message cannot crowd them out.
        why = ": ".join(filter(None, [", ".join(error_body.block_reasons(layers)), message]))
        return AttemptFailed("blocked the request under its policy", why, retry=False, kind=fault)
    # Only the message's start and the codes count: the rest may echo the conversation.
    words = " ".join([message[:MAX_MESSAGE_CHARS], *codes])
    kind = classify(status, words)
    retry = kind is None and (status is None or is_transient(status))
    said, raw = message[:_SEARCHED_CHARS], raw[:_SEARCHED_CHARS]
    wait = asked_wait(headers, said, raw, time.time(), is_limit=status == 429)
    # A limit or an overload passes, though perhaps not within the seconds that an SDK would wait.
    if retry and headers.get("x-should-retry") == "false" and status not in (429, 503, 529):
        retry, kind = False, "unavailable"
    return AttemptFailed(
        summary,
        message,
        retry=retry,
        retry_after=wait if retry else None,
        status=status,
        kind=kind,
        blames_images=may_be_images(status, words, kind),
    )


def readable(model: Model, said: str) -> str:
    """A server's words as one short line, without the key."""
    return printable_line(said, model.secrets)


def printable_line(said: str, secrets: Iterable[str]) -> str:
    said = " ".join(valid_text(Secrets(secrets, short_words=True).hide(said)).split())
    return "".join(filter(str.isprintable, cut_after(said, MAX_MESSAGE_CHARS)))


def describe_body(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        return _describe(json.loads(text))
    except BAD_JSON:
        is_page = text.lstrip().startswith("<")
        return html.unescape(re.sub(r"<[^<>]*>", " ", text)) if is_page else text


def _describe(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return "; ".join(map(_describe, value))
    if isinstance(value, dict):
        # OpenRouter keeps the upstream provider's own words in metadata.raw.
        metadata = value.get("metadata")
        raw = metadata.get("raw") if isinstance(metadata, dict) else None
        for field in ("message", "error", "detail", "errors"):
            if value.get(field):
                return _describe(value[field]) + (f" ({_describe(raw)})" if raw else "")
    return json.dumps(value, ensure_ascii=False)
