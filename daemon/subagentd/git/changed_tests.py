"""Telling the person that an agent changed what its work is judged by. It blocks."""

import os
import re
from fnmatch import fnmatchcase

from subagentd.git import lineage, partial_clone
from subagentd.git.command import Git
from subagentd.git.tree_state import TreeState
from subagentd.util.listing import listed

_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|__snapshots__|testdata|e2e)/"
    r"|(^|/)(test[_-][^/]*|tests?\.\w+)$"
    r"|[._-](tests?|spec)\.\w+$|[a-z0-9](Tests?|Spec)\.\w+$|\.(bats|test)$"
)
_RUNNER_FILE = re.compile(
    r"(GNUm|M|m)akefile|\.?[Jj]ustfile|Rakefile|Taskfile\.ya?ml|conftest\.py|noxfile\.py"
    r"|\.?pytest\.(ini|toml)|tox\.ini|\.coveragerc|\.rspec|\.mocharc\.\w+|phpunit\.xml(\.dist)?"
    r"|(jest|vitest|playwright|cypress|karma)\.(config|conf|setup|workspace)\.\w+"
)
# These hold much else, such as dependencies, so only their runners' parts count.
_SECTIONS = re.compile(r"^\[(?:tool[.:])?(?:pytest|tox|coverage)\b.*\n(?:(?!\[).*\n?)*", re.M)
_RUNNER_PARTS = {
    "pyproject.toml": _SECTIONS,
    "setup.cfg": _SECTIONS,
    "package.json": re.compile(r'"(?:scripts|jest|mocha|ava)"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*\}'),
}


def notes(git: Git, state: TreeState, check: str | None) -> list[str]:
    """On files that lost a line, or were deleted or renamed."""
    tip, plan = state.start, state.plan
    base = lineage.own_base(git, state, tip)
    unreadable = partial_clone.without(partial_clone.unreadable_changes(git, base, tip))
    form = ("-r", "-z", "-M", "--numstat", "--diff-filter=a")
    fields = iter(git.items("diff-tree", *form, base, tip, *unreadable))
    folder = os.path.relpath(plan.cwd, plan.root)
    words = re.findall(r"[^\s'\"`;&|()<>=:]+", check or "")
    named = {os.path.normpath(f"{at}/{word}") for word in words for at in (".", folder)}
    tests, checks = [], []
    for line in fields:
        added, deleted, path = line.split("\t", 2)
        new_path = path
        if not path:
            path, new_path = next(fields), next(fields)
        is_moved = new_path != path
        if deleted == "0" and added != "0" and not is_moved:
            continue
        name = os.path.basename(path)
        if _RUNNER_FILE.fullmatch(name):
            checks.append(path)
        elif _TEST.search(path):
            tests.append(path)
        elif any(fnmatchcase(path, pattern) for pattern in named if pattern.strip("*/")) or (
            name in _RUNNER_PARTS and _lost_settings(git, base, tip, path)
        ):
            checks.append(path)
    kinds = (("existing tests", tests), ("the check's own files", checks))
    return [
        f"It changed or deleted from {kind}: {listed(paths)}." for kind, paths in kinds if paths
    ]


def _lost_settings(git: Git, base: str, tip: str, path: str) -> bool:
    def lines(commit: str) -> set[str]:
        text = git.attempt("cat-file", "blob", f"{commit}:{path}", allowed=(0, 128))[1]
        parts = "\n".join(_RUNNER_PARTS[os.path.basename(path)].findall(text))
        return {line.strip(" \t{}") for line in re.split(r"[\r\n,]", parts)} - {""}

    return not lines(base) <= lines(tip)
