"""A pod that has started, and why one has ended."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote.engine import EngineError
from subagentd.workspace.remote.kubernetes.diagnosis import (
    DELETED,
    Ending,
    Obstacle,
    ending_in,
    ending_of,
)
from subagentd.workspace.remote.kubernetes.kubectl import Kubectl

_STATUS_LAG_SECONDS = 4
"""A stream breaks before the node has told the cluster why."""


async def find_ending(kubectl: Kubectl, job: str, pod: str, seen: Ending | None) -> Ending:
    """A Job deletes a pod that has ended, so only events tell that from another's deletion."""
    if seen and seen.reason != DELETED:
        return seen
    events = await kubectl.events(job)
    created = (e.message.split()[-1] for e in events if e.message.startswith("Created pod: "))
    if pod := pod or next(created, ""):
        events += await kubectl.events(pod)
    return ending_in(events)


class KubernetesPod:
    def __init__(self, kubectl: Kubectl, program: str, job: str, name: str) -> None:
        self.name = name
        self.env: Mapping[str, str] = kubectl.program.env
        self._kubectl, self._program, self._job = kubectl, program, job

    def exec_argv(self, argv: Sequence[str]) -> list[str]:
        return [self._program, *self._kubectl.exec_arguments(self.name, argv)]

    async def why_ended(self) -> str:
        clock = asyncio.get_running_loop().time
        deadline = clock() + _STATUS_LAG_SECONDS
        with contextlib.suppress(Obstacle, EngineError):
            while True:
                _, pod = await self._kubectl.look(self._job)
                seen = ending_of(pod) if pod else None
                if seen or not pod:
                    return (await find_ending(self._kubectl, self._job, self.name, seen)).reason
                if clock() > deadline:
                    break
                await asyncio.sleep(0.25)
        return ""

    async def remove(self) -> None:
        await uninterrupted(self._kubectl.remove(self._job))
