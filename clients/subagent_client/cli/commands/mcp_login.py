"""Logging in to the MCP servers that agents use, and out again."""

import click

from subagent_client.cli.options import with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_protocol import methods
from subagent_protocol.mcp_logins import McpServerRef


@click.command()
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--scope", default="", metavar="SCOPES", help="Ask for these scopes too.")
@click.option("--client-secret", is_flag=True, help="Ask for the secret of `oauth.clientId`.")
@with_client("always")
async def login(
    client: Client, server: str, no_browser: bool, scope: str, client_secret: bool
) -> None:
    """Log in to an MCP server, by its name or address."""
    from subagent_client.cli.oauth import log_in

    request = McpServerRef(server=server, cwd=client.cwd, env=client.environment())
    target = await client.call(methods.MCP_LOGIN_INFO, request)
    if client_secret and not target.oauth.client_id:
        raise click.UsageError("--client-secret needs `oauth.clientId` in the server's entry.")
    await log_in(target, scope, opens_browser=not no_browser, asks_secret=client_secret)
    await client.call(methods.MCP_LOGIN_CHANGED, request)
    output.note("Logged in.")


@click.command()
@click.argument("server")
@with_client("always")
async def logout(client: Client, server: str) -> None:
    """Delete an MCP server's tokens, and have them revoked."""
    from subagent_client.cli.oauth import log_out

    request = McpServerRef(server=server, cwd=client.cwd, env=client.environment())
    outcome = await log_out(await client.call(methods.MCP_LOGIN_INFO, request))
    await client.call(methods.MCP_LOGIN_CHANGED, request)
    output.note(outcome)
