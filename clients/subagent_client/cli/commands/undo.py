"""Taking back an agent's changes."""

import click

from subagent_client import describe
from subagent_client.cli.options import json_option, with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_protocol import methods
from subagent_protocol.undo import Doubtful, Undo


@click.command()
@click.argument("agent")
@click.option(
    "--turn", type=click.IntRange(min=0), metavar="N", help="Keep what its first N turns did."
)
@click.option("--keep", multiple=True, metavar="PATH", help="Leave this file or folder as it is.")
@click.option("--skip", is_flag=True, help="Leave the files that would make it refuse.")
@click.option("-f", "--force", is_flag=True, help="Put those files back too, over later changes.")
@click.option("--redo", is_flag=True, help="Take back the latest undo that still stands.")
@json_option
@with_client()
async def undo(
    client: Client,
    agent: str,
    turn: int | None,
    keep: tuple[str, ...],
    skip: bool,
    force: bool,
    redo: bool,
    as_json: bool,
) -> int:
    """Take back an agent's changes to your files, and keep your own.

    If it cannot, it changes nothing and names the files. The same command again undoes the undo.
    """
    if skip and force:
        raise click.UsageError("Give either --skip or --force, not both.")
    doubtful: Doubtful = "keep" if skip else "undo" if force else "refuse"
    request = Undo(
        id=agent, cwd=client.cwd, turn=turn, keep=list(keep), doubtful=doubtful, redo=redo
    )
    undone = await client.call(methods.UNDO, request)
    files = describe.count(undone.count, "file")
    if as_json:
        output.json_line(undone)
    elif undone.count:
        output.result("\n".join(undone.files))
        undid = f"Undid {files}. The same command again, or --redo, takes that back."
        output.note(f"Took back the last undo, in {files}." if undone.redone else undid)
        await _say_where(client, agent)
    else:
        output.note("No undo to take back." if redo else "Nothing to undo.")
    if undone.kept and not as_json:
        output.note(f"Left as they are: {', '.join(undone.kept)}")
    if undone.left_out:
        output.note(
            f"No checkpoint has these, so they are not undone: {', '.join(undone.left_out)}"
        )
    return output.ExitStatus.FAILED if undone.left_out else output.ExitStatus.OK


async def _say_where(client: Client, agent: str) -> None:
    """Or someone who has merged the work would take it to be gone from their own branch."""
    record = await client.get(agent)
    if record.worktree and record.landing and record.landing.is_open:
        output.note(
            f"Only {record.worktree.branch} has changed. "
            f"To bring that into your branch: subagent merge {record.id}"
        )
