"""The wait that a service asks for, and the limits that no wait can lift."""

import json
import time
from datetime import datetime

import pytest

from subagentd.providers.asked_wait import LONGEST_WAIT, asked_wait
from subagentd.providers.failures import http_failure, stream_failure
from tests.providers.support import stream
from tests.providers.test_choosing import described

NOW = datetime.fromisoformat("2030-01-01T12:00:00Z").timestamp()
TPM = "Rate limit reached for m on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000."


def limits(**buckets):
    """OpenAI's headers, from each limit's size, what is left, and when it is whole."""
    return {
        f"x-ratelimit-{part}-{name}": str(value)
        for name, values in buckets.items()
        for part, value in zip(("limit", "remaining", "reset"), values, strict=True)
    }


def gemini(quota, message="Please retry in 36.4s."):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "36s"}]
    return [{"error": {"code": 429, "message": message, "details": details}}]


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "6500"}, 6.5),
        ({"Retry-After": "Tue, 01 Jan 2030 12:01:00 GMT"}, 60),
        ({"Retry-After": "Tue, 01 Jan 2030 09:01:00 GMT", "Date": "1 Jan 2030 09:00:00 GMT"}, 60),
        ({"Retry-After": "2"} | limits(tokens=(100, 0, "1m0s")), 2),
        (limits(requests=(1000, 9, "5h2m"), tokens=(6000, 90, "1m2.5s")), 62.5),
        (limits(requests=(1000, 0, "2m59s"), tokens=(6000, 90, "7s")), 179),
        (limits(requests=(1000, 9, "5h"), tokens=(6000, 5990, "6ms")), None),
        (limits(tokens=(6000, 0, 42)), 42),
        (limits(tokens=(-1, -1, 0)), None),
        (
            {
                "anthropic-ratelimit-requests-remaining": "40",
                "anthropic-ratelimit-requests-reset": "2030-01-01T12:00:50Z",
                "anthropic-ratelimit-input-tokens-remaining": "0",
                "anthropic-ratelimit-input-tokens-reset": "2030-01-01T12:00:20Z",
            },
            20,
        ),
        ({"anthropic-ratelimit-unified-reset": f"{NOW + 900:.0f}"}, 900),
        ({"Retry-After": "9" * 400}, LONGEST_WAIT),
        *(
            ({"Retry-After": absurd}, None)
            for absurd in ("NaN", "inf", "-5", "", "soon", "1 Jan 2001 00:00:00 GMT", "9" * 5000)
        ),
    ],
)
def test_a_wait_is_read_from_headers(headers, wait):
    assert asked_wait(headers, "", "", NOW, is_limit=True) == wait


def test_a_reset_time_says_nothing_of_an_overload():
    assert asked_wait(limits(tokens=(100, 0, "1m")), "", "", NOW, is_limit=False) is None


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        (f"{TPM} Please try again in 20ms. Visit", 0.02),
        ("Please try again in 1m2.5s. Need more tokens?", 62.5),
        ("Please try again in 7h12m0s.", 25920),
        ("Please retry after 6 seconds.", 6),
        ("Try again in 2 hours and 5 minutes", 7500),
        ("Your limit will reset at 2030-01-01 13:00:00 UTC", 3600),
        ("Your limit resets 3:30pm (Europe/Paris)", 9000),
        ("Your limit resets 11:59am (UTC)", None),
        ("Your limit resets 3pm (No/Where)", None),
        ("Your limit will reset at 2030-01-01 19:00:00", None),
        ("Try again in 5 months, or try again in -3s", None),
        (gemini("RequestsPerMinute"), 36.4),
        (gemini("RequestsPerMinute", "Quota exceeded"), 36),
        ({"metadata": {"raw": json.dumps(gemini("RequestsPerMinute", ""))}}, 36),
        (gemini("RequestsPerDayPerProject"), 20 * 3600),
        ({"type": "usage_limit_reached", "resets_in_seconds": 77}, 77),
        ({"type": "usage_limit_reached", "resets_at": int(NOW) + 500}, 500),
        ({"metadata": {"headers": {"X-RateLimit-Reset": f"{NOW + 30:.0f}000"}}}, 30),
        ({"resets_in_seconds": float("nan"), "retry_after": -1}, None),
    ],
)
def test_a_wait_is_read_from_an_error(error, wait):
    raw = json.dumps(error)
    assert asked_wait({}, raw, raw, NOW, is_limit=True) == pytest.approx(wait)


SOON = {"code": "rate_limit_exceeded", "message": "Please try again in 20ms."}


@pytest.mark.parametrize(
    ("api", "step"),
    [
        ("openai-completions", {"status": 429, "body": {"error": SOON}}),
        ("openai-completions", {"status": 200, "body": {"error": SOON}}),
        ("openai-completions", stream({"error": SOON})),
        ("openai-completions", stream([{"error": SOON}])),
        ("openai-responses", {"raw": [{"type": "error", **SOON}]}),
        ("openai-responses", {"raw": [{"type": "response.failed", "response": {"error": SOON}}]}),
        ("anthropic-messages", {"raw": [{"type": "error", "error": SOON}]}),
    ],
)
async def test_the_wait_is_kept_on_every_api(chat, model, api, step):
    talk = await chat(step | {"times": 1}, api=api)
    began = time.monotonic()
    await talk.turn()
    # What is announced is only what is left of the wait by then.
    assert talk.retries[0].delay_ms <= 25 and time.monotonic() - began >= 0.02


@pytest.mark.parametrize(
    ("said", "kind", "window"),
    [
        (f"{TPM} Please try again in 2s.", None, None),
        ("Request too large on tokens per min (TPM): Limit 300, Requested 301.", "overflow", 300),
        ("on tokens per min (TPM): Limit 0, Requested 301.", "unavailable", None),
        ("Quota exceeded for metric: requests, limit: 0\nPlease retry in 2s.", "unavailable", None),
        ("Quota exceeded for metric: requests, limit: 0.5\nPlease retry in 2s.", None, None),
        ("Your prepayment credits are depleted.", "unavailable", None),
    ],
)
def test_a_limit_that_no_wait_lifts_is_not_waited_for(said, kind, window):
    model = described("a", "m")
    for failure in (
        http_failure(model, 429, said.encode(), {"retry-after": "2"}),
        stream_failure({"code": "rate_limit_exceeded", "message": said}),
    ):
        assert (failure.retry, failure.retry_after) == ((False, None) if kind else (True, 2))
        error = failure.to_error(model)
        assert (error.kind, error.window) == (kind or "unavailable", window)
