"""Shell completion of branches, and of what only the daemon knows, such as agents and groups."""

import asyncio
import os
import shlex
import subprocess
from collections.abc import Awaitable, Callable

import click
from click.shell_completion import CompletionItem

from subagent_client import describe
from subagent_client.client import Client
from subagent_client.printable import one_line
from subagent_client.transport import running_socket
from subagent_protocol import methods
from subagent_protocol.approvals import ListApprovals
from subagent_protocol.params import InProject
from subagent_protocol.places import Places

TIMEOUT_SECONDS = 1
NEWEST_AGENTS = 200

Source = Callable[[Client], Awaitable[dict[str, str]]]
"""Gives each value with its help."""


def attach(command: click.Command, path: str) -> None:
    """By a parameter's name, or where that name has several meanings by its command's too."""
    sources: dict[str, Source] = {
        "agent": _agents,
        "agents": _agents,
        "after": _agents,
        "base_from": _agents,
        "after_group": _groups,
        "target": _approvals,
        "group": _groups,
        "group set name": _groups,
        "reference": _schedules,
        "type": _types,
        "types show name": _types,
        "types eject name": _types,
    }
    for param in command.params:
        source = sources.get(f"{path} {param.name}") or sources.get(param.name or "")
        if source and param.type is click.STRING:
            param.type = _FromDaemon(source)
        elif param.name in ("into", "base"):
            param.type = _Branch()
    if isinstance(command, click.Group):
        for name, child in command.commands.items():
            attach(child, f"{path} {name}")


class _FromDaemon(click.types.StringParamType):
    def __init__(self, source: Source) -> None:
        self._source = source

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        try:
            # Through a proxy or a systemd socket, to connect may be to start a daemon.
            if ctx.find_root().params.get("remote") or not running_socket(Places.from_env()):
                return []
            found = asyncio.run(self._ask(ctx.params.get("cwd") or "."))
        except Exception:  # whatever it is, it must not spoil the line being typed
            return []
        return _matching(found, incomplete)

    async def _ask(self, cwd: str) -> dict[str, str]:
        async with asyncio.timeout(TIMEOUT_SECONDS), Client(start="never", cwd=cwd) as client:
            return await self._source(client)


class _Branch(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        if ctx.find_root().params.get("remote"):
            return []
        command = ("git", "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        try:
            listed = subprocess.run(
                command, cwd=ctx.params.get("cwd"), capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except (OSError, subprocess.SubprocessError):
            return []
        return _matching(dict.fromkeys(os.fsdecode(listed.stdout).split(), ""), incomplete)


def _matching(found: dict[str, str], incomplete: str) -> list[CompletionItem]:
    # A cloned repository names its own types, and only bash inserts a word unquoted.
    spell = shlex.quote if os.environ.get("_SUBAGENT_COMPLETE") == "bash_complete" else str
    return [
        CompletionItem(spell(value), help=one_line(about, 60))
        for value, about in found.items()
        if value.casefold().startswith(incomplete.casefold()) and value.isprintable()
    ]


async def _agents(client: Client) -> dict[str, str]:
    """An id is good anywhere, and a name only in its project, where it means the newest."""
    here = await client.list(project=True, limit=NEWEST_AGENTS)
    anywhere = await client.list(limit=NEWEST_AGENTS)
    pairs = [(a.name, a) for a in reversed(here)] + [(a.id, a) for a in (*here, *anywhere)]
    return {word: f"{describe.status(a)}: {a.description}" for word, a in pairs if word}


async def _approvals(client: Client) -> dict[str, str]:
    listed = await client.call(methods.APPROVALS_LIST, ListApprovals())
    return {asked.approval_id: asked.command for asked in listed.approvals}


async def _groups(client: Client) -> dict[str, str]:
    listed = await client.call(methods.GROUP_LIST, InProject(client.cwd))
    return {state.group: describe.group(state) for state in listed.groups}


async def _schedules(client: Client) -> dict[str, str]:
    here = (await client.call(methods.SCHEDULE_LIST, InProject(client.cwd))).schedules
    anywhere = (await client.call(methods.SCHEDULE_LIST, InProject())).schedules
    pairs = [(s.name, s) for s in here] + [(s.id, s) for s in anywhere]
    return {word: schedule.description for word, schedule in pairs if word}


async def _types(client: Client) -> dict[str, str]:
    listed = await client.call(methods.TYPES_LIST, InProject(client.cwd))
    return {kind.name: kind.description for kind in listed.types if kind.enabled}
