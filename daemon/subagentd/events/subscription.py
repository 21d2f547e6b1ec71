"""One subscriber's place in the stream of events.

It is either live, or catching up from the store. Replay and a slow reader are the same case, so a
reader that stalls costs no memory, misses only deltas, and delays no one.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Protocol

from subagent_protocol import events
from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.events.bus import EventBus, tail_of
from subagentd.store.events import Scope

log = logging.getLogger(__name__)

# A client that follows one agent takes these from all, only to pick out that agent's descendants.
_FOR_DESCENDANTS = events.FINAL | {events.APPROVAL_REQUESTED, events.APPROVAL_ANSWERED}


class Connection(Protocol):
    @property
    def congested(self) -> bool: ...
    def send_each(self, head: bytes, tails: Sequence[bytes]) -> None: ...
    async def drained(self) -> None: ...
    def close(self) -> None: ...


class Subscription:
    def __init__(
        self,
        number: int,
        bus: EventBus,
        connection: Connection,
        *,
        scope: Scope,
        names: frozenset[str] | None,
        deltas: bool,
        after: int,
    ) -> None:
        self.scope = scope
        self._bus = bus
        self._connection = connection
        self._names = names
        self._deltas = deltas
        self._cursor = after
        self._head = b'{"jsonrpc":"2.0","method":"event","params":{"subscription":%d,' % number
        self._live = False
        self._closed = False
        self._catching_up: asyncio.Task[None] | None = None
        bus.listen(self)

    def start(self) -> None:
        if not self._closed:
            self._live = False
            self._catching_up = asyncio.create_task(self._catch_up())

    def close(self) -> None:
        self._closed = True
        self._bus.forget(self)
        if self._catching_up:
            self._catching_up.cancel()

    def watches(self, name: str, scope: Scope) -> bool:
        """Whether its client can be taken to show this event to a person."""
        if self._names is not None:
            is_sifting = not any(self.scope) and self._names <= _FOR_DESCENDANTS
            if is_sifting or name not in self._names:
                return False
        return self._covers(scope)

    def offer(self, seq: int, name: str, scope: Scope, tail: bytes) -> None:
        if self._keeps_up():
            self._cursor = seq
            if (self._names is None or name in self._names) and self._covers(scope):
                self._connection.send_each(self._head, (tail,))

    def offer_deltas(self, scopes: Sequence[Scope], tails: Sequence[bytes]) -> None:
        if self._deltas and self._keeps_up():
            if self.scope.project or self.scope.session:
                tails = [t for scope, t in zip(scopes, tails, strict=True) if self._covers(scope)]
            self._connection.send_each(self._head, tails)

    def _keeps_up(self) -> bool:
        if self._live and self._connection.congested:
            self.start()
        return self._live

    def _covers(self, scope: Scope) -> bool:
        _, project, session = self.scope
        # What concerns the whole daemon concerns each project.
        in_project = project is None or scope.project in (None, project)
        return in_project and session in (None, scope.session)

    async def _catch_up(self) -> None:
        try:
            await self._connection.drained()
            while self._cursor < self._bus.published_seq:
                began = self._cursor
                bodies, self._cursor = await self._bus.log.read(
                    self._cursor, self._bus.published_seq, self.scope, self._names
                )
                if began < self._bus.log.first_seq - 1:
                    return (
                        self._connection.close()
                    )  # they were trimmed; a new subscribe will say so
                self._connection.send_each(self._head, [*map(tail_of, bodies)])
                await self._connection.drained()
        except Exception as error:
            if not (isinstance(error, RpcError) and error.kind is ErrorKind.shuttingDown):
                log.exception("Events could not be replayed.")
            return self._connection.close()  # silence would pass for a stream without gaps
        if self._deltas:
            answers = self._bus.answers_so_far(self.scope.agent)
            self._connection.send_each(
                self._head, [t for scope, t in answers if self._covers(scope)]
            )
        self._live = True
        return None
