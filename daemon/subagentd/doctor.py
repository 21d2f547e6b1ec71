"""The checks behind `daemon.doctor`. None of them makes a request that is paid for."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Mapping

from subagent_protocol.doctor import Examine, Finding
from subagent_protocol.environment import without_secrets
from subagent_protocol.errors import RpcError
from subagent_protocol.places import Places
from subagent_protocol.results import DaemonStatus
from subagent_protocol.settings import Settings
from subagentd.config.engines import is_local, takes_projects_image
from subagentd.config.formats.json_file import BadFile
from subagentd.config.keys import KeyStore
from subagentd.config.models import read_models
from subagentd.config.projects import Project, Projects
from subagentd.config.settings.manager import SettingsManager
from subagentd.config.settings.resource_limits import memory_limit_mb
from subagentd.planning.credentials import CredentialSources, routes_without_logins
from subagentd.planning.options import tool_env
from subagentd.providers.base import Model, ProviderError
from subagentd.providers.client import ModelClient
from subagentd.store import schema
from subagentd.util.search_path import path_folders
from subagentd.workspace.base import WorkspaceError
from subagentd.workspace.factory import Workspaces
from subagentd.workspace.local.process_tree import can_see_processes

OLDEST_GIT = (2, 38)
VERIFY_SECONDS = 10
GIT_SECONDS = 10
ENGINE_SECONDS = 35
SLOW_LOOP_MS = 1000
_EDIT = "Correct the file; it is read again when saved."
_HAS_NO_LIST = re.compile(r"answered HTTP (404|405|501)\b")


def check_daemon(status: DaemonStatus, most_files: int) -> list[Finding]:
    findings = [Finding("daemon", "ok", f"{status.version} is running (pid {status.pid}).")]
    if status.store_fault:
        findings.append(Finding("store", "fault", status.store_fault))
    if status.queue.paused:
        mend = "Run `subagent queue resume`, or raise maxDailyCostUsd if that was reached."
        findings.append(Finding("daemon", "warning", "The queue is paused.", mend))
    if resource := status.queue.short_of:
        mend = "End other programs, stop some agents, or raise the daemon's limit."
        findings.append(Finding("daemon", "warning", f"Queued agents wait for {resource}.", mend))
    if (status.open_files or 0) > 0.9 * most_files:
        message = f"{status.open_files} of {most_files} file descriptors are in use."
        mend = "Close some clients, lower maxConcurrent, or raise the hard limit on open files."
        findings.append(Finding("daemon", "fault", message, mend))
    if (status.loop_lag_ms or 0) > SLOW_LOOP_MS:
        message = f"It was held up for {status.loop_lag_ms:.0f} ms in the last minute."
        mend = "Check the machine's load and free memory, or lower maxConcurrent."
        findings.append(Finding("daemon", "warning", message, mend))
    return findings


class Doctor:
    def __init__(
        self,
        projects: Projects,
        settings: SettingsManager,
        keys: KeyStore,
        credentials: CredentialSources,
        client: ModelClient,
        workspaces: Workspaces,
    ) -> None:
        self._projects = projects
        self._settings = settings
        self._keys = keys
        self._credentials = credentials
        self._client = client
        self._workspaces = workspaces

    async def examine(self, places: Places, request: Examine) -> list[Finding]:
        project = await self._projects.open(request.cwd, fresh=True)
        settings = self._settings.current(project.root)
        groups = await asyncio.gather(
            asyncio.to_thread(_store, places),
            self._model(settings, request.env),
            asyncio.to_thread(_git, request.cwd or "/", request.env or os.environ),
            self._sandbox(settings),
            self._limits(settings),
            *(self._engine(name, project, request.env) for name in _engine_names(settings)),
            self._config(places, project),
        )
        return [finding for group in groups for finding in group]

    async def _model(self, settings: Settings, env: Mapping[str, str] | None) -> list[Finding]:
        sources = self._credentials
        finder = sources.finder(settings, sources.of_caller(env))
        try:
            model = await finder.find(settings.default_model)
        except RpcError as error:
            return [Finding("model", "fault", error.message)]
        findings = [await self._reach(model)]
        # Of a caller's environment, only what is not secret is stored.
        stored = tool_env(dict(finder.credentials), {}, model)
        stored |= routes_without_logins(finder.credentials)
        try:
            await sources.finder(settings, sources.restored(stored)).find(model.name)
        except RpcError:
            message = (
                f"The key for {model.provider} has no durable source: it comes only from "
                f"{model.key_source}. After a restart, its runs go on only if a client is attached."
            )
            mend = f"Run `subagent auth set {model.provider}`."
            if model.key_command and not model.has_list:
                mend = "Log in through the cloud's own files, and not through variables."
            findings.append(Finding("model", "warning", message, mend))
        for name in settings.fallback_models:
            try:
                await finder.find(name)
            except RpcError as error:
                findings.append(Finding("model", "warning", f"fallbackModels: {error.message}"))
        others = (await finder.listing()).faults
        return findings + [Finding("model", "warning", fault) for fault in others]

    async def _reach(self, model: Model) -> Finding:
        if not model.has_list:
            message = f"The default is {model.name}. It has a key, which only a run can test."
            return Finding("model", "ok", message)
        try:
            await self._client.fetch_models(model)
        except ProviderError as error:
            if _HAS_NO_LIST.search(str(error)):
                message = f"The server of {model.name} lists no models, so its key is untested."
                return Finding("model", "warning", message, "If runs fail, check its baseUrl.")
            mend = (
                "Start the server, correct its baseUrl in models.json, or replace its key with "
                f"`subagent auth set {model.provider}`."
            )
            return Finding("model", "fault", str(error), mend)
        return Finding("model", "ok", f"The default is {model.name}, and its server answers.")

    async def _sandbox(self, settings: Settings) -> list[Finding]:
        if settings.sandbox == "off":
            mend = "Run `subagent config set sandbox on`."
            return [Finding("sandbox", "warning", "It is off: commands run unconfined.", mend)]
        if fault := await self._workspaces.sandbox_fault():
            return [Finding("sandbox", "fault", fault)]
        backend = self._workspaces.backend
        message = (
            f"{backend.name} works: a test command could not write outside, read a hidden file "
            "or reach the daemon."
        )
        if backend.limitation:
            return [Finding("sandbox", "warning", f"{message} {backend.limitation}")]
        return [Finding("sandbox", "ok", message)]

    async def _limits(self, settings: Settings) -> list[Finding]:
        memory = memory_limit_mb(settings.max_memory_mb)
        limits = (
            f"Each agent may use {memory or 'unlimited'} MB of memory, "
            f"{settings.max_processes or 'unlimited'} processes and "
            f"{settings.max_scratch_mb or 'unlimited'} MB of scratch space."
        )
        if not can_see_processes():
            message = f"{limits} Without /proc, only the last of these is enforced."
            return [Finding("sandbox", "warning", message)]
        if reason := await self._workspaces.why_no_cgroups():
            how = (
                f"The daemon polls their use, with no cgroup, since {reason}. "
                "With systemd and cgroup v2, `subagent daemon install` provides one."
            )
        else:
            how = "Each gets a cgroup for memory and processes, and scratch space is polled."
        return [Finding("sandbox", "ok", f"{limits} {how}")]

    async def _engine(
        self, name: str, project: Project, env: Mapping[str, str] | None
    ) -> list[Finding]:
        try:
            settings = await self._projects.engine(name, project.root)
        except RpcError as error:
            # Such an engine may well be meant for other projects.
            own = self._settings.current().engines.get(name)
            is_optional = own and takes_projects_image(own)
            is_optional = is_optional and name != self._settings.current(project.root).engine
            return [Finding("engine", "warning" if is_optional else "fault", error.message)]
        env = without_secrets(env or os.environ)
        try:
            engine = self._workspaces.engine(name, settings, env)
            async with asyncio.timeout(ENGINE_SECONDS):
                faults = await engine.check()
        except WorkspaceError as error:
            faults = [str(error)]
        except TimeoutError:
            faults = [f"Engine {name} did not answer in {ENGINE_SECONDS} s."]
        network = "with" if settings.network else "without"
        sound = f"Engine {name} can start {settings.image}, {network} the network."
        findings = [Finding("engine", "fault", fault) for fault in faults]
        return findings or [Finding("engine", "ok", sound)]

    async def _config(self, places: Places, project: Project) -> list[Finding]:
        types = self._projects.list_types(project)
        findings = [
            Finding("config", "fault" if each.severity == "error" else "warning", str(each), _EDIT)
            for each in dict.fromkeys(
                (*self._settings.diagnostics(project.root), *types.diagnostics)
            )
        ]
        try:
            entries = await asyncio.to_thread(read_models, places.config / "models.json")
            faults = [entry for entry in entries.providers.values() if isinstance(entry, str)]
        except BadFile as error:
            faults = [str(error)]
        findings += [Finding("config", "fault", fault, _EDIT) for fault in faults]
        try:
            await self._keys.list()
        except RpcError as error:
            findings.append(Finding("config", "fault", error.message))
        sound = f"Settings, models, keys and {len(types.types)} agent types were read."
        return findings or [Finding("config", "ok", sound)]


def _engine_names(settings: Settings) -> list[str]:
    """With the default, which may name none of them."""
    names = dict.fromkeys((*settings.engines, settings.engine))
    return [name for name in names if name and not is_local(name)]


def _store(places: Places) -> list[Finding]:
    path = places.state / "subagentd.db"
    if not os.path.exists(path):
        return [Finding("store", "ok", f"There is no {path} yet.")]
    try:
        is_whole = schema.verify(path, VERIFY_SECONDS)
    except schema.UnusableStore as error:
        return [Finding("store", "fault", str(error))]
    if is_whole:
        return [Finding("store", "ok", f"{path} is sound.")]
    message = f"{path} is too large to check in {VERIFY_SECONDS} s."
    return [Finding("store", "warning", message, "`subagent gc` removes old agents.")]


def _git(cwd: str, env: Mapping[str, str]) -> list[Finding]:
    install = "Worktrees need git {}.{} or later on the daemon's PATH.".format(*OLDEST_GIT)
    git = shutil.which("git", path=os.pathsep.join(path_folders()))
    if not git:
        return [Finding("git", "fault", "git was not found.", install)]

    def ask(*args: str) -> str:
        return subprocess.check_output(
            [git, "-C", cwd, *args],
            env=without_secrets(env),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            timeout=GIT_SECONDS,
        )

    try:
        ask("config", "--list")
        version = ask("version").strip()
    except (subprocess.SubprocessError, OSError) as error:
        said = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else error
        return [Finding("git", "fault", str(said), "See that `git config --list` works here.")]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        return [Finding("git", "fault", f"{version} is too old.", install)]
    return [Finding("git", "ok", f"{version}.")]
