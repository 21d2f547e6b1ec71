"""Putting an approval to the person, in a dialog of the host's (MCP's elicitation)."""

from typing import Any

from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.session import ServerSession

from subagent_client import describe
from subagent_client.approval_choices import choices
from subagent_client.client import Client
from subagent_client.pending import answer_command, open_approvals
from subagent_client.printable import printable
from subagent_protocol import methods
from subagent_protocol.approvals import Approval, Respond
from subagent_protocol.errors import ErrorKind, RpcError


class Dialogs:
    """Each approval is shown once, so that a host that declines by itself is not asked forever."""

    def __init__(self) -> None:
        self._shown: set[str] = set()

    def take_new(self, waiting: list[Approval]) -> Approval | None:
        for approval in waiting:
            if approval.approval_id not in self._shown:
                self._shown.add(approval.approval_id)
                return approval
        return None

    def put_back(self, approval: Approval) -> None:
        self._shown.discard(approval.approval_id)


def can_ask(session: ServerSession) -> bool:
    modes = session.client_capabilities.elicitation if session.client_capabilities else None
    # Before there were modes, an empty capability meant forms.
    return modes is not None and (modes.form is not None or modes.url is None)


def _answers(asked: Approval) -> dict[str, Respond]:
    """By label. The denial is first, for a host that preselects one."""
    grants = {f"Allow {each.label}": each.response for each in choices(asked).values()}
    return {"Deny": Respond(asked.approval_id, "deny"), **grants}


def form(asked: Approval) -> types.ElicitRequestFormParams:
    """Its field has no default, so a host that accepts forms by itself grants nothing."""
    decision = {"type": "string", "title": describe.approval_question(asked)}
    return types.ElicitRequestFormParams(
        message=printable(f"Agent {asked.agent_id} {describe.approval(asked)}"),
        requested_schema={
            "type": "object",
            "properties": {"decision": {**decision, "enum": [*_answers(asked)]}},
            "required": ["decision"],
        },
    )


async def show(ctx: ServerRequestContext[Any], asked: Approval) -> types.ElicitResult:
    shown = form(asked)
    try:
        return await ctx.session.elicit_form(shown.message, shown.requested_schema, ctx.request_id)
    except (MCPError, ValueError):
        return types.ElicitResult(action="cancel")


async def respond(client: Client, asked: Approval, reply: object) -> tuple[bool, str]:
    """Whether the approval is settled, and what happened.

    A host may decline with no person there, so only a choice in the form counts, also to deny.
    """
    subject = describe.approval_title(asked)
    settled = True, f"The approval for {subject} was settled outside the dialog."
    is_accepted = isinstance(reply, types.ElicitResult) and reply.action == "accept"
    content = reply.content if isinstance(reply, types.ElicitResult) and is_accepted else None
    label = str((content or {}).get("decision"))
    if response := _answers(asked).get(label):
        try:
            await client.call(methods.APPROVALS_RESPOND, response)
        except RpcError as error:
            if error.kind not in (ErrorKind.notFound, ErrorKind.wrongState):
                raise
            return settled
        return True, f"Asked about {subject}, the user chose: {label}."
    if all(each.approval_id != asked.approval_id for each in await open_approvals(client)):
        return settled
    return False, (
        f"The dialog about {subject} was declined or closed with no choice, by the user or by "
        "the host itself. Nothing was granted or denied. Tell the user, who can answer with "
        f"`{answer_command(asked, asked.agent_id)}`."
    )
