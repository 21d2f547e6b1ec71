"""Merges in a few words, for people."""

from subagent_protocol.merges import Merged, StayedOut
from subagent_protocol.records import Landing

OUTPUT_LINES = 20

_HOW = {
    "fastForward": "Fast-forwarded {into} to {commit}.",
    "merge": "Merged into {into} as {commit}.",
    "squash": "Squashed into {into} as {commit}.",
    "alreadyMerged": "{into} already has this work.",
    "pullRequest": "Opened a pull request into {into}: {url}",
}


def merged(how: Merged) -> str:
    text = _HOW[how.how].format(into=how.into, commit=how.commit[:12], url=how.url)
    return f"{text} Pushed." if how.pushed and not how.url else text


def stayed_out(why: StayedOut) -> str:
    """The end of the output is indented, so that it cannot pass for another agent's line."""
    end = why.output.splitlines()[-OUTPUT_LINES:]
    return "\n    ".join([*why.message.splitlines(), *end])


def landing(state: Landing) -> str:
    if state.url:
        return f"{state.state}: {state.url}"
    if state.commit:
        return f"{state.state}: {state.commit[:12]} on {state.into}"
    return f"queued for {state.into}" if state.state == "queued" and state.into else state.state
