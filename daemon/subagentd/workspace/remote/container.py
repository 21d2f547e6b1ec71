"""The engine whose pods are containers, through podman or docker."""

import contextlib
import functools
import logging
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec

from subagent_protocol.settings import EngineSettings
from subagentd.util.uninterrupted import uninterrupted
from subagentd.workspace.remote.container_folders import SURVEY, Survey
from subagentd.workspace.remote.container_options import (
    ImageConfig,
    is_podman,
    offered_options,
    run_options,
)
from subagentd.workspace.remote.engine import (
    HELPER_FOLDER,
    KEEP_ALIVE,
    EngineError,
    Pod,
    PodRequest,
)
from subagentd.workspace.remote.helper.processes import OOM_COUNTS
from subagentd.workspace.remote.program import Outcome, Program

log = logging.getLogger(__name__)
T = TypeVar("T")

_OWNER_LABEL = "subagentd.owner"
_STEP_SECONDS = 120
_PULL_SECONDS = 3600
_ADVICE = {
    r"python3.*(not found|no such file)": "The image needs python3 on its PATH.",
    r"permission denied.*(\.sock|docker daemon|docker api)": (
        "Let your user reach the service, as the group `docker` does, or use podman."
    ),
    r"(cannot|failed to|unable to) connect to (the docker|podman)": (
        "Start Docker's service, or podman's machine."
    ),
}
_NO_IMAGE = re.compile(r"(?i)no such image|image not known")


class _Image(msgspec.Struct, rename="pascal"):
    id: str
    config: ImageConfig | None = None


class _Mount(msgspec.Struct, rename="pascal"):
    type: str
    source: str = ""


class _HostConfig(msgspec.Struct, rename="pascal"):
    memory: int = 0


class _Inspected(msgspec.Struct, rename="pascal"):
    host_config: _HostConfig
    mounts: list[_Mount] | None = None


@functools.cache
def _mark_of(pid: int) -> str:
    """Tells this daemon's containers from an earlier one's, which may have had the same pid."""
    return os.urandom(4).hex()


class Container:
    def __init__(self, name: str, program: Program, path: str, podman: bool) -> None:
        self.name = name
        self.env: Mapping[str, str] = program.env
        self._program = program
        self._path = path
        self._podman = podman
        self._since = int(time.time())

    def exec_argv(self, argv: Sequence[str]) -> list[str]:
        # Else podman would take a Ctrl-P and a Ctrl-Q in the stream for a wish to leave.
        options = ["--detach-keys="] if self._podman else []
        return [self._path, "exec", "--interactive", *options, self.name, *argv]

    async def why_ended(self) -> str:
        with contextlib.suppress(EngineError):
            if self._podman:
                counts = await self._program.run("exec", self.name, "cat", *OOM_COUNTS, seconds=10)
                starved = bool(re.search(r"(?m)^oom_kill [1-9]", counts.output))
            else:
                period = f"--since={self._since}", f"--until={time.time():.3f}"
                filters = f"--filter=container={self.name}", "--filter=event=oom"
                events = await self._program.run("events", *period, *filters, seconds=10)
                starved = bool(events.output.strip())
            if starved:
                return "it ran out of memory"
        return ""

    async def remove(self) -> None:
        await uninterrupted(_remove(self._program, self._podman, [self.name]))


async def _remove(program: Program, podman: bool, names: Sequence[str]) -> bool:
    options = ["--force", "--volumes", *(["--time=0", "--ignore"] if podman else [])]
    with contextlib.suppress(EngineError):
        done = await program.run("rm", *options, *names, seconds=_STEP_SECONDS)
        if not done.ok:
            log.info("could not remove %s: %s", ", ".join(names), done.complaint)
        return done.ok
    return False


