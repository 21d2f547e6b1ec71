"""Giving a container's user its writable folders.

They are copied into the container's own layer as an archive. Unlike a mount, that takes any path,
needs no root in the container to change the owner, and leaves nothing to remove afterwards.
"""

import io
import tarfile
import time

import msgspec

# It runs as the container's user, with the folders as its arguments. The first must be empty.
SURVEY = """
import json, os, shutil, sys
folders, paths = [], [os.path.realpath(path) for path in sys.argv[1:]]
for path in paths:
    above = ""
    for name in path.split("/")[1:]:
        above += "/" + name
        if not os.access(above, os.X_OK | (os.R_OK | os.W_OK) * (above == path)):
            folders.append(above)
print(json.dumps({
    "uid": os.getuid(),
    "gid": os.getgid(),
    "folders": sorted(set(folders)),
    "occupied": any(found or files for _, found, files in os.walk(paths[0])),
    "missing": [name for name in ("bash", "git") if not shutil.which(name)],
}))
"""


class Survey(msgspec.Struct):
    uid: int
    gid: int
    folders: list[str]
    """Those that are missing or closed to the user, such as /root above a tree. Parents first."""
    occupied: bool
    missing: list[str]

    def archive(self) -> bytes:
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w") as archive:
            for path in self.folders:
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.type, entry.mode, entry.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
                entry.uid, entry.gid = self.uid, self.gid
                archive.addfile(entry)
        return data.getvalue()
