"""Records and events in a few words, for people."""

from typing import Any

from subagent_client.describe_rows import exact_cost
from subagent_client.printable import one_line, printable, printable_json
from subagent_protocol import events
from subagent_protocol.approvals import Approval, ApprovalAnswered, Grant
from subagent_protocol.groups import GroupState
from subagent_protocol.patches import APPLY_PATCH, patch_in, paths_in
from subagent_protocol.records import AgentRecord, Check, Diffstat, Port, Question, Usage
from subagent_protocol.wire import now

_HOW = {
    "network": "with the network",
    "unsandboxed": "outside the sandbox",
    "commit": "with the right to commit in the checkout",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(milliseconds: float) -> str:
    seconds = max(milliseconds, 0) / 1000
    for unit, length in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"


def size(number: int) -> str:
    return f"{number / (1 << 20):,.1f} MiB"


def status(record: AgentRecord) -> str:
    return f"{record.status} ({record.reason})" if record.reason else str(record.status)


def effort(counters: AgentRecord | events.TurnEnd) -> str:
    parts = [count(counters.turn_count, "turn"), count(counters.tool_uses, "tool use")]
    if isinstance(counters, AgentRecord) and counters.runner and counters.usage == Usage():
        return ", ".join([*parts, "spend unknown"])
    return ", ".join([*parts, _spend(counters.usage)])


def _spend(usage: Usage) -> str:
    tokens = count(usage.total_tokens, "token")
    return tokens if usage.cost_usd is None else f"{tokens}, {exact_cost(usage)}"


def context(counters: AgentRecord | events.TurnEnd) -> str:
    tokens, window = counters.context_tokens, counters.context_window
    return f"{tokens / window:.0%} of {window:,} tokens" if window else count(tokens, "token")


def outcome(record: AgentRecord) -> str:
    summary = f"{status(record)}: {effort(record)}"
    if record.started_at is None:
        return summary
    return f"{summary}, {duration((record.completed_at or now()) - record.started_at)}"


def tool_call(tool: str, arguments: dict[str, Any], limit: int = 200) -> str:
    subjects = [
        str(arguments[key]) for key in ("command", "pattern", "path", "url") if key in arguments
    ]
    if tool == APPLY_PATCH:
        subjects = [", ".join(paths_in(patch_in(arguments)))]
    detail = " in ".join(subjects) or (printable_json(arguments) if arguments else "")
    return one_line(f"{tool} {detail}", limit)


def diffstat(stat: Diffstat) -> str:
    return f"{count(stat.files, 'file')}, +{stat.insertions} -{stat.deletions}"


def approval(asked: Approval) -> str:
    """The command is never shortened: what is approved must be seen."""
    command = "".join(f"\n    {line}" for line in asked.command.split("\n"))
    why = f" Reason: {one_line(asked.why, 500)}" if asked.why.strip() else ""
    return f"asks to {_wish(asked)}.{why}{command}"


def _wish(asked: Approval) -> str:
    if asked.path:
        return f"read {_whole(asked.path)} and all below it, for this call"
    if asked.host:
        verb = "let this reach" if asked.permission == "host" else "fetch this from"
        return f"{verb} {_whole(asked.host)}"
    if asked.permission == "runner":
        return "do this, in its runner"
    if asked.permission == "rule":
        return "make this call, which needs your consent each time"
    return f"run this {_HOW[asked.permission]}"


def grant(granted: Grant) -> str:
    if granted.path:
        return f"reading {_whole(granted.path)} and all below it"
    if granted.host:
        return f"reaching {_whole(granted.host)}"
    if granted.permission == "runner":
        return "all that its runner asks"
    which = f"commands that start with `{_whole(granted.prefix)}`" if granted.prefix else None
    return f"{which or 'any command'} {_HOW[granted.permission]}"


def _whole(name: str) -> str:
    """On one line, so that it cannot pass for the words around it."""
    return printable(name.replace("\r", "\\r").replace("\n", "\\n"))


def approval_question(asked: Approval) -> str:
    if asked.permission in ("runner", "host", "path", "rule"):
        return "Allow it?"
    return "Fetch it?" if asked.host else "Run it?"


def approval_subject(asked: Approval) -> str:
    if asked.permission == "host":
        return f"reach {asked.host}"
    return f"read {asked.path}" if asked.path else asked.command


def approval_title(asked: Approval) -> str:
    if asked.permission in ("host", "path"):
        return one_line(approval_subject(asked))
    names_its_tool = asked.permission in ("runner", "rule")
    tool = "" if names_its_tool else "web_fetch" if asked.host else "bash"
    return f"{one_line(f'{tool} {asked.command}'.lstrip(), 200)} ({asked.permission})"


def verdict(answer: ApprovalAnswered) -> str:
    if answer.decision == "deny":
        return "Denied: no one answered in time." if answer.by == "deadline" else "Denied."
    if answer.decision == "once":
        return "Approved by a grant for the project." if answer.by == "grant" else "Approved."
    later = f"commands that start with `{_whole(answer.prefix)}`" if answer.prefix else "requests"
    return f"Approved, for this {answer.decision}'s later {later} too."


def check(state: Check) -> str:
    if state.passed is None:
        return f"Running the check: {one_line(state.command)}"
    if not state.attempts:  # its approval was denied
        return f"The check was not run: {one_line(state.command)}"
    verdict = "passed" if state.passed else "failed"
    return f"The check {verdict} on attempt {state.attempts}: {one_line(state.command)}"


def group(state: GroupState) -> str:
    parts = [f"{state.active} active, {state.succeeded} succeeded, {state.failed} failed"]
    parts += [f"limit {state.max_concurrent}"] * bool(state.max_concurrent)
    parts += [f"${state.cost_usd:.4f} of ${state.max_cost_usd:g}"] * bool(state.max_cost_usd)
    parts += [f"{state.tokens:,} of {state.max_tokens:,} tokens"] * bool(state.max_tokens)
    return f"{one_line(state.group)}: {'; '.join(parts)}"


def queue(state: events.QueueState) -> str:
    load = f"{state.running} running, {state.queued} queued, limit {state.limit}"
    if state.short_of:
        return f"short of {state.short_of}: {load}"
    why = " by the day's budget" if "dailyBudget" in state.paused_by else ""
    return f"paused{why}: {load}" if state.paused else load


def event(item: events.Event) -> str:
    match item.typed():
        case AgentRecord() as record:
            text = f"{status(record)}: {record.error or record.description}"
        case events.ToolStart() as start:
            text = tool_call(start.tool, start.arguments)
        case events.ToolEnd() as end:
            text = f"{end.tool}{' failed' if end.is_error else ''}: {end.preview}"
        case events.TurnEnd() as counters:
            text = effort(counters)
        case events.Said() as said:
            text = f"{said.origin}: {said.text}"
        case events.Delta() as delta:
            return f"{delta.kind}: {printable_json(delta.text)}"
        case events.Steered() as steered:
            text = steered.message
        case events.Retrying() as retry:
            text = f"attempt {retry.attempt}, again in {duration(retry.delay_ms)}: {retry.error}"
        case Approval() as asked:
            text = f"{asked.approval_id} {approval(asked)}"
        case ApprovalAnswered() as answer:
            text = verdict(answer)
        case events.Compacted() as done:
            text = f"{count(done.tokens_before, 'token')} of context ({done.reason})"
        case events.ModelChanged() as change:
            text = f"going on with {change.model}: {change.error}"
        case Question() as question:
            text = question.text
        case events.Notified() as notice:
            text = notice.message
        case Check() as checked:
            text = check(checked)
        case GroupState() as done:
            text = group(done)
        case events.QueueState() as state:
            text = queue(state)
        case _:
            text = printable_json(item.data)
    return one_line(text)


def port(forwarded: Port) -> str:
    return f"{forwarded.sandbox} at localhost:{forwarded.host}"
