"""An agent's changes to a folder. All of it blocks."""

import os
import stat
import tempfile
from typing import IO

from subagent_protocol.worktrees import Diff
from subagentd.checkpoints.folder import FolderCheckpoints
from subagentd.checkpoints.merge import scratch_git
from subagentd.checkpoints.reverting import by_path, reverted
from subagentd.checkpoints.store import CheckpointStore
from subagentd.checkpoints.undo import shown
from subagentd.checkpoints.versions import Change, Version
from subagentd.git import review

# The repository is thrown away, and compressing it would take most of the time.
_UNCOMPRESSED = {"core.compression": "0"}


def diff(
    folder: FolderCheckpoints, agent: str, view: review.View[review.Shown], nothing: review.Shown
) -> review.Shown:
    """Less what has been undone, and what others did to the same files between its changes."""
    if not folder.file.exists():
        return nothing
    store, net, unsure, left_out = folder.store, [], [], []
    histories = by_path(each for each in store.changes_of(agent) if not each.is_undone)
    ends = {path: ([e.change for e in h], h[-1].change.after) for path, h in histories.items()}
    for path, without in reverted(store, ends).items():
        history = histories[path]
        old, new = without or history[0].change.before, history[-1].change.after
        if old.is_left_out or new.is_left_out or os.path.basename(path) == b".git":
            left_out.append(path)
        elif old != new and (old.has_content or new.has_content):
            net.append(Change(path, old, new))
            unsure += [path] * any(not each.sure for each in history)
    with scratch_git() as git, tempfile.TemporaryFile() as stream:
        _write_commit(stream, store, b"old", [(change.path, change.before) for change in net])
        _write_commit(stream, store, b"new", [(change.path, change.after) for change in net])
        stream.seek(0)
        git("init", "--quiet", "--bare", "--template=")
        git.setting(_UNCOMPRESSED)("fast-import", "--quiet", "--depth=0", stdin=stream)
        found = view(git, None, "old", "new", None)
    if isinstance(found, Diff):
        found.base = ""
    found.unsure, found.left_out = shown(unsure), shown(left_out)
    return found


def _write_commit(
    stream: IO[bytes], store: CheckpointStore, name: bytes, files: list[tuple[bytes, Version]]
) -> None:
    """As `git fast-import` takes it."""
    stream.write(b"commit refs/heads/%s\ncommitter <> 0 +0000\ndata 0\n" % name)
    for path, version in files:
        if version.has_content:
            is_executable = version.mode & stat.S_IXUSR
            mode = (b"755" if is_executable else b"644") if version.is_file else b"120000"
            inside = b"(outside)" + path if os.path.isabs(path) else path
            quoted = b"".join(b"\\%03o" % byte for byte in inside)
            content = store.content(version)
            stream.write(b'M %s inline "%s"\ndata %d\n' % (mode, quoted, len(content)))
            stream.write(content)
