"""Filling the dashboard's state: one list, and then the events."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from subagent_client.client import PAGE_SIZE, Client
from subagent_client.pending import open_approvals
from subagent_client.top.state import DashboardState
from subagent_protocol import events, methods
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import ListAgents
from subagent_protocol.records import ACTIVE
from subagent_protocol.wire import Params

NEWEST = 5_000
# A record does not say which tool is running. The last events before the list do.
LOOK_BACK = 2_000
CURSOR_ERRORS = (ErrorKind.wrongStore, ErrorKind.cursorTooOld, ErrorKind.badCursor)
QUEUE_EVENTS = (events.QUEUE_CHANGED, events.SETTINGS_CHANGED, events.SETTINGS_LOADED)
INBOX_ITEMS = 100
REST_SECONDS = 0.2
RECHECK_SECONDS = 5
# The steps of a run, which come often and never change the inbox.
STEP_EVENTS = frozenset(
    {events.DELTA, events.MESSAGE, events.TOOL_START, events.TOOL_END, events.TURN_END}
)


class EventFeed:
    def __init__(self, client: Client, state: DashboardState, changed: Callable[[], None]) -> None:
        self._client, self._state, self._changed = client, state, changed
        self._queue_is_stale = asyncio.Event()
        self._inbox_is_stale = asyncio.Event()

    def reconnected(self) -> None:
        self._queue_is_stale.set()
        self.refresh_inbox()

    def refresh_inbox(self) -> None:
        self._inbox_is_stale.set()

    async def follow_agents(self) -> None:
        look_back = LOOK_BACK
        while True:
            after = max(await self._load() - look_back, 0)
            try:
                async with self._client.subscribe(after=after, deltas=True) as stream:
                    async for event in stream:
                        if event.event in QUEUE_EVENTS:
                            self._queue_is_stale.set()
                        if event.event not in STEP_EVENTS:
                            self.refresh_inbox()
                        self._state.apply(event)
                        self._changed()
            except RpcError as error:
                if error.kind not in CURSOR_ERRORS:
                    raise
                look_back = 0

    async def follow_queue(self) -> None:
        """Asks when told of a change, since a replayed event may be an earlier daemon's."""
        while await self._queue_is_stale.wait():
            self._queue_is_stale.clear()
            self._state.queue = (await self._client.call(methods.DAEMON_STATUS, Params())).queue
            self._changed()

    async def load_inbox(self) -> None:
        self._inbox_is_stale.clear()
        self._state.inbox = await self._client.inbox(limit=INBOX_ITEMS)
        self._changed()

    async def follow_inbox(self) -> None:
        while True:
            # No event tells that an item was read, cleared or merged by hand somewhere else.
            with suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_SECONDS if self._state.inbox.items else None):
                    await self._inbox_is_stale.wait()
            began = time.monotonic()
            await self.load_inbox()
            # A listing looks at each unmerged branch, so a slow one earns the daemon a longer rest.
            await asyncio.sleep(min(REST_SECONDS + 4 * (time.monotonic() - began), RECHECK_SECONDS))

    async def _load(self) -> int:
        call = self._client.call
        page = await call(methods.LIST, ListAgents(limit=PAGE_SIZE))
        seq, records = page.seq, page.agents
        while page.cursor is not None:
            status = sorted(ACTIVE) if len(records) >= NEWEST else None
            request = ListAgents(limit=PAGE_SIZE, cursor=page.cursor, status=status)
            page = await call(methods.LIST, request)
            records += page.agents
        pending = await open_approvals(self._client)
        self._state.load(reversed(records), pending, seq)
        self._queue_is_stale.set()
        self._changed()
        return seq
