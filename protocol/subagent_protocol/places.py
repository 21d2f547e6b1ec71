"""Where the config, the state and the socket are."""

import os
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct


def expand_home(path: str, env: Mapping[str, str]) -> str:
    """As a shell with these variables would: `~` is HOME, and `~name` that user's home, if any."""
    first, slash, rest = path.partition("/")
    if first == "~" and (home := env.get("HOME")):
        return home.rstrip("/") + slash + rest or "/"
    try:
        return os.path.expanduser(first) + slash + rest
    except ValueError:  # no user's name holds a NUL
        return path


class Places(Struct, frozen=True):
    home: Path
    config: Path
    state: Path
    socket: Path
    claude_config_dir: Path | None = None
    pi_agent_dir: Path | None = None

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> "Places":
        home = Path(expand_home("~", env))

        def named(variable: str) -> Path | None:
            path = env.get(variable)
            return Path(os.path.abspath(expand_home(path, env))) if path else None

        claude, pi = named("CLAUDE_CONFIG_DIR"), named("PI_CODING_AGENT_DIR")
        if folder := named("SUBAGENTD_HOME"):
            return cls(home, folder, folder / "state", folder / "daemon.sock", claude, pi)

        def xdg(variable: str, default: Path) -> Path:
            # The XDG specification says to ignore a relative path.
            base = Path(env.get(variable, ""))
            return (base if base.is_absolute() else default) / "subagentd"

        state = xdg("XDG_STATE_HOME", home / ".local/state")
        socket = xdg("XDG_RUNTIME_DIR", state.parent) / "daemon.sock"
        return cls(home, xdg("XDG_CONFIG_HOME", home / ".config"), state, socket, claude, pi)

    @property
    def claude(self) -> Path:
        """The folder of the user's own Claude Code files."""
        return self.claude_config_dir or self.home / ".claude"

    @property
    def pi(self) -> Path:
        """The folder of the user's own Pi files."""
        return self.pi_agent_dir or self.home / ".pi/agent"

    @property
    def log(self) -> Path:
        return self.state / "daemon.log"

    @property
    def store_lock(self) -> Path:
        """The running daemon locks it, and writes the path of its socket there."""
        return self.state / "store.lock"

    @property
    def stopped_marker(self) -> Path:
        """Exists from `subagent daemon stop` until the next start, so that reads start nothing."""
        return self.state / "stopped"
