"""What grep and find share: where they look, and the child process that does the looking."""

import asyncio
import json
import os
import stat
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from subagentd.policy.path_patterns import PathPatterns
from subagentd.policy.rules import Rules, is_within, path_and_parents
from subagentd.tools.base import ToolError
from subagentd.tools.ignore_files import highest_folder
from subagentd.tools.output import file_name
from subagentd.workspace.local.job import Sink
from subagentd.workspace.local.job_runner import SearchPlan
from subagentd.workspace.local.rule_guard import left_out_of_searches
from subagentd.workspace.local.workspace import LocalWorkspace

_TIMEOUT_SECONDS = 60
_MAX_PENDING_BYTES = 2 << 20
# The worker takes our import path, and nothing from the project's folder or environment.
_BOOTSTRAP = (
    "import json, sys; sys.path[:], request = json.loads(sys.argv[1]); "
    "from subagentd.tools.search_worker import main; main(**request)"
)


class Scope(NamedTuple):
    root: str
    # It differs if the root is a copy of a pod's folder.
    named: str
    is_folder: bool
    # The root as results show it: relative to the working folder if it is inside it.
    shown: str
    # Inside a repository, ignore files above its top do not count.
    in_repository: bool
    # If set, those above this folder do not count.
    ignores_from: str | None
    # Without a sandbox, they alone keep hidden files out of the results.
    rules: Rules
    # What Read rules keep out of them.
    denied: PathPatterns | None
    plan: SearchPlan
    # The daemon's own Python may lie in the checkout, whose path a tree has taken.
    in_shell: Callable[[str], str]

    @classmethod
    def of(cls, path: str, workspace: LocalWorkspace, *, only_files: bool = False) -> "Scope":
        """Blocks."""
        files = workspace.files
        root, cwd = files.resolve(path), files.in_shell(files.reading.cwd)
        if root == "/tmp":
            files.scratch()
        is_folder = stat.S_ISDIR(files.status(files.on_host(root)).st_mode)
        named = files.original(root)
        shown = named.removeprefix(cwd).lstrip("/") if is_within(named, cwd) else named
        marks = (files.on_host(os.path.join(each, ".git")) for each in path_and_parents(root))
        one_path = files.one_path
        top = one_path.on_host(root) if one_path else root
        rules = files.listing_rules(top, only_files=only_files)
        if one_path:
            rules = Rules(one_path.moved(rules.grants), one_path.moved(rules.limits))
        ignores_from = highest_folder(root, cwd, files.on_host) if is_folder else None
        in_repository = not ignores_from and any(map(os.path.exists, marks))
        path_rules = files.reading.path_rules
        return cls(
            root,
            named,
            is_folder,
            shown,
            in_repository,
            ignores_from,
            rules,
            left_out_of_searches(path_rules, top) if path_rules else None,
            workspace.plan_search(),
            files.in_shell,
        )

    @property
    def spellings(self) -> list[str]:
        return [os.path.join(self.named, ""), os.path.join(self.shown, "")]

    @property
    def argument(self) -> str:
        """The root for a program in the working folder. Files open sooner by a shorter path."""
        return self.root if self.shown or self.named != self.root else "./"

    def show(self, relative: str) -> str:
        path = os.path.join(self.shown, relative) if relative else self.shown
        return file_name(os.fsencode(path))


def worker_command(scope: Scope, task: str, **details: object) -> list[str]:
    request = {
        "task": task,
        "root": scope.root,
        "in_repository": scope.in_repository,
        "ignores_from": scope.ignores_from,
        "rules": [scope.rules.grants, scope.rules.limits],
        "denied": scope.denied and [scope.denied.regexes, scope.denied.moves],
        "lifetime": 2 * _TIMEOUT_SECONDS,
        **details,
    }
    import_path = [scope.in_shell(os.path.abspath(folder)) for folder in sys.path if folder]
    return [
        scope.in_shell(sys.executable),
        "-ISXutf8",
        "-Wignore",
        "-c",
        _BOOTSTRAP,
        json.dumps([import_path, request]),
    ]


async def run_search(
    workspace: LocalWorkspace, scope: Scope, argv: Sequence[str], sink: Sink
) -> int:
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await workspace.search(argv, sink, scope.plan)
    except TimeoutError:
        raise ToolError(
            f"The search took over {_TIMEOUT_SECONDS} s. Narrow the path or simplify the pattern."
        ) from None


def require_bounded(size: int) -> None:
    """A search shares its sandbox with background jobs, which can write to its output."""
    if size > _MAX_PENDING_BYTES:
        raise ToolError("The search printed too much. Narrow the path or the pattern.")


def worker_failure(output: bytes, status: int) -> ToolError:
    reason = output.decode(errors="replace").strip().rpartition("\n")[2]
    return ToolError(reason[:500] or f"The search ended with status {status}.")
