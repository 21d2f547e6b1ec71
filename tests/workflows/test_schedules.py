import asyncio
import signal
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from subagent_protocol.schedules import When
from subagentd.workflows.next_time import next_time, next_time_if_set_back
from tests.support.model import HANG, steps

PARIS = ZoneInfo("Europe/Paris")


def times(cron, start, count):
    due, found = round(datetime.fromisoformat(start).timestamp() * 1000), []
    for _ in range(count):
        due = next_time(When(cron=cron, timezone="Europe/Paris"), due)
        found.append(f"{datetime.fromtimestamp(due / 1000, PARIS):%d %H:%M%z}")
    return found


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        ("30 2 * * *", "2027-03-27T00:00Z", ["27 02:30+0100", "28 03:00+0200", "29 02:30+0200"]),
        ("30 2 * * *", "2027-10-30T00:00Z", ["30 02:30+0200", "31 02:30+0200", "01 02:30+0100"]),
        ("30 2 * * *", "2027-10-31T01:10Z", ["01 02:30+0100"]),
        ("30 * * * *", "2027-10-31T00:00Z", ["31 02:30+0200", "31 02:30+0100", "31 03:30+0100"]),
    ],
)
def test_cron_is_right_across_a_change_of_the_clocks(cron, start, expected):
    assert times(cron, start, len(expected)) == expected


def test_an_interval_keeps_its_beat_and_counts_all_missed_times_as_one():
    assert next_time(When(every_seconds=10), after=95_500, last_due=20_000) == 100_000


@pytest.mark.parametrize(
    ("when", "now", "due", "expected"),
    [
        (When(cron="0 3 * * *"), "05 02:00", "06 03:00", "06 03:00"),
        (When(cron="0 3 * * *"), "02 12:00", "06 03:00", "03 03:00"),
        (When(cron="*/5 * * * *"), "05 02:01", "05 03:05", "05 02:05"),
        (When(cron="@hourly"), "05 02:59:50", "05 04:00", "05 04:00"),
        (When(every_seconds=3600), "04 10:10", "05 04:00", "04 11:10"),
        (When(every_seconds=3600), "05 03:30", "05 04:00", "05 04:00"),
    ],
)
def test_a_clock_that_is_set_back_neither_silences_nor_doubles_a_schedule(when, now, due, expected):
    def ms(text):
        return round(datetime.fromisoformat(f"2027-01-{text}Z").timestamp() * 1000)

    when = replace(when, timezone="UTC")
    assert next_time_if_set_back(when, ms(now), ms(due), ms("05 03:00")) == ms(expected)


async def test_a_schedule_never_overlaps_its_last_run_and_can_be_paused(rpc, repo):
    await rpc.call("events.subscribe", events=["schedule_due"])
    spawn = {"prompt": steps(HANG), "cwd": str(repo), "name": "tick"}
    await rpc.call("schedules.add", everySeconds=1, spawn=spawn)
    skipped = (await rpc.event("schedule_due", count=2))["data"]
    [agent] = await rpc.all_agents()
    assert (agent["id"] in skipped["lastError"], agent["name"][:7]) == (True, "tick-20")
    assert (await rpc.call("schedules.pause", id="tick"))["nextAt"] is None
    assert (await rpc.call("schedules.resume", id="tick"))["nextAt"] > skipped["lastAt"]
    await rpc.call("schedules.remove", id="tick")
    assert (await rpc.call("schedules.list"))["schedules"] == []


async def test_times_that_passed_while_the_daemon_was_down_are_caught_up_once(daemon, rpc, repo):
    await rpc.call("settings.set", key="recoverWithinMinutes", value=0)
    await rpc.call("events.subscribe")
    spawn = {"prompt": steps(HANG), "cwd": str(repo), "env": {"PLAIN": "kept", "A_TOKEN": "hush"}}
    await rpc.call("schedules.add", everySeconds=1, spawn=spawn)
    await rpc.event("schedule_due")
    await daemon.stop(signal.SIGKILL)
    await asyncio.sleep(2.1)
    await daemon.start()
    rpc = await daemon.connect()
    await rpc.call("events.subscribe", after=0)
    schedule = (await rpc.event("schedule_due", count=2))["data"]
    assert schedule["nextAt"] > schedule["lastAt"]
    assert [agent["status"] for agent in await rpc.all_agents()] == ["running", "interrupted"]
    stored = b"".join(path.read_bytes() for path in daemon.home.glob("state/subagentd.db*"))
    assert (b"kept" in stored, b"hush" in stored) == (True, False)


async def test_what_would_fail_in_the_night_is_refused_now(daemon, rpc, repo, model):
    spawn = {"prompt": "hi", "cwd": str(repo)}
    for when, more, words in [
        ({"cron": "61 * * * *"}, {}, "no cron expression"),
        ({"cron": "@daily", "timezone": "../etc"}, {}, "no time zone"),
        ({"everySeconds": 9, "timezone": "Nowhere/X"}, {}, "no time zone"),
        ({"at": 5}, {}, "has passed"),
        ({}, {}, "one of"),
        ({"cron": "@daily"}, {"type": "Explor"}, "Explore"),
        ({"cron": "@daily"}, {"foreground": True}, "foreground"),
    ]:
        assert words in (await rpc.refused("schedules.add", spawn=spawn | more, **when)).message
    daemon.write_config("models.json", model.config(apiKey="$K"))
    error = await rpc.refused("schedules.add", cron="@daily", spawn=spawn | {"env": {"K": "key"}})
    assert "subagent auth set mock" in error.message
