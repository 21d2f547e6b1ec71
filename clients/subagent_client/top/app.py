"""The application: it owns the feed, and turns any number of events into a few frames."""

import asyncio
from collections.abc import Awaitable, Callable

from textual.app import App
from textual.events import Event, Key, MouseDown

from subagent_client.client import Client
from subagent_client.top.feed import EventFeed
from subagent_client.top.inbox_screen import InboxScreen
from subagent_client.top.overview import Overview
from subagent_client.top.view import FAILURES, AppContext, View, keys

FRAME_SECONDS = 0.1


class Top(App[Exception]):
    """Its result is the failure that ended it, if any did."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS = keys({"ctrl+c": "quit"})

    def __init__(self, client: Client) -> None:
        super().__init__()
        self.theme = "ansi-dark"  # the terminal's own colours
        self._stale = asyncio.Event()
        self._is_in_use = False
        self.context = AppContext(client, self._stale.set)
        self._feed = EventFeed(client, self.context.state, self._stale.set)

    def get_default_screen(self) -> Overview:
        return Overview(self.context)

    def on_mount(self) -> None:
        self.context.client.notify = self._on_client_notice
        feed = self._feed
        for work in (feed.follow_agents, feed.follow_queue, self._follow_inbox, self._draw_frames):
            self.run_worker(self._until_failure(work))
        self.set_interval(1, self._tick)

    async def on_event(self, event: Event) -> None:
        self._is_in_use |= isinstance(event, Key | MouseDown)
        if isinstance(event, Key) and not event.is_forwarded and self.context.notice:
            self.context.notice = None
            self._stale.set()
        await super().on_event(event)

    async def action_inbox(self) -> None:
        self._feed.refresh_inbox()
        await self.push_screen(InboxScreen(self.context, self._feed.refresh_inbox))

    async def _follow_inbox(self) -> None:
        """The table does not wait for the first listing, and is not taken from under a hand."""
        await self._feed.load_inbox()
        if self.context.state.inbox.items and not self._is_in_use:
            await self.action_inbox()
        await self._feed.follow_inbox()

    def _on_client_notice(self, line: str) -> None:
        self._feed.reconnected()
        self.context.show_notice(line)

    def _tick(self) -> None:
        """For the TIME column. It asks the daemon nothing."""
        counts = self.context.order.counts
        if counts["running"] or counts["waiting"] or counts["queued"]:
            self._stale.set()

    async def _until_failure(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except FAILURES as error:
            self.exit(error)

    async def _draw_frames(self) -> None:
        while await self._stale.wait():
            self._stale.clear()
            self.context.update_order()
            # The last view is the one in sight, perhaps under a dialog.
            for view in [screen for screen in self.screen_stack if isinstance(screen, View)][-1:]:
                view.update()
            await asyncio.sleep(FRAME_SECONDS)
