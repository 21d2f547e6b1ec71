"""The merge queue, which takes agents' work into a branch once it has passed its check."""

from typing import Annotated, Literal

from msgspec import Meta

from subagent_protocol.params import Command, Environment, Folder, Label
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Params, Wire

How = Literal["fastForward", "merge", "squash", "alreadyMerged", "pullRequest"]


class MergeOptions(Params, kw_only=True):
    """`into` defaults to what is checked out where the agent was spawned.

    `check` replaces the agents' own checks and the project's, and work that stays out keeps it for
    the next merge. `force` takes the work of a run that did not succeed, and conflict markers.
    `approveAll` lets checks and hooks run where the sandbox does not work. `noVerify` skips the
    git hooks.
    """

    into: Label | None = None
    check: Command | None = None
    squash: bool = False
    message: Annotated[str, Meta(pattern=r"\S", max_length=100_000)] | None = None
    fix: bool = False
    force: bool = False
    push: bool = False
    pr: bool = False
    no_verify: bool = False
    approve_all: bool = False
    env: Environment | None = None


class Merge(MergeOptions, kw_only=True):
    id: Label
    cwd: Folder | None = None


class MergeAll(MergeOptions, kw_only=True):
    """Give `ids`, `group` or both. Of a group, agents that have no branch are passed over."""

    ids: Annotated[list[Label], Meta(max_length=10_000)] = []
    group: Label | None = None
    cwd: Folder | None = None


class Merged(Wire):
    """`checks` are the commands that passed. With none, nothing was checked."""

    into: str
    commit: str
    how: How
    notes: list[str] = []
    checks: list[str] = []
    pushed: bool = False
    url: str | None = None


class StayedOut(Wire):
    """`kind` is that of the error with which `agents.merge` would answer."""

    kind: str
    message: str
    files: list[str] = []
    output: str = ""


class MergeResult(Wire):
    """It has either `merged` or `stayedOut`."""

    id: str
    name: str | None
    merged: Merged | None = None
    stayed_out: StayedOut | None = None


class MergeReport(Wire):
    results: list[MergeResult]


class MergeCheck(Wire):
    """A command starts on the work of these agents together. With none, it is on `into` alone."""

    into: str
    ids: list[str]
    command: str


class MergeFix(Wire):
    """The agent is resumed to mend why its work stayed out, and then joins the queue again."""

    attempt: int
    stayed_out: StayedOut


def may_have_work(record: AgentRecord) -> bool:
    """Whether a merge of its group takes it."""
    worktree = record.worktree
    return bool(worktree and (worktree.branch or worktree.path or not record.status.ended))
