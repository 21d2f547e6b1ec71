"""What a server over stdio may reach.

Any program may load code from any file that it sees. So a server either sees what the agent can
write and has the agent's rights, or has the network and sees none of that. Both are safe for any
command line, which only suggests the one that is likely to work.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from subagent_protocol.places import expand_home
from subagentd.config.mcp.server import PROJECT_VARIABLES, McpServer
from subagentd.policy.access import Access
from subagentd.policy.rules import is_within, path_and_parents
from subagentd.policy.tree_notes import tree_holding
from subagentd.util.connection_variables import CONNECTION_VARIABLES
from subagentd.util.search_path import path_folders
from subagentd.workspace.base import Workspace

_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "SHELL", "TMPDIR", "TZ", "USER")
_PACKAGE_SIGNS = ("node_modules", "package.json", "pyproject.toml", "pyvenv.cfg")
# Without these, `npx` and `uvx` would take a private package's name to the public registry.
REGISTRY_SETTINGS = (".npmrc", ".config/uv", ".config/pip", ".pip")
ADD_WORKSPACE = '`"workspace": true`'
ADD_NO_SANDBOX = '`"sandbox": false`'


class Place(NamedTuple):
    """Where the agent works."""

    project: str
    root: str
    access: Access
    writable: tuple[str, ...]
    """All that it, or another agent of the project, can write."""
    env: dict[str, str]
    variables: dict[str, str]
    """What an entry may name."""


class Confinement(NamedTuple):
    access: Access
    root: str
    cwd: str
    isolated_from: str | None
    home: str | None
    """Its own, which is kept. Without a sandbox it has the caller's."""
    sees_workspace: bool

    def advice(self) -> str:
        """For a person whose server has failed."""
        if not self.access.sandboxed:
            return (
                "" if self.sees_workspace else f"To start it in the project, add {ADD_WORKSPACE}."
            )
        options = []
        if not self.sees_workspace:
            options.append(f"{ADD_WORKSPACE} for the project's files")
        elif not self.access.network:
            options += [
                '`"workspace": false` for the network without the project',
                '`"workspace": true, "network": true` to give the project\'s code the network',
            ]
        options += [
            '`"state": ["PATH"]` for other files of yours',
            f"or {ADD_NO_SANDBOX} for all your rights, as Docker needs",
        ]
        return f"It runs in a sandbox. If it needs more, add to its entry {', '.join(options)}."


def place_of(workspace: Workspace, project: str, state: Path, secrets: Mapping[str, str]) -> Place:
    """Blocks."""
    real = os.path.realpath
    tree = tree_holding(f"{real(state)}/worktrees", workspace.host_cwd)
    shared = (project, f"{state}/worktrees", f"{state}/scratch", *workspace.access.writable)
    writable = tuple(map(real, shared))
    path = [folder for folder in path_folders(workspace.env) if not _lies_in(folder, writable)]
    env = {
        name: value
        for name, value in workspace.env.items()
        if name.upper() in (*_INHERITED, *CONNECTION_VARIABLES)
    }
    env["PATH"] = os.pathsep.join(path) or os.defpath
    root = tree or real(project)
    variables = {**workspace.env, **secrets, **env, **dict.fromkeys(PROJECT_VARIABLES, root)}
    return Place(real(project), root, workspace.access, writable, env, variables)


def confine(
    server: McpServer, place: Place, state: Path, *, has_secrets: bool, is_projects: bool
) -> Confinement:
    """Blocks. Raises ValueError if only a person can choose."""
    named = list(_named_paths(server, place))
    sandboxed = place.access.sandboxed and server.sandbox
    sees_workspace = server.workspace
    if sees_workspace is None:
        own = next((path for path in named if _lies_in(path, place.writable)), None)
        # An agent can sway this guess by making a file, so the guess must gain it nothing.
        if own and place.access.sandboxed and (has_secrets or _asks_for_more(server)):
            raise ValueError(
                f"it names {own}, which agents can change, and has a secret or a right that they "
                f'lack. Add {ADD_WORKSPACE} to its entry to accept that, or `"workspace": false` '
                "if it does not need the project"
            )
        sees_workspace = bool(own) or not place.access.sandboxed

    outside = (path for path in named if not _lies_in(path, place.writable))
    is_guess = sees_workspace and server.workspace is None
    readable = () if is_guess else tuple(_package_of(path, place) for path in outside)
    if sees_workspace:
        network = place.access.network or bool(server.network)
        access = replace(
            place.access,
            network=network and server.network is not False,
            readable=(*place.access.readable, *readable),
        )
        # What an agent's code leaves in a home must never load with more rights than it had.
        owner = [place.project, repr(place.access), repr(server.network)]
    else:
        network = server.network is not False
        settings = (expand_home(f"~/{name}", place.env) for name in REGISTRY_SETTINGS)
        access = Access(
            can_write=False,
            network=network,
            readable=readable,
            readable_paths=tuple(
                path
                for path in settings
                if os.path.exists(path) and not _lies_in(path, place.writable)
            ),
            hidden=place.writable,
        )
        owner = [place.project] * is_projects
    digest = hashlib.sha256(repr([server.name, *owner]).encode()).hexdigest()[:16]
    folder = f"{os.path.realpath(state)}/mcp/{server.prefix.split('__')[1]}-{digest}"
    home = f"{folder}/home"
    start = place.root if sees_workspace else home
    return Confinement(
        access if sandboxed else Access(can_write=True, sandboxed=False),
        place.root if sees_workspace else folder,
        os.path.normpath(os.path.join(start, expand_home(server.cwd, place.env))),
        place.project if sees_workspace and place.root != place.project else None,
        home if sandboxed else None,
        sees_workspace,
    )


def _asks_for_more(server: McpServer) -> bool:
    return not server.sandbox or bool(server.state) or bool(server.network)


def _lies_in(path: str, folders: tuple[str, ...]) -> bool:
    forms = (os.path.normpath(path), os.path.realpath(path))
    return any(is_within(form, folder) for form in forms for folder in folders)


def _named_paths(server: McpServer, place: Place) -> Iterator[str]:
    """Those that exist, as seen from the project."""
    base = os.path.normpath(os.path.join(place.root, expand_home(server.cwd, place.env)))
    words = [arg.rpartition("=")[2] for arg in server.args]
    words += [word for word in (server.command, *dict(server.env).values()) if "/" in word]
    if server.cwd:
        yield base
    for word in filter(None, words):
        path = os.path.join(base, expand_home(word, place.env))
        forms = (path, f"{path}.py", f"{base}/node_modules/.bin/{word}")
        found = next(filter(os.path.exists, forms), None)
        # A relative path that an agent has made must not lead anywhere else.
        is_absolute = os.path.isabs(expand_home(word, place.env))
        if found and (is_absolute or _lies_in(found, place.writable)):
            yield os.path.normpath(found)


def _package_of(path: str, place: Place) -> str:
    """A script needs what is installed around it."""
    if os.path.isdir(path):
        return path
    home = place.env.get("HOME", "/")
    packages = [
        folder
        for folder in path_and_parents(os.path.dirname(path))
        if not is_within(home, folder) and folder != "/tmp"
        if any(os.path.exists(f"{folder}/{sign}") for sign in _PACKAGE_SIGNS)
    ]
    return packages[-1] if packages else path
