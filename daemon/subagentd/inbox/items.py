"""What each item says, and the command that deals with it. Pure."""

import shlex
from collections.abc import Mapping

from subagent_protocol.approvals import Approval
from subagent_protocol.inbox import InboxItem, Kind
from subagent_protocol.records import AgentRecord, Landing, Question, Reason, Status
from subagent_protocol.schedules import Schedule
from subagent_protocol.workflows import WorkflowRun
from subagentd.run.notes import for_parent, with_all
from subagentd.store.inbox import Entry
from subagentd.util.ellipsis import cut_to_fit

SUMMARY_CHARS = 300
# After these, the same task may well succeed.
_WORTH_RESUMING = (
    Reason.TURN_LIMIT,
    Reason.BUDGET,
    Reason.TIMEOUT,
    Reason.RATE_LIMIT,
    Reason.DISCONNECTED,
)


def of_approval(record: AgentRecord, approval: Approval, since: int) -> InboxItem:
    summary = _line(f"{approval.host or approval.path or approval.permission}: {approval.command}")
    item = _of_agent(record, "approval", since, summary, _command("approve", approval.approval_id))
    item.approval = approval
    return item


def of_question(record: AgentRecord, question: Question, since: int) -> InboxItem:
    """The command lacks the answer, so that to paste it sends nothing."""
    summary = " ".join(question.text.split())
    return _of_agent(record, "question", since, summary, _command("answer", record.id))


def awaits_key(record: AgentRecord) -> bool:
    return record.status is Status.WAITING and record.reason is Reason.NO_KEY


def of_lost_key(record: AgentRecord, since: int) -> InboxItem:
    """Only a provider's key can be saved. Any other secret must come from a shell that has it."""
    if record.key_variable and not record.runner:
        lost = record.key_variable
        command = _command("auth", "set", *_operand(record.model.partition("/")[0]))
    else:
        lost, command = "a secret of its caller's", _command("daemon", "start")
    return _of_agent(record, "key", since, _line(f"It needs {lost} for {record.model}."), command)


def of_ended(entry: Entry, record: AgentRecord) -> InboxItem:
    if entry.kind == "unread":
        landed = f"Its work was {record.landing.state}. " if record.landing else ""
        summary, command = landed + (record.result or ""), _command("show", record.id)
    elif entry.kind == "failed" and not record.status.succeeded:
        summary, command = f"{record.status}: {record.error or record.reason}", _go_on(record)
    else:
        summary, command = _open_work(record), _take_work(record)
    return _of_agent(record, entry.kind, entry.since, _line(summary), command)


def of_workflow(entry: Entry, run: WorkflowRun, notes: Mapping[str, list[str]]) -> InboxItem:
    """`notes` are those of its agents."""
    failures = " ".join(f"Step {step.name}: {step.error}" for step in run.steps if step.error)
    summary = failures or ", ".join(f"{step.name} {step.status}" for step in run.steps)
    if entry.kind == "failed":
        command = _command("workflow", "retry", *_operand(run.id))
    else:
        command = _command("wait", f"--group={run.id}")
    item = _of_entry(entry, run.workflow, "", summary, command)
    for agent, own in notes.items():
        item.notes = with_all(item.notes, for_parent(tuple(own), agent, ()))
    return item


def of_schedule(entry: Entry, schedule: Schedule) -> InboxItem:
    summary = f"It could not start. {schedule.last_error}"
    command = _command("schedule", "pause", schedule.id)
    return _of_entry(entry, schedule.name, schedule.description, summary, command)


def _open_work(record: AgentRecord) -> str:
    if not record.status.succeeded:
        return f"It ended as {record.status}, with unfinished work on its branch."
    if record.landing and record.landing.reason:
        return f"Its work stayed out. {record.landing.reason}"
    assert record.worktree
    stat = record.worktree.diffstat
    if record.landing and not stat.files:
        return "It takes back work that has landed, once you merge it."
    size = f"{stat.files} file{'s' * (stat.files != 1)}, +{stat.insertions} -{stat.deletions}."
    return f"{size} {record.result or ''}"


def _take_work(record: AgentRecord) -> str:
    landing = record.landing
    if not record.status.succeeded:
        return _resume(record) or _command("diff", record.id)
    if landing and landing.state in ("unmerged", "conflict") and _was_tried(landing):
        into = [f"--into={landing.into}"] if landing.into else []
        if landing.state == "conflict" and not landing.mendable:
            return _command("diff", record.id)
        how = (f"--{name}" for name in landing.asked_for or ())
        return _command("merge", *["--fix"] * landing.mendable, *into, *how, record.id)
    if record.attempt and record.group:  # only one of them should land
        compare = _command("compare", *_operand(record.group))
        return f"(cd {shlex.quote(record.project)} && {compare})"
    return _command("merge", record.id)


def _was_tried(landing: Landing) -> bool:
    """A resume clears the reason, but not where and how the work was to land."""
    return bool(landing.reason or landing.into or landing.asked_for)


def _go_on(record: AgentRecord) -> str:
    may_succeed = record.status is Status.INTERRUPTED or record.reason in _WORTH_RESUMING
    return (may_succeed and _resume(record)) or _command("show", record.id)


def _resume(record: AgentRecord) -> str | None:
    if record.runner and "resume" in record.runner.lacks:
        return None
    return _command("resume", "-b", record.id, "Go on.")


def _of_agent(record: AgentRecord, kind: Kind, since: int, summary: str, command: str) -> InboxItem:
    return InboxItem(
        kind=kind,
        subject="agent",
        id=record.id,
        name=record.name,
        description=record.description,
        project=record.project,
        since=since,
        summary=summary,
        command=command,
        notes=record.notes,
    )


def _of_entry(
    entry: Entry, name: str | None, description: str, summary: str, command: str
) -> InboxItem:
    return InboxItem(
        kind=entry.kind,
        subject=entry.subject,
        id=entry.id,
        name=name,
        description=description,
        project=entry.project,
        since=entry.since,
        summary=_line(summary),
        command=command,
    )


def _command(*words: str) -> str:
    return shlex.join(["subagent", *words])


def _operand(word: str) -> list[str]:
    return ["--", word] if word.startswith("-") else [word]


def _line(text: str) -> str:
    line = " ".join(text[: SUMMARY_CHARS * 4].split())
    return cut_to_fit(line, SUMMARY_CHARS)
