"""One failed attempt, and turning what a server said into a line that a person can read."""

import contextlib
import html
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from subagentd.policy.secrets import Secrets
from subagentd.providers.asked_wait import asked_wait
from subagentd.providers.base import Model, ProviderError, ProviderErrorKind
from subagentd.providers.error_kinds import classify, may_be_images, stated_window
from subagentd.providers.text import BAD_JSON
from subagentd.util.unicode import valid_text

MAX_MESSAGE_CHARS = 800
_SEARCHED_CHARS = 8192  # for a wait
# Errors inside a stream have no status, but some have a name that stands for one.
_STATUSES = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "permission_error": 403,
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
        detail = Secrets(model.secrets, short_words=True).hide(self.detail)
        detail = " ".join(valid_text(detail).split())
        if len(detail) > MAX_MESSAGE_CHARS:
            detail = detail[:MAX_MESSAGE_CHARS] + "…"
        detail = "".join(filter(str.isprintable, detail))
        return f"{model.provider} {self.summary}" + (f": {detail}" if detail else "")

    def to_error(self, model: Model, note: str = "") -> ProviderError:
        window = stated_window(self.detail[:MAX_MESSAGE_CHARS]) if self.kind == "overflow" else None
        return ProviderError(self.explain(model) + note, self.kind, window)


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
    """A gateway may send HTTP 200 before it knows, and then a passing error as plain JSON."""
    summary, message = "answered with no event stream", describe_body(body)
    with contextlib.suppress(*BAD_JSON):
        if (status := _status_of(json.loads(body))) and is_transient(status):
            return _classified(summary, status, message, body.decode(errors="replace"), headers)
    return AttemptFailed(summary, message, retry=False)


def _status_of(error: Any) -> int | None:
    if isinstance(error, list) and error:  # Gemini
        error = error[0]
    if not isinstance(error, dict):
        return None
    if isinstance(error.get("error"), dict):
        error = error["error"]
    code, type_name = str(error.get("code")), str(error.get("type"))
    named = _STATUSES.get(code) or _STATUSES.get(type_name)
    return int(code) if re.fullmatch(r"[45]\d\d", code) else named


def _classified(
    summary: str,
    status: int | None,
    message: str,
    raw: str,
    headers: Mapping[str, str] | None = None,
) -> AttemptFailed:
    # Only the message's start and the codes count: the rest may echo the conversation.
    codes = re.findall(r'(?<!\\)"(?:code|type)":\s*"(\w+)"', raw)
    words = " ".join([message[:MAX_MESSAGE_CHARS], *codes[:8]])
    kind = classify(status, words)
    retry = kind is None and (status is None or is_transient(status))
    said, raw = message[:_SEARCHED_CHARS], raw[:_SEARCHED_CHARS]
    wait = asked_wait(headers or {}, said, raw, time.time(), is_limit=status == 429)
    return AttemptFailed(
        summary,
        message,
        retry=retry,
        retry_after=wait if retry else None,
        status=status,
        kind=kind,
        blames_images=may_be_images(status, words, kind),
    )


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
