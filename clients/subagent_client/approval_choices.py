"""The ways to say yes to an approval, for every client that offers them."""

from typing import Literal, NamedTuple

from subagent_client import describe
from subagent_protocol.approvals import Approval, Decision, Grant, Respond

ChoiceName = Literal["once", "agent", "project", "always"]


class Choice(NamedTuple):
    label: str
    response: Respond


def choices(asked: Approval, prefix: str | None = None) -> dict[ChoiceName, Choice]:
    """The narrowest first. `agent` and `project` never cover any command; only `always` does."""

    def choice(decision: Decision, prefix: str | None) -> Choice:
        covered = describe.grant(Grant(asked.permission, asked.host, asked.path, prefix))
        response = Respond(asked.approval_id, decision, prefix=prefix)
        return Choice(f"for this {decision}: {covered}", response)

    found: dict[ChoiceName, Choice] = {"once": Choice("once", Respond(asked.approval_id, "once"))}
    if not asked.takes_grant:
        return found
    prefix = prefix or asked.prefix
    if prefix or not asked.is_broad:
        found |= {"agent": choice("agent", prefix), "project": choice("project", prefix)}
    if asked.is_broad:
        found["always"] = choice("agent", None)
    return found
