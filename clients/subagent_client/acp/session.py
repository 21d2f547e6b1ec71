"""An ACP session: one agent, and the prompts that wait for its run."""

import asyncio
import contextlib
import os
import re
from typing import Any

import acp
from acp import schema

from subagent_client import describe
from subagent_client.acp.conversation import Conversation
from subagent_client.acp.errors import INTERNAL, NOT_FOUND, invalid, not_open, translated
from subagent_client.acp.mcp_servers import EditorsServers
from subagent_client.acp.options import Options
from subagent_client.acp.permissions import Permissions
from subagent_client.acp.stop_reasons import TurnEnding, closing_notes, stop_reason
from subagent_client.client import Client, RunOptions
from subagent_client.family import Family
from subagent_client.pending import open_approvals, request_text
from subagent_client.printable import one_line
from subagent_protocol import events, methods, params
from subagent_protocol.approvals import Approval
from subagent_protocol.errors import ErrorKind, RpcError, quote
from subagent_protocol.records import AgentRecord, Check, Question, Reason, Status


def new_id() -> str:
    """An editor needs the id before there is an agent. It becomes the agent's name."""
    return f"editor-{os.urandom(6).hex()}"


def id_of(record: AgentRecord) -> str:
    return record.name if record.name and _is_ours(record.name) else record.id


def _is_ours(name: str) -> bool:
    return bool(re.fullmatch("editor-[0-9a-f]{12}", name))


