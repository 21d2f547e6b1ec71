import signal

import psutil
import pytest

from tests.support.cli import finish


@pytest.fixture
async def demo(cli, root, idle_daemon, request):
    """The running demo. Whatever a test does to it, it must leave nothing behind."""
    (root / "tmp").mkdir()
    (root / "home/.gitconfig").write_text("[commit]\ngpgsign = true\n[gpg]\nprogram = false\n")
    env = {"TMPDIR": str(root / "tmp"), "SUBAGENTD_BWRAP": getattr(request, "param", "bwrap")}
    process = await cli.start("demo", env=env)
    assert b"Only the model is scripted" in await process.stdout.readline()
    children = psutil.Process(process.pid).children()
    assert any("subagentd" in child.cmdline() for child in children)
    yield process
    assert not list((root / "tmp").iterdir())
    assert not (idle_daemon.home / "state").exists()
    assert not any(map(is_at_work, children))


def is_at_work(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("demo", ["bwrap", "/nonexistent/bwrap"], indirect=True)
async def test_the_demo_fixes_the_bug_starts_queued_agents_and_catches_a_break(demo):
    done = await finish(demo)
    assert (done.status, done.err) == (0, "")
    before, after = done.out.split("config set maxConcurrent 4")
    assert (before.count("started:"), after.count("started:")) == (1, 5)
    assert "The total was -9000, not 900" in after
    assert "waits for review on subagent/fixer" in after
    assert "+    return cents - round(cents * percent / 100)" in after
    caught, mended = after.split("$ subagent merge tester --check")
    assert caught.count("The check passed") == 2 and "tester   stayed out" in caught
    assert "cannot import name 'receipt'" in caught
    assert "--fix" in mended and "on main itself: Ran 3 tests" in mended


async def test_an_interrupted_demo_cleans_up(demo):
    await demo.stdout.readuntil(b"started:")
    demo.send_signal(signal.SIGINT)
    done = await finish(demo)
    assert (done.status, done.err) == (130, "")
