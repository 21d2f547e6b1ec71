import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from subagent_protocol.inbox import InboxItem
from subagentd.inbox.desktop import BUS, NoDesktop, NoProgram, Notification, command_for
from subagentd.inbox.gathering import SHORTEST_GAP, Gaps, notification_of
from subagentd.policy.secrets import Mask
from tests.runner.test_provider_waits import limit, parked
from tests.support.model import call, steps
from tests.support.repo import write_files

TEXT = Notification("-title", '<a href="x">\\074 & " $(true)')


def times_told(arrivals, *, is_urgent=False):
    gaps, told = Gaps(), []
    for arrival in arrivals:
        if not told or arrival > told[-1]:
            told.append(gaps.due(arrival, is_urgent=is_urgent))
            gaps.sent(arrival, told[-1])
    return told


def test_news_over_many_minutes_is_gathered_and_a_pause_starts_afresh():
    every_half_minute = [30 * n for n in range(20)]
    assert times_told([0] * 20) == [2]
    assert times_told([*every_half_minute, 5000, 5030]) == [2, 122, 362, 842, 5002, 5122]
    urgent = times_told(every_half_minute, is_urgent=True)
    assert urgent == [2 + SHORTEST_GAP * n for n in range(6)]


def test_a_notification_has_no_secret_control_character_or_result():
    name = f"a\n\x1b{'x ' * 22}ghp_{'aB3dE6gH9' * 4}"
    fields = {"id": "1", "description": "", "project": "/shop", "since": 0, "command": ""}
    item = InboxItem(kind="failed", subject="agent", name=name, summary="private", **fields)
    title, body = notification_of([item] * 5, Mask())
    assert (title, body.count("\n"), "And 2 more" in body) == ("subagent: 5 failed", 3, True)
    assert not any(part in body for part in ("ghp_", "\x1b", "private"))


@pytest.fixture
def desktop(root):
    """Files that are looked for, and never run or connected to."""
    write_files(root, dict.fromkeys(("bin/notify-send", "project/bin/notify-send", "run/bus"), ""))
    for program in root.rglob("notify-send"):
        program.chmod(0o755)
    path = f"{root}/project/bin:{root}/bin"
    return {"HOME": str(root), "PATH": path, "XDG_RUNTIME_DIR": f"{root}/run", "A_TOKEN": "secret"}


def test_notify_send_gets_plain_text_and_the_bus_of_the_present_login(root, desktop):
    stale = desktop | {BUS: f"unix:path={root}/gone,guid=1"}
    argv, env = command_for("on", TEXT, stale, [f"{root}/project"], "linux")
    assert argv[0] == f"{root}/bin/notify-send"
    assert argv[-3:] == ["--", "-title", '&lt;a href="x"&gt;\\\\074 &amp; " $(true)']
    assert (env[BUS], "A_TOKEN" in env) == (f"unix:path={root}/run/bus", False)
    with pytest.raises(NoProgram):
        command_for("on", TEXT, desktop | {"PATH": str(root)}, [], "linux")


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_the_environment_of_the_tests_reaches_no_desktop(env, platform):
    with pytest.raises(NoDesktop):
        command_for("on", TEXT, env, [], platform)


async def test_only_the_user_can_name_a_command_and_it_holds_no_secret(rpc, repo):
    here = {"cwd": str(repo)}
    await rpc.call("settings.set", key="notify", value=False)
    assert "cannot" in (await rpc.refused("settings.set", key="notify", value="x", **here)).message
    write_files(repo, {".pi/subagents.json": json.dumps({"notify": "false"})})
    assert (await rpc.call("trust.get", **here))["untrusted"] == []
    assert (await rpc.call("settings.get", **here))["notify"] == "off"
    with_key = "curl https://me:hunter2hunter2@example.invalid"
    refusal = await rpc.refused("settings.set", key="notify", value=with_key)
    assert "hunter2" not in refusal.message


