"""The keys that act on one agent, in the table and in its conversation alike."""

from subagent_client.top import work_actions
from subagent_client.top.dialogs import ApprovalScreen, ConfirmDialog, TextDialog
from subagent_client.top.diff_screen import DiffScreen
from subagent_client.top.state import Agent
from subagent_client.top.view import View, keys
from subagent_protocol import methods
from subagent_protocol.params import AgentRef
from subagent_protocol.records import Reason

AGENT_KEYS = keys({key: f"act('{key}')" for key in "asxrd" + work_actions.KEYS})


def available_keys(agent: Agent | None) -> dict[str, str]:
    """The keys that apply to the agent as it stands."""
    if not agent:
        return {}
    record = agent.record
    found = {"a": "approve"} if agent.approval else {}
    if record.status.ended:
        found["r"] = "resume"
    else:
        found |= {"s": "answer" if record.reason is Reason.QUESTION else "steer", "x": "stop"}
    return found | {"d": "diff"} | work_actions.available_keys(agent)


async def act(view: View, agent: Agent | None, key: str) -> None:
    if not agent:
        return
    if key in work_actions.KEYS:
        await work_actions.act(view, agent, key)
        return
    context, record, label = view.context, agent.record, agent.label
    client, show = context.client, view.app.push_screen

    async def steer(text: str) -> None:
        await client.steer(record.id, text)
        context.show_notice(f"Sent to {label}.", "green")

    async def show_diff() -> None:
        diff = await client.call(methods.DIFF, AgentRef(id=record.id))
        waiting = await client.call(methods.COMMENT_LIST, AgentRef(id=record.id))
        if view.is_active:
            await show(DiffScreen(context, agent, diff, len(waiting.comments)))

    def stop() -> None:
        view.attempt(lambda: client.abort(record.id))

    match available_keys(agent).get(key):
        case "approve" if agent.approval:
            await show(ApprovalScreen(context, label, agent.approval))
        case "answer" if record.question:
            await show(TextDialog(context, f"{label} asks: {record.question.text}", steer))
        case "steer" | "answer":
            await show(TextDialog(context, f"Steer {label}", steer))
        case "resume":
            await show(
                TextDialog(context, f"Resume {label}", lambda text: client.resume(record.id, text))
            )
        case "stop":
            await show(ConfirmDialog(f"Stop {label} ({record.description})?", stop))
        case "diff":
            view.attempt(show_diff)
        case _:
            why = "not waiting for approval" if key == "a" else record.status
            context.show_notice(f"{label} is {why}.")
