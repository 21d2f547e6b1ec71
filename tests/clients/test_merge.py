"""`merge`, and the commands that wait for a landing."""

import signal

from tests.landing.support import CHECK, work, writes
from tests.support.cli import finish
from tests.support.model import steps
from tests.support.repo import git

LOUD_CHECK = rf"printf 'x\033[2J\nb: Merged\n'; {CHECK}"


async def test_a_group_is_reported_by_name_and_what_is_shared_is_said_once(cli, rpc):
    await rpc.allow_commands()
    for name, text in {"a": "green", "b": "red", "c": "green", "d": "green"}.items():
        await work(rpc, name, {f"{name}.test": text}, group="g")

    red = await cli("merge", "a", "c", "--check", "echo broken; false")
    assert red.status == 1 and red.out.startswith("a, c stayed out: main is red already")
    assert red.out.count("\n    broken") == 1 and "Checking main with a, c: echo" in red.err

    unchecked = await cli.ok("merge", "a", "c")
    assert [line[:9] for line in unchecked.out.splitlines()] == ["a: Fast-f", "c: Merged"]
    assert unchecked.err.count("Nothing was checked") == 1

    done = await cli("merge", "--group", "g", "--check", LOUD_CHECK)
    assert done.status == 1 and "\nd: Merged into main as " in done.out
    assert "\nb stayed out: " in done.out and "\n    x\\x1b[2J\n    b: Merged" in done.out
    assert done.err.endswith("3 of 4 agents landed.\n")

    shown = await cli.ok("show", "d")
    assert "merged as " in shown.out and "subagent merge" not in shown.err


async def test_a_merge_outlasts_ctrl_c_and_is_waited_for_through_a_crash(cli, rpc, daemon, repo):
    await rpc.allow_commands()
    await work(rpc, "a", {"a.test": "green"})
    await work(rpc, "b", {"b.test": "green"})
    # Only with b's work does it hang.
    merge = ("merge", "a", "b", "--json", "--check", "[ ! -e b.test ] || sleep 60")

    first = await cli.start(*merge)
    await first.stderr.readuntil(b"Checking main with a, b")
    first.send_signal(signal.SIGINT)
    left = await finish(first)
    assert left.status == 130 and "The merge queue goes on" in left.err

    await (await daemon.restart()).call("merges.cancel", id="a")
    second = await cli.start(*merge)
    rpc = await daemon.connect()
    await rpc.call("events.subscribe", after=0)
    await rpc.event("merge_queued", count=3)
    await daemon.restart()
    await cli.ok("merge", "--cancel", "b")
    await daemon.restart()
    done = await finish(second)
    a, b = done.json
    assert (done.status, a["merged"]["how"]) == (1, "fastForward")
    assert "cancelled" in b["stayedOut"]["message"] and not (repo / "b.test").exists()


async def test_run_and_wait_end_with_the_landing(cli, rpc, repo):
    await rpc.allow_commands()
    await rpc.call("settings.set", key="check", value=LOUD_CHECK)
    landed = await cli.ok("run", "--merge", steps(*writes({"api": "1"})))
    assert "It is merged as " in landed.err and (repo / "api").exists()

    # Its own check passes, until it is merged with what has landed since.
    options = {"merge": True, "base": "HEAD~1", "group": "g", "check": CHECK}
    await rpc.spawn(steps(*writes({"b.uses": "2"})), name="b", **options | {"check": "! ls api"})
    await rpc.spawn("Nothing to do.", name="idle", **options)
    waited = await cli("wait", "--group", "g")
    assert waited.status == 1 and waited.err.count("It stayed out: ") == 1
    await cli.ok("wait", "idle")

    again = await cli("resume", "b", "--json", "Look again.")
    assert (again.status, again.json["landing"]["state"]) == (1, "unmerged")
    assert "The output for b ends:\n    api" in again.err


async def test_a_merge_whose_push_is_refused_stands_and_exits_with_1(cli, rpc, repo, root):
    git(root, "clone", "-q", "--no-checkout", repo, "remote")  # which takes no push to its HEAD
    git(repo, "remote", "add", "origin", root / "remote")
    await work(rpc, "a", {"a": "a"})
    done = await cli("merge", "a", "--push", "--json")
    assert (done.status, done.json["how"], done.json.get("pushed")) == (1, "fastForward", None)
