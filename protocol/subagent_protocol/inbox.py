"""The inbox: all that needs a person."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from subagent_protocol.approvals import Approval
from subagent_protocol.params import Folder, Label
from subagent_protocol.wire import Count, Params, Timestamp, Wire

Kind = Literal["approval", "question", "key", "conflict", "failed", "unmerged", "unread"]
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The most urgent first."""
Subject = Literal["agent", "workflow", "schedule"]


class InboxItem(Wire, kw_only=True):
    """`id` is that of an agent, a workflow's run or a schedule, as `subject` says.

    `summary` is one line, and may hold a model's words. `command` deals with the item, and is
    quoted for a shell. `notes` are the agent's, or those of a workflow's agents.
    """

    kind: Kind
    subject: Subject
    id: str
    name: str | None
    description: str
    project: str
    since: Timestamp
    summary: str
    command: str
    notes: tuple[str, ...] = ()
    approval: Approval | None = None


class ListInbox(Params, kw_only=True):
    """`cwd` selects the project that holds that folder. A `limit` of 0 is all."""

    cwd: Folder | None = None
    limit: Count = 100


class Inbox(Wire):
    """The most urgent kind first, and the newest first in each.

    `total` counts those past the limit too, and `elsewhere` those of other projects.
    """

    items: list[InboxItem]
    total: int
    elsewhere: int


class Dismiss(Params, kw_only=True):
    """Give `ids`, which may be names, or `all`. `cwd` confines names and `all` to a project.

    Approvals, questions and waits for a key stay until they are answered.
    """

    ids: Annotated[list[Label], Meta(max_length=10_000)] = []
    all: bool = False
    cwd: Folder | None = None


class Dismissed(Wire):
    ids: list[str]
