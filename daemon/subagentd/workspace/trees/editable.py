"""Making Python import a tree's code where an editable install names the checkout. It blocks."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from subagentd.util.search_path import path_folders

# A module and its path, in the import hooks of setuptools and of the editables library.
_MAPPED = r"""['"]([\w.]+)['"][:,] ('[^'\n]*'|"[^"\n]*")"""


def python_path(
    env: Mapping[str, str], tree: str, cwd: str, checkout: str, sources: Sequence[str]
) -> dict[str, str]:
    """PYTHONPATH, if installs lead into one of the checkouts in `sources`. Nothing is executed."""
    given = [path for path in env.get("PYTHONPATH", "").split(os.pathsep) if path]
    entries = [*given]
    for site in _site_folders(env, tree, checkout, cwd):
        for file in sorted(site.glob("_*editable*.py")) + sorted(site.glob("*.pth")):
            with contextlib.suppress(OSError, SyntaxError):
                prefix = file.parents[3].resolve()
                for module, path in _modules_in(file):
                    real = Path(os.path.realpath(path))
                    source = next(filter(real.is_relative_to, (checkout, *sources)), None)
                    if not (source and source in sources and os.path.isabs(path)):
                        continue
                    if not (Path(source) in prefix.parents and prefix in real.parents):
                        moved = tree / real.relative_to(source)
                        entries.append(str(_import_root(tree, module, moved)))
    return {} if entries == given else {"PYTHONPATH": os.pathsep.join(dict.fromkeys(entries))}


def _modules_in(file: Path) -> Iterator[tuple[str | None, str]]:
    """Each with its path, or None with a folder for `sys.path`."""
    text = file.read_text("utf-8-sig", "surrogateescape")
    if file.suffix == ".py":
        for name, path in re.findall(_MAPPED, text):
            yield name, ast.literal_eval(path).removesuffix("/__init__.py")
        return
    for line in text.split("\n"):
        if line.strip() and not line.startswith(("import ", "import\t", "#")):
            yield from _path_entry(os.path.join(file.parent, line.rstrip()))


def _site_folders(env: Mapping[str, str], tree: str, checkout: str, cwd: str) -> list[Path]:
    within = Path(cwd).relative_to(tree)
    prefixes = [Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if name in env]
    prefixes += [Path(entry).parent for entry in path_folders(env)]
    for folder in (within, *within.parents):
        prefixes += [found.parent for found in (checkout / folder).glob("*/pyvenv.cfg")]
    if "HOME" in env:
        prefixes.append(Path(env["HOME"], ".local"))
    outside = (at for at in dict.fromkeys(prefixes) if not at.is_relative_to(tree))
    return [site for at in outside for site in at.glob("lib/python*/*-packages")]


def _path_entry(line: str) -> Iterator[tuple[str | None, str]]:
    if not os.path.basename(line).startswith("__editable__."):
        yield None, line
        return
    # The strict mode of setuptools: a folder of links to the source files.
    for link in Path(line).glob("*.py"):
        yield link.stem, os.path.realpath(link)
    for link in Path(line).glob("*/__init__.py"):
        yield link.parent.name, os.path.dirname(os.path.realpath(link))


def _import_root(tree: str, module: str | None, path: Path) -> Path:
    if module is None:
        return path
    parts = tuple(module.split("."))
    if path.with_suffix("").parts[-len(parts) :] == parts and str(path) != tree:
        return path.parents[len(parts) - 1]
    # The package's folder has another name than the package.
    links = Path(tree, ".git/info/python")
    link = links.joinpath(*parts).with_suffix(".py" if path.suffix == ".py" else "")
    if os.path.realpath(link) == str(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
    return links
