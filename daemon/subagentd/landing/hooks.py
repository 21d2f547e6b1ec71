"""Running the person's git hooks, confined, in one ready tree."""

import contextlib
import os
import shlex
from collections.abc import AsyncIterator, Sequence

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.git import commit_objects
from subagentd.git.command import Git
from subagentd.git.commit_objects import Commit
from subagentd.git.landing import hook_files, hook_results
from subagentd.git.landing.hook_files import Hooks
from subagentd.git.landing.hook_results import MESSAGE_FILE, STAGED_FILE
from subagentd.git.refusal import Mendable
from subagentd.git.tree_plan import TreePlan
from subagentd.landing.orders import Candidate
from subagentd.landing.trials import Trials
from subagentd.policy.access import Denied
from subagentd.policy.tree_notes import by_alias
from subagentd.run.completion import CHECK_OUTPUT_CHARS, CHECK_SECONDS
from subagentd.run.workspace import SetupFailed, sandbox_hint
from subagentd.workspace.base import WorkspaceError
from subagentd.workspace.local.workspace import LocalWorkspace

_WAY_OUT = "To go on without your hooks, use --no-verify."
_ABOUT_MESSAGE = (
    " The message comes from -m, or else from the agent's last report, "
    "whose first line must then sum up the whole work in the form that the hook asks for."
)
# Such as post-index-change and reference-transaction, which judge nothing.
_GIT = f"git -c core.hooksPath={os.devnull} --literal-pathspecs"


class MessageRefused(Mendable):
    """The files passed."""


class MergeRefused(Mendable):
    """By pre-merge-commit, which a squash would get round."""


