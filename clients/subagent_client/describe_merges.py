"""Merges in a few words, for people."""

from subagent_protocol.merges import Merged, StayedOut
from subagent_protocol.records import AgentRecord, Landing

OUTPUT_LINES = 20

_HOW = {
    "fastForward": "Fast-forwarded {into} to {commit}.",
    "merge": "Merged into {into} as {commit}.",
    "squash": "Squashed into {into} as {commit}.",
    "alreadyMerged": "{into} already has this work.",
    "pullRequest": "Its pull request into {into}: {url}",
}


def merged(how: Merged) -> str:
    text = _HOW[how.how].format(into=how.into, commit=how.commit[:12], url=how.url)
    return f"{text} Pushed." if how.pushed and not how.url else text


def stayed_out(why: StayedOut) -> str:
    return with_output(why.message, why.output)


def with_output(text: str, output: str) -> str:
    """All but the first line is indented, so that none can pass for a line about another agent."""
    end = output.rstrip().split("\n")[-OUTPUT_LINES:] if output else []
    return "\n    ".join([*text.split("\n"), *end])


def landing(state: Landing) -> str:
    if state.url:
        return f"{state.state} for review at {state.url}"
    if state.commit:
        return f"{state.state} as {state.commit[:12]} on {state.into}"
    if state.state == "queued":
        return f"queued to merge into {state.into}" if state.into else "queued to merge"
    return "in conflict" if state.state == "conflict" else state.state


def overlaps(state: Landing) -> str | None:
    others = [f"{other.name or other.id} ({', '.join(other.files)})" for other in state.overlaps]
    return "; ".join(others + ["and more"] * state.more_overlaps) or None


def is_queued(record: AgentRecord) -> bool:
    return bool(record.landing and record.landing.state == "queued")
