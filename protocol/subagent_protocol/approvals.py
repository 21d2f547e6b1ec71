"""Approvals: a person's consent to what an agent's policy does not allow."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from subagent_protocol.params import Folder, Label
from subagent_protocol.wire import Params, Timestamp, Wire

Permission = Literal["network", "unsandboxed", "commit"]
Asked = Literal[Permission, "runner", "host", "path", "rule"]
"""What a shell command can need, or a call that an outside agent, a rule or a hook asks about."""
Decision = Literal["once", "agent", "project", "deny"]


class Grant(Struct, frozen=True, omit_defaults=True):
    """Consent to later requests: for one host, below one path, with one prefix, or else all."""

    permission: Asked
    host: str | None = None
    path: str | None = None
    prefix: str | None = None


class Approval(Wire):
    """`command` is whole. `why` is the model's own claim, or the daemon's.

    `host` asks for one host, and `path` to read at and below one path. `network` with a `host` is
    for that host alone, and its `command` is an address to fetch. `prefix` is one to offer.
    `rule` is for one call of any tool, which a rule or a hook wants a person to see each time.
    """

    approval_id: str
    agent_id: str
    permission: Asked
    command: str
    why: str
    deadline: Timestamp
    host: str | None = None
    path: str | None = None
    prefix: str | None = None

    @property
    def takes_grant(self) -> bool:
        return self.permission != "rule"

    @property
    def takes_prefix(self) -> bool:
        return self.permission in ("network", "unsandboxed") and not self.host

    @property
    def is_broad(self) -> bool:
        """Whether a grant without a prefix would cover any command or action."""
        return self.takes_prefix or self.permission == "runner"


class ApprovalAnswered(Wire):
    """`by` is `grant` if the answer to another request has come to cover this one."""

    approval_id: str
    decision: Decision
    by: Literal["client", "deadline", "end", "grant"]
    message: str | None = None
    prefix: str | None = None


class ListApprovals(Params):
    """With `id`, that agent's and those of the agents below it."""

    id: Label | None = None
    cwd: Folder | None = None


class ApprovalList(Wire):
    approvals: list[Approval]


class Respond(Params):
    """`agent` and `project` grant this permission from now on. A denial may give a `message`.

    A `prefix` narrows a `network` or `unsandboxed` grant, and `project` needs one for those.
    """

    approval_id: Label
    decision: Decision
    message: Annotated[str, Meta(max_length=10_000)] | None = None
    prefix: Annotated[str, Meta(max_length=1000)] | None = None