@pytest.mark.slow
async def test_what_no_client_watches_is_told_together_and_doctor_has_a_failure(rpc, root):
    os.mkfifo(pipe := root / "told")
    command = f'printf "%s\\n%s" "$SUBAGENT_TITLE" "$SUBAGENT_BODY" > {pipe}; exit 3'
    await rpc.call("settings.set", key="notify", value=command)
    # As `subagent run` does for the descendants of its own agent.
    await rpc.call("events.subscribe", events=["completed", "failed"])
    await rpc.call("queue.pause")
    asks = steps(call("ask_parent", question="Which?"))
    await rpc.call("events.subscribe", id=await rpc.spawn(asks, name="watched"))
    await rpc.spawn("hi", name="awaited", group="g")
    waiting = asyncio.create_task(rpc.call("groups.wait", group="g"))
    await rpc.spawn(asks, description="$(touch x)")
    for _ in range(2):
        await rpc.spawn("hi", name="left")
    await rpc.call("queue.resume")
    await waiting
    title, *lines = (await asyncio.to_thread(pipe.read_text)).splitlines()
    assert title == "subagent: 1 waiting for an answer, 2 done"
    assert lines[:2] == ["$(touch x) (repo): waiting for an answer", "left (repo): done"]
    while "ended with status 3" not in str(await rpc.call("daemon.doctor")):
        pass


async def test_a_word_for_on_or_off_is_never_a_command(rpc):
    words = {"yes": "on", 1: "on", "No": "off", "none": "off", False: "off"}
    for word, meant in words.items():
        applied = await rpc.call("settings.set", key="notify", value=word)
        assert applied["message"] == f'notify is now "{meant}".'


@pytest.mark.slow
async def test_a_request_is_told_when_its_watcher_leaves_and_after_a_restart(daemon, rpc, root):
    os.mkfifo(pipe := root / "told")
    await rpc.call("settings.set", key="notify", value=f'echo "$SUBAGENT_TITLE" > {pipe}')
    await rpc.call("events.subscribe")
    await rpc.spawn(steps(call("bash", command="true", needs="unsandboxed")))
    await rpc.event("approval_requested")
    rpc.close()
    assert "1 waiting for approval" in await asyncio.to_thread(pipe.read_text)
    await daemon.restart()
    assert "1 waiting for approval" in await asyncio.to_thread(pipe.read_text)


@pytest.mark.slow
async def test_a_run_that_waits_for_its_key_is_told_and_listed_with_the_command(
    idle_daemon, root, repo, model
):
    os.mkfifo(pipe := root / "told")
    idle_daemon.write_config("models.json", model.config(apiKey="$THE_KEY"))
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("settings.set", key="notify", value=f'echo "$SUBAGENT_TITLE" > {pipe}')
    await rpc.call("events.subscribe")
    model.script.append(limit(4))
    agent = await rpc.spawn("hi", env=idle_daemon.env | {"THE_KEY": "first-key"})
    await parked(rpc, agent)
    await idle_daemon.stop()
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    reader = await asyncio.create_subprocess_exec("timeout", "25", "cat", pipe, stdout=-1)
    assert (await reader.communicate())[0] == b"subagent: 1 waiting for a key\n"
    assert (await rpc.call("inbox.dismiss", all=True))["ids"] == []
    [item] = (await rpc.call("inbox.list"))["items"]
    assert (item["kind"], item["id"], item["command"]) == ("key", agent, "subagent auth set mock")
    assert "THE_KEY" in item["summary"]
    command = [Path(sys.executable).with_name("subagent"), *item["command"].split()[1:]]
    await asyncio.to_thread(
        subprocess.run, command, input=b"saved-key\n", env=idle_daemon.env, cwd=repo, check=True
    )
    assert (await rpc.wait(agent))["status"] == "completed"
    assert (await rpc.call("inbox.list"))["items"] == []
