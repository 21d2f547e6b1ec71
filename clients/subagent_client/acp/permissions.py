"""Asking the editor about the approvals of an agent and its subagents."""

import asyncio
import contextlib

import acp
from acp import schema

from subagent_client import describe
from subagent_client.acp import tool_calls
from subagent_client.acp.conversation import Conversation
from subagent_client.acp.errors import translated
from subagent_client.approval_choices import choices
from subagent_client.client import Client
from subagent_client.pending import answer_command, request_text
from subagent_protocol import methods
from subagent_protocol.approvals import Approval, ApprovalAnswered, Decision, Respond
from subagent_protocol.errors import ErrorKind, RpcError


class Permissions:
    """Asks beside the event stream, because another client or the deadline may answer first."""

    def __init__(
        self,
        client: Client,
        editor: acp.Client,
        session: str,
        agent: str,
        conversation: Conversation,
    ) -> None:
        self._client, self._editor, self._session, self._conversation = (
            client,
            editor,
            session,
            conversation,
        )
        self._agent = agent
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._decided: dict[str, Decision] = {}
        self._own_calls: set[str] = set()

    async def handle(self, data: object) -> None:
        match data:
            case Approval():
                # A path may be wanted by any of several calls that run side by side.
                is_current = data.agent_id == self._agent and not data.path
                call = self._conversation.current_call if is_current else None
                if not call:  # the editor has not seen a subagent's calls, nor a check
                    call = data.approval_id
                    self._own_calls.add(call)
                    update = schema.ToolCallStart(
                        tool_call_id=call,
                        title=describe.approval_title(data),
                        kind=_kind(data),
                        status="pending",
                    )
                    await self._editor.session_update(session_id=self._session, update=update)
                self._asking[data.approval_id] = asyncio.create_task(self._ask(data, call))
            case ApprovalAnswered():
                await self._withdraw(data.approval_id)
                await self._close_call(data.approval_id, allowed=data.decision != "deny")
                decided_here = self._decided.pop(data.approval_id, None)
                if data.by == "deadline":
                    await self._conversation.note(describe.verdict(data))
                elif data.by != "end" and data.decision != decided_here:
                    await self._conversation.note(f"Answered elsewhere. {describe.verdict(data)}")

    async def withdraw(self) -> None:
        await asyncio.gather(*map(self._withdraw, [*self._asking]))

    async def _withdraw(self, approval: str) -> None:
        """The SDK tells the editor, with `$/cancel_request`."""
        if asking := self._asking.pop(approval, None):
            asking.cancel()
            await asyncio.wait([asking])

    async def _close_call(self, call: str, *, allowed: bool) -> None:
        if call in self._own_calls:
            self._own_calls.remove(call)
            status: schema.ToolCallStatus = "completed" if allowed else "failed"
            update = schema.ToolCallProgress(tool_call_id=call, status=status)
            await self._editor.session_update(session_id=self._session, update=update)

    async def _ask(self, approval: Approval, call: str) -> None:
        with contextlib.suppress(ConnectionError):
            try:
                with translated():
                    await self._relay(approval, call)
            except acp.RequestError as error:
                how = answer_command(approval, self._agent)
                await self._conversation.note(
                    f"{error}\nIf the agent still waits, answer with: `{how}`"
                )

    async def _relay(self, approval: Approval, call: str) -> None:
        options, responses = [], {"deny": Respond(approval.approval_id, "deny")}
        for label, response in choices(approval).values():
            key = f"{response.decision}-prefix" if response.prefix else response.decision
            responses[key] = response
            kind: schema.PermissionOptionKind = "allow_once" if key == "once" else "allow_always"
            options.append(schema.PermissionOption(option_id=key, name=f"Allow {label}", kind=kind))
        options.append(schema.PermissionOption(option_id="deny", name="Deny", kind="reject_once"))
        reply = await self._editor.request_permission(
            session_id=self._session,
            tool_call=schema.ToolCallUpdate(
                tool_call_id=call,
                title=describe.approval_title(approval),
                kind=_kind(approval),
                content=[tool_calls.verbatim(request_text(approval, self._agent))],
            ),
            options=options,
        )
        # An editor that closes dismisses its requests. That is no answer: the approval stays open.
        if not (chosen := responses.get(getattr(reply.outcome, "option_id", ""))):
            return
        self._decided[approval.approval_id] = chosen.decision
        try:
            await self._client.call(methods.APPROVALS_RESPOND, chosen)
        except RpcError as error:
            if error.kind is not ErrorKind.notFound:  # else someone was quicker
                raise


def _kind(approval: Approval) -> schema.ToolKind:
    if approval.permission in ("runner", "rule"):
        return "other"
    return "read" if approval.path else "fetch" if approval.host else "execute"