class HookRunner:
    """The hooks are those of the commit `head`. The tree is made when the first one runs."""

    def __init__(self, trials: Trials, git: Git, hooks: Hooks, head: str) -> None:
        self.names = hooks.names
        self._trials = trials
        self._git = git
        self._hooks = hooks
        self._head = head
        self._stack = contextlib.AsyncExitStack()
        self._tree: TreePlan | None = None
        self._scripts: set[str] = set()
        self._altered: dict[str, str] = {}

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def judge(
        self, like: Candidate, branch: str | None, commit: Commit, *, pre_commit: bool
    ) -> Commit:
        """As the hooks leave it. Raises RpcError."""
        is_merge = len(commit.parents) > 1
        calls: dict[str, list[str]] = {"pre-commit": []} if pre_commit else {}
        calls |= {"pre-merge-commit": []} if is_merge else {}
        calls["prepare-commit-msg"] = [MESSAGE_FILE, "merge" if is_merge else "message"]
        calls["commit-msg"] = [MESSAGE_FILE]
        if self.names.isdisjoint(calls):
            return commit
        oid = await like.in_thread(lambda: commit_objects.write(self._git, commit))
        variables = commit_objects.identity_variables("AUTHOR", commit.author)
        variables |= {"GIT_INDEX_FILE": ".git/index", "GIT_EDITOR": ":"}
        start = shlex.join(["export", *(f"{name}={value}" for name, value in variables.items())])
        async with self._staged(like, branch, oid, commit.parents) as workspace:
            for name, arguments in calls.items():
                await self._run(workspace, f"{start};", name, arguments)
            await _prepare(
                workspace,
                f"staged=$({_GIT} write-tree)",
                f"if [ $staged != {commit.tree} ]; then "
                f"git commit-tree -m Staged -p {oid} $staged; fi > {STAGED_FILE}",
            )
        assert self._tree
        trial = self._tree.agent_id
        return await like.with_tree(
            lambda its: hook_results.amended(its.git, its.store, trial, oid, commit, self._altered)
        )

    async def judge_push(
        self, like: Candidate, branch: str, commit: str, arguments: Sequence[str], line: str
    ) -> None:
        """Raises RpcError."""
        # The daemon sends the LFS objects, as the hook has no network.
        start = f"export GIT_LFS_SKIP_PUSH=1; printf '%s\\n' {shlex.quote(line)} |"
        async with self._staged(like, branch, commit, [commit]) as workspace:
            await self._run(workspace, start, "pre-push", arguments)

    @contextlib.asynccontextmanager
    async def _staged(
        self, like: Candidate, branch: str | None, commit: str, parents: Sequence[str]
    ) -> AsyncIterator[LocalWorkspace]:
        git, hooks, head = self._git, self._hooks, self._head
        try:
            if not (tree := self._tree):
                tree = await self._stack.enter_async_context(self._trials.tree(like, head))
                await like.in_thread(lambda: hook_files.install(git, hooks, tree))
                self._scripts = await like.in_thread(
                    lambda: hook_files.scripts_run_by(git, hooks, head)
                )
                self._tree = tree
            steps = self._staging(branch, commit, parents)
            self._altered = await like.in_thread(
                lambda: hook_files.altered(git, hooks, self._scripts, head, commit)
            )
            outside = [hooks.folder] if os.path.isabs(hooks.folder) else []
            async with self._trials.workspace(like, tree, outside) as workspace:
                await _prepare(workspace, *steps, *self._restoring(tree))
                yield workspace
        except (SetupFailed, WorkspaceError, Denied) as error:
            message = f"Your git hooks could not run. {error} {_WAY_OUT}"
            raise RpcError(ErrorKind.hookFailed, message) from error

    def _staging(self, branch: str | None, commit: str, parents: Sequence[str]) -> list[str]:
        """Commands that leave the tree as it is just before `git commit`."""
        ref = shlex.quote(f"refs/heads/{branch}")
        steps = [
            *self._marking("--no-assume-unchanged"),
            f"rm -f .git/MERGE_HEAD .git/index.lock {STAGED_FILE} {MESSAGE_FILE}",
            f"{{ {_GIT} clean -fdq || true; }}",
            f"{_GIT} read-tree --reset -u {commit}",
            f"{_GIT} cat-file commit {commit} | LC_ALL=C sed '1,/^$/d' > {MESSAGE_FILE}",
            f"{_GIT} update-ref --no-deref HEAD {parents[0] if parents else self._head}",
        ]
        if branch:
            steps += f"{_GIT} update-ref {ref} HEAD", f"{_GIT} symbolic-ref HEAD {ref}"
        return steps + [f"echo {parent} >> .git/MERGE_HEAD" for parent in parents[1:]]

    def _restoring(self, tree: TreePlan) -> list[str]:
        """The index keeps the agent's version of the hooks' files, but the target's is run."""
        steps = self._marking("--assume-unchanged")
        if self._altered:
            steps.append(f"rm -rf -- {shlex.join(self._altered)}")
        # Git reads attributes from the index if their file is missing.
        added = (path for path, how in self._altered.items() if how == "A")
        steps += (f": > {shlex.quote(p)}" for p in added if p.endswith(".gitattributes"))
        changed = (path for path, how in self._altered.items() if how != "A")
        if paths := shlex.join({*changed, *self._hooks.tracked}):
            other = f"GIT_INDEX_FILE=.git/target-index {_GIT}"
            steps += f"{other} read-tree {self._head}", f"{other} checkout-index -f -- {paths}"
        for path in self._hooks.untracked:
            source = by_alias(tree.root, tree.origin, f"{tree.origin}/{path}")
            folder = shlex.quote(f"./{os.path.dirname(path)}")
            copy = f"mkdir -p {folder} && cp -RPpf {shlex.quote(source)} {folder}"
            steps.append(f"{{ [ -e {shlex.quote(f'./{path}')} ] || {{ {copy}; }}; }}")
        return steps

    def _marking(self, flag: str) -> list[str]:
        paths = shlex.join(path for path, how in self._altered.items() if how != "D")
        return [f"{{ {_GIT} update-index {flag} -- {paths} || true; }}"] if paths else []

    async def _run(
        self, workspace: LocalWorkspace, start: str, name: str, arguments: Sequence[str]
    ) -> None:
        if name not in self.names:
            return
        program = os.path.join(".", self._hooks.folder, name)
        command = f"{start} {shlex.join([program, *arguments])}"
        status, output = await workspace.run_command(command, seconds=CHECK_SECONDS)
        if status == 0:
            return
        end = output[-CHECK_OUTPUT_CHARS:].strip()
        if hint := await sandbox_hint(workspace, program, output):
            message = f"Your {name} hook failed, and the sandbox may be why. {hint} {_WAY_OUT}"
            raise RpcError(ErrorKind.hookFailed, message, output=end)
        message = f"Your {name} hook {'refused it' if status else 'ran out of time'}."
        if name.endswith("commit-msg"):
            raise MessageRefused(ErrorKind.hookFailed, message + _ABOUT_MESSAGE, output=end)
        refusal = MergeRefused if name == "pre-merge-commit" else Mendable
        raise refusal(ErrorKind.hookFailed, message, output=end)


async def _prepare(workspace: LocalWorkspace, *steps: str) -> None:
    status, output = await workspace.run_command(" &&\n".join(steps), seconds=CHECK_SECONDS)
    if status != 0:
        raise WorkspaceError(output[-CHECK_OUTPUT_CHARS:].strip())
