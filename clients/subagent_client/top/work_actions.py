"""The keys that decide what becomes of an ended agent's work. Each asks first."""

from collections.abc import Awaitable, Callable
from functools import partial

from subagent_client import describe, describe_merges
from subagent_client.client import MergeOptions
from subagent_client.top.dialogs import ConfirmDialog
from subagent_client.top.state import Agent
from subagent_client.top.view import AppContext, View
from subagent_protocol import methods
from subagent_protocol.records import AgentRecord
from subagent_protocol.undo import Undo
from subagent_protocol.worktrees import Remove

KEYS = "muD"


def available_keys(agent: Agent) -> dict[str, str]:
    record = agent.record
    if describe_merges.is_queued(record):
        return {"m": "unqueue"}
    if not record.status.ended:
        return {}
    has_work = record.worktree and (record.worktree.branch or record.worktree.path)
    return ({"m": "merge"} if has_work else {}) | {"u": "undo", "D": "discard"}


async def act(view: View, agent: Agent, key: str) -> None:
    context, record, label = view.context, agent.record, agent.label

    def start(work: Callable[[AppContext, Agent], Awaitable[None]]) -> Callable[[], None]:
        return lambda: view.attempt(partial(work, context, agent))

    match available_keys(agent).get(key):
        case "merge":
            options = _options_to_repeat(record)
            merge = partial(_merge, options=options)
            fix = partial(_merge, options=options | {"fix": True})
            mend = "yes, and let it mend what keeps it out", start(fix)
            dialog = ConfirmDialog(_merge_question(label, options), start(merge), mend)
        case "unqueue":
            dialog = ConfirmDialog(f"Take {label} out of the merge queue?", start(_unqueue))
        case "undo":
            where = "on its branch" if record.worktree else "to your files"
            question = f"Undo the changes of {label} {where}? A second undo takes that back."
            dialog = ConfirmDialog(question, start(_undo))
        case "discard":
            # What was asked about is all that may go: the daemon refuses work that has come since.
            force = bool(record.worktree) and not record.has_landed
            question = f"Discard {label} and its conversation? {_loss(agent)}"
            dialog = ConfirmDialog(question, start(partial(_discard, force=force)))
        case _:
            why = "has no branch to merge" if record.status.ended else f"is {record.status}"
            is_queued = describe_merges.is_queued(record)
            context.show_notice(f"{label} {'is in the merge queue' if is_queued else why}.")
            return
    await view.app.push_screen(dialog)


def _loss(agent: Agent) -> str:
    if not (tree := agent.record.worktree):
        return "Any changes that it made to your files stay, and can no longer be undone."
    if agent.record.has_landed:
        return "What has landed stays."
    return f"Its unmerged work ({describe.diffstat(tree.diffstat)}) is deleted."


def _options_to_repeat(record: AgentRecord) -> MergeOptions:
    """Work that stayed out of a pull request or another branch must not land in the checkout."""
    if not record.landing or record.has_landed:
        return {}
    asked_for = record.landing.asked_for or ()
    return {"into": record.landing.into, "squash": "squash" in asked_for, "pr": "pr" in asked_for}


def _merge_question(label: str, options: MergeOptions) -> str:
    if options.get("pr"):
        return f"Check the work of {label}, and open a pull request?"
    verb = "squash" if options.get("squash") else "merge"
    into = f" into {options['into']}" if options.get("into") else ""
    return f"Check and {verb} the work of {label}{into}?"


async def _merge(context: AppContext, agent: Agent, options: MergeOptions) -> None:
    [result] = await context.client.merge_all([agent.record.id], **options)
    if merged := result.merged:
        words = [f"{agent.label}:", describe_merges.merged(merged), *merged.notes]
        context.show_notice(" ".join(words), "yellow" if merged.notes else "green")
    elif why := result.stayed_out:
        last = why.output.rstrip().rpartition("\n")[2]
        context.show_notice(f"{agent.label} stayed out: {why.message} {last}", "red")


async def _unqueue(context: AppContext, agent: Agent) -> None:
    await context.client.cancel_merge(agent.record.id)


async def _undo(context: AppContext, agent: Agent) -> None:
    undone = await context.client.call(methods.UNDO, Undo(id=agent.record.id))
    files = describe.count(undone.count, "file")
    said = f"Took back the last undo, in {files}." if undone.redone else f"Undid {files}."
    said = said if undone.count else "Nothing to undo."
    if undone.left_out:
        context.show_notice(f"{said} No checkpoint has {', '.join(undone.left_out)}.")
    else:
        context.show_notice(said, "green")


async def _discard(context: AppContext, agent: Agent, force: bool) -> None:
    gone = await context.client.call(methods.REMOVE, Remove(id=agent.record.id, force=force))
    branch = f" and {gone.branch} (was {gone.commit[:12]})" if gone.commit else ""
    context.show_notice(f"Removed {agent.label}{branch}.", "green")
