"""Events: the `params` of each `event` notification, and the `data` that each name carries."""

from typing import Any, Literal

import msgspec

from subagent_protocol.agent_types import TypesChanged
from subagent_protocol.approvals import Approval, ApprovalAnswered
from subagent_protocol.groups import GroupState
from subagent_protocol.merges import MergeCheck, Merged, MergeFix, StayedOut
from subagent_protocol.messages import Origin
from subagent_protocol.records import AgentRecord, Check, Landing, Question, Usage
from subagent_protocol.schedules import Schedule
from subagent_protocol.settings import Diagnostic, Settings
from subagent_protocol.wire import Timestamp, Wire
from subagent_protocol.workflows import StepChanged, WorkflowRun
from subagent_protocol.worktrees import Removed

DeltaKind = Literal["text", "thinking"]
CompactionReason = Literal["threshold", "overflow", "requested"]
Pauser = Literal["user", "dailyBudget", "shutdown"]
Resource = Literal["memory", "descriptors"]


class Steered(Wire):
    """A steering message was accepted. A `message` event follows when it joins the transcript."""

    message: str


class Said(Wire):
    """Text joined the transcript: the model's whole text for a turn, or a message to the model."""

    origin: Origin | Literal["model"]
    text: str


class Delta(Wire):
    """Part of the answer under way. `offset` counts the characters of this kind before it.

    An offset of 0 starts the text anew: a new turn, a retry, or the text so far for a late joiner.
    """

    kind: DeltaKind
    offset: int
    text: str


class ToolStart(Wire):
    """Long strings in `arguments` are shortened; the transcript has them whole."""

    tool_call_id: str
    tool: str
    arguments: dict[str, Any]


class ToolEnd(Wire):
    """`preview` is the start of the output; the transcript has all of it."""

    tool_call_id: str
    tool: str
    is_error: bool
    preview: str


class TurnEnd(Wire):
    """The record's counters after a model request and its tool calls."""

    turn_count: int
    tool_uses: int
    usage: Usage
    context_tokens: int
    context_window: int | None


class Compacted(Wire):
    reason: CompactionReason
    tokens_before: int
    compaction_count: int


class ModelChanged(Wire):
    """`previous` failed with `error`, and the same conversation goes on with `model`."""

    previous: str
    model: str
    error: str


class Retrying(Wire):
    """A model request failed, and will be made again after `delayMs`.

    With `waits`, the run is about to be `waiting`, and its record will have the time of the try.
    """

    attempt: int
    delay_ms: int
    error: str
    waits: bool = False


class Answered(Wire):
    """`answer` is null if the deadline or the run's end came first."""

    answer: str | None
    by: Literal["client", "steering", "deadline", "end"]


class Notified(Wire):
    message: str


class QueueState(Wire):
    """`shortOf` is there while queued agents wait for that resource to come free."""

    paused: bool
    limit: int
    running: int
    queued: int
    paused_by: list[Pauser] = []
    short_of: Resource | None = None


class SettingsLoaded(Wire):
    """`cwd` is the project whose file was read, or null for the user's."""

    settings: Settings
    diagnostics: list[Diagnostic]
    cwd: str | None


class SettingsChanged(Wire):
    settings: Settings
    changed: list[str]
    persisted: bool
    cwd: str | None


CREATED = "subagents:created"
STARTED = "subagents:started"
RESUMED = "subagents:resumed"
UPDATED = "subagents:updated"
COMPLETED = "subagents:completed"
FAILED = "subagents:failed"
STEERED = "subagents:steered"
MESSAGE = "subagents:message"
DELTA = "subagents:delta"
TOOL_START = "subagents:tool_start"
TOOL_END = "subagents:tool_end"
TURN_END = "subagents:turn_end"
COMPACTED = "subagents:compacted"
MODEL_CHANGED = "subagents:model_changed"
RETRYING = "subagents:retrying"
APPROVAL_REQUESTED = "subagents:approval_requested"
APPROVAL_ANSWERED = "subagents:approval_answered"
QUESTION_ASKED = "subagents:question_asked"
QUESTION_ANSWERED = "subagents:question_answered"
NOTIFIED = "subagents:notified"
CHECK_STARTED = "subagents:check_started"
CHECKED = "subagents:checked"
MERGE_QUEUED = "subagents:merge_queued"
MERGE_CHECK = "subagents:merge_check"
MERGE_FIX = "subagents:merge_fix"
MERGED = "subagents:merged"
MERGE_FAILED = "subagents:merge_failed"
GROUP_DONE = "subagents:group_done"
SCHEDULE_DUE = "subagents:schedule_due"
WORKFLOW_STARTED = "subagents:workflow_started"
WORKFLOW_STEP = "subagents:workflow_step"
WORKFLOW_DONE = "subagents:workflow_done"
REMOVED = "subagents:removed"
QUEUE_CHANGED = "subagents:queue_changed"
SETTINGS_LOADED = "subagents:settings_loaded"
SETTINGS_CHANGED = "subagents:settings_changed"
TYPES_CHANGED = "subagents:types_changed"

FINAL = frozenset({COMPLETED, FAILED})

DATA_TYPES: dict[str, type[Wire]] = {
    CREATED: AgentRecord,
    STARTED: AgentRecord,
    RESUMED: AgentRecord,
    UPDATED: AgentRecord,
    COMPLETED: AgentRecord,
    FAILED: AgentRecord,
    STEERED: Steered,
    MESSAGE: Said,
    DELTA: Delta,
    TOOL_START: ToolStart,
    TOOL_END: ToolEnd,
    TURN_END: TurnEnd,
    COMPACTED: Compacted,
    MODEL_CHANGED: ModelChanged,
    RETRYING: Retrying,
    APPROVAL_REQUESTED: Approval,
    APPROVAL_ANSWERED: ApprovalAnswered,
    QUESTION_ASKED: Question,
    QUESTION_ANSWERED: Answered,
    NOTIFIED: Notified,
    CHECK_STARTED: Check,
    CHECKED: Check,
    MERGE_QUEUED: Landing,
    MERGE_CHECK: MergeCheck,
    MERGE_FIX: MergeFix,
    MERGED: Merged,
    MERGE_FAILED: StayedOut,
    GROUP_DONE: GroupState,
    SCHEDULE_DUE: Schedule,
    WORKFLOW_STARTED: WorkflowRun,
    WORKFLOW_STEP: StepChanged,
    WORKFLOW_DONE: WorkflowRun,
    REMOVED: Removed,
    QUEUE_CHANGED: QueueState,
    SETTINGS_LOADED: SettingsLoaded,
    SETTINGS_CHANGED: SettingsChanged,
    TYPES_CHANGED: TypesChanged,
}


class Event(Wire, kw_only=True):
    """`id` is the agent's, or null for an event about the daemon. A delta has no `seq`."""

    subscription: int = 0
    seq: int | None = None
    time: Timestamp
    event: str
    id: str | None
    data: Any

    def typed(self) -> Any:
        """`data` as its Struct, or as it came if this release does not know the event."""
        return msgspec.convert(self.data, DATA_TYPES.get(self.event, Any))
