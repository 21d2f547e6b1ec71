"""Starting, sweeping and checking pods with the user's own kubectl."""

import asyncio
import contextlib
import logging
import re
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from subagent_protocol.settings import EngineSettings
from subagentd.workspace.remote.engine import EngineError, Pod, PodRequest
from subagentd.workspace.remote.kubernetes.diagnosis import NO_PYTHON, ROLE_ADVICE, Obstacle
from subagentd.workspace.remote.kubernetes.kubectl import (
    JOB_LABEL,
    MAX_PROCESSES,
    Kubectl,
    output_of,
)
from subagentd.workspace.remote.kubernetes.manifest import BadSettings, job_manifest
from subagentd.workspace.remote.kubernetes.startup import FolderClosed, PodEnded, Startup
from subagentd.workspace.remote.program import Program

log = logging.getLogger(__name__)

PERMISSIONS = {
    "jobs.batch": ("create", "list", "delete"),
    "pods": ("get", "list"),
    "pods/exec": ("create",),
    "events": ("list",),
}
_OWNER_LABEL = "subagentd/owner"
_DAEMON_LABEL = "subagentd/daemon"
_THIS_DAEMON = secrets.token_hex(6)
_MAX_FAILURES = 3
_TRIAL = PodRequest("doctor", "/tmp/tree")
_TRIAL_SECONDS = 15
_PLACE = '--output=jsonpath={.contexts[0].name}{"\\n"}{.contexts[0].context.namespace}'


class Kubernetes:
    """Keep one for all agents with the same settings: their starts share its kubectl processes.

    `patience` is how long, in seconds, an obstacle that is probably lasting has to pass.
    """

    def __init__(
        self,
        name: str,
        settings: EngineSettings,
        env: Mapping[str, str],
        owner: str,
        *,
        daemon: str = _THIS_DAEMON,
        patience: float = 30,
    ) -> None:
        self._name, self._settings = name, settings
        self._owner, self._daemon, self._patience = owner, daemon, patience
        self._program = Program(name, settings, ["kubectl"], env)
        self._turns = asyncio.Semaphore(MAX_PROCESSES)
        self._places: dict[tuple[str, str], Kubectl] = {}
        self._closed_folders: set[str] = set()

    async def start(self, request: PodRequest, waiting: Callable[[str], None]) -> Pod:
        told = ""

        def tell(reason: str) -> None:
            nonlocal told
            if reason != told:
                waiting(told := reason)

        kubectl = await self._kubectl()
        failures = 0
        while failures < _MAX_FAILURES:
            job = self._manifest(request)
            startup = Startup(kubectl, job, request.tree, bool(self._settings.pod_template))
            try:
                return await startup.run(tell, self._patience)
            except Obstacle as obstacle:
                raise self._error(obstacle) from None
            except FolderClosed as closed:
                self._closed_folders.add(closed.folder)
                failures, reason = failures + 1, f"its user cannot enter {closed.folder}"
            except PodEnded as ended:
                failures, reason = failures + ended.ending.is_own_fault, ended.ending.reason
                if reason == NO_PYTHON:
                    break
                tell(f"the pod ended as it started: {reason}")
                await asyncio.sleep(1)
        raise self._error(f"a pod of {self._settings.image} cannot start: {reason}")

    @property
    def has_leftovers(self) -> bool:
        return any(kubectl.has_leftovers for kubectl in self._places.values())

    async def sweep(self) -> bool:
        try:
            kubectl = await self._kubectl()
        except EngineError as error:
            log.warning("Old pods were not looked for. %s", error)
            return False
        earlier = f"{_OWNER_LABEL}={self._owner},{_DAEMON_LABEL}!={self._daemon}"
        return await kubectl.remove_all(earlier)

    async def check(self) -> list[str]:
        try:
            return await self._missing_permissions() or await self._try_a_pod()
        except Obstacle as obstacle:
            return [str(self._error(obstacle))]
        except EngineError as error:
            return [str(error)]

    async def pinned(self) -> EngineSettings:
        self._manifest(_TRIAL)  # so that a bad podTemplate refuses the spawn
        context, namespace = await self._find_place()
        return replace(self._settings, context=context, namespace=namespace)

    async def _find_place(self) -> tuple[str, str]:
        chosen = [f"--context={self._settings.context}"] if self._settings.context else []
        async with self._turns:
            outcome = await self._program.run(*chosen, "config", "view", "--minify", _PLACE)
        try:
            context, _, namespace = output_of(outcome).partition("\n")
        except Obstacle as obstacle:
            raise self._error(obstacle) from None
        return context, self._settings.namespace or namespace.strip() or "default"

    async def _kubectl(self) -> Kubectl:
        """A pod is looked for where it was made, even if the user has switched context since."""
        context, namespace = self._settings.context, self._settings.namespace
        place = (context, namespace) if context and namespace else await self._find_place()
        if place not in self._places:
            self._places[place] = Kubectl(self._program, self._turns, *place)
        return self._places[place]

    def _manifest(self, request: PodRequest) -> dict[str, Any]:
        agent = re.sub(r"[^a-z0-9]+", "-", request.agent_id.lower())[:32].strip("-")
        name = f"subagent-{agent}-{secrets.token_hex(4)}"
        labels = {
            "app.kubernetes.io/managed-by": "subagentd",
            "subagentd/agent": agent,
            _OWNER_LABEL: self._owner,
            _DAEMON_LABEL: self._daemon,
            JOB_LABEL: name,
        }
        hidden = [each for each in self._closed_folders if request.tree.startswith(f"{each}/")]
        try:
            return job_manifest(name, labels, self._settings, request.tree, hidden)
        except BadSettings as error:
            raise self._error(error) from None

    async def _missing_permissions(self) -> list[str]:
        kubectl = await self._kubectl()
        missing = [
            f"{verb} {resource}"
            for resource, verbs in PERMISSIONS.items()
            for verb in verbs
            if not await kubectl.may(verb, resource)
        ]
        reason = f"you may not {', '.join(missing)} in the namespace {kubectl.namespace}"
        return [str(self._error(f"{reason}. {ROLE_ADVICE}"))] if missing else []

    async def _try_a_pod(self) -> list[str]:
        """Only a real one shows what the image holds, and what admission makes of it."""
        reasons = ["the pod is starting"]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_TRIAL_SECONDS):
                pod = await self.start(_TRIAL, reasons.append)
            await pod.remove()
            return []
        return [str(self._error(f"no pod started in {_TRIAL_SECONDS} s: {reasons[-1]}"))]

    def _error(self, reason: object) -> EngineError:
        return EngineError(f"Engine {self._name}: {reason}.")
