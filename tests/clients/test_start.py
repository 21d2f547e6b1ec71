"""Starting the daemon on demand, and keeping it stopped."""

import asyncio
import os
import shutil
import stat

import psutil


async def test_commands_that_start_at_once_share_one_detached_daemon(cli, idle_daemon):
    env = {"SUBAGENTD_HOME": "../sd", "SOME_API_KEY": "secret"}
    runs = await asyncio.gather(*(cli.ok("run", "hello", env=env) for _ in range(3)))
    assert [done.out for done in runs] == ["DONE\n"] * 3
    daemon = psutil.Process((await cli.ok("daemon", "status", "--json")).json["pid"])
    assert (os.getsid(daemon.pid), daemon.cwd()) == (daemon.pid, "/")
    assert "SOME_API_KEY" not in daemon.environ()
    assert stat.S_IMODE((idle_daemon.home / "state").stat().st_mode) == 0o700
    assert "has stopped" in (await cli.ok("daemon", "stop")).err


async def test_clients_with_and_without_a_runtime_folder_share_one_daemon(cli, root):
    cron = {"SUBAGENTD_HOME": ""}
    shell = cron | {"XDG_RUNTIME_DIR": str(root / "run")}
    try:
        started = await asyncio.gather(*(cli.ok("daemon", "start", env=e) for e in (cron, shell)))
        assert started[0].err == started[1].err
    finally:
        stopped = await cli("daemon", "stop", env=cron)
    assert "has stopped" in stopped.err
    await cli.ok("daemon", "start", env=shell)
    status = (await cli.ok("daemon", "status", "--json", env=cron)).json
    try:
        assert status["socket"] == f"{root}/run/subagentd/daemon.sock"
        shutil.rmtree(root / "run")  # as a logout does
        moved = (await cli.ok("daemon", "status", "--json", env=shell)).json
        assert (moved["pid"], (root / "run").exists()) == (status["pid"], False)
    finally:
        psutil.Process(status["pid"]).terminate()


async def test_after_a_stop_only_new_work_starts_the_daemon(cli, idle_daemon):
    assert (await cli("daemon", "status")).status == 3
    assert (await cli.ok("list", "--json")).json == []
    await cli.ok("daemon", "stop")
    refused = await cli("list")
    assert refused.status == 3
    assert "subagent daemon start" in refused.err
    await cli.ok("spawn", "hello")
    assert not (idle_daemon.home / "state/stopped").exists()
    assert "has stopped" in (await cli.ok("daemon", "stop")).err


async def test_a_key_exported_after_the_start_is_used(cli, idle_daemon, model):
    idle_daemon.write_config("models.json", model.config(apiKey="$LATE_KEY"))
    await idle_daemon.start()
    await cli.ok("run", "hello", env={"LATE_KEY": "late-secret"})
    assert model.headers[-1]["authorization"] == "Bearer late-secret"


async def test_a_daemon_that_cannot_start_says_why(cli, root):
    done = await cli("daemon", "start", env={"SUBAGENTD_HOME": str(root / ("long" * 40))})
    assert done.status == 3
    assert "could not start" in done.err
    assert "long" in done.err
