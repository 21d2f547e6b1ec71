"""Saved prompts as an editor's slash commands."""

import contextlib

import acp
from acp import schema

from subagent_client.client import Client
from subagent_client.errors import DaemonUnavailable
from subagent_client.printable import one_line
from subagent_protocol import methods, params
from subagent_protocol.errors import RpcError


async def offer_commands(client: Client, editor: acp.Client, session_id: str, cwd: str) -> None:
    """A session works without them, so a failure is left for its first prompt to report."""
    with contextlib.suppress(RpcError, DaemonUnavailable, ConnectionError):
        listed = await client.call(methods.PROMPTS_LIST, params.InProject(cwd))
        commands = [
            schema.AvailableCommand(
                name=one_line(each.name),
                description=one_line(each.description),
                input=schema.AvailableCommandInput(
                    schema.UnstructuredCommandInput(hint=one_line(each.argument_hint))
                )
                if each.argument_hint
                else None,
            )
            for each in listed.prompts
        ]
        if commands:
            update = schema.AvailableCommandsUpdate(available_commands=commands)
            await editor.session_update(session_id=session_id, update=update)
