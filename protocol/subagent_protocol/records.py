"""The record: everything a client may know about an agent, short of its transcript."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import UNSET, UnsetType

from subagent_protocol.wire import Timestamp, Value, Wire


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    STEERED = "steered"
    ABORTED = "aborted"
    STOPPED = "stopped"
    ERROR = "error"
    INTERRUPTED = "interrupted"

    @property
    def ended(self) -> bool:
        return self not in ACTIVE

    @property
    def succeeded(self) -> bool:
        return self in (Status.COMPLETED, Status.STEERED)


ACTIVE = frozenset({Status.QUEUED, Status.RUNNING, Status.WAITING})


class Reason(StrEnum):
    CAPACITY = "capacity"
    PAUSED = "paused"
    MEMORY = "memory"
    DESCRIPTORS = "descriptors"
    DEPENDENCY = "dependency"
    CHILDREN = "children"
    QUESTION = "question"
    APPROVAL = "approval"
    RATE_LIMIT = "rateLimit"
    ENGINE = "engine"
    TURN_LIMIT = "turnLimit"
    BUDGET = "budget"
    TIMEOUT = "timeout"
    LOOP = "loop"
    PROVIDER = "provider"
    RUNNER = "runner"
    WORKSPACE = "workspace"
    CHECK = "check"
    SCHEMA = "schema"
    HOOK = "hook"
    INTERNAL = "internal"
    STALE = "stale"
    NO_KEY = "noKey"
    CRASH_LOOP = "crashLoop"
    DISCONNECTED = "disconnected"


class Usage(Value, frozen=True):
    """Tokens; `input` leaves out cache reads and writes. A null `costUsd` is an unknown price.

    `estimated` is there, and true, if some of the cost is at a rate that was assumed.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost_usd: float | None = None
    estimated: bool | UnsetType = UNSET

    @property
    def total_tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            sum(costs) if costs else None,
            self.estimated or other.estimated,
        )


class Diffstat(Value, frozen=True):
    files: int = 0
    insertions: int = 0
    deletions: int = 0


class Worktree(Value, frozen=True):
    """`path` is null while there is no tree, and `branch` until there are changes.

    `base` is a commit. With an `error` the work could not be saved, and is still at `path`.
    """

    path: str | None
    branch: str | None
    base: str
    diffstat: Diffstat = Diffstat()
    error: str | None = None


class Overlap(Wire):
    """Another agent whose unmerged work touches the same files, and a few of those."""

    id: str
    name: str | None
    files: list[str]


class Landing(Wire):
    """How far an isolated agent's work has got. `reason` says why it last stayed out.

    It is `mendable` if a merge with `fix` could have the agent deal with that reason. Another try
    should repeat that merge's `into` and the options in `askedFor`, also after a resume.
    `commit` took it into the branch `into`, and `url` is its pull request. `overlaps` has at
    most ten, and is in the answers of `agents.get`, `wait`, `list` and `groups.compare` alone.
    """

    state: Literal["unmerged", "queued", "merged", "pushed", "conflict"]
    into: str | None = None
    commit: str | None = None
    reason: str | None = None
    url: str | None = None
    overlaps: list[Overlap] = []
    more_overlaps: bool = False
    mendable: bool = False
    asked_for: list[Literal["squash", "pr"]] | UnsetType = UNSET

    @property
    def has_landed(self) -> bool:
        return self.state in ("merged", "pushed")

    @property
    def is_open(self) -> bool:
        """Whether the work has yet to reach a branch of the person's."""
        return not self.has_landed or self.url is not None


class Attempt(Value, frozen=True):
    """One of several ways to do a task. `task` is the id of the first, whose `number` is 1."""

    task: str
    number: int


class Question(Wire):
    text: str
    deadline: Timestamp


class Retry(Value, frozen=True):
    """A wait for a provider that is limited, overloaded or out of reach, as `cause` says.

    It began at `since`. The next try is at `at`, or later if other agents are ahead in line.
    """

    at: Timestamp
    since: Timestamp
    cause: str


class Check(Wire, omit_defaults=False):
    """`passed` is null until the command has run. `output` is the end of its last run's."""

    command: str
    passed: bool | None = None
    attempts: int = 0
    output: str = ""


class RunnerInfo(Value, frozen=True):
    """The outside agent that does the work, and the features that it lacks."""

    name: str
    lacks: tuple[str, ...]


class Port(Value, frozen=True):
    """A TCP port that is listened on in a sandbox, and the one on the host that leads there."""

    sandbox: int
    host: int


class AgentRecord(Wire, kw_only=True):
    """Counters and usage add up over all runs. `partial` marks a `result` that is no answer.

    With `autoMerge`, its work joins the merge queue when a run succeeds. `engine` is where its
    commands run, if not on this machine, and `engineWait` is why it waits for that.
    """

    id: str
    name: str | None
    type: str
    description: str
    cwd: str
    project: str
    model: str
    status: Status
    reason: Reason | None
    result: str | None
    error: str | None
    turn_count: int
    tool_uses: int
    compaction_count: int
    usage: Usage
    created_at: Timestamp
    started_at: Timestamp | None
    completed_at: Timestamp | None
    run: int
    context_tokens: int = 0
    context_window: int | None = None
    partial: bool = False
    foreground: bool = False
    background: bool | None = None
    max_turns: int = 0
    notes: tuple[str, ...] = ()
    key_variable: str | None = None
    session_id: str | None = None
    worktree: Worktree | None = None
    landing: Landing | None = None
    auto_merge: bool = False
    parent_id: str | None = None
    tool_call_id: str | None = None
    group: str | None = None
    attempt: Attempt | None = None
    after: tuple[str, ...] = ()
    forked_from: str | None = None
    question: Question | None = None
    retry: Retry | None = None
    check: Check | None = None
    task_check: Check | None = None
    runner: RunnerInfo | None = None
    engine: str | None = None
    engine_wait: str | None = None
    ports: tuple[Port, ...] = ()
    output: Any = UNSET

    @property
    def has_landed(self) -> bool:
        return bool(self.landing and self.landing.has_landed)
