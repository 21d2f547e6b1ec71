"""Agent types, and the rules and hooks that bind them."""

import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import click

from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.display.output import ExitStatus
from subagent_protocol import methods, params
from subagent_protocol.agent_types import TypeList
from subagent_protocol.errors import quote
from subagent_protocol.settings import Diagnostic

STARTER = """\
---
name: {name}
description: Say here when this agent should be chosen.
# Any of read, grep, find, ls, bash, edit, write; or all, or none.
tools: read, grep, find, ls
# model: inherit          # or PROVIDER/MODEL, or an alias
# thinking: medium        # off, minimal, low, medium, high, xhigh or max
# max_turns: 30
# max_cost_usd: 2
# check: make test        # must pass for a run to succeed
# prompt_mode: append     # keep the base prompt, or the parent's, above this one
# skills: none            # or the names of skills to preload
# memory: project         # or local, or user
# locked: model           # what a parent model may not override
---

Say here what the agent does, how it goes about it, and what its report holds.
"""

user_option = click.option("--user", is_flag=True, help="For all your projects, not just this one.")


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def types(ctx: click.Context, as_json: bool) -> int | None:
    """List, write and check agent types."""
    if ctx.invoked_subcommand is None:
        return _list(as_json=as_json)
    if as_json:
        ctx.default_map = {ctx.invoked_subcommand: {"as_json": True}}
    return None


@with_client("always")
async def _list(client: Client, as_json: bool) -> None:
    listed = await client.call(methods.TYPES_LIST, params.InProject(client.cwd))
    if as_json:
        output.json_line(listed)
        return
    rows = [
        (
            kind.name,
            kind.source,
            kind.model or "inherit",
            (", ".join(kind.tools) or "none") if kind.enabled else "(disabled)",
        )
        for kind in listed.types
    ]
    output.table([("NAME", "SOURCE", "MODEL", "TOOLS"), *rows])
    if listed.diagnostics:
        output.note(_lines(listed.diagnostics))


@types.command("show")
@click.argument("name")
@json_option
@with_client("always")
async def show_type(client: Client, name: str, as_json: bool) -> None:
    """Print a type as it is in force."""
    kind = await client.call(methods.TYPES_GET, params.TypeRef(name, client.cwd))
    if as_json:
        output.json_line(kind)
    else:
        output.note(f"From {kind.path}" if kind.path else "Built in")
        output.result(kind.markdown)


@types.command("new")
@click.argument("name")
@user_option
@with_client("always")
async def new_type(client: Client, name: str, user: bool) -> None:
    """Write a starter file, and print its path."""
    name = " ".join(name.split())
    if not (0 < len(name) <= 200 and name.isprintable()):
        raise click.UsageError("A type's name is 1 to 200 printable characters.")
    plain = re.fullmatch(r"(?!(?i:null)\Z)[^\W\d][\w -]*", name)
    text = STARTER.format(name=name if plain else json.dumps(name, ensure_ascii=False))
    _create(await _level(client, user), name, text, user)


@types.command("eject")
@click.argument("name")
@user_option
@with_client("always")
async def eject_type(client: Client, name: str, user: bool) -> None:
    """Copy a built-in type to a file that overrides it. Prints the path."""
    listed = await _level(client, user)
    kind = await client.call(methods.TYPES_GET, params.TypeRef(name, None if user else client.cwd))
    _create(listed, kind.name, kind.markdown, user)


@types.command("check")
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@json_option
@with_client("always")
async def check_types(client: Client, strict: bool, as_json: bool) -> int:
    """Report what is wrong with the agent files, rules and hooks. The status is 1 on a fault."""
    listed = await client.call(methods.TYPES_LIST, params.InProject(client.cwd))
    faults = sum(found.severity == "error" for found in listed.diagnostics)
    warnings = len(listed.diagnostics) - faults
    if as_json:
        output.json_line(listed.diagnostics)
    else:
        if listed.diagnostics:
            output.result(_lines(listed.diagnostics))
        output.note(f"Types: {len(listed.types)}. Faults: {faults}. Warnings: {warnings}.")
    return ExitStatus.FAILED if faults or (strict and warnings) else ExitStatus.OK


@click.command()
@json_option
@with_client("always")
async def rules(client: Client, as_json: bool) -> None:
    """List the permission rules and hooks, with their files."""
    listed = await client.call(methods.RULES_LIST, params.InProject(client.cwd))
    if as_json:
        output.json_line(listed)
        return
    rows = [
        (
            f"{entry.kind} {entry.matcher}" if entry.matcher else entry.kind,
            entry.type or "all",
            "in force" if entry.trusted else "needs trust",
            entry.source,
            entry.text,
        )
        for entry in listed.entries
    ]
    if rows:
        output.table([("KIND", "TYPES", "STATE", "FILE", "RULE OR COMMAND"), *rows])
    else:
        output.note("There are no rules or hooks.")
    if listed.diagnostics:
        output.note(_lines(listed.diagnostics))


async def _level(client: Client, user: bool) -> TypeList:
    return await client.call(methods.TYPES_LIST, params.InProject(None if user else client.cwd))


def _lines(diagnostics: Sequence[Diagnostic]) -> str:
    return "\n".join(f"{found.severity}: {found}".replace("\n", "\\n") for found in diagnostics)


def _create(listed: TypeList, name: str, text: str, user: bool) -> None:
    source = "user" if user else "project"
    for kind in listed.types:
        if kind.source == source and kind.name.casefold() == name.casefold():
            raise click.UsageError(f"The type {quote(kind.name)} is already in {kind.path}.")
    # 50 characters fit a file name however many bytes each takes.
    stem = "-".join(re.findall(r"\w+", name))[:50] or "agent"
    healthy = {kind.path for kind in listed.types}
    os.makedirs(listed.folder, exist_ok=True)
    for number in itertools.count(1):
        path = Path(listed.folder, f"{stem}.md" if number == 1 else f"{stem}-{number}.md")
        if str(path) not in healthy:
            break
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise click.UsageError(f"{path} already exists.") from None
    output.result(str(path))
