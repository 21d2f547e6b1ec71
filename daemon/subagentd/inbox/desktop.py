"""The command that shows a notification. Its text is only ever an argument or a variable."""

import html
import os
import pwd
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from subagent_protocol.environment import without, without_secrets
from subagentd.policy.rules import is_within
from subagentd.util.search_path import path_folders
from subagentd.util.service_variables import SERVICE_VARIABLES

BUS = "DBUS_SESSION_BUS_ADDRESS"
_APPLESCRIPT = (
    *("-e", "on run argv"),
    *("-e", "display notification (item 2 of argv) with title (item 1 of argv)"),
    *("-e", "end run"),
)


class Notification(NamedTuple):
    title: str
    body: str


class Command(NamedTuple):
    argv: list[str]
    env: dict[str, str]


class NoDesktop(Exception):
    pass


class NoProgram(Exception):
    pass


def command_for(
    setting: str,
    text: Notification,
    env: Mapping[str, str],
    writable: Sequence[str],
    platform: str = sys.platform,
) -> Command:
    """Blocks. It runs unconfined, so no program is taken from a folder in `writable`."""
    env = without(without_secrets(env), SERVICE_VARIABLES)
    env["PATH"] = _path_outside(writable, env)
    if bus := _session_bus(env):
        env[BUS] = bus
    if setting != "on":
        env |= {"SUBAGENT_TITLE": text.title, "SUBAGENT_BODY": text.body}
        return Command(["/bin/sh", "-c", setting], env)
    if platform == "darwin" and _is_own_home(env):
        name, arguments = "osascript", [*_APPLESCRIPT, "--", *text]
    elif platform != "darwin" and (bus or env.get("DISPLAY")):
        # notify-send undoes backslash escapes in the body, which the desktop reads as markup.
        body = html.escape(text.body, quote=False).replace("\\", "\\\\")
        name, arguments = "notify-send", ["--app-name=subagent", "--", text.title, body]
    else:
        raise NoDesktop
    if not (program := shutil.which(name, path=env["PATH"])):
        raise NoProgram(f"{name} is not on the daemon's PATH")
    return Command([program, *arguments], env)


def _path_outside(writable: Sequence[str], env: Mapping[str, str]) -> str:
    roots = [os.path.realpath(os.path.expanduser(root)) for root in writable]
    folders = [
        folder
        for folder in path_folders(env)
        if not any(is_within(p, root) for p in (folder, os.path.realpath(folder)) for root in roots)
    ]
    return os.pathsep.join(folders) or os.defpath


def _session_bus(env: Mapping[str, str]) -> str | None:
    """A daemon may outlive the login that started it, and one from cron is given no address."""
    given = env.get(BUS, "")
    path = given.removeprefix("unix:path=").partition(",")[0]
    if given and (not given.startswith("unix:path=") or os.path.exists(unquote(path))):
        return given
    folders = [env.get("XDG_RUNTIME_DIR"), f"/run/user/{os.getuid()}" * _is_own_home(env)]
    sockets = (f"{folder}/bus" for folder in folders if folder)
    return next((f"unix:path={each}" for each in sockets if os.path.exists(each)), None)


def _is_own_home(env: Mapping[str, str]) -> bool:
    """A daemon in a scratch home, as in a test or the demo, must not find the user's desktop."""
    try:
        return os.path.samefile(env["HOME"], pwd.getpwuid(os.getuid()).pw_dir)
    except (KeyError, OSError):
        return False
