"""The program in a pod, and the parts that the daemon's end of the stream shares with it.

All of it blocks. It must run on Python 3.9, with the standard library and what is bundled here.
"""

from functools import cache

from subagentd.util.bundle import bundle

_OWN = ("frames", "watch", "change_sets", "tracker", "processes", "history", "lookup", "main")


@cache
def read_source() -> bytes:
    own = (f"{__name__}.{name}" for name in _OWN)
    return bundle("inotify_simple", "subagentd.util.files", *own, optional="inotify_simple")
