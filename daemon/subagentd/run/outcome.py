"""How a run ends."""

from typing import NamedTuple

from subagent_protocol.records import Reason, Status


class Outcome(NamedTuple):
    status: Status
    reason: Reason | None = None
    error: str | None = None


STOPPED = Outcome(Status.STOPPED)
"""On request. A stop that no one asked for has an `error`, by which the inbox knows it."""
PARENT_ENDED = Outcome(Status.STOPPED, None, "Its parent ended first.")
CALLER_GONE = Outcome(Status.STOPPED, Reason.DISCONNECTED, "The command that started it has ended.")
DAEMON_GONE = CALLER_GONE._replace(error="The daemon ended, and with it its caller's connection.")


class CannotGoOn(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
