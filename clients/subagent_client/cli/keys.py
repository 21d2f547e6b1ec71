"""Offering to save a key that only the environment holds."""

import os
import sys

from subagent_client.cli.ci import in_ci
from subagent_client.cli.prompter import prompt
from subagent_client.client import Client
from subagent_client.display import output
from subagent_client.printable import one_line
from subagent_protocol import methods
from subagent_protocol.params import SetKey
from subagent_protocol.places import Places
from subagent_protocol.records import AgentRecord


async def save_key(client: Client, provider: str, key: str) -> None:
    saved = await client.call(methods.AUTH_SET, SetKey(provider, key))
    output.note(f"Saved the key for {provider} in {saved.path}.")


async def offer_to_save_key(client: Client, record: AgentRecord) -> None:
    """Asks once for each provider, and never where a script or a pager would be held up."""
    variable, provider = record.key_variable, record.model.partition("/")[0]
    if not (variable and (key := os.environ.get(variable)) and has_the_terminal()):
        return
    if not _first_offer(provider):
        return
    output.note(
        f"The key for {provider} is only in ${variable}, so the daemon cannot go on with a run"
        " by itself after a restart."
    )
    answer = await prompt("Save it in a file that only you can read? [y/N] ")
    if answer.strip().lower() in ("y", "yes"):
        await save_key(client, provider, key)
    else:
        output.note(f"Not saved. To do it later: subagent auth set {one_line(provider)}")


def _first_offer(provider: str) -> bool:
    with open(Places.from_env().state / "keys-offered", "a+", encoding="utf-8") as offered:
        offered.seek(0)
        if provider in offered.read().splitlines():
            return False
        print(provider, file=offered)
    return True


def has_the_terminal() -> bool:
    on_terminal = not in_ci() and all(
        stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)
    )
    try:
        return on_terminal and os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # a terminal, but not this process's own
        return False
