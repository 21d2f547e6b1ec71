"""The bridge for editors."""

import gc
import os
import stat

import click

from subagent_client.cli.commands.auth import login
from subagent_client.cli.options import with_client


@click.command()
@click.argument("words", nargs=-1, metavar="[auth login]")
@click.pass_context
def acp(ctx: click.Context, words: tuple[str, ...]) -> None:
    """Serve an editor over the Agent Client Protocol, on stdio.

    The editor starts this command. Its agents go on when it ends.
    To log in, it adds `auth login`.
    """
    if words == ("auth", "login"):
        ctx.invoke(login)
        return
    if words:
        ctx.fail("The only arguments that it takes are `auth login`.")
    for stream in (0, 1):
        mode = os.fstat(stream).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(stream)):
            raise click.UsageError("An editor starts this command, with pipes as stdin and stdout.")
    from subagent_client.acp.bridge import serve  # the SDK is slow to import

    gc.freeze()  # a collection that walked the SDK would hold up the stream
    with_client("always", lasting=True)(serve)()
