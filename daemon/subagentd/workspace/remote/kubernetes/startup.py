"""Taking one Job from its manifest to a pod in which a program runs."""

import asyncio
import time
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote.kubernetes.diagnosis import (
    ROLE_ADVICE,
    Ending,
    Obstacle,
    Outlook,
    ending_of,
    is_running,
    of_pending,
)
from subagentd.workspace.remote.kubernetes.kubectl import Kubectl
from subagentd.workspace.remote.kubernetes.objects import Workload
from subagentd.workspace.remote.kubernetes.pod import KubernetesPod, find_ending

_USUAL_SECONDS = 8
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
"""The events of the Cluster Autoscaler and of Karpenter."""
_PROBE = """
import os, sys
for name in "bash", "git":
    if not any(os.access(os.path.join(folder, name), os.X_OK) for folder in os.get_exec_path()):
        print(name)
for index, folder in enumerate(sys.argv[1:]):
    if not os.access(folder, os.X_OK):
        print(index)
"""


class PodEnded(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class FolderClosed(Exception):
    """The image has a folder above the tree that the pod's user cannot enter, such as /root."""

    def __init__(self, folder: str) -> None:
        self.folder = folder


class Startup:
    def __init__(self, kubectl: Kubectl, job: dict[str, Any], tree: str, is_strict: bool) -> None:
        self._kubectl, self._manifest, self._is_strict = kubectl, job, is_strict
        self._job: str = job["metadata"]["name"]
        self._above_tree = [str(folder) for folder in PurePosixPath(tree).parents][-2::-1]
        self._is_created = False
        self._pod = ""
        self._began = time.monotonic()

    async def run(self, waiting: Callable[[str], None], patience: float) -> KubernetesPod:
        """Raises PodEnded, FolderClosed or an Obstacle that lasts, and then leaves no Job."""
        program = await self._kubectl.program.path()
        try:
            await self._wait(waiting, patience)
        except BaseException:
            await uninterrupted(self._kubectl.remove(self._job))
            raise
        return KubernetesPod(self._kubectl, program, self._job, self._pod)

    async def _wait(self, waiting: Callable[[str], None], patience: float) -> None:
        doubted_since = None
        while True:
            try:
                if await self._advance():
                    return
                doubted_since = None
            except Obstacle as obstacle:
                if obstacle.outlook is Outlook.LASTING:
                    raise
                if obstacle.outlook is Outlook.PASSING:
                    doubted_since = None
                elif doubted_since is None:
                    doubted_since = time.monotonic()
                elif time.monotonic() - doubted_since > patience:
                    if not await self._is_node_coming():
                        raise
                    doubted_since = None
                waiting(obstacle.reason)
            # On a common beat, so that all who wait share one query.
            age = time.monotonic() - self._began
            beat = 0.25 if age < _USUAL_SECONDS else 1 if age < 60 else 4
            await asyncio.sleep(beat - time.monotonic() % beat)

    async def _advance(self) -> bool:
        if not self._is_created:
            await self._kubectl.create(self._manifest, self._is_strict)
            self._is_created = True
            return False
        job, pod = await self._kubectl.look(self._job)
        seen = ending_of(pod) if pod else None
        if seen or not job or (self._pod and not pod):
            raise PodEnded(await find_ending(self._kubectl, self._job, self._pod, seen))
        if pod:
            self._pod = pod.metadata.name
            if is_running(pod):
                await self._probe()
                return True
        if obstacle := await self._find_obstacle(pod):
            raise obstacle
        return False

    async def _find_obstacle(self, pod: Workload | None) -> Obstacle | None:
        is_slow = time.monotonic() - self._began > _USUAL_SECONDS
        obstacle = of_pending(pod, ())
        if pod and (obstacle.outlook is not Outlook.DOUBTFUL if obstacle else not is_slow):
            return obstacle
        obstacle = of_pending(pod, await self._kubectl.warnings(self._job))
        if is_slow and not obstacle:
            return Obstacle(Outlook.PASSING, "the pod is starting, or its image is being pulled")
        return obstacle

    async def _probe(self) -> None:
        argv = ("python3", "-ISc", _PROBE, *self._above_tree)
        try:
            faults = (await self._kubectl.run_in(self._pod, *argv)).split()
        except Obstacle as obstacle:
            if obstacle.outlook is Outlook.PASSING or ROLE_ADVICE in obstacle.reason:
                raise
            # The pod may just have ended, which the next look will show.
            raise Obstacle(Outlook.DOUBTFUL, f"nothing can be run in the pod: {obstacle}") from None
        if missing := [name for name in ("bash", "git") if name in faults]:
            reason = f"the image has no {' or '.join(missing)} on the PATH"
            raise Obstacle(Outlook.LASTING, f"{reason}. It needs bash, git and python3")
        for index, folder in enumerate(self._above_tree):
            if str(index) in faults:
                raise FolderClosed(folder)

    async def _is_node_coming(self) -> bool:
        try:
            events = await self._kubectl.events(self._pod) if self._pod else []
        except Obstacle:
            return False
        return any(event.reason in _NODE_IS_COMING for event in events)
