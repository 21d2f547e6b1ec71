"""Runs a workspace's commands in its pod, with the tree's changes sent before and fetched after."""

import asyncio
import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import IO, NamedTuple

from subagent_protocol.notes import DENIED
from subagentd.policy.access import Denied
from subagentd.policy.env_files import ProjectSecrets
from subagentd.policy.path_context import PathContext
from subagentd.util.unicode import valid_text
from subagentd.workspace.base import SETUP_SECONDS
from subagentd.workspace.local.environment import NON_INTERACTIVE
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.job import Sink
from subagentd.workspace.recorder import NO_RECORDER, ChangeRecorder
from subagentd.workspace.remote.connection import HelperFailed, PodLost
from subagentd.workspace.remote.engine import EngineError, PodRequest
from subagentd.workspace.remote.helper.change_sets import Entry
from subagentd.workspace.remote.incoming import Admission, Refusal
from subagentd.workspace.remote.news import News
from subagentd.workspace.remote.pod_tree import PodTree
from subagentd.workspace.remote.tree_sync import TreeSync

ATTEMPTS = 4
_SETUP_OUTPUT_BYTES = 2000
_WENT = "Background jobs, /tmp and the files that git ignores went with it."


class Unknown(Denied):
    """The pod was lost while a command ran."""


class Command(NamedTuple):
    text: str
    cwd: str
    seconds: float
    output: Sink
    errors: Sink | None = None
    """Without it, stderr is part of the output."""
    given: IO[bytes] | None = None
    env: Mapping[str, str] = {}


class PodShell:
    def __init__(
        self,
        pod: PodTree,
        setup: str | None,
        context: PathContext,
        files: FileView,
        secrets: ProjectSecrets,
        passed: Mapping[str, str],
        recorder: ChangeRecorder,
        news: News,
    ) -> None:
        """Each new pod runs `setup` first."""
        self.written: set[str] = set()
        """What file tools have written in the tree, which is sent even if git ignores it."""
        self._pod = pod
        self._setup = setup
        self._context = context
        self._files = files
        self._secrets = secrets
        self._news = news
        if pod.follows_another:
            news.tell_model(f"This container is new, and the earlier one is gone. {_WENT}")
        self._putting = asyncio.Lock()
        can_write = context.access.can_write
        self._recorder = recorder if can_write else NO_RECORDER
        # Else a read-only agent's `git status` would rewrite the index each time.
        locks = {} if can_write else {"GIT_OPTIONAL_LOCKS": "0"}
        self._env = {**NON_INTERACTIVE, "TMPDIR": "/tmp", **locks, **passed}

    @property
    def top(self) -> str:
        """The tree, as commands have it."""
        return self._files.in_shell(self._context.root)

    async def ready(self) -> TreeSync:
        """A living pod. Raises EngineError."""
        context = self._context
        request = PodRequest(os.path.basename(context.scratch), self.top)
        rules = (await self._files.load_policy()).path_rules
        return await self._pod.ready(request, context.root, rules, self._set_up)

    async def in_step(self) -> TreeSync:
        """A living pod that has all that the tree does. Raises EngineError or PodLost."""
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(PodLost):
                return await self._push()
        return await self._push()

    async def put(self, sync: TreeSync, entries: Iterable[Entry]) -> None:
        """One at a time, since calls that run side by side send the same guard's scripts."""
        async with self._putting:
            await sync.put(entries)

    async def run(self, command: Command, about: str, needed: Iterable[Entry] = ()) -> int | None:
        """None on a timeout. It returns only once the changes are in the tree. Raises Denied."""
        try:
            sync = await self.in_step()
            if needed:
                await self.put(sync, needed)
        except (PodLost, HelperFailed, EngineError) as error:
            self._news.tell_person(valid_text(f"A command was not run. {error}"))
            raise Denied(valid_text(f"Not run. {error}"), is_noted=True) from error
        await self._recorder.begin(about)
        try:
            try:
                return await self._execute(sync, command)
            finally:
                if self._pod.current is sync:
                    await self.pull(sync)
                elif not _is_cancelled():
                    raise PodLost(sync.connection.lost)
        except HelperFailed as error:
            raise Denied(valid_text(f"Not run. {error}"), is_noted=True) from error
        except PodLost as lost:
            if _is_cancelled():
                raise asyncio.CancelledError from lost
            message = (
                f"The container was lost during this call ({await self._pod.how_lost(str(lost))}). "
                "Its outcome is unknown: none of its changes to files were kept. "
                "Check before you repeat it."
            )
            raise Unknown(valid_text(message), is_noted=True) from lost
        finally:
            await self._recorder.end(about, jobs_remain=sync.has_jobs and self._pod.current is sync)

    async def pull(self, sync: TreeSync, *, thorough: bool = False) -> None:
        admission = self._admission(self._context.access.can_write)
        refused = await sync.pull(admission.judge, thorough=thorough)
        whys = {path: refusal.why for path, refusal in refused.items() if refusal.why}
        self._news.tell_of_paths(f"{DENIED}Changes were not kept in", whys)

    async def close(self) -> None:
        """End the background jobs, and bring home what they did."""
        with contextlib.suppress(PodLost, HelperFailed):
            if sync := self._pod.current:
                with sync.connection.hurried():
                    await _end_jobs(sync)
                    await self.pull(sync, thorough=True)

    def _admission(self, can_write: bool) -> Admission:
        return Admission(self._context.root, can_write, self._files.reading.path_rules)

    async def _push(self) -> TreeSync:
        sync, written = await self.ready(), set(self.written)
        failed = await sync.push(written)
        self.written -= written
        self._news.tell_of_paths("The container could not be given", failed)
        return sync

    async def _set_up(self, sync: TreeSync, how_last_was_lost: str) -> None:
        if how_last_was_lost:
            self._news.tell(
                f"The container was lost ({how_last_was_lost}), and a new one was made from the "
                f"worktree. {_WENT}"
            )
        if not self._setup:
            return
        end = bytearray()

        async def keep(chunk: bytes) -> None:
            end.extend(chunk)
            del end[: -4 * _SETUP_OUTPUT_BYTES]

        status = await self._execute(sync, Command(self._setup, self.top, SETUP_SECONDS, keep))
        await _end_jobs(sync)
        # The tree has what it did the first time, and the agent's work on top of that. What could
        # never come home stays in the pod, as it did then.
        judge = self._admission(can_write=True).judge
        await sync.pull(lambda entry: Refusal("", judge(entry) is None))
        if status != 0:
            mask = await asyncio.to_thread(self._secrets.refresh)
            said = mask.hide_tail(end.decode(errors="replace"), _SETUP_OUTPUT_BYTES).strip()
            self._news.tell(f"worktreeSetup failed in the new container: {said}")

    async def _execute(self, sync: TreeSync, command: Command) -> int | None:
        sync.has_jobs = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(command.seconds):
                status, sync.has_jobs = await sync.connection.call(
                    "run",
                    tuple[int, bool],
                    given=command.given,
                    output=command.output,
                    errors=command.errors,
                    command=command.text,
                    cwd=command.cwd,
                    env={**self._env, **command.env},
                    is_hook=bool(command.errors),
                )
                if status and await sync.connection.call("ran_out_of_memory", bool):
                    self._news.tell(
                        "A process in the container was killed for lack of memory "
                        f"(`resources` of the engine {self._pod.name})."
                    )
                return status
        return None


async def _end_jobs(sync: TreeSync) -> None:
    await sync.connection.finishing(sync.connection.call("end_jobs", type(None)))
    sync.has_jobs = False


def _is_cancelled() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())
