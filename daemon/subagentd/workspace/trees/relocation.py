"""Rewriting the checkout's path in a tree's copies, for where the tree cannot take that path.

All of it blocks, and follows no link, since the agent can write there.
"""

import contextlib
import os
import re
import stat
from collections.abc import Mapping

from subagentd.policy.rules import is_within, path_and_parents
from subagentd.policy.tree_notes import TreeNotes
from subagentd.util.files import write_exactly_at
from subagentd.workspace.trees.copying import copy_out

# Only where tools record paths: in other files, a short one such as /app may mean something else.
_RECORDS_PATHS = re.compile(
    r".*\.(?:pth|egg-link|cmake|ninja|make|d)|_.*editable.*\.py|direct_url\.json|pyvenv\.cfg"
    r"|CMakeCache\.txt|Makefile2?|link\.txt|compile_commands\.json|config\.status"
    r"|\.modules\.yaml|\.pnpm-workspace-state.*\.json|package_config\.json"
)
_SCRIPT_FOLDER = re.compile(r".*/\.bin|(?!.*/node_modules/).*/bin", re.S)
_MAX_BYTES = 32 << 20


def relocate(notes: TreeNotes) -> bool:
    """Overlays become copies first. Returns whether there was anything to do."""
    done, tree, checkout = notes.tree.with_name("relocated"), str(notes.tree), notes.checkout
    given = {f"{tree}/{path}" for path in notes.given()}
    if done.exists() or not (given and checkout):
        return False
    copy_out(notes, notes.layers())
    on_the_way = {each for path in given for each in path_and_parents(path)}
    for at, folders, files, folder in os.fwalk(tree):
        is_given = not given.isdisjoint(path_and_parents(at))
        for name in (*folders, *files):
            if is_given or f"{at}/{name}" in given:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    mode = os.lstat(name, dir_fd=folder).st_mode
                    if stat.S_ISLNK(mode):
                        _relocate_link(folder, f"{at}/{name}", tree, checkout)
                    elif stat.S_ISREG(mode):
                        _relocate_text(folder, f"{at}/{name}", tree, checkout)
        if not is_given:
            folders[:] = [name for name in folders if f"{at}/{name}" in on_the_way]
    done.touch()
    return True


def _relocate_link(folder: int, path: str, tree: str, checkout: str) -> None:
    parent, name = os.path.split(path)
    old = os.readlink(name, dir_fd=folder)
    if is_within(os.path.normpath(os.path.join(parent, old)), tree):
        return
    meant = os.path.normpath(os.path.join(checkout + parent.removeprefix(tree), old))
    new = tree + meant.removeprefix(checkout) if is_within(meant, checkout) else meant
    if new != old:
        os.unlink(name, dir_fd=folder)
        os.symlink(new, name, dir_fd=folder)


def _relocate_text(folder: int, path: str, tree: str, checkout: str) -> None:
    parent, name = os.path.split(path)
    if not (_SCRIPT_FOLDER.fullmatch(parent) or _RECORDS_PATHS.fullmatch(name)):
        return
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(name, flags, dir_fd=folder), "rb") as file:
        status, text = os.fstat(file.fileno()), file.read(_MAX_BYTES)
    # The tree itself may lie in the checkout.
    old, new = (re.escape(os.fsencode(each)) for each in (checkout, tree))
    mention = rb"(?:(?<![\w./-])|(?<=file://)|(?<=-[IL]))(?!%b)%b(?![\w.-])" % (new, old)
    if status.st_size == len(text) and b"\0" not in text and re.search(mention, text):
        # The kernel would end the interpreter's path at a space.
        if " " in tree:
            text = re.sub(rb"\A#!(%b/\S*)" % old, rb'#!/usr/bin/env -S "\1"', text)
        write_exactly_at(path, re.sub(mention, lambda _: os.fsencode(tree), text))
        times = status.st_atime_ns, status.st_mtime_ns
        os.utime(name, ns=times, dir_fd=folder, follow_symlinks=False)


def moved_variables(env: Mapping[str, str], tree: str, checkout: str) -> dict[str, str]:
    """Those that name something in the checkout which the tree has too, such as an active venv."""

    def moved(path: str) -> str:
        new = tree + path.removeprefix(checkout)
        is_movable = is_within(path, checkout) and not is_within(path, tree)
        return new if is_movable and os.path.lexists(new) else path

    values = ((name, os.pathsep.join(map(moved, env[name].split(os.pathsep)))) for name in env)
    return {name: value for name, value in values if value != env[name] and name != "HOME"}
