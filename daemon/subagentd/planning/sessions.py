"""Parent sessions: what a client's agents start from. They outlive connections and restarts."""

import asyncio
import os

from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.results import Done
from subagent_protocol.sessions import (
    AppendToSession,
    ParentMessage,
    Session,
    SessionRef,
    SessionStarted,
    StartSession,
    UpdateSession,
)
from subagentd.config.folders import locate
from subagentd.store.sessions import SessionStore


class Sessions:
    def __init__(self, store: SessionStore) -> None:
        self._store = store

    async def start(self, request: StartSession) -> SessionStarted:
        session_id = os.urandom(6).hex()
        await self._save(session_id, request)
        return SessionStarted(session_id)

    async def update(self, request: UpdateSession) -> Done:
        await self.find(request.session_id)
        await self._save(request.session_id, request)
        return Done()

    async def _save(self, session_id: str, given: StartSession) -> None:
        cwd, _ = await asyncio.to_thread(locate, given.cwd, must_exist=True)
        self._store.save(Session(session_id, cwd, given.model, given.system_prompt, given.thinking))
        if given.messages:
            self._store.clear_conversation(session_id)
            self._store.append(session_id, given.messages)
        await self._store.stored()

    async def find(self, session_id: str) -> Session:
        await self._store.stored()
        if session := await self._store.load(session_id):
            return session
        message = f"There is no session {quote(session_id)}, or it was shut down. Start one."
        raise RpcError(ErrorKind.notFound, message)

    async def append(self, request: AppendToSession) -> None:
        await self.find(request.session_id)
        self._store.append(request.session_id, request.messages)
        await self._store.stored()

    async def conversation(self, session_id: str) -> list[ParentMessage]:
        await self._store.stored()
        return await self._store.conversation(session_id)

    async def switch(self, request: SessionRef) -> None:
        """The client has turned to another conversation."""
        await self.find(request.session_id)
        self._store.clear_conversation(request.session_id)
        self._store.hide_ended_agents(request.session_id)
        await self._store.stored()

    async def end(self, session_id: str) -> None:
        await self.find(session_id)
        self._store.remove(session_id)
        await self._store.stored()
