"""What `daemon.doctor` finds."""

from typing import Literal

from subagent_protocol.params import Environment, Folder
from subagent_protocol.wire import Params, Wire

Area = Literal["daemon", "store", "model", "git", "sandbox", "engine", "config"]


class Examine(Params):
    cwd: Folder | None = None
    env: Environment | None = None


class Finding(Wire):
    """A warning need not be mended. `mend` is left out where `message` says what to do."""

    area: Area
    level: Literal["ok", "warning", "fault"]
    message: str
    mend: str | None = None


class Report(Wire):
    findings: list[Finding]
