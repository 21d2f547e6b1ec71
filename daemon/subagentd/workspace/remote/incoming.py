"""Bringing a pod's changes into the tree: judged, written to a journal, and only then applied.

All of it blocks.
"""

import json
import logging
import os
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from subagentd.policy.call_rules import named
from subagentd.policy.known_places import PROTECTED_IN_GIT, PROTECTED_NAMES
from subagentd.policy.path_rules import PathRules
from subagentd.workspace.remote.helper import change_sets
from subagentd.workspace.remote.helper.change_sets import FOLDER, LEFT_OUT, LINK, Entry, Limits
from subagentd.workspace.remote.helper.tracker import is_in, is_own_to_each_end

LIMITS = Limits(bytes=1 << 30, entries=500_000)
"""For one call."""
FROM_HOME_ONLY = [f".git/{name}" for name in PROTECTED_IN_GIT]
UNREADABLE = (change_sets.Malformed, EOFError, zlib.error, OSError)

log = logging.getLogger(__name__)


class Refusal(NamedTuple):
    why: str
    """Empty if that is not worth telling."""
    is_undone: bool
    """Even a new path is removed in the pod. Else only what the tree has is put back there."""


Judge = Callable[[Entry], Refusal | None]


class Admission(NamedTuple):
    """Which changes of one agent's may come home."""

    root: str
    can_write: bool
    rules: PathRules | None

    def judge(self, entry: Entry) -> Refusal | None:
        path = as_any_disk_reads_it(entry.path)
        if is_in(path, [".git"]):
            is_top = path == ".git"
            if is_top or entry.kind == LINK or is_in(path, FROM_HOME_ONLY):
                return Refusal("git's own settings are protected", not is_top)
            is_own = is_own_to_each_end(path) or not entry.path.startswith(".git/")
            return Refusal("", not is_own) if is_own or not self.can_write else None
        if not self.can_write:
            return Refusal("this agent is read-only", True)
        if any(name in PROTECTED_NAMES for name in path.split("/")):
            return Refusal("what defines agents, skills and settings is protected", False)
        if is_own_to_each_end(path):
            return Refusal("", False)
        whole, is_folder = f"{self.root}/{entry.path}", entry.kind == FOLDER
        for tool in ("Read", "Edit") if self.rules else ():
            if self.rules and (rule := self.rules.naming("deny", tool, whole, is_folder=is_folder)):
                return Refusal(f"the {named(rule)} denies that", tool == "Edit")
        return None


def judge_by_target(entry: Entry, protected: Collection[str]) -> Refusal | None:
    """`protected` is spelled as any disk reads it. A link above one of them would redirect it."""
    if not protected:
        return None
    path = as_any_disk_reads_it(entry.path)
    leads_there = entry.kind == LINK and any(is_in(each, [path]) for each in protected)
    if leads_there or is_in(path, protected):
        return Refusal("git's hooks and what protected names link to are protected", False)
    return None


def as_any_disk_reads_it(path: str) -> str:
    """That of macOS takes no notice of case, of how accents are coded, or of what is invisible."""
    if not path.isascii():
        letters = unicodedata.normalize("NFD", path)
        path = "".join(each for each in letters if unicodedata.category(each) != "Cf")
    return path.casefold()


def bring_home(
    sent: IO[bytes], root: str, journals: Path, judge: Judge, note: change_sets.Note
) -> dict[str, Refusal]:
    """Returns what was not applied. If it raises one of UNREADABLE at first, nothing was."""
    refused = {}

    def accepted() -> Iterator[Entry]:
        for entry in change_sets.read(sent, LIMITS):
            if refusal := judge(entry):
                refused[entry.path] = refusal
            else:
                left_out.update([entry.path] * (entry.kind == LEFT_OUT))
                yield entry

    left_out: set[str] = set()
    journals.mkdir(mode=0o700, exist_ok=True)
    journal = journals / os.urandom(8).hex()
    draft = journal.with_suffix(".draft")
    try:
        with open(draft, "wb") as file:
            file.write(json.dumps(root).encode() + b"\n")
            change_sets.write(accepted(), file, compress=False)
        draft.rename(journal)
    finally:
        draft.unlink(missing_ok=True)
    failed = _apply(journal, note)
    return refused | {path: Refusal(why, path not in left_out) for path, why in failed.items()}


def _apply(journal: Path, note: change_sets.Note) -> dict[str, str]:
    try:
        with open(journal, "rb") as file:
            root = json.loads(file.readline())
            return change_sets.apply(root, change_sets.read(file, LIMITS), note)
    finally:
        journal.unlink()


def replay(journals: Path) -> None:
    """Finish what a killed daemon was applying, before anything looks at those trees."""
    for journal in journals.iterdir():
        try:
            if journal.suffix:
                journal.unlink()
            else:
                _apply(journal, lambda *_: None)
        except (ValueError, *UNREADABLE):
            log.warning("Could not finish bringing a pod's changes home.", exc_info=True)
