"""The MCP server."""

import asyncio
import os

import click

from subagent_client.cli.commands.mcp_login import login, logout
from subagent_client.cli.options import working_folder


@click.group(invoke_without_command=True, commands=[login, logout])
@click.option(
    "-C",
    "--cwd",
    type=click.Path(exists=True, file_okay=False),
    help="Work there, whatever the client's roots are.",
)
def mcp(cwd: str | None) -> None:
    """Let another agent delegate, through MCP on stdio."""
    if click.get_current_context().invoked_subcommand:
        if cwd:
            os.chdir(cwd)
        return
    from subagent_client.mcp.server import Bridge

    asyncio.run(Bridge(working_folder(cwd), follows_roots=cwd is None).serve())
