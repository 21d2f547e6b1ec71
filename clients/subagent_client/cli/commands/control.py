"""The commands that act on an agent at work: steer and stop."""

import asyncio

import click

from subagent_client import describe
from subagent_client.cli.options import text_argument, with_client
from subagent_client.client import Client
from subagent_client.display import output
from subagent_protocol import methods, params
from subagent_protocol.errors import RpcError
from subagent_protocol.groups import GroupRef
from subagent_protocol.records import Status


@click.command()
@click.argument("agent")
@text_argument("message")
@with_client()
async def steer(client: Client, agent: str, message: str) -> None:
    """Send a message to a queued or running agent.

    MESSAGE comes from stdin if it is - or left out.
    """
    record = await client.steer(agent, message)
    lacks = record.runner.lacks if record.runner else ()
    must_wait = "midTurnSteering" in lacks and record.status is not Status.QUEUED
    when = "once it has answered" if must_wait else "before its next turn"
    output.note(f"{record.id} will get the message {when}.")


@click.command()
@click.argument("agents", metavar="AGENT...", nargs=-1)
@click.option("-g", "--group", help="Stop all of this group.")
@with_client()
async def stop(client: Client, agents: list[str], group: str | None) -> int:
    """Stop agents, with their subagents. They can be resumed."""
    if not agents and not group:
        raise click.UsageError("Give agents, or --group.")
    if group:
        state = await client.call(methods.GROUP_ABORT, GroupRef(group=group, cwd=client.cwd))
        output.note(describe.group(state))
    found = await asyncio.gather(*map(client.get, agents), return_exceptions=True)
    records = [record for record in found if not isinstance(record, BaseException)]
    # The queued ones first: else one could start in the slot that another has just left.
    records.sort(key=lambda record: record.status is not Status.QUEUED)
    stopped = await asyncio.gather(*(client.abort(r.id) for r in records), return_exceptions=True)
    outcomes = [*stopped, *(error for error in found if isinstance(error, BaseException))]
    status = output.ExitStatus.OK
    for outcome in outcomes:
        if isinstance(outcome, RpcError):
            output.note(f"Error: {outcome}")
            status = output.ExitStatus.BAD_REQUEST
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            output.note(f"{outcome.id} {describe.status(outcome)}")
    return status


@click.command()
@click.argument("agent")
@with_client()
async def compact(client: Client, agent: str) -> None:
    """Have an agent's older turns summarised before its next request."""
    record = await client.call(methods.COMPACT, params.AgentRef(id=agent, cwd=client.cwd))
    when = "when it is resumed" if record.status.ended else "before its next request"
    output.note(f"{record.id} will be compacted {when}.")


@click.command()
@click.argument("agent")
@text_argument("message")
@with_client()
async def answer(client: Client, agent: str, message: str) -> None:
    """Answer an agent's question."""
    output.note(f"{(await client.answer(agent, message)).id} has its answer.")
