"""The client: calls on one shared connection, and subscriptions."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack

from msgspec.structs import asdict, replace

from subagent_client.channel import Channel
from subagent_client.connection import decode
from subagent_client.connector import Backoff, Connector
from subagent_client.errors import ConnectionLost, DaemonUnavailable, NotRunning, OutcomeUnknown
from subagent_client.subscription import Subscription
from subagent_client.transport import REMOTE, LocalSocket, Start, Transport, remote_folder
from subagent_protocol import methods, params
from subagent_protocol.attachments import Attachment
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.execution import PROGRESS, Exec, ExecProgress
from subagent_protocol.groups import CompareGroup, Comparison, GroupState, WaitForGroup
from subagent_protocol.inbox import Inbox, ListInbox
from subagent_protocol.merges import Merge, MergeAll, Merged, MergeResult
from subagent_protocol.messages import Message
from subagent_protocol.methods import Method, P, R
from subagent_protocol.records import AgentRecord, Status
from subagent_protocol.schedules import AddSchedule, Schedule, When
from subagent_protocol.wire import ThinkingLevel
from subagent_protocol.workflows import RunWorkflow

PAGE_SIZE = 1000
SHUT_DOWN = "This client has shut the daemon down."

# Making one of these twice does no harm. A spawn is among them by its idempotency key.
REPEATABLE = frozenset(
    {
        methods.APPROVALS_LIST,
        methods.AUTH_LIST,
        methods.AUTH_OFFER,
        methods.CHANGES,
        methods.COMMENT_LIST,
        methods.DAEMON_STATUS,
        methods.DIFF,
        methods.DISCOVER,
        methods.DOCTOR,
        methods.GET,
        methods.GROUP_COMPARE,
        methods.GROUP_LIST,
        methods.GROUP_SET,
        methods.GROUP_WAIT,
        methods.INBOX_LIST,
        methods.INITIALIZE,
        methods.LIST,
        methods.MASKED_DIFF,
        methods.MERGE_WAIT,
        methods.OPEN,
        methods.MODELS_LIST,
        methods.PROMPTS_LIST,
        methods.REPORT,
        methods.RULES_LIST,
        methods.SCHEDULE_LIST,
        methods.SETTINGS_GET,
        methods.SPAWN,
        methods.TRANSCRIPT,
        methods.TRUST_GET,
        methods.TYPES_GET,
        methods.TYPES_LIST,
        methods.USAGE,
        methods.WAIT,
        methods.WORKFLOW_CHECK,
        methods.WORKFLOW_GET,
        methods.WORKFLOW_LIST,
        methods.WORKFLOW_RUN,
        methods.WORKFLOW_RUNS,
        methods.WORKFLOW_STOP,
    }
)


class RunOptions(TypedDict, total=False):
    attach: list[Attachment]
    model: str | None
    thinking: ThinkingLevel | None
    max_turns: int | None
    max_cost_usd: float | None
    max_tokens: int | None
    max_seconds: int | None
    fallback_models: list[str] | None
    check: str | None
    no_check: bool
    task_check: str | None
    check_attempts: int | None
    merge: bool | None
    fix: bool | None
    output_schema: dict[str, Any] | None
    network: bool | None
    approve_all: bool
    unattended: bool
    stop_on_disconnect: bool
    foreground: bool
    mcp_servers: list[params.CallersServer]


class SpawnOptions(RunOptions, total=False):
    type: str | None
    runner: str | None
    engine: str | None
    name: str | None
    description: str | None
    isolation: Literal["worktree", "off"] | None
    base: str | None
    include_uncommitted: bool
    after: list[str]
    base_from: str | None
    group: str | None
    idempotency_key: str | None
    attempts: int | None
    models: list[str] | None


class ForkOptions(RunOptions, total=False):
    turn: int | None
    name: str | None
    description: str | None


class MergeOptions(TypedDict, total=False):
    into: str | None
    check: str | None
    squash: bool
    message: str | None
    fix: bool
    force: bool
    push: bool
    pr: bool
    no_verify: bool
    approve_all: bool


class Client:
    """An async context manager. Calls may run concurrently, and any of them may be cancelled.

    `env` says where the daemon is and goes with each spawn and resume. `cwd` is where agents work,
    and says which project's names count. Both default to those of the process at the time of use.
    `notify` is given a line for people after a reconnection, and for a daemon of another version.
    """

    def __init__(
        self,
        *,
        start: Start = "unless-stopped",
        env: Mapping[str, str] = os.environ,
        cwd: str | os.PathLike[str] = ".",
        transport: Transport | None = None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.notify = notify
        self._remote = bool(env.get(REMOTE))
        self._connector = Connector(
            transport or _transport_for(env, start),
            {} if self._remote else env,
            lambda line: self.notify(line),
        )
        self._cwd = remote_folder(env) or cwd
        self._reconnecting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._connector.closed_because = None
        self._channel = Channel(await self._connector.connect())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._connector.closed_because = "The client was closed."
        await self._channel.close()

    async def _connected(self) -> Channel:
        self._connector.require_open()
        async with self._reconnecting:
            if (connection := self._channel.connection).closed:
                self._channel = Channel(await self._connector.connect(connection))
        return self._channel

    async def call(self, method: Method[P, R], params: P) -> R:
        """Cancelling gives up the reply. It does not undo the request."""
        if method in REPEATABLE:
            return await self._repeat(method, _with_idempotency_key(params))
        channel = await self._connected()
        try:
            return await channel.call(method, params)
        except ConnectionLost as error:
            raise _unknown(method.name, error) from error

    async def _repeat(self, method: Method[P, R], request: P) -> R:
        began, backoff = time.monotonic(), Backoff()
        channel = await self._connected()
        while True:
            backoff.connected()
            try:
                return await channel.call(method, _with_remaining_timeout(began, request))
            except RpcError as refusal:
                await channel.wait_out_shutdown(refusal)
            except ConnectionLost:
                pass
            try:
                await backoff.pause()
                channel = await self._connected()
            except DaemonUnavailable as error:
                if isinstance(request, params.Spawn | RunWorkflow):
                    raise _unknown(method.name, error) from error
                raise

    @property
    def cwd(self) -> str:
        return os.path.abspath(self._cwd)

    def environment(self) -> dict[str, str] | None:
        return None if self._remote else self._connector.environment()

    async def spawn(self, prompt: str, **options: Unpack[SpawnOptions]) -> AgentRecord:
        request = params.Spawn(prompt=prompt, cwd=self.cwd, env=self.environment(), **options)
        return await self.call(methods.SPAWN, request)

    async def resume(self, agent: str, prompt: str, **options: Unpack[RunOptions]) -> AgentRecord:
        request = params.Resume(
            id=agent, cwd=self.cwd, prompt=prompt, env=self.environment(), **options
        )
        return await self.call(methods.RESUME, request)

    async def fork(self, agent: str, prompt: str, **options: Unpack[ForkOptions]) -> AgentRecord:
        request = params.Fork(
            id=agent, cwd=self.cwd, prompt=prompt, env=self.environment(), **options
        )
        return await self.call(methods.FORK, request)

    async def schedule(self, when: When, prompt: str, **options: Unpack[SpawnOptions]) -> Schedule:
        spawn = params.Spawn(prompt=prompt, cwd=self.cwd, env=self.environment(), **options)
        return await self.call(methods.SCHEDULE_ADD, AddSchedule(spawn=spawn, **asdict(when)))

    async def answer(self, agent: str, answer: str) -> AgentRecord:
        return await self.call(methods.ANSWER, params.Answer(id=agent, cwd=self.cwd, answer=answer))

    async def wait_for_group(
        self, group: str, *, until: Literal["all", "any"] = "all", timeout_ms: int | None = None
    ) -> GroupState:
        request = WaitForGroup(group=group, cwd=self.cwd, until=until, timeout_ms=timeout_ms)
        return await self.call(methods.GROUP_WAIT, request)

    async def compare(self, group: str, *, task: str | None = None) -> Comparison:
        request = CompareGroup(group=group, cwd=self.cwd, task=task)
        return await self.call(methods.GROUP_COMPARE, request)

    async def inbox(self, *, project: bool = False, limit: int | None = None) -> Inbox:
        """What needs a person. With `project`, only in the project that holds `cwd`."""
        request = ListInbox(cwd=self.cwd if project else None, limit=limit or 0)
        return await self.call(methods.INBOX_LIST, request)

    async def get(self, agent: str) -> AgentRecord:
        return await self.call(methods.GET, params.AgentRef(id=agent, cwd=self.cwd))

    async def wait(self, agent: str, *, timeout_ms: int | None = None) -> AgentRecord:
        """When time is up this returns the record as it stands, so check `status.ended`."""
        request = params.Wait(id=agent, cwd=self.cwd, timeout_ms=timeout_ms)
        return await self.call(methods.WAIT, request)

    async def steer(self, agent: str, message: str) -> AgentRecord:
        return await self.call(methods.STEER, params.Steer(id=agent, cwd=self.cwd, message=message))

    async def abort(self, agent: str, *, disconnecting: bool = False) -> AgentRecord:
        return await self.call(
            methods.ABORT, params.Abort(id=agent, cwd=self.cwd, disconnecting=disconnecting)
        )

    async def merge(self, agent: str, **options: Unpack[MergeOptions]) -> Merged:
        """Waits for the merge queue. If the work stays out, the RpcError says why."""
        request = Merge(id=agent, cwd=self.cwd, env=self.environment(), **options)
        return await self.call(methods.MERGE, request)

    async def merge_all(
        self,
        agents: Sequence[str] = (),
        *,
        group: str | None = None,
        **options: Unpack[MergeOptions],
    ) -> list[MergeResult]:
        """Waits until each has landed or stayed out."""
        request = MergeAll(
            ids=[*agents], group=group, cwd=self.cwd, env=self.environment(), **options
        )
        return (await self.call(methods.MERGE_ALL, request)).results

    async def wait_for_merge(self, agent: str, *, timeout_ms: int | None = None) -> AgentRecord:
        """Returns when it is not in the merge queue, or time is up. See its `landing`."""
        request = params.Wait(id=agent, cwd=self.cwd, timeout_ms=timeout_ms)
        return await self.call(methods.MERGE_WAIT, request)

    async def cancel_merge(self, agent: str) -> AgentRecord:
        return await self.call(methods.MERGE_CANCEL, params.AgentRef(id=agent, cwd=self.cwd))

    async def open(self, agent: str) -> str:
        """The path of a folder with the agent's work, on the daemon's machine."""
        return (await self.call(methods.OPEN, params.AgentRef(id=agent, cwd=self.cwd))).path

    async def exec(
        self, agent: str, command: Sequence[str], on_progress: Callable[[ExecProgress], None]
    ) -> int:
        """Run a program in the agent's workspace, and return its status. Cancelling ends it."""
        self._connector.require_open()
        request = Exec(id=agent, cwd=self.cwd, command=[*command], env=self.environment())
        with contextlib.closing(await self._connector.connect()) as connection:
            key = connection.send(methods.EXEC, request)
            while (incoming := await connection.receive()).id != key:
                if incoming.method == PROGRESS:
                    on_progress(decode(incoming.params, ExecProgress))
            return connection.outcome(incoming, methods.EXEC).status

    async def transcript(self, agent: str, *, skip: int = 0) -> AsyncIterator[Message]:
        """The messages after the first `skip`, oldest first, fetched a page at a time."""
        request = params.Transcript(id=agent, cwd=self.cwd, limit=PAGE_SIZE, cursor=skip)
        while request.cursor is not None:
            page = await self.call(methods.TRANSCRIPT, request)
            request.cursor = page.cursor
            for message in page.messages:
                yield message

    async def list(
        self,
        *,
        project: bool = False,
        status: Sequence[Status] = (),
        type: str | None = None,
        group: str | None = None,
        limit: int | None = None,
    ) -> Sequence[AgentRecord]:
        """Newest first. With `project`, only the agents of the project that holds `cwd`."""
        cwd = self.cwd if project or group else None
        request = params.ListAgents(cwd=cwd, status=[*status] or None, type=type, group=group)
        agents: list[AgentRecord] = []
        while limit is None or len(agents) < limit:
            request.limit = PAGE_SIZE if limit is None else min(PAGE_SIZE, limit - len(agents))
            page = await self.call(methods.LIST, request)
            agents += page.agents
            if page.cursor is None:
                break
            request.cursor = page.cursor
        return agents

    def subscribe(
        self,
        agent: str | None = None,
        *,
        project: bool = False,
        after: int | None = None,
        store_id: str | None = None,
        events: Sequence[str] = (),
        deltas: bool = False,
    ) -> Subscription:
        """The events of one agent, this project or all, from now or from the seq `after`."""
        self._connector.require_open()
        request = params.Subscribe(
            id=agent,
            cwd=self.cwd if agent or project else None,
            after=after,
            store_id=store_id,
            events=[*events] or None,
            deltas=deltas,
        )
        return Subscription(self._connector, request, self._channel.connection)

    async def shutdown(self, *, drain: bool = False) -> None:
        """Stop the daemon, and return when it is gone. With `drain`, running agents end first."""
        with contextlib.suppress(NotRunning, ConnectionLost):
            channel = await self._connected()
            if not drain:  # else calls go on meanwhile
                self._connector.closed_because = SHUT_DOWN
            try:
                await channel.call(methods.DAEMON_SHUTDOWN, params.Shutdown(drain))
            except RpcError as error:
                # A daemon of any release can be stopped, whatever its reply looks like.
                if error.kind not in (ErrorKind.shuttingDown, ErrorKind.protocolVersion):
                    self._connector.closed_because = None
                    raise
            await channel.ended()
        self._connector.closed_because = SHUT_DOWN


def _transport_for(env: Mapping[str, str], start: Start) -> Transport:
    if not env.get(REMOTE):
        return LocalSocket(env, start)

    from subagent_client.remote import RemoteCommand

    return RemoteCommand(env[REMOTE], env)


def _with_idempotency_key(request: P) -> P:
    if isinstance(request, params.Spawn | RunWorkflow) and request.idempotency_key is None:
        return replace(request, idempotency_key=os.urandom(16).hex())
    return request


def _with_remaining_timeout(began: float, request: P) -> P:
    if isinstance(request, params.Wait | WaitForGroup) and request.timeout_ms:
        spent = int((time.monotonic() - began) * 1000)
        return replace(request, timeout_ms=request.timeout_ms - min(spent, request.timeout_ms))
    return request


def _unknown(method: str, cause: DaemonUnavailable) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"{method} got no answer, so it may or may not have taken effect. Check before you repeat"
        f" it. {cause}"
    )
