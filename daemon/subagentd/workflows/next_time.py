"""When a schedule is next due."""

from datetime import UTC, datetime, tzinfo
from pathlib import Path

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.schedules import When

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
# As in cron, a time of day is not run again after the clock goes back by less than three hours.
_FIXED_TIME_REPEATS_AFTER = 3 * 3_600_000
_WILDCARD_REPEATS_AFTER = 60_000


def next_time(when: When, after: int, last_due: int | None = None) -> int | None:
    """Blocks. The first time later than `after`, so that any number of missed ones count as one."""
    if sum(value is not None for value in (when.cron, when.every_seconds, when.at)) != 1:
        raise RpcError(ErrorKind.invalidParams, "Give one of `cron`, `everySeconds` and `at`.")
    if when.at is not None:
        return when.at if when.at > after else None
    if when.every_seconds:
        step = when.every_seconds * 1000
        return after + step - (after - (after if last_due is None else last_due)) % step

    from cronsim import CronSim, CronSimError

    expression = _expression(when)
    try:
        times = CronSim(expression, datetime.fromtimestamp(after / 1000, zone(when.timezone)))
        # In an hour that the clocks repeat, a time can look later than it is.
        return next(
            (due for time in times if (due := round(time.timestamp() * 1000)) > after), None
        )
    except CronSimError as error:
        message = f"{quote(expression)} is no cron expression: {error}. An example is '0 3 * * *'."
        raise RpcError(ErrorKind.invalidParams, message) from error


def next_time_if_set_back(when: When, now: int, due: int, last_at: int | None) -> int:
    """Blocks. `due`, unless the clock has gone back so far that an earlier time comes first."""
    if when.cron and last_at:
        is_wildcard = "*" in "".join(_expression(when).split()[:-3])
        if last_at - now < (_WILDCARD_REPEATS_AFTER if is_wildcard else _FIXED_TIME_REPEATS_AFTER):
            now = max(now, last_at)
    return min(due, next_time(when, now) or due)


def _expression(when: When) -> str:
    return _SHORTHANDS.get((when.cron or "").strip().lower(), when.cron or "")


def zone(name: str | None) -> tzinfo:
    """Blocks."""
    from zoneinfo import ZoneInfo

    try:
        if name:
            return ZoneInfo(name)
        if not Path("/etc/localtime").exists():
            return UTC
        with open("/etc/localtime", "rb") as file:
            return ZoneInfo.from_file(file)
    except (LookupError, ValueError, OSError) as error:
        message = f"There is no time zone {quote(name or 'here')}. An example is 'Europe/Paris'."
        raise RpcError(ErrorKind.invalidParams, message) from error
