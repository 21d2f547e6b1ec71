"""What one agent may do, as decided at its spawn, and how it asks for more."""

from typing import NamedTuple, Protocol

from msgspec import UNSET, UnsetType

from subagent_protocol.approvals import Asked
from subagent_protocol.notes import DENIED
from subagent_protocol.wire import Value
from subagentd.config.rules.definitions import Rule
from subagentd.config.settings.resource_limits import ResourceLimits


class Access(Value, frozen=True, kw_only=True):
    can_write: bool
    network: bool = False
    sandboxed: bool = True
    readable: tuple[str, ...] = ()
    """Its skills and memory, which stay reachable even inside a hidden folder."""
    writable: tuple[str, ...] = ()
    """Folders outside the workspace, such as its memory. They may not exist yet."""
    state: tuple[str, ...] = ()
    """An outside agent's own files: writable for any type, and not hidden."""
    allowed_hosts: tuple[str, ...] | UnsetType = UNSET
    local_ports: tuple[int, ...] | UnsetType = UNSET
    """Like `allowed_hosts`, it is unset if there are none."""
    limits: ResourceLimits | UnsetType = UNSET
    """Unset for the defaults."""
    hidden: tuple[str, ...] | UnsetType = UNSET
    """For an MCP server that must not see what agents write."""
    copies: tuple[tuple[str, str], ...] | UnsetType = UNSET
    """Set for an outside agent: paths in `state`, each with a copy that takes its writes."""
    readable_paths: tuple[str, ...] | UnsetType = UNSET
    """The setting of that name."""
    rules: tuple[Rule, ...] | UnsetType = UNSET
    """Those in force, with its type's and its parent's. Unset if there are none."""


class Denied(Exception):
    """The message is for the model."""

    def __init__(self, *message: str, is_noted: bool = False) -> None:
        super().__init__(*message)
        self.is_noted = is_noted
        """Whether the person has been told."""


class PrivatePath(Denied):
    """A path that a person can let the agent read."""

    def __init__(self, path: str, hidden: tuple[str, ...]) -> None:
        super().__init__(
            f"{path} is hidden: of a home, agents see only their workspace and toolchains. "
            "To ask the user to let you read it, repeat the call with why."
        )
        self.path = path
        self.hidden = hidden
        """It, the links that lead to it, or both."""


class Grants(NamedTuple):
    hosts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()


class Approver(Protocol):
    async def approve(self, permission: Asked, command: str, why: str) -> None:
        """Return once a person has consented, or raise Denied. It may take many minutes."""

    async def approve_host(self, host: str, command: str, why: str) -> None:
        """The same, for one command to reach one host. It returns at once if that is granted."""

    async def approve_path(self, path: str, command: str, why: str) -> None:
        """The same, for one call to read at and below one real path."""

    async def approve_rule(self, rule_or_reason: str, call: str) -> None:
        """The same, for one call that a rule or a hook asks about. No grant or --yes covers it.

        The person sees both as they are: a sentence on what asks, and the call with its tool.
        """

    def note(self, text: str, once: str) -> None:
        """Tell the person, unless a note that starts with `once` was told already."""

    def grants(self) -> Grants:
        """What it may use without asking, beyond its Access. It can change at any time."""

    async def approve_fetch(self, url: str, host: str, *, is_private: bool) -> None:
        """The same, for reaching one host."""


def note_denial(approver: Approver, why: str, call: str) -> None:
    """Of words for the model, the first sentence says why and the others advise it."""
    approver.note(f"{DENIED}{why.partition('. ')[0].rstrip('.')}. The call: {call}", "")