class Session:
    def __init__(self, client: Client, editor: acp.Client, id: str, cwd: str) -> None:
        self.options = Options(client, id, cwd)
        self.servers = EditorsServers([], [])
        self._client, self._editor, self._id, self._cwd = client, editor, id, cwd
        self._agent: str | None = None
        self._run = self._prompted_run = 0
        self._muted = False
        self._conversation = Conversation(client, self._send)
        self._question: Question | None = None
        self._follower: asyncio.Task[None] | None = None
        self._turn: asyncio.Future[TurnEnding] | None = None
        self._cancelled: asyncio.Future[TurnEnding] | None = None
        # Requests take effect in the order sent, so a cancel finds the agent being spawned.
        self._in_order = asyncio.Lock()

    async def load(self, *, replay: bool) -> None:
        async with self._in_order:
            record = await self._find()
            if not await self.options.restore(record):
                message = f"Nothing is left of the session {quote(self._id)}. Start a new one."
                raise acp.RequestError(NOT_FOUND, message)
            await self.stop_following()
            self._conversation, self._question = Conversation(self._client, self._send), None
            if not record:
                return
            self._agent, self._run, self._muted = record.id, record.run, not replay
            try:
                await self._conversation.catch_up(record)
                if record.status.ended:
                    await self._finish(record)
                else:
                    self._follow(record)
            finally:
                self._muted = False

    async def prompt(self, text: str) -> schema.StopReason:
        async with self._in_order:
            self._require_open()
            self._conversation.typed_here.append(text)
            try:
                turn = await self._deliver(text)
                self._prompted_run = self._run
            except Exception:
                with contextlib.suppress(ValueError):
                    self._conversation.typed_here.remove(text)
                raise
        end = await asyncio.shield(turn)
        if turn is self._cancelled:
            return "cancelled"
        if isinstance(end, acp.RequestError):
            raise end
        return end

    async def cancel(self) -> None:
        async with self._in_order:
            if self._agent and self._following:
                self._cancelled = self._turn
                await self._client.abort(self._agent)

    async def choose(self, option: str, value: str | bool) -> None:
        async with self._in_order:
            self._require_open()
            kind = self.options.chosen.type
            if option == "type" and self._agent and value != kind:
                await self._show_options()
                raise invalid(
                    f"This agent began as {kind}, and an agent keeps its type."
                    f" Start a new session for {one_line(str(value))}."
                )
            await self.options.choose(option, value)
            if self.options.chosen.type != kind:
                await self._show_options()  # an editor may show the type both ways

    async def close(self) -> None:
        """Stops a run that this editor has prompted, and not one that it only watches."""
        async with self._in_order:
            if self._agent and self._following and self._prompted_run == self._run:
                await self._client.abort(self._agent)
            await self.stop_following()
            self._end_turn("cancelled")

    async def stop_following(self) -> None:
        """The agent goes on."""
        if self._follower:
            self._follower.cancel()
            await asyncio.wait([self._follower])

    def _require_open(self) -> None:
        """A request may have waited behind a load that failed."""
        if not self.options.is_known:
            raise not_open(self._id)

    async def _require_shown_type(self, record: AgentRecord) -> None:
        if record.type != self.options.chosen.type:
            await self.options.began(record)
            await self._show_options()
            raise invalid(
                f"Another client began this session as {one_line(record.type)}."
                " To go on with that type, send your prompt again."
            )

    async def _send(self, update: Any) -> None:
        if not self._muted:
            await self._editor.session_update(session_id=self._id, update=update)

    async def _show_options(self) -> None:
        await self._send(schema.CurrentModeUpdate(current_mode_id=self.options.chosen.type))
        await self._send(schema.ConfigOptionUpdate(config_options=self.options.listed()))

    async def _find(self) -> AgentRecord | None:
        try:
            return await self._client.call(methods.GET, params.AgentRef(id=self._agent or self._id))
        except RpcError as error:
            if error.kind is ErrorKind.notFound and _is_ours(self._id) and not self._agent:
                return None
            raise

    async def _deliver(self, text: str) -> asyncio.Future[TurnEnding]:
        """Steer, resume or spawn, and return the turn that this joins or begins."""
        if (record := await self._find()) and not self._agent:
            await self._require_shown_type(record)
        if record and not record.status.ended:
            turn = self._open_turn()
            self._question = record.question or self._question  # this is its answer
            try:
                record = await self._client.steer(record.id, text)
            except RpcError as error:
                if error.kind is not ErrorKind.wrongState:
                    raise
                await self._client.wait(record.id)  # it is just ending
            else:
                self._agent, self._run = record.id, record.run
                if not turn.done():
                    self._follow(record)
                return turn
        if self._follower:
            await asyncio.wait([self._follower])
        shown = self.options.listed()
        record = await self._begin_run(record, text)
        self._agent, self._run = record.id, record.run
        self._follow(record)
        turn = self._open_turn()
        await self.options.began(record)
        if self.options.listed() != shown:
            await self._show_options()
        return turn

    async def _begin_run(self, record: AgentRecord | None, text: str) -> AgentRecord:
        while self.servers.notes:
            await self._conversation.note(self.servers.notes.pop(0))
        chosen = self.options.chosen
        options = RunOptions(
            model=chosen.model,
            thinking=chosen.thinking,
            foreground=True,
            mcp_servers=self.servers.usable,
        )
        if record:
            return await self._client.resume(record.id, text, **options)
        await self.options.require_type()
        env = self._client.environment()
        request = params.Spawn(
            prompt=text, cwd=self._cwd, type=chosen.type, name=self._id, env=env, **options
        )
        return await self._client.call(methods.SPAWN, request)

    def _open_turn(self) -> asyncio.Future[TurnEnding]:
        if not self._turn:
            self._turn = asyncio.get_running_loop().create_future()
        return self._turn

    def _end_turn(self, end: TurnEnding) -> None:
        if turn := self._turn:
            self._turn = None
            turn.set_result(end)

    @property
    def _following(self) -> bool:
        return self._follower is not None and not self._follower.done()

    def _follow(self, record: AgentRecord) -> None:
        if not self._following:
            self._follower = asyncio.create_task(self._follow_to_the_end(record))

    async def _follow_to_the_end(self, record: AgentRecord) -> None:
        with contextlib.suppress(ConnectionError):  # the editor has gone
            try:
                with translated():
                    await self._finish(await self._relay_run(record))
            except acp.RequestError as error:
                await self._conversation.note(f"No longer following the agent. {error}")
                self._end_turn(error)
            except Exception as error:
                self._end_turn(acp.RequestError(INTERNAL, f"The bridge failed: {error!r}"))
                raise

    async def _relay_run(self, record: AgentRecord) -> AgentRecord:
        await self._conversation.handle(record)
        record, waiting, seq = await self._catch_up(record)
        if not record.status.ended:
            await self._conversation.handle(record)
            record = await self._relay_events(record, waiting, seq)
        await self._conversation.catch_up(record)
        # A prompt may have joined a later run meanwhile, which another client began.
        return record if record.run >= self._run else await self._relay_run(record)

    async def _catch_up(self, record: AgentRecord) -> tuple[AgentRecord, list[Approval], int]:
        """Returns the record, its open approvals, and the seq to go on from.

        They are read after the transcript, so that no end or approval is missed. If the agent has
        just asked for something, the transcript is read again, for what led up to that.
        """
        waiting: list[Approval] = []
        while True:
            asked = record.question, waiting
            seq = await self._conversation.catch_up(record)
            record = await self._client.get(record.id)
            in_family = await open_approvals(self._client, record.id)
            waiting = [approval for approval in in_family if approval.agent_id == record.id]
            if (record.question, waiting) == asked:
                return record, waiting, seq

    async def _relay_events(
        self, record: AgentRecord, waiting: list[Approval], seq: int
    ) -> AgentRecord:
        permissions = Permissions(
            self._client, self._editor, self._id, record.id, self._conversation
        )
        family = Family(self._client, record.id, after=seq, deltas=True, waiting=waiting)
        try:
            async with family as stream:
                if record.reason is Reason.DEPENDENCY:
                    others = ", ".join(record.after)
                    await self._conversation.note(f"The agent waits for others to end: {others}.")
                elif record.status is Status.QUEUED and not record.foreground:
                    await self._conversation.note("The agent waits in the queue.")
                await self._show_question(record)
                while True:
                    event = await anext(stream)
                    data = event.typed()
                    if event.event in events.FINAL and data.run >= self._run:
                        final: AgentRecord = data
                        return final
                    await self._conversation.handle(data)
                    await permissions.handle(data)
                    if isinstance(data, Check):
                        await self._conversation.note(describe.event(event))
                    if isinstance(data, AgentRecord):
                        await self._show_question(data)
        finally:
            await permissions.withdraw()

    async def _show_question(self, record: AgentRecord) -> None:
        """The turn ends, since many editors take no prompt during one. The run goes on."""
        question = record.question
        if record.reason is Reason.QUESTION and question and question != self._question:
            self._question = question
            await self._conversation.note(request_text(question, record.id))
            self._end_turn("end_turn")

    async def _finish(self, record: AgentRecord) -> None:
        await self._conversation.handle(record)
        for note in closing_notes(record):
            await self._conversation.note(note)
        self._end_turn(stop_reason(record, self._conversation.last_stop))
