"""The requests of an editor."""

import asyncio
import os
from datetime import UTC, datetime
from typing import Any, cast

import acp
from acp import schema

from subagent_client.acp.content import prompt_text
from subagent_client.acp.errors import NOT_FOUND, invalid, translated
from subagent_client.acp.session import Session, id_of, new_id
from subagent_client.acp.slash_commands import offer_commands
from subagent_client.client import Client
from subagent_client.printable import one_line
from subagent_client.transport import remote_folder
from subagent_protocol import __version__, methods, params
from subagent_protocol.errors import quote
from subagent_protocol.records import AgentRecord

DEFAULT_MODE = "general-purpose"


async def serve(client: Client) -> None:
    """Until the editor closes stdin."""
    bridge = Bridge(client)
    try:
        # The SDK answers "method not found" for what an agent leaves out.
        await acp.run_agent(cast(acp.Agent, bridge))
    finally:
        await bridge.close()


class Bridge:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._sessions: dict[str, Session] = {}
        self._offers: set[asyncio.Task[None]] = set()

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def close(self) -> None:
        for offer in self._offers:
            offer.cancel()
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=1,
            agent_info=schema.Implementation(name="subagentd", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities()
                ),
            ),
        )

    async def new_session(self, cwd: str, **_: Any) -> schema.NewSessionResponse:
        session_id = new_id()
        with translated():
            types = await self._types(cwd)
        session = self._sessions[session_id] = self._create(session_id, cwd, types)
        self._offer_commands(session_id, cwd)
        return schema.NewSessionResponse(session_id=session_id, modes=session.offer_modes(types))

    async def load_session(self, cwd: str, session_id: str, **_: Any) -> schema.LoadSessionResponse:
        with translated():
            types = await self._types(cwd)
            known = session_id in self._sessions
            session = self._sessions.setdefault(session_id, self._create(session_id, cwd, types))
            try:
                await session.load()
            except Exception:
                if not known:
                    self._sessions.pop(session_id, None)
                raise
        self._offer_commands(session_id, cwd)
        return schema.LoadSessionResponse(modes=session.offer_modes(types))

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        try:
            request = params.ListAgents(
                cwd=cwd and _folder(cwd), cursor=int(cursor) if cursor else None
            )
        except ValueError:
            raise invalid("That cursor is not from this agent. List from the start.") from None
        with translated():
            page = await self._client.call(methods.LIST, request)
        return schema.ListSessionsResponse(
            sessions=[_listed(record) for record in page.agents],
            next_cursor=None if page.cursor is None else str(page.cursor),
        )

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        await self._session(session_id).set_mode(mode_id)

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        with translated():
            reason = await self._session(session_id).prompt(prompt_text(prompt))
        return schema.PromptResponse(stop_reason=reason)

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            await session.cancel()

    def _offer_commands(self, session_id: str, cwd: str) -> None:
        """After the reply, from which the editor learns of the session."""
        offer = offer_commands(self._client, self._editor, session_id, _folder(cwd))
        self._offers.add(task := asyncio.create_task(offer))
        task.add_done_callback(self._offers.discard)

    def _session(self, session_id: str) -> Session:
        if session := self._sessions.get(session_id):
            return session
        raise acp.RequestError(NOT_FOUND, f"The session {quote(session_id)} is not open. Load it.")

    def _create(self, session_id: str, cwd: str, types: dict[str, str]) -> Session:
        mode = DEFAULT_MODE if DEFAULT_MODE in types else next(iter(types), DEFAULT_MODE)
        return Session(self._client, self._editor, session_id, _folder(cwd), mode)

    async def _types(self, cwd: str) -> dict[str, str]:
        listed = await self._client.call(methods.TYPES_LIST, params.InProject(_folder(cwd)))
        return {kind.name: one_line(kind.description) for kind in listed.types if kind.enabled}


def _folder(cwd: str) -> str:
    return remote_folder(os.environ) or cwd


def _listed(record: AgentRecord) -> schema.SessionInfo:
    last = record.completed_at or record.started_at or record.created_at
    return schema.SessionInfo(
        session_id=id_of(record),
        cwd=record.cwd,
        title=one_line(record.description),
        updated_at=datetime.fromtimestamp(last / 1000, UTC).isoformat(),
    )