class Containers:
    has_leftovers = False
    """A container never waits for room, so one that is left removes itself."""

    def __init__(
        self, name: str, settings: EngineSettings, env: Mapping[str, str], owner: str
    ) -> None:
        self._name = name
        self._settings = settings
        self._program = Program(name, settings, ("podman", "docker"), env)
        self._label = f"{_OWNER_LABEL}={owner}"
        self._prefix = f"subagentd-{_mark_of(os.getpid())}-"
        self._offered: frozenset[str] = frozenset()

    async def start(self, request: PodRequest, waiting: Callable[[str], None]) -> Pod:
        if not (name := self._settings.image):
            raise self._error("has no `image`")
        if not (image := await self._local_image(name)):
            waiting(f"pulling the image {name}")
            pull = "pull", "--quiet", "--", name
            await self._step(f"pull the image {name}", *pull, seconds=_PULL_SECONDS)
            if not (image := await self._local_image(name)):
                raise self._error(f"pulled the image {name}, and then did not find it")
        return await self._start(image, request)

    async def sweep(self) -> bool:
        with contextlib.suppress(EngineError):
            left = [name for name in await self._list() if not name.startswith(self._prefix)]
            return not left or await _remove(self._program, is_podman(await self._options()), left)
        return False

    async def check(self) -> list[str]:
        try:
            await self._list()
            if not (name := self._settings.image):
                return []
            if not (image := await self._local_image(name)):
                raise self._error(
                    f"has not pulled the image {name} yet, so it could not be tried",
                    f"Run `{await self._program.path()} pull {name}`.",
                )
            container = await self._start(image, PodRequest("doctor", "/tmp/tree"))
            await container.remove()
        except EngineError as error:
            return [str(error)]
        return []

    async def pinned(self) -> EngineSettings:
        return msgspec.structs.replace(self._settings, program=await self._program.path())

    async def _start(self, image: _Image, request: PodRequest) -> Container:
        offered = await self._options()
        name = self._prefix + os.urandom(4).hex()
        container = Container(name, self._program, await self._program.path(), is_podman(offered))
        run = ["run", "--detach", "--rm", "--pull=never", f"--name={name}"]
        run += [f"--label={self._label}", f"--label=subagentd.agent={request.agent_id}"]
        run += run_options(self._settings, image.config or ImageConfig(), offered)
        run += ["--entrypoint=python3", image.id, "-ISc", KEEP_ALIVE]
        try:
            # If its client were killed, a service could make the container after our removal.
            await uninterrupted(self._step(f"start a container of {self._settings.image}", *run))
            await self._verify(name)
            await self._make_folders(name, request.tree)
        except BaseException:
            await container.remove()
            raise
        return container

    async def _verify(self, name: str) -> None:
        """What the program may add or drop, whatever its options say."""
        done = await self._step("inspect its container", "container", "inspect", name)
        [found] = self._decode(done, tuple[_Inspected])
        if shared := [mount.source for mount in found.mounts or () if mount.type == "bind"]:
            raise self._error(
                f"would show an agent {', '.join(shared)} of this machine",
                "Take that out of `volumes` or `mounts` in containers.conf.",
            )
        if self._settings.resources.memory and not found.host_config.memory:
            raise self._error(
                "cannot limit a container's memory on this machine",
                "Turn on the memory cgroup, or take `memory` out of its `resources`.",
            )

    async def _make_folders(self, name: str, tree: str) -> None:
        command = "exec", name, "python3", "-ISc", SURVEY, tree, "/tmp", HELPER_FOLDER
        survey = self._decode(await self._step("run a command in its container", *command), Survey)
        image = f"cannot use the image {self._settings.image}"
        if not survey.uid:
            raise self._error(f"{image}, whose user is root by another name")
        if survey.missing:
            raise self._error(f"{image}, which lacks {' and '.join(survey.missing)}")
        if survey.occupied:
            raise self._error(f"{image}, which has files at {tree}, where the agent's tree goes")
        await self._step(f"make the folder {tree}", "cp", "-", f"{name}:/", given=survey.archive())

    async def _local_image(self, name: str) -> _Image | None:
        done = await self._program.run("image", "inspect", "--", name, seconds=_STEP_SECONDS)
        if done.ok:
            return self._decode(done, tuple[_Image])[0]
        if _NO_IMAGE.search(done.errors):
            return None
        raise self._failure(f"look for the image {name}", done)

    async def _list(self) -> list[str]:
        listing = "ps", "--all", f"--filter=label={self._label}", "--format={{.Names}}"
        return (await self._step("list its containers", *listing)).output.split()

    async def _options(self) -> frozenset[str]:
        if not self._offered:
            done = await self._step("ask its program for its options", "run", "--help")
            self._offered = offered_options(done.output)
        return self._offered

    async def _step(
        self, aim: str, *arguments: str, given: bytes = b"", seconds: float = _STEP_SECONDS
    ) -> Outcome:
        done = await self._program.run(*arguments, given=given, seconds=seconds)
        if not done.ok:
            raise self._failure(aim, done)
        return done

    def _decode(self, done: Outcome, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(done.output, type=shape)
        except msgspec.DecodeError as error:
            raise self._error(f"could not read its program's answer: {error}") from None

    def _failure(self, aim: str, done: Outcome) -> EngineError:
        said = done.complaint
        advice = (text for sign, text in _ADVICE.items() if re.search(sign, said, re.IGNORECASE))
        return self._error(f"could not {aim}: {said.rstrip('.')}", next(advice, ""))

    def _error(self, fault: str, advice: str = "") -> EngineError:
        return EngineError(f"Engine {self._name} {fault}. {advice}".rstrip())
