"""Keeping uv from rebuilding an editable install that fits the tree. All of it blocks.

uv records when a project's build files last changed, and a tree's are always newer. A rebuild asks
the index for the build backend, so `uv run` would fail without a network. A record that we cannot
reproduce from the checkout is left alone, and uv then rebuilds.
"""

import contextlib
import json
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from subagentd.policy.tree_notes import TreeNotes

# With the src folder, these are uv's default `cache-keys`.
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_RECORDS = "lib/python*/site-packages/*.dist-info/direct_url.json"


def keep_fresh(notes: TreeNotes) -> None:
    """For a new tree, before its overlays are mounted."""
    checkout = Path(notes.checkout or "")
    uppers = {layer.path: Path(layer.upper) for layer in notes.layers()}
    for path in notes.given():
        venv, writable = checkout / path, uppers.get(path, notes.tree / path)
        for info in (file.parent for file in venv.glob(_RECORDS)):
            target = writable / info.relative_to(venv) / "uv_cache.json"
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                record = _record_for(notes.tree, checkout, info)
                if record and target.resolve() == target:  # a link may lead to the checkout
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_text(record, "utf-8")


def _record_for(tree: Path, checkout: Path, info: Path) -> str | None:
    origin = json.loads((info / "direct_url.json").read_bytes())
    # Compiled code may come from sources that the tree does not have.
    is_pure = b"Root-Is-Purelib: true" in (info / "WHEEL").read_bytes()
    if not (origin["dir_info"]["editable"] and is_pure):
        return None
    theirs = Path(unquote(urlsplit(origin["url"]).path))
    ours = tree / theirs.relative_to(checkout)
    files = _build_files(theirs)
    if files != _build_files(ours) or any(b"cache-keys" in text for text in files.values()):
        return None
    record = json.loads((info / "uv_cache.json").read_bytes())
    if record != record | _times(theirs) or (theirs / "src").is_dir() != (ours / "src").is_dir():
        return None
    return json.dumps(record | _times(ours))


def _build_files(project: Path) -> dict[str, bytes]:
    files = (project / name for name in (*_BUILD_FILES, "uv.toml"))
    return {file.name: file.read_bytes() for file in files if file.is_file()}


def _times(project: Path) -> dict[str, object]:
    files = filter(Path.is_file, (project / name for name in _BUILD_FILES))
    changed = _as_time(max(file.stat().st_ctime_ns for file in files))
    return {"timestamp": changed, "directories": {"src": _identity(project / "src")}}


def _identity(folder: Path) -> object:
    """When it was made, or its inode where the file system does not know."""
    if not folder.is_dir():
        return None
    # Python has no birth time on Linux.
    stat = subprocess.run(["stat", "-Lc", "%.9W", folder], env={}, capture_output=True)
    born = int(stat.stdout.replace(b".", b""))
    return _as_time(born) if born else folder.stat().st_ino


def _as_time(nanoseconds: int) -> dict[str, int]:
    seconds, rest = divmod(nanoseconds, 10**9)
    return {"secs_since_epoch": seconds, "nanos_since_epoch": rest}
