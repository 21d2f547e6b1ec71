"""The requests of an editor."""

import asyncio
import os
from datetime import UTC, datetime
from typing import Any, cast

import acp
from acp import schema

from subagent_client.acp.choices import ChoicesFile, remove_old_choices
from subagent_client.acp.content import prompt_text
from subagent_client.acp.errors import NOT_FOUND, invalid, not_open, translated
from subagent_client.acp.handshake import LOGIN, greeting
from subagent_client.acp.mcp_servers import sort_servers
from subagent_client.acp.session import Session, id_of, new_id
from subagent_client.acp.slash_commands import offer_commands
from subagent_client.client import Client
from subagent_client.printable import one_line
from subagent_client.transport import remote_folder
from subagent_protocol import methods, params
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.records import AgentRecord
from subagent_protocol.worktrees import Remove


async def serve(client: Client) -> None:
    """Until the editor closes stdin."""
    await asyncio.to_thread(remove_old_choices)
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
        await asyncio.gather(*(session.stop_following() for session in self._sessions.values()))

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        return greeting(client_capabilities)

    async def authenticate(self, method_id: str, **_: Any) -> None:
        """Some editors ask after a login in a terminal, which has left nothing to do."""
        if method_id != LOGIN:
            raise invalid(f"There is no login method {quote(method_id)}.")

    async def new_session(
        self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session_id = new_id()
        session = Session(self._client, self._editor, session_id, _folder(cwd))
        with translated():
            await session.options.begin()
        self._sessions[session_id] = session
        session.servers = await asyncio.to_thread(sort_servers, mcp_servers or [], cwd)
        self._offer_commands(session_id, cwd)
        return schema.NewSessionResponse(session_id=session_id, **_offers(session))

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        session = await self._reopen(cwd, session_id, mcp_servers, replay=True)
        return schema.LoadSessionResponse(**_offers(session))

    async def resume_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.ResumeSessionResponse:
        session = await self._reopen(cwd, session_id, mcp_servers, replay=False)
        return schema.ResumeSessionResponse(**_offers(session))

    async def close_session(self, session_id: str, **_: Any) -> None:
        if session := self._sessions.get(session_id):
            with translated():
                await session.close()
            self._sessions.pop(session_id, None)

    async def delete_session(self, session_id: str, **_: Any) -> None:
        """The daemon refuses while the agent runs, or has work that is not merged."""
        with translated():
            try:
                record = await self._client.call(methods.GET, params.AgentRef(id=session_id))
            except RpcError as error:
                if error.kind is not ErrorKind.notFound:
                    raise
            else:
                if session_id not in (record.id, id_of(record)):  # the start of an id finds one too
                    raise acp.RequestError(NOT_FOUND, f"There is no session {quote(session_id)}.")
                await self._client.call(methods.REMOVE, Remove(id=record.id))
        await self.close_session(session_id)
        await ChoicesFile(session_id).remove()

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
        await self._session(session_id).choose("type", mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        session = self._session(session_id)
        with translated():
            await session.choose(config_id, value)
        return schema.SetSessionConfigOptionResponse(config_options=session.options.listed())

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
        raise not_open(session_id)

    async def _reopen(
        self, cwd: str, session_id: str, servers: list[Any] | None, *, replay: bool
    ) -> Session:
        offered = await asyncio.to_thread(sort_servers, servers or [], cwd)
        session = self._sessions.setdefault(
            session_id, Session(self._client, self._editor, session_id, _folder(cwd))
        )
        session.servers = offered
        with translated():
            await session.load(replay=replay)
        self._offer_commands(session_id, cwd)
        return session


def _offers(session: Session) -> dict[str, Any]:
    return {"modes": session.options.modes(), "config_options": session.options.listed()}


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
