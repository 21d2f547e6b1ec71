"""The few lines that tell a model where it works, and what it can reach there."""

import asyncio
import datetime
import functools
import json
import platform
from collections.abc import Iterable, Iterator, Sequence

from subagent_protocol.records import AgentRecord
from subagent_protocol.settings import EngineSettings
from subagentd.config.folders import locate
from subagentd.git.head import Head, read_head
from subagentd.git.status import Changes, SharedStatus
from subagentd.git.tree_plan import TreePlan
from subagentd.policy.env_files import ProjectSecrets
from subagentd.policy.rules import is_within
from subagentd.policy.tree_notes import by_alias
from subagentd.run.spec import AgentSpec
from subagentd.run.state import RunState
from subagentd.util.ellipsis import cut_after
from subagentd.util.listing import first_few
from subagentd.util.unicode import valid_text
from subagentd.workspace.base import Workspace

MAX_NAME_CHARS = 200
MAX_NAMES = 10


async def describe(
    state: RunState, workspace: Workspace, notices: Sequence[str], statuses: SharedStatus
) -> str:
    record, spec = state.record, state.spec
    lines = [
        f"Working folder: {_quoted(workspace.cwd, 4096)}",
        f"Platform: {'Linux' if spec.engine else _platform()}. Date: {datetime.date.today()}.",
        await _git(record, spec, workspace.secrets, statuses),
        _tree(spec),
        *_reach(state),
        *notices,
        _check(record, spec),
        _task_check(record),
    ]
    return valid_text("\n".join(filter(None, lines)))


def _task_check(record: AgentRecord) -> str:
    check = record.task_check
    return f"This command must pass for the task:\n{check.command}" if check else ""


def _check(record: AgentRecord, spec: AgentSpec) -> str:
    if not record.check:
        return ""
    if spec.default_check:
        start = "If you change files, this command must pass at the project's root"
        return f"{start}:\n{record.check.command}"
    return f"When you are done, this command must pass:\n{record.check.command}"


@functools.cache
def _platform() -> str:
    return f"{platform.system().replace('Darwin', 'macOS')} {platform.machine()}"


async def _git(
    record: AgentRecord, spec: AgentSpec, secrets: ProjectSecrets, statuses: SharedStatus
) -> str:
    root, head = await asyncio.to_thread(_find_head, record, spec.working_tree)
    if not head:
        return "Git: this is not a repository."
    if spec.tree:
        status = _as_handed_over(record, spec.tree)
    elif root != record.project:
        status = ""
    else:
        status = await _summary(await statuses.changes(root, head, spec.env), secrets)
    name = head.branch and _quoted(secrets.mask.hide(head.branch))
    branch = f"on the branch {name}" if name else "no branch is named"
    return f"Git: {branch}. {status}".rstrip()


def _find_head(record: AgentRecord, tree: TreePlan | None) -> tuple[str, Head | None]:
    """Blocks. A person can start an agent in another's tree, which is not the project."""
    root = tree.root if tree else record.project
    if not tree and not is_within(record.cwd, root):
        root = locate(record.cwd, must_exist=False)[1]
    return root, read_head(root)


def _as_handed_over(record: AgentRecord, tree: TreePlan) -> str:
    if record.worktree and record.worktree.branch:
        return "Your earlier work is there."
    if tree.base != tree.head:
        return "It has the requester's uncommitted changes. To drop one is to undo their work."
    return "Nothing is uncommitted."


async def _summary(changes: Changes | None, secrets: ProjectSecrets) -> str:
    if not changes:
        return ""
    if not changes.total:
        return "Nothing is uncommitted."
    mask = await asyncio.to_thread(secrets.mask_for)
    entries = [f"{letters} {_quoted(mask.hide(path))}" for letters, path in changes.first]
    if more := changes.total - len(entries):
        entries.append(f"and {more:,} more")
    return "\n".join(["Uncommitted before you began, as in `git status -s`:", *entries])


def _tree(spec: AgentSpec) -> str:
    if spec.tree:
        return (
            "This is your own copy of the repository. When you end, your changes are saved on a "
            "branch for you, committed or not; ignored files may not be. Your final answer becomes "
            "the commit message: make its first line a plain summary of the change, in the "
            "imperative and under 70 characters."
        )
    if spec.ancestor_tree:
        return "You share your parent's copy of the repository. Changes are saved with its work."
    return "Changes here are made to the user's own files." if spec.access.can_write else ""


def _reach(state: RunState) -> Iterator[str]:
    spec, access = state.spec, state.spec.access
    has_shell = bool(spec.runner) or "bash" in spec.offered_tools
    if spec.engine:
        yield from _on_engine(spec, spec.engine.settings)
        return
    if access.can_write:
        places = ["the project", "$TMPDIR", *map(_quoted, _real_paths(spec, access.writable))]
        files = f"you can write in {_listed(places)}"
    else:
        files = "you are read-only, but for $TMPDIR"
    yield f"Files: {files}. The rest of the user's home is hidden, toolchains aside."
    if has_shell and not access.sandboxed:
        yield "Commands run without a sandbox, so nothing holds them to that but you."
    elif has_shell:
        yield _network(state)
    if spec.runner:
        return
    if has_shell and access.sandboxed:
        git = "" if spec.working_tree or not access.can_write else ' ("commit" for git writes)'
        yield (
            "To ask the user for more, repeat a blocked call with `why`, and for bash with "
            f"`hosts`, `readPath` or `needs`{git}."
        )
    else:
        yield "To ask the user for a hidden path, repeat the call with `why`."


def _on_engine(spec: AgentSpec, engine: EngineSettings) -> Iterator[str]:
    access = spec.access
    places = ["the project", *map(_quoted, _real_paths(spec, access.writable))]
    files = f"the file tools can write in {_listed(places)}"
    yield f"Files: {files if access.can_write else 'you are read-only'}."
    if "bash" not in spec.offered_tools:
        return
    yield (
        f"Commands run in a container from the image {_quoted(engine.image or '')}. Of the user's "
        "files it gets only the project's that git does not ignore, and the history may be cut."
    )
    if access.can_write:
        yield "Only changes to such files last. All else goes if the container is replaced."
    else:
        yield "Nothing that a command changes is kept."
    yield f"Network: {'open' if engine.network else 'none'}."


def _network(state: RunState) -> str:
    spec, access, grants = state.spec, state.spec.access, state.progress.grants
    is_open = access.network or (spec.runner and spec.runner.settings.network)
    if is_open:
        return "Network: open."
    hosts = [*(access.allowed_hosts or ()), *(grant.host for grant in grants if grant.host)]
    ports = [f"localhost:{port}" for port in access.local_ports or ()]
    reachable = [*map(_quoted, (*hosts, *ports)), "servers that you start"]
    return f"Network: commands reach only {_listed(reachable)}."


def _real_paths(spec: AgentSpec, paths: Iterable[str]) -> Iterator[str]:
    tree = spec.working_tree
    return (by_alias(tree.root, tree.origin, path) if tree else path for path in paths)


def _listed(names: Sequence[str]) -> str:
    return first_few(names, MAX_NAMES)


def _quoted(name: str, limit: int = MAX_NAME_CHARS) -> str:
    """On one line, so that no name can pass for a line of ours."""
    name = valid_text(cut_after(name, limit))
    return json.dumps(name, ensure_ascii=not name.isprintable())
