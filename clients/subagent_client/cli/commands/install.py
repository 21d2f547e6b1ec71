"""Installing the daemon as a service, and writing the systemd user units."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

import click

import subagent_client
from subagent_client.cli.commands.launchd import install_agent
from subagent_client.display import output
from subagent_protocol.environment import needed_by_python
from subagent_protocol.places import Places

NEXT_STEPS = """\
subagent daemon stop
systemctl --user daemon-reload
systemctl --user enable subagentd.service
systemctl --user restart subagentd.socket
subagent daemon start"""


@click.command()
@click.option(
    "--manager",
    type=click.Choice(["systemd", "launchd"]),
    default="launchd" if sys.platform == "darwin" else "systemd",
    help="The default is launchd on macOS, and systemd elsewhere.",
)
def install(manager: str) -> None:
    """Install the daemon as a service. Prints the commands that enable it."""
    places, env = Places.from_env(), os.environ
    write = install_agent if manager == "launchd" else _install_units
    write(places, _variables(places, env) | needed_by_python(env))


def _install_units(places: Places, needed: Mapping[str, str]) -> None:
    # SUBAGENTD_HOME moves our own files, but not where systemd looks.
    folder = Places.from_env({**os.environ, "SUBAGENTD_HOME": ""}).config.parent / "systemd/user"
    # The program is not expanded, and its arguments hold no `$`.
    start = f"ExecStart={_quoted(_program(sys.executable))} -P -m subagentd"
    variables = [f"Environment={_quoted(f'{k}={v}')}" for k, v in needed.items()]
    units = {
        "subagentd.socket": ("ListenStream", f"ListenStream={_literal(str(places.socket))}"),
        "subagentd.service": ("ExecStart", "\n".join([start, *variables])),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (key, lines) in units.items():
        before, after = re.split(rf"(?m)^{key}=.*$", _template(name))
        heading = (
            f"# Written by `subagent daemon install`. Change it with: systemctl --user edit {name}"
        )
        # A link may lead to a file that is not ours to change.
        (folder / name).unlink(missing_ok=True)
        body = before.partition("\n")[2]
        (folder / name).write_text(f"{heading}\n{body}{lines}{after}", encoding="utf-8")
        output.note(f"Wrote {folder / name}")
    output.note("To hand the daemon over to systemd, run:")
    output.result(NEXT_STEPS)
    output.note("To keep it running while you are logged out: loginctl enable-linger")


def _template(name: str) -> str:
    package = Path(subagent_client.__file__).parent
    # A wheel has them inside the package, and a checkout at its top.
    folder = package / "systemd" if (package / "systemd").is_dir() else package / "../../systemd"
    return (folder / name).read_text(encoding="utf-8")


def _variables(places: Places, env: Mapping[str, str]) -> dict[str, str]:
    """A service's environment is not the shell's, so the places are spelled out."""
    folders = {
        "CLAUDE_CONFIG_DIR": places.claude_config_dir,
        "PI_CODING_AGENT_DIR": places.pi_agent_dir,
    }
    moved = {name: str(folder) for name, folder in folders.items() if folder}
    if env.get("SUBAGENTD_HOME"):
        return {"SUBAGENTD_HOME": str(places.config), **moved}
    return {
        **moved,
        "SUBAGENTD_HOME": "",
        "XDG_CONFIG_HOME": str(places.config.parent),
        "XDG_STATE_HOME": str(places.state.parent),
        "XDG_RUNTIME_DIR": str(places.socket.parent.parent),
    }


def _program(path: str) -> str:
    if re.search(r"""["'\\]""", path):
        raise click.UsageError(
            f"systemd runs no program with a quote or backslash in its path: {path}. "
            "Install subagentd in another folder."
        )
    return path


def _literal(text: str) -> str:
    if not text.isprintable():
        raise click.UsageError(f"A unit file cannot hold {text!r}. Choose a plainer path.")
    return text.replace("%", "%%")


def _quoted(text: str) -> str:
    return '"' + _literal(text).replace("\\", "\\\\").replace('"', '\\"') + '"'
