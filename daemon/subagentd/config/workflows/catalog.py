"""The workflows that a project can run. They are read at each use, so a save counts at once."""

import os
import re
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from subagent_protocol.agent_types import Source
from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest
from subagent_protocol.settings import Diagnostic, Settings
from subagent_protocol.spelling import fold
from subagentd.config.agent_types.registry import AgentTypeRegistry
from subagentd.config.formats.json_file import BadFile, read_small
from subagentd.config.workflows.definition import Workflow
from subagentd.config.workflows.trust_requests import TrustRequest, trust_requests
from subagentd.config.workflows.workflow_file import read_workflow
from subagentd.util.unicode import valid_text

PROJECT_FOLDER = ".pi/workflows"
_FILE_NAME = re.compile(r"(\w.{0,99}?)\.ya?ml", re.I)


class WorkflowFile(NamedTuple):
    workflow: Workflow
    source: Source
    path: str
    diagnostics: list[Diagnostic]
    """With an error for each request that is not trusted."""
    requests: list[str]


class WorkflowCatalog:
    """A project's replace the user's, and the user's the built-in ones. All of it blocks."""

    def __init__(
        self,
        config: Path,
        root: str,
        settings: Settings,
        types: AgentTypeRegistry,
        granted: Container[str],
    ) -> None:
        self.root = root
        self._folders: dict[Source, Path] = {
            "project": Path(root, PROJECT_FOLDER),
            "user": config / "workflows",
            "builtin": Path(__file__).with_name("examples"),
        }
        self._settings = settings
        self._types = types
        self._granted = granted

    def all(self) -> list[WorkflowFile]:
        return [self._read(paths) for _, paths in sorted(self._paths().items())]

    def requests(self) -> list[str]:
        try:
            own = [paths for paths in self._paths().values() if paths[0][0] == "project"]
        except RpcError:  # then none can run, and the project's other requests still count
            return []
        return [request for paths in own for request in self._read(paths).requests]

    def find(self, name: str) -> WorkflowFile:
        known = self._paths()
        if paths := known.get(fold(_name_of(name) or name)):
            return self._read(paths)
        hint = suggest(name, (paths[0][1].stem for paths in known.values()))
        hint = hint or f" Its file would be in {PROJECT_FOLDER}. See `subagent workflow list`."
        raise RpcError(ErrorKind.notFound, f"There is no workflow {quote(name)}.{hint}")

    def _paths(self) -> dict[str, list[tuple[Source, Path]]]:
        """By folded name, with the one that counts first."""
        found: dict[str, list[tuple[Source, Path]]] = {}
        for source, folder in self._folders.items():
            try:
                entries = sorted(os.listdir(folder))
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                message = f"{folder} cannot be read: {error.strerror}."
                raise RpcError(ErrorKind.badConfig, message) from None
            for entry in entries:
                if name := _name_of(entry):
                    found.setdefault(fold(name), []).append((source, folder / entry))
        return found

    def _read(self, paths: list[tuple[Source, Path]]) -> WorkflowFile:
        (source, file), *others = paths
        name, path = valid_text(file.stem), valid_text(str(file))
        try:
            workflow, diagnostics = read_workflow(name, read_small(file) or b"", path)
        except BadFile as error:
            workflow, diagnostics = Workflow(name=name), [error.diagnostic]
        for twin in (valid_text(other.name) for where, other in others if where == source):
            diagnostics.append(Diagnostic(path, f"has the same name as {twin}; keep one"))
        requests: list[TrustRequest] = []
        if source == "project":
            requests += trust_requests(workflow, self._settings, self._types)
            if any(where == "user" for where, _ in others):
                requests.append(TrustRequest(f"replace your workflow {name}", None))
        for wording, line in requests:
            if wording not in self._granted:
                diagnostics.append(Diagnostic(path, f"run `subagent trust` to {wording}", line))
        wordings = [request.wording for request in requests]
        return WorkflowFile(workflow, source, path, diagnostics, wordings)


def _name_of(file_name: str) -> str | None:
    found = _FILE_NAME.fullmatch(file_name)
    return found[1] if found else None
