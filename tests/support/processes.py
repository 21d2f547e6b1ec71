"""The processes under a daemon."""

import contextlib
import os

import psutil


def started_for_runs(daemon):
    """All but the sandboxes' launcher, which lives as long as the daemon."""
    found = []
    for process in psutil.Process(daemon.process.pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() == psutil.STATUS_ZOMBIE or not _is_launcher(process):
                found.append(process)
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def open_streams(pid):
    """Its pipes, and the unnamed sockets that uvloop uses in their place."""
    found = {each.fd for each in psutil.Process(pid).net_connections("unix") if not each.laddr}
    for name in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/{pid}/fd/{name}").startswith(("pipe:", "anon_inode:inotify")):
                found.add(int(name))
    return found


def own_descriptors():
    """How many this process holds, less those by which a thread is looking at /proc just now."""
    held = 0
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            held += not os.readlink(f"/proc/self/fd/{name}").startswith("/proc")
    return held


def is_reaper(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return "subagentd.workspace.local.reaper" in process.cmdline()
    return False


def _is_launcher(process):
    return "subagentd-launcher" in process.cmdline()
