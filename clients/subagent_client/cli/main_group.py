"""Finds the command, and turns failures into messages and exit statuses."""

import contextlib
import importlib
import io
import os
import sys
from typing import Any

import click
import msgspec

from subagent_client.connection import unreadable
from subagent_client.display.output import ExitStatus, note
from subagent_client.errors import DaemonUnavailable
from subagent_client.transport import REMOTE, REMOTE_CWD
from subagent_protocol import __version__
from subagent_protocol.errors import ErrorKind, RpcError, quote, suggest

# By heading in the help, each command's module in `commands`. Only the one that is run is imported.
COMMAND_SECTIONS = {
    "Start agents": {
        "run": "run",
        "spawn": "run",
        "resume": "run",
        "fork": "run",
        "workflow": "workflow",
        "schedule": "schedule",
        "demo": "demo",
    },
    "See what they do": {
        "top": "top",
        "list": "records",
        "inbox": "inbox",
        "show": "records",
        "logs": "logs",
        "wait": "wait",
        "events": "events",
        "usage": "usage",
    },
    "Answer and steer them": {
        "approvals": "approvals",
        "approve": "approvals",
        "deny": "approvals",
        "answer": "control",
        "steer": "control",
        "stop": "control",
        "compact": "control",
        "group": "group",
        "queue": "queue",
    },
    "Review and land their work": {
        "diff": "worktrees",
        "compare": "compare",
        "open": "open",
        "exec": "exec",
        "comment": "comment",
        "merge": "merge",
        "undo": "undo",
        "rm": "worktrees",
    },
    "Set up": {
        "auth": "auth",
        "models": "models",
        "config": "config",
        "trust": "approvals",
        "types": "types",
        "prompts": "prompts",
        "rules": "types",
    },
    "Look after the daemon": {
        "daemon": "daemon",
        "doctor": "doctor",
        "gc": "gc",
    },
    "Connect other programs": {
        "acp": "acp",
        "mcp": "mcp",
        "proxy": "proxy",
    },
}
COMMAND_MODULES = {
    name: module for each in COMMAND_SECTIONS.values() for name, module in each.items()
}
LOCAL_ONLY = frozenset(
    {"daemon start", "daemon stop", "daemon restart", "daemon install", "types new", "types eject"}
    | {"mcp login", "mcp logout"}
)


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command {quote(cmd_name)}.{suggest(cmd_name, COMMAND_MODULES)}")
        module = importlib.import_module(f"{__package__}.commands.{COMMAND_MODULES[cmd_name]}")
        commands = (item for item in vars(module).values() if isinstance(item, click.Command))
        command = next(command for command in commands if command.name == cmd_name)
        if ctx.resilient_parsing:
            from subagent_client.cli import completion

            completion.attach(command, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        longest = max(map(len, COMMAND_MODULES))
        for heading, names in COMMAND_SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [
                        (
                            name.ljust(longest),
                            command.get_short_help_str(formatter.width - longest - 4),
                        )
                        for name in names
                        if (command := self.get_command(ctx, name))
                    ]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        command = " ".join(args[:2])
        if ctx.params.get("remote") and command in LOCAL_ONLY and not ctx.resilient_parsing:
            ctx.fail(f"`{command}` works on local files, so run it on the daemon's own machine.")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Else Python would try the flush again as it exits, and complain.
            for stream in (sys.stdout, sys.stderr):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
            return ExitStatus.CLOSED_PIPE


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="subagent %(version)s")
@click.option(
    "--remote",
    envvar=REMOTE,
    show_envvar=True,
    metavar="COMMAND",
    help='Reach the daemon through this, as in "ssh HOST subagent proxy".',
)
@click.option(
    "--remote-cwd",
    envvar=REMOTE_CWD,
    show_envvar=True,
    metavar="FOLDER",
    help="The folder to work in on that machine.",
)
def subagent(remote: str | None, remote_cwd: str | None) -> None:
    """Run coding agents in a daemon that outlives your terminal.

    AGENT is an id, a unique start of one, or a name.
    """
    # Every client of this process then finds them, and so does a command of `events --exec`.
    for name, value in ((REMOTE, remote), (REMOTE_CWD, remote_cwd)):
        if value is not None:
            os.environ[name] = value


def run() -> int:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # Python has None for a stream that the caller closed.
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status, message = _invoke()
    if message:
        with contextlib.suppress(OSError):
            note(message)
    return status


def _invoke() -> tuple[int, str]:
    try:
        return subagent.main(prog_name="subagent", standalone_mode=False) or ExitStatus.OK, ""
    except (click.Abort, KeyboardInterrupt):
        return ExitStatus.INTERRUPTED, ""
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        return error.exit_code, shown.getvalue()
    except DaemonUnavailable as error:
        return ExitStatus.NO_DAEMON, f"Error: {error}"
    except RpcError as error:
        leaving = error.kind is ErrorKind.shuttingDown
        return ExitStatus.NO_DAEMON if leaving else ExitStatus.BAD_REQUEST, f"Error: {error}"
    except msgspec.ValidationError as error:  # an event's data
        return ExitStatus.BAD_REQUEST, f"Error: {unreadable(error)}"
    except OSError as error:
        return ExitStatus.FAILED, f"Error: {error}"
