"""Reading how long a service asks us to wait, from its headers and its error. No I/O."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from email.utils import mktime_tz, parsedate_tz
from zoneinfo import ZoneInfo

LONGEST_WAIT = 366 * 86400.0
"""Seconds. A longer wait is cut to this, so that it can be added to a date."""

_NUMBER = r"\d{1,400}(?:\.\d{1,30})?"
_UNITS = {
    "ms|milliseconds?": 0.001,
    "s|secs?|seconds?": 1,
    "m|mins?|minutes?": 60,
    "h|hrs?|hours?": 3600,
    "d|days?": 86400,
}
_TERM = re.compile(rf"({_NUMBER}) ?({'|'.join(_UNITS)})(?![a-z])", re.I)
_DURATION = rf"(?:{_TERM.pattern}(?:,? (?:and )?)?){{1,5}}"
_IN = re.compile(rf"(?:try again|retry|resets?) (?:in|after) (?:about |~)?({_DURATION})", re.I)
_AT = r"(?:try again|resets?) (?:at |on )?"
_AT_DATE = re.compile(rf"{_AT}(\d{{4}}-\d\d-\d\d[T ][\d:.]+ ?(?:Z|UTC|[+-]\d\d:?\d\d))", re.I)
_AT_HOUR = re.compile(rf"{_AT}(1[0-2]|0?[1-9])(?::([0-5]\d))? ?([ap])m \(([\w/+-]{{1,40}})\)", re.I)
# In the error's text rather than its structure, since gateways wrap it in lists and strings.
_FIELD = re.compile(r'"([\w-]{1,60})\\*":\s*\\*"?([\w:.+-]{1,60})')
_WAIT_FIELDS = ("retrydelay", "retry_after", "retry_after_seconds", "resets_in_seconds")
_GEMINI_ZONE = "America/Los_Angeles"  # its daily quotas start anew at midnight there


def asked_wait(
    headers: Mapping[str, str], message: str, raw: str, now: float, *, is_limit: bool
) -> float | None:
    """Seconds, or None if no usable wait is named. `raw` is the whole error, and `now` Unix time.

    Reset times come with any answer, so they count only if `is_limit`: it is a rate limit.
    """
    headers = {name.lower(): value.strip() for name, value in headers.items()}
    # A date has whole seconds, so it is trusted only over a clock that is plainly wrong.
    if (theirs := _date(headers.get("date", ""))) and abs(theirs - now) > 5:
        now = theirs
    pairs = [(name.lower(), value) for name, value in _FIELD.findall(raw)]
    fields = dict(pairs)
    wait = _from_headers(headers, now)
    if wait is None and any(name == "quotaid" and "PerDay" in value for name, value in pairs):
        wait = _until_hour(0, 0, _GEMINI_ZONE, now)  # its retryDelay names seconds even then
    if wait is None:
        # Gemini gives both, and rounds the field down.
        named = [_seconds(fields.get(name, ""), now) for name in _WAIT_FIELDS]
        wait = max(_known([*named, _from_words(message, now)]), default=None)
    if wait is None and is_limit:
        # OpenRouter puts its headers in the body.
        wait = _seconds(fields.get("resets_at", ""), now) or _from_resets(fields | headers, now)
    return None if wait is None else min(wait, LONGEST_WAIT)


def _from_headers(headers: Mapping[str, str], now: float) -> float | None:
    for name in ("retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"):
        if (milliseconds := _number(headers.get(name, ""))) is not None:
            return milliseconds / 1000
    return _seconds(headers.get("retry-after", ""), now)


def _from_words(message: str, now: float) -> float | None:
    if found := _IN.search(message):
        return _duration(found[1])
    if found := _AT_DATE.search(message):
        return _seconds(found[1].upper().replace("UTC", "Z").replace(" Z", "Z"), now)
    if found := _AT_HOUR.search(message):
        hour = int(found[1]) % 12 + 12 * (found[3].lower() == "p")
        wait = _until_hour(hour, int(found[2] or 0), found[4], now)
        return wait if wait and wait < 23 * 3600 else None  # else that hour has only just passed
    return None


def _from_resets(headers: Mapping[str, str], now: float) -> float | None:
    """Each limit says when it is whole again, also one that is not to blame."""
    spent, low = [], []
    for name, value in headers.items():
        if "ratelimit" in name and "reset" in name and (wait := _seconds(value, now)):
            left = _number(headers.get(name.replace("reset", "remaining"), ""))
            limit = _number(headers.get(name.replace("reset", "limit"), ""))
            if left == 0:
                spent.append(wait)
            elif left is None or ("tokens" in name and not (limit and left > limit / 2)):
                low.append(wait)
    return max(spent) if spent else min(low, default=None)


def _seconds(value: str, now: float) -> float | None:
    """From seconds, a duration such as 1m2.5s, Unix time in s or ms, or a date that is to come."""
    if (number := _number(value)) is None:
        if re.fullmatch(_DURATION, value, re.I):
            return _duration(value)
        moment = _date(value)
    elif number < 1e9:
        return number
    else:
        moment = number / 1000 if number > 1e12 else number
    return moment - now if moment and moment > now else None


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(_NUMBER, text) else None


def _duration(text: str) -> float:
    return sum(
        float(number) * seconds
        for number, unit in _TERM.findall(text)
        for names, seconds in _UNITS.items()
        if re.fullmatch(names, unit, re.I)
    )


def _date(text: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        if parts := parsedate_tz(text):
            return mktime_tz(parts)
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment.timestamp()
    return None


def _until_hour(hour: int, minute: int, zone: str, now: float) -> float | None:
    try:
        there = datetime.fromtimestamp(now, UTC).astimezone(ZoneInfo(zone))
        then = there.replace(hour=hour, minute=minute, second=0, microsecond=0)
        return (then + timedelta(days=then <= there)).timestamp() - now
    except (KeyError, ValueError, OverflowError, OSError):
        return None


def _known(waits: Iterable[float | None]) -> list[float]:
    return [wait for wait in waits if wait is not None]
