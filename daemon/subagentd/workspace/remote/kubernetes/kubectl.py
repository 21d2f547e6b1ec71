"""One namespace of one cluster, through few kubectl processes however many pods start at once."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote.engine import EngineError
from subagentd.workspace.remote.kubernetes.diagnosis import Obstacle, Outlook, of_complaint
from subagentd.workspace.remote.kubernetes.manifest import CONTAINER
from subagentd.workspace.remote.kubernetes.objects import Event, Listing, Workload
from subagentd.workspace.remote.program import Outcome, Program

log = logging.getLogger(__name__)
T = TypeVar("T")

JOB_LABEL = "subagentd/job"
MAX_PROCESSES = 4
_SECONDS = 30
_DELETE = ("delete", "jobs", "--wait=false", "--ignore-not-found", "--interactive=false")


def output_of(outcome: Outcome) -> str:
    """Raises Obstacle if kubectl failed."""
    if outcome.ok:
        return outcome.output
    if outcome.status is None:
        raise Obstacle(Outlook.PASSING, f"the cluster is out of reach ({outcome.errors})")
    # Its log lines and warnings come before the error, and differ each time.
    lines = [line for line in outcome.errors.splitlines() if not _is_aside(line)]
    raise of_complaint(" ".join(lines).strip() or outcome.complaint)


def _is_aside(line: str) -> bool:
    return line.startswith("Warning:") or (line[:1] in "IWE" and line[1:5].isdigit())


class _SharedQuery(Generic[T]):
    """Those who ask at about the same time get one answer, which is newer than their question."""

    def __init__(self, fetch: Callable[[Sequence[str]], Awaitable[list[T]]]) -> None:
        self._fetch = fetch
        self._lock = asyncio.Lock()
        self._names: list[str] = []
        self._begun = self._answered = 0
        self._answer: list[T] | Obstacle = []

    async def ask(self, name: str) -> list[T]:
        begun_before = self._begun
        self._names.append(name)
        try:
            async with self._lock:
                if self._answered <= begun_before:
                    await asyncio.sleep(0.01)  # for the others that woke with us
                    self._begun += 1
                    try:
                        self._answer = await self._fetch(tuple(self._names))
                    except Obstacle as obstacle:
                        self._answer = obstacle
                    self._answered = self._begun
                if isinstance(self._answer, Obstacle):
                    raise Obstacle(self._answer.outlook, self._answer.reason)
                return self._answer
        finally:
            self._names.remove(name)


class Kubectl:
    """Its methods raise Obstacle, but for those that remove."""

    def __init__(
        self, program: Program, turns: asyncio.Semaphore, context: str, namespace: str
    ) -> None:
        self.program, self.namespace = program, namespace
        self._turns = turns
        self._place = (f"--context={context}", f"--namespace={namespace}")
        self._workloads = _SharedQuery(self._list_workloads)
        self._warnings = _SharedQuery(lambda _: self._list_events("type=Warning"))
        self._to_remove: set[str] = set()

    @property
    def has_leftovers(self) -> bool:
        return bool(self._to_remove)

    def exec_arguments(self, pod: str, argv: Sequence[str]) -> list[str]:
        return [*self._place, "exec", "--stdin", f"--container={CONTAINER}", pod, "--", *argv]

    async def run_in(self, pod: str, *argv: str) -> str:
        async with self._turns:
            arguments = self.exec_arguments(pod, argv)
            return output_of(await self.program.run(*arguments, seconds=_SECONDS))

    async def create(self, job: dict[str, Any], is_strict: bool) -> None:
        """It may be repeated when its outcome is unknown."""
        # Being strict costs kubectl a download of the schema.
        arguments = ("create", "--filename=-", f"--validate={'strict' if is_strict else 'ignore'}")
        async with self._turns:
            # If it were killed, its request could arrive after the one that removes the Job.
            outcome = await uninterrupted(self._run(*arguments, given=json.dumps(job).encode()))
        if "(AlreadyExists)" not in outcome.errors:
            output_of(outcome)

    async def look(self, job: str) -> tuple[Workload | None, Workload | None]:
        """The Job and its pod."""
        listed = await self._workloads.ask(job)
        found = {each.kind: each for each in listed if each.metadata.labels.get(JOB_LABEL) == job}
        return found.get("Job"), found.get("Pod")

    async def warnings(self, job: str) -> list[Event]:
        """The Job's and its pod's, the newest first."""
        return [e for e in await self._warnings.ask(job) if e.involved_object.name.startswith(job)]

    async def events(self, name: str) -> list[Event]:
        return await self._list_events(f"involvedObject.name={name}")

    async def may(self, verb: str, resource: str) -> bool:
        kind, _, part = resource.partition("/")
        async with self._turns:
            outcome = await self._run("auth", "can-i", verb, kind, f"--subresource={part}")
        return not outcome.output.startswith("no") and output_of(outcome).startswith("yes")

    async def remove(self, job: str) -> None:
        """One that cannot be removed now goes with the next."""
        self._to_remove.add(job)
        async with self._turns:
            jobs, self._to_remove = self._to_remove, set()
            if jobs and not await self._delete(*sorted(jobs)):
                self._to_remove |= jobs

    async def remove_all(self, selector: str) -> bool:
        async with self._turns:
            return await self._delete(f"--selector={selector}")

    async def _delete(self, *which: str) -> bool:
        try:
            output_of(await self._run(*_DELETE, *which))
        except (Obstacle, EngineError) as error:
            log.warning("Jobs in %s could not be removed: %s", self.namespace, error)
            return False
        return True

    async def _list_workloads(self, jobs: Sequence[str]) -> list[Workload]:
        selector = f"--selector={JOB_LABEL} in ({','.join(jobs)})"
        return await self._list(Listing[Workload], "jobs,pods", selector)

    async def _list_events(self, selector: str) -> list[Event]:
        events = await self._list(Listing[Event], "events", f"--field-selector={selector}")
        return sorted(events, key=lambda event: event.last_timestamp or "")[::-1]

    async def _list(self, shape: type[Listing[T]], kinds: str, selector: str) -> list[T]:
        async with self._turns:
            output = output_of(await self._run("get", kinds, selector, "--output=json"))
        try:
            return msgspec.json.decode(output, type=shape).items
        except msgspec.DecodeError as error:
            raise Obstacle(Outlook.LASTING, f"kubectl's answer cannot be read ({error})") from None

    async def _run(self, *arguments: str, given: bytes = b"") -> Outcome:
        options = (*self._place, "--request-timeout=10s")
        return await self.program.run(*options, *arguments, given=given, seconds=_SECONDS)
