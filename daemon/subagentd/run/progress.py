"""What is stored with a record so that its run can be picked up again.

The JSON names are part of the store's format. `field(name=...)` keeps one that differs.
"""

from msgspec import UNSET, UnsetType, field
from msgspec.structs import replace

from subagent_protocol.approvals import Approval, ApprovalAnswered, Asked, Grant, Permission
from subagent_protocol.wire import Timestamp, Value, Wire
from subagentd.admission.budget import Spent
from subagentd.run.outcome import Outcome

MAX_SEEN_FILES = 500
MAX_OMISSIONS = 100


class RunnerSession(Value, frozen=True):
    """How far an outside agent has got with the transcript."""

    id: str | None = field(default=None, name="session")
    can_reopen: bool = False
    messages_sent: int = field(default=0, name="told")
    answering: bool = False
    cost: float | UnsetType = UNSET
    """The total that it last reported. It is set once it has reported any usage."""
    can_steer: bool | UnsetType = UNSET
    has_models: bool | UnsetType = UNSET


class OpenCommand(Value, frozen=True):
    """A command or background job that may be changing files, which no checkpoint has yet."""

    began_ns: int
    text: str


class SeenFile(Value, frozen=True, array_like=True):
    """The version of a file that the model knows, and from which position on."""

    version: str
    since: int


class Omission(Value, frozen=True, array_like=True):
    """What is left out of requests from the time when the transcript had `since` messages."""

    since: int = 0
    results_before: int = 0
    thinking_before: int = 0
    changed_from: int | None = None
    """The first result that this one cleared."""


class Repeats(Value, frozen=True, omit_defaults=True):
    """What tells a loop from work. The keys are checksums, with the newest last."""

    seen: tuple[int, ...] = ()
    """Recent turns: their calls with the results."""
    counts: dict[int, int] = {}
    """How often each of them has come since the last one that was new."""
    changes: tuple[int, ...] = ()
    """Recent calls that may have changed something."""
    failures: dict[int, int] = {}
    """In how many turns each call has failed since the last new change."""
    text_calls: int = 0
    """Replies that had a call written as text, since the last real call or answer."""


class BusyModel(Value, frozen=True):
    name: str
    window: int | None


class Progress(Wire, kw_only=True):
    """Positions are those of messages in the transcript."""

    message_count: int = 0
    prompts: list[int] = []
    """The first run's prompt and the latest one's, which no compaction drops."""
    context_from: int = 0
    omissions: tuple[Omission, ...] | UnsetType = UNSET
    """The last is in force. The others are for forks from earlier turns."""
    compaction_requested: bool = False
    granted: list[Permission] = []
    other_grants: tuple[tuple[Asked, str | None], ...] = field(default=(), name="alsoGranted")
    """Grants other than the shell's, with their hosts or paths."""
    prefix_grants: tuple[Grant, ...] = ()
    has_inputs: bool = False
    """Whether the results of the agents that it waited for are in its transcript."""
    runner_session: RunnerSession = field(default=RunnerSession(), name="handover")
    seen_files: dict[str, SeenFile] = {}
    """By a hash of the path, with the most recently used last."""
    saved_content: str | None = None
    """The git tree on its branch, when the record's `landing` was last worked out."""
    refs_stamp: str | None = None
    """That of the repository's refs then."""
    messages: tuple[str, ...] = field(default=(), name="commitMessages")
    """Of the runs whose work has not landed: the first one's commit message, and later subjects."""
    merge_check: str | UnsetType = UNSET
    """The `check` option of a merge that left its work out. It holds until the work lands."""

    order: int = 0
    """Its place in the queue."""
    crash_count: int = field(default=0, name="lives")
    """How many daemons in a row have begun to run it and not stopped in good order."""
    outcome: Outcome | None = None
    """Decided, though the tidying up may not be done."""
    turns: int = 0
    repeats: Repeats | UnsetType = UNSET
    spent: Spent = field(default_factory=Spent)
    steering: list[str] = []
    started_calls: list[str] = []
    open_command: OpenCommand | None = None
    approval: Approval | None = None
    approval_answer: ApprovalAnswered | None = None
    approve_all: bool = False
    question_answer: str | None = field(default=None, name="answer")
    """Kept until it is a tool result."""
    unchecked_outcome: Outcome | None = field(default=None, name="answered")
    """The runner is done, and its answer is being checked."""
    schema_mismatches: int = field(default=0, name="misfits")
    child_branches: dict[str, str] | UnsetType = UNSET
    """By agent, the branches that were started from its tree, and that its work may not hold."""
    start_hooks_ran: bool | UnsetType = UNSET
    stop_hook_objections: int | UnsetType = UNSET
    retrying_since: Timestamp | UnsetType = UNSET
    """When it began to wait for a provider, which has not answered it since."""
    paused_until: Timestamp | UnsetType = UNSET
    """When that provider may be asked again. The record's `retry` adds a guess at the line."""
    busy_model: BusyModel | UnsetType = UNSET
    """The model that it prefers, until some model has answered."""
    waited_ms: int | UnsetType = UNSET
    """All its earlier waits for providers."""
    children: list[str] = []
    """Those whose runs are under way."""
    descendants: int = 0
    child_reports: dict[str, str] = field(default_factory=dict, name="mail")
    """Not read yet. A report's key is its child's id, and a notice's is random."""

    @property
    def grants(self) -> list[Grant]:
        others = [
            Grant(kind, path=target) if kind == "path" else Grant(kind, host=target)
            for kind, target in self.other_grants
        ]
        return [*map(Grant, self.granted), *others, *self.prefix_grants]

    @property
    def omission(self) -> Omission:
        return self.omissions[-1] if self.omissions else Omission()

    def for_next_run(self) -> "Progress":
        return Progress(
            message_count=self.message_count,
            prompts=self.prompts,
            context_from=self.context_from,
            omissions=self.omissions,
            compaction_requested=self.compaction_requested,
            granted=self.granted,
            other_grants=self.other_grants,
            prefix_grants=self.prefix_grants,
            has_inputs=self.has_inputs,
            runner_session=replace(self.runner_session, answering=False),
            seen_files=dict(self.seen_files),
            saved_content=self.saved_content,
            refs_stamp=self.refs_stamp,
            messages=self.messages,
            merge_check=self.merge_check,
        )
