import asyncio
import contextlib

import pytest

from subagent_client import Client
from subagent_client.top.app import Top
from subagent_client.top.inbox_screen import InboxScreen
from subagent_client.transport import LocalSocket


class Watched(Top):
    """The dashboard, with a way to wait for what it shows."""

    def __init__(self, client):
        self.painted = asyncio.Event()
        super().__init__(client)

    def post_display_hook(self):
        self.painted.set()

    @property
    def text(self):
        lines = []
        for widget in self.screen.query("Canvas, Static"):
            lines += [strip.text for strip in widget.render_lines(widget.size.region)]
        return "\n".join(lines)

    async def shows(self, *parts):
        """Wait for a line that has all of these, and return its words."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(20):
                while True:
                    self.painted.clear()
                    for line in self.text.splitlines():
                        if all(part in line for part in parts):
                            return line.split()
                    await self.painted.wait()
        raise AssertionError(f"No line has {parts}:\n{self.text}")

    def type(self, *keys):
        """All at once, as a quick typist's keys arrive."""
        for key in keys:
            self.simulate_key(key)


@pytest.fixture
def top(daemon, env, repo):
    patient = LocalSocket(env, "never", grace=20)

    @contextlib.asynccontextmanager
    async def opened(*, table=True):
        """With `table`, it leaves the inbox if it opens there."""
        async with Client(env=env, cwd=repo, transport=patient) as client:
            app = Watched(client)
            async with app.run_test(size=(80, 24)) as app.pilot:
                if table:
                    await app.pilot.press("home")  # after a key it stays where it is
                    if isinstance(app.screen, InboxScreen):
                        app.type("i")
                yield app

    return opened
