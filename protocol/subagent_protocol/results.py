"""The results of the methods that return something other than a record."""

from typing import Any, Literal

from subagent_protocol.events import QueueState
from subagent_protocol.messages import Message
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import Timestamp, Value, Wire


class Done(Wire):
    """An empty object."""


class Limits(Value, frozen=True):
    max_frame_bytes: int = 16 << 20
    max_batch_size: int = 1_000
    max_requests_in_flight: int = 10_000
    max_subscriptions: int = 1_000
    max_nesting: int = 64
    max_unread_bytes: int = 64 << 20
    max_connections: int = 4_096
    max_queued: int = 100_000


LIMITS = Limits()


class Hello(Wire):
    version: str
    protocol_version: int
    store_id: str
    limits: Limits


class DaemonStatus(Wire):
    """A measure that cannot be taken is left out. `loopLagMs` is the last minute's worst.

    `endingWithDaemon` has the active agents that `stopOnDisconnect` keeps from going on later.
    """

    version: str
    pid: int
    started_at: Timestamp
    socket: str
    config_dir: str
    state_dir: str
    queue: QueueState
    active_agents: int
    seq: int
    uptime_ms: int | None = None
    stored_agents: int | None = None
    connections: int | None = None
    subscriptions: int | None = None
    memory_bytes: int | None = None
    open_files: int | None = None
    loop_lag_ms: float | None = None
    store_bytes: int | None = None
    store_fault: str | None = None
    scratch_bytes: int | None = None
    checkpoint_bytes: int | None = None
    ending_with_daemon: list[str] = []


class AgentPage(Wire):
    """Newest first, as they stood at `seq`. `cursor` is null on the last page."""

    agents: list[AgentRecord]
    seq: int
    cursor: int | None


class TranscriptPage(Wire):
    """Oldest first, as they stood at `seq`. `cursor` is null on the last page."""

    messages: list[Message]
    seq: int
    cursor: int | None


class Subscribed(Wire):
    """`seq` is the latest event's when the subscription was made."""

    subscription: int
    seq: int
    store_id: str


class Collected(Wire):
    """What was removed, and how many agents were old enough but had to stay.

    `freedBytes` is how much the store shrank, and `note` says why it could not.
    """

    agents: int
    events: int
    kept_unread: int
    kept_unmerged: int
    freed_bytes: int = 0
    note: str | None = None


class SettingApplied(Wire):
    """`value` is the one in force. `level` says how to show `message`."""

    value: Any
    message: str
    level: Literal["info", "warning"]
    persisted: bool


class SavedKeys(Wire):
    """The providers that have a saved key, and the file that holds them. Never the keys."""

    providers: list[str]
    path: str
