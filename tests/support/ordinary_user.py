"""Running commands as a user who is not root, also when the tests run as root."""

import contextlib
import os
import shlex
import stat
import subprocess
from pathlib import Path

NOBODY = 65534


def as_ordinary_user(needed):
    """The start of a command line. The user can read each folder in `needed`.

    One that lies in a closed folder, such as root's home, is shown in a mount namespace.
    """
    if os.geteuid() != 0:
        return ()
    closed = {}
    for folder in sorted({Path(each).resolve() for each in needed}):
        if parent := next(filter(_is_closed, reversed(folder.parents)), None):
            closed.setdefault(parent, []).append(folder)
    commands = []
    for parent, folders in closed.items():
        # The working folder stays the one that the mount covers.
        commands += [("cd", parent), ("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", parent)]
        for folder in folders:
            bind = ("mount", "--no-canonicalize", "--bind", folder.relative_to(parent), folder)
            commands += [("mkdir", "-p", folder), bind]
    lines = [shlex.join(map(str, command)) for command in commands]
    script = "\n".join(["start=$PWD", *lines, 'cd "$start"', 'exec "$@"'])
    drop = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
    return ("unshare", "--mount", "sh", "-ec", script, "sh", *drop)


def hand_over(folder):
    if os.geteuid() == 0:
        subprocess.run(["chown", "-hR", f"{NOBODY}:{NOBODY}", folder], check=True)


@contextlib.contextmanager
def acting_as_user():
    """The whole process is that user meanwhile, so await nothing."""
    before = os.geteuid()
    os.seteuid(before or NOBODY)
    try:
        yield
    finally:
        os.seteuid(before)


def _is_closed(folder):
    status = folder.stat()
    return status.st_uid != NOBODY and not status.st_mode & stat.S_IXOTH
