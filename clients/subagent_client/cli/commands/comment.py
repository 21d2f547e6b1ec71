"""Review comments: adding, listing, dropping and sending them."""

import os
import re

import click

from subagent_client import describe
from subagent_client.cli.options import json_option, read_stdin, with_client
from subagent_client.cli.report import print_notices
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_protocol import methods
from subagent_protocol.comments import AddComment, CommentList, RemoveComments, SendComments
from subagent_protocol.errors import quote
from subagent_protocol.params import AgentRef

_PLACE = re.compile(r"(.+):([0-9]{1,9})(?:-([0-9]{1,9}))?")


@click.command()
@click.argument("agent")
@click.argument("words", metavar="[PATH:LINE] [TEXT]", nargs=-1)
@click.option("--send", is_flag=True, help="Resume or steer the agent with all its comments.")
@click.option("--drop", metavar="NUMBER", type=int, multiple=True, help="Drop one; repeatable.")
@click.option("--clear", is_flag=True, help="Drop them all.")
@click.option("-y", "--yes", is_flag=True, help="With --send: as for `resume`.")
@json_option
@with_client()
async def comment(
    client: Client,
    agent: str,
    words: tuple[str, ...],
    send: bool,
    drop: tuple[int, ...],
    clear: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Collect review comments for an agent, or list them.

    PATH is as `diff` shows it, and LINE may be a range, as in 10-14. TEXT comes from stdin if it
    is -.
    """
    if words and (drop or clear):
        raise click.UsageError("Add a comment or drop some, not both at once.")
    if words:
        added = await client.call(methods.COMMENT_ADD, _request(client, agent, words))
        if not send and as_json:
            output.json_line(added)
        elif not send:
            output.note(f"Comment {added.number} waits for `subagent comment {agent} --send`.")
    elif drop or clear:
        request = RemoveComments(id=agent, cwd=client.cwd, numbers=None if clear else [*drop])
        left = await client.call(methods.COMMENT_REMOVE, request)
        if not send:
            _show(left, as_json)
    elif not send:
        _show(await client.call(methods.COMMENT_LIST, AgentRef(id=agent, cwd=client.cwd)), as_json)
    if send:
        await _send(client, agent, yes, as_json)


def _request(client: Client, agent: str, words: tuple[str, ...]) -> AddComment:
    *places, text = words
    if len(places) > 1:
        raise click.UsageError("Put the comment's text in quotes.")
    if not places and " " not in text and _PLACE.fullmatch(text):
        raise click.UsageError(f"Give the comment's text after {quote(text)}.")
    text = read_stdin() if text == "-" else text
    request = AddComment(id=agent, cwd=client.cwd, text=text)
    if places:
        if not (place := _PLACE.fullmatch(places[0])):
            raise click.UsageError(f"{quote(places[0])} is not PATH:LINE or PATH:FIRST-LAST.")
        path = place[1]
        request.path = os.path.join(client.cwd, path) if path.startswith(("./", "../")) else path
        request.line, request.end_line = int(place[2]), int(place[3] or place[2])
    return request


def _show(waiting: CommentList, as_json: bool) -> None:
    if as_json:
        output.json_line(waiting)
        return
    for each in waiting.comments:
        quoted = [] if each.quote is None else [f"> {line}" for line in each.quote.split("\n")]
        heading = f"{each.number}. {one_line(each.place)}".rstrip()
        output.result("\n   ".join([heading, *quoted, *each.text.splitlines()]))
    if not waiting.comments:
        output.note("No comments.")


async def _send(client: Client, agent: str, approve_all: bool, as_json: bool) -> None:
    request = SendComments(
        id=agent, cwd=client.cwd, approve_all=approve_all, env=client.environment()
    )
    sent = await client.call(methods.COMMENT_SEND, request)
    if as_json:
        output.json_line(sent)
    else:
        comments = describe.count(sent.count, "comment")
        output.note(f"{sent.agent.id} was {sent.how} with {comments}.")
    print_notices(sent.agent)
