"""Printing the end of a run."""

from msgspec import UNSET

from subagent_client import describe, describe_merges
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_client.pending import answer_command
from subagent_protocol import methods
from subagent_protocol.params import AgentRef
from subagent_protocol.records import AgentRecord, Reason


def report(
    record: AgentRecord,
    *,
    as_json: bool,
    already_shown: bool = False,
    notes_shown: tuple[str, ...] = (),
) -> ExitStatus:
    """Print the result, and on stderr all that a reader needs in order to judge it."""
    if as_json:
        output.json_line(record)
    elif record.output is not UNSET:
        output.json_line(record.output)
    elif record.result and record.status.ended and not already_shown:
        output.result(record.result)
    output.note(f"{record.id} {describe.outcome(record)}")
    print_notices(record, notes_shown)
    return exit_status(record)


def exit_status(record: AgentRecord) -> ExitStatus:
    """An agent that changed nothing has no `landing`."""
    is_left_out = record.auto_merge and record.landing and not record.has_landed
    return ExitStatus.OK if record.status.succeeded and not is_left_out else ExitStatus.FAILED


async def print_changes(client: Client, record: AgentRecord) -> None:
    """Those made in the person's own files. Work on a branch is in the record."""
    if record.worktree or not record.tool_uses:
        return
    totals = (await client.call(methods.DIFF, AgentRef(id=record.id))).diffstat
    if totals.files:
        output.note(f"It has changed your files: {describe.diffstat(totals)}.")
        output.note(
            f"To review that: subagent diff {record.id}; to take it back: subagent undo {record.id}"
        )


def print_landing(record: AgentRecord) -> None:
    landing = record.landing
    if landing and (record.has_landed or describe_merges.is_queued(record)):
        output.note(f"It is {describe_merges.landing(landing)}{'' if landing.url else '.'}")
    elif landing and landing.reason:
        output.note(f"It stayed out: {landing.reason}")
    elif not record.status.succeeded:  # a merge would refuse it
        output.note(f"To review it: subagent diff {record.id}")
    else:
        output.note(
            f"To review it: subagent diff {record.id}; to take it: subagent merge {record.id}"
        )


def print_notes(record: AgentRecord, notes_shown: tuple[str, ...]) -> None:
    for text in record.notes:
        if text not in notes_shown:
            output.note(f"Note: {text}".replace("\n", "\n  "))


def print_notices(record: AgentRecord, notes_shown: tuple[str, ...] = ()) -> None:
    print_notes(record, notes_shown)
    if record.status.ended and (tree := record.worktree) and tree.branch:
        output.note(f"Its work is on {tree.branch}: {describe.diffstat(tree.diffstat)}.")
        print_landing(record)
    if record.reason is Reason.APPROVAL:
        output.note("It waits for your approval. See: subagent approvals")
    if record.question:
        output.note(f"It asks: {record.question.text}")
        output.note(f"To answer: {answer_command(record.question, record.id)}")
    for check in (record.task_check, record.check):
        if check and check.passed is not None:
            output.note(describe.check(check))
    if record.error:
        output.note(f"Error: {record.error}")
    if record.partial and record.result:
        output.note("The result is partial: the agent did not finish.")
    if record.status.ended and not record.status.succeeded:
        output.note(f'To go on: subagent resume {record.id} "Continue."')
