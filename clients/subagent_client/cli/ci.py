"""`--ci`: a command that waits for no person, and that leaves nothing running when it ends."""

import asyncio
import functools
import signal
from collections.abc import Awaitable, Callable
from typing import Any

import click

from subagent_client.cli.options import is_ci_set, open_client, with_client
from subagent_client.client import Client
from subagent_client.display.output import ExitStatus
from subagent_protocol import methods
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.trust import GetTrust

Command = Callable[..., Awaitable[int | None]]

_IN_CI = "subagent.ci"
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def in_ci() -> bool:
    """Whether the command that is running has `--ci`, given or by default."""
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get(_IN_CI))


def with_ci_client(command: Command) -> Callable[..., int | None]:
    """As `with_client("always")`, and adds `--ci`, whose params go to the command as options."""

    @click.option(
        "--ci/--no-ci",
        default=None,
        help="Wait for no person, and stop the work if killed. The default when CI is set.",
    )
    @functools.wraps(command)
    def invoke(ci: bool | None, **arguments: Any) -> int | None:
        if arguments.get("background"):
            if ci:
                raise click.UsageError("Give --ci or --background, not both.")
        elif ci is None:
            ci = is_ci_set()
        if not ci:
            return with_client("always", lasting=True)(command)(**arguments)
        click.get_current_context().meta[_IN_CI] = True
        return asyncio.run(_until_signal(functools.partial(_connected, command, arguments)))

    return invoke


async def _until_signal(work: Callable[[], Awaitable[int | None]]) -> int | None:
    """The first signal cancels the work, as Ctrl-C does. A second one ends the process."""
    loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work())
    received: list[int] = []

    def interrupt(number: int) -> None:
        received.append(number)
        for each in _SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        task.cancel()

    for number in _SIGNALS:
        loop.add_signal_handler(number, interrupt, number)
    await asyncio.wait([task])
    status = ExitStatus.INTERRUPTED if task.cancelled() else task.result()
    return 128 + received[0] if received else status


async def _connected(command: Command, arguments: dict[str, Any]) -> int | None:
    async with open_client("always", arguments.pop("cwd", None), is_temporary=True) as client:
        await _require_trust(client, arguments.get("agent"))
        return await command(client, unattended=True, stop_on_disconnect=True, **arguments)


async def _require_trust(client: Client, agent: str | None) -> None:
    """Else a job could pass without the project's check, hooks or worktreeSetup."""
    folder = (await client.get(agent)).project if agent else client.cwd
    state = await client.call(methods.TRUST_GET, GetTrust(folder))
    if state.untrusted:
        asks = "".join(f"\n  {request}" for request in state.untrusted)
        raise RpcError(
            ErrorKind.badConfig,
            f"In CI, a project's setup must be trusted. {state.project} asks to:{asks}\n"
            "If you trust these files, first run this in that folder: subagent trust --yes",
        )
