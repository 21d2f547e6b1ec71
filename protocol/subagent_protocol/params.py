"""The parameters of each method."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from subagent_protocol.attachments import Attachment
from subagent_protocol.records import Status
from subagent_protocol.wire import Count, Dollars, NonBlank, Params, Seconds, ThinkingLevel

MAX_ATTEMPTS = 20

Folder = Annotated[str, Meta(max_length=4096, description="An absolute path.")]
Label = Annotated[str, Meta(pattern=r"\S", max_length=200)]
Command = Annotated[str, Meta(pattern=r"\S", max_length=100_000)]
PageSize = Annotated[int, Meta(ge=1, le=1000)]
Environment = Annotated[
    dict[str, str],
    Meta(description="The caller's environment. Its secrets are never stored; see `passEnv`."),
]


class Initialize(Params):
    protocol_version: int | None = None


class CallersServer(Params, kw_only=True):
    """An MCP server, as in `mcp.json`, but no `${VAR}` is filled in. It is never stored."""

    name: str
    type: str = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}


class RunOptions(Params, kw_only=True):
    """A bridge that acts for a model sets `caller` to `model`, and can then widen nothing.

    A `prompt` of `/NAME arguments` stands for a saved prompt.
    With `merge`, its work joins the merge queue when the run succeeds. `fix` is that of the merge.
    `noCheck` runs it without the check of its type, the settings or its earlier runs.
    `taskCheck` must pass as well as `check`. It runs as the agent's own command, so a model may
    give it, and it has no say in a merge.
    With `unattended`, nothing in the run or its children waits for a person.
    With `stopOnDisconnect`, the run and its merge are stopped when this connection closes.
    `mcpServers` join the user's own, for this run and its children.
    """

    prompt: NonBlank
    attach: list[Attachment] = []
    model: Label | None = None
    thinking: ThinkingLevel | None = None
    max_turns: Count | None = None
    max_cost_usd: Dollars | None = None
    max_tokens: Count | None = None
    max_seconds: Seconds | None = None
    fallback_models: Annotated[list[Label], Meta(max_length=20)] | None = None
    check: Command | None = None
    no_check: bool = False
    task_check: Command | None = None
    check_attempts: Annotated[int, Meta(ge=1, le=100)] | None = None
    merge: bool | None = None
    fix: bool | None = None
    output_schema: dict[str, Any] | None = None
    network: bool | None = None
    approve_all: bool = False
    unattended: bool = False
    stop_on_disconnect: bool = False
    foreground: bool = False
    mcp_servers: Annotated[list[CallersServer], Meta(max_length=100)] = []
    caller: Literal["person", "model"] = "person"
    env: Environment | None = None


class Spawn(RunOptions, kw_only=True):
    """Give `cwd`, `sessionId` or both.

    `attempts` makes that many isolated agents in one group, which take `models` in turn. The
    answer is the record of the first. `noMcp` leaves out the MCP tools of its type.
    `engine` names one of the setting `engines`, or is `local`. On an engine it has a worktree.
    """

    cwd: Folder | None = None
    session_id: Label | None = None
    type: Label | None = None
    runner: Label | None = None
    engine: Label | None = None
    description: Annotated[str, Meta(max_length=1000)] | None = None
    name: Label | None = None
    inherit_context: bool | None = None
    no_mcp: bool = False
    background: bool | None = None
    isolation: Literal["worktree", "off"] | None = None
    base: Label | None = None
    include_uncommitted: bool = False
    after: Annotated[list[Label], Meta(max_length=10_000)] = []
    base_from: Label | None = None
    group: Label | None = None
    idempotency_key: Label | None = None
    attempts: Annotated[int, Meta(ge=1, le=MAX_ATTEMPTS)] | None = None
    models: Annotated[list[Label], Meta(max_length=MAX_ATTEMPTS)] | None = None


class AgentRef(Params, kw_only=True):
    """`id` is an id, a name, or a unique prefix of an id. `cwd` confines names to a project.

    A name means the newest agent that has it.
    """

    id: Label
    cwd: Folder | None = None


class Abort(AgentRef, kw_only=True):
    """`disconnecting` is for a caller that is being killed: the run ends as if it had gone."""

    disconnecting: bool = False


class Wait(AgentRef, kw_only=True):
    timeout_ms: Count | None = None


class Steer(AgentRef, kw_only=True):
    message: NonBlank


class Resume(RunOptions, kw_only=True):
    """What is left out stays as it was, except `foreground`, `approveAll`, `unattended`,
    `stopOnDisconnect` and `mcpServers`.
    """

    id: Label
    cwd: Folder | None = None


class Fork(RunOptions, kw_only=True):
    """`turn` is how many of its turns to keep; all that are finished by default."""

    id: Label
    cwd: Folder | None = None
    turn: Count | None = None
    name: Label | None = None
    description: Annotated[str, Meta(max_length=1000)] | None = None


class Answer(AgentRef, kw_only=True):
    answer: NonBlank


class Transcript(AgentRef, kw_only=True):
    """`cursor` is the number of messages to skip."""

    limit: PageSize = 200
    cursor: Count | None = None


class ListAgents(Params, kw_only=True):
    """`cwd` selects the project that holds that folder."""

    cwd: Folder | None = None
    session_id: Label | None = None
    group: Label | None = None
    status: Status | list[Status] | None = None
    type: Label | None = None
    limit: PageSize = 100
    cursor: Count | None = None


class InProject(Params):
    cwd: Folder | None = None


class TypeRef(Params):
    name: Label
    cwd: Folder | None = None


class SetSetting(Params):
    """With `cwd` the project's file is written, else the user's. A null value removes the key."""

    key: Label
    value: Any
    cwd: Folder | None = None


class Subscribe(Params, kw_only=True):
    """`after` replays from that seq, then goes live. Names in `events` may omit `subagents:`."""

    after: Count | None = None
    store_id: Label | None = None
    id: Label | None = None
    cwd: Folder | None = None
    session_id: Label | None = None
    events: list[Label] | None = None
    deltas: bool = False


class Unsubscribe(Params):
    subscription: int


class Shutdown(Params):
    """With `drain`, running agents finish first. Queued ones wait for the next start."""

    drain: bool = False


class OfferKeys(Params):
    """For runs that a restart has left without their key."""

    env: Environment


class Collect(Params):
    """`days` replaces `retentionDays` for this once."""

    days: Annotated[float, Meta(ge=0, le=36_500)] | None = None
    dry_run: bool = False


class Provider(Params):
    provider: Label


class SetKey(Provider):
    key: Annotated[str, Meta(pattern=r"\S", max_length=16_384)]
