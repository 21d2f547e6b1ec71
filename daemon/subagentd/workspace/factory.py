"""Opens each run's workspace, and holds what they share."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

from subagent_protocol.places import Places
from subagent_protocol.settings import EngineSettings
from subagentd.config.rules.definitions import Hook
from subagentd.policy.access import Access, Approver
from subagentd.policy.path_context import PathContext
from subagentd.policy.protected import entries
from subagentd.util.files import open_folder
from subagentd.workspace.base import ENGINE_USES
from subagentd.workspace.local.backend import Backend
from subagentd.workspace.local.bubblewrap import Bubblewrap
from subagentd.workspace.local.network.openings import NetworkOptions
from subagentd.workspace.local.placeholders import Placeholders
from subagentd.workspace.local.probe import Probe
from subagentd.workspace.local.reaper import Reaper
from subagentd.workspace.local.seatbelt import Seatbelt
from subagentd.workspace.local.usage_watch import UsageWatch
from subagentd.workspace.local.workspace import LocalWorkspace, ToolRunner
from subagentd.workspace.recorder import NO_RECORDER, ChangeRecorder
from subagentd.workspace.seen_files import FileMemory
from subagentd.workspace.state_copies import copies_folder

# Only people who use an engine load these.
if TYPE_CHECKING:
    from subagentd.workspace.remote.engine import Engine
    from subagentd.workspace.remote.engines import Engines
    from subagentd.workspace.remote.pod_tree import PodTree, Wait
    from subagentd.workspace.remote.source import TreeSource


class Workspaces:
    def __init__(
        self, places: Places, tools: Mapping[str, ToolRunner], env: Mapping[str, str] = os.environ
    ) -> None:
        self._places = places
        self._tools = tools
        self._env = env
        self._placeholders = Placeholders(places.state / "placeholders.json")
        self._reaper = Reaper()
        self._watch = UsageWatch(self._reaper)
        on_mac = sys.platform == "darwin" or env.get("SUBAGENTD_SANDBOX_EXEC")
        self.backend: Backend = Seatbelt(env, self._reaper) if on_mac else Bubblewrap(env)
        self._probe = Probe(self.backend, env, self._placeholders)
        self._journals = places.state / "incoming"
        self._engines: Engines | None = None

    def engine(self, name: str, settings: EngineSettings, env: Mapping[str, str]) -> "Engine":
        """`env` is for its program, such as kubectl."""
        return self._load_engines().get(name, settings, env)

    def _load_engines(self) -> "Engines":
        from subagentd.workspace.remote.engines import Engines

        self._engines = self._engines or Engines(self._places.state)
        return self._engines

    def pod_tree(
        self,
        name: str,
        settings: EngineSettings,
        env: Mapping[str, str],
        find_source: Callable[[], "TreeSource"],
        wait: "Wait",
    ) -> "PodTree":
        from subagentd.workspace.remote.pod_tree import PodTree

        engines = self._load_engines()
        engine = engines.get(name, settings, env)
        note = partial(engines.note_use, engine, name, settings, env)
        return PodTree(
            name, engine, settings.network, find_source, wait, self._journals, note, engines.cleanup
        )

    def open(
        self,
        agent_id: str,
        *,
        cwd: str,
        root: str,
        env: Mapping[str, str],
        access: Access,
        approver: Approver,
        isolated_from: str | None,
        recorder: ChangeRecorder = NO_RECORDER,
        memory: FileMemory | None = None,
        passed: Mapping[str, str] | None = None,
        network: NetworkOptions | None = None,
        hooks: tuple[Hook, ...] = (),
        pod: "PodTree | None" = None,
        pod_setup: str | None = None,
    ) -> LocalWorkspace:
        """With a `pod`, commands run there. Each new one runs `pod_setup` first."""
        make: Callable[..., LocalWorkspace] = LocalWorkspace
        if pod:
            from subagentd.workspace.remote.workspace import RemoteWorkspace

            make = partial(RemoteWorkspace, pod, pod_setup)
        scratch = self._scratch(agent_id)
        context = PathContext(
            cwd, root, scratch, isolated_from, env, access, self._places, self._env, hooks=hooks
        )
        return make(
            context,
            self._tools,
            approver,
            self._probe,
            self._placeholders,
            self._reaper,
            self._watch,
            recorder,
            memory=memory,
            passed=passed,
            network=network,
        )

    def placeholders_in(self, folder: str) -> set[str]:
        """Blocks. The mount points that sandboxes have made there, which are no one's files."""
        return self._placeholders.untouched(folder)

    async def sandbox_fault(self) -> str | None:
        """None if the sandbox works, else why not and what to do about it."""
        return await self._probe.fault()

    async def why_no_cgroups(self) -> str:
        """Empty if the kernel holds agents to their limits."""
        return await self._watch.why_no_cgroups()

    async def discard(self, agent_id: str) -> None:
        """Remove an agent's temporary folder, and its copy of a runner's state."""
        for folder in (scratch := self._scratch(agent_id), copies_folder(scratch)):
            await asyncio.to_thread(_remove_tree, folder)

    async def tidy(self) -> None:
        """Clear away a killed daemon's commands, mount points and pods; apply what those sent."""
        await asyncio.to_thread(self._reaper.take_over, self._places.state / "commands.lock")
        await asyncio.to_thread(self._placeholders.release)
        if await asyncio.to_thread(entries, str(self._journals)):
            from subagentd.workspace.remote.incoming import replay

            await asyncio.to_thread(replay, self._journals)
        if await asyncio.to_thread(entries, str(self._places.state / ENGINE_USES)):
            await self._load_engines().start_sweeps()

    def begin_shutdown(self) -> None:
        if self._engines:
            self._engines.cleanup.hurry()

    async def close(self) -> None:
        """Call it once every workspace is closed."""
        await asyncio.to_thread(self._placeholders.release)
        if self._engines:
            await self._engines.close()
        await self._reaper.close()
        await self.backend.close()

    def _scratch(self, agent_id: str) -> str:
        return f"{self._places.state}/scratch/{agent_id}"


def _remove_tree(top: str) -> None:
    shutil.rmtree(top, ignore_errors=True)
    if os.path.islink(top):
        os.unlink(top)
    elif os.path.exists(top):
        # Some tools, such as Go, make their folders read-only.
        _unlock(os.path.realpath(top))
        for parent, folders, _ in os.walk(os.path.realpath(top)):
            for name in folders:
                _unlock(f"{parent}/{name}")
        shutil.rmtree(top, ignore_errors=True)


def _unlock(folder: str) -> None:
    # By descriptor, so that a link is never followed.
    with contextlib.suppress(OSError), open_folder(folder) as descriptor:
        os.chmod(f"/dev/fd/{descriptor}", 0o700)
