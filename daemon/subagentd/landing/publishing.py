"""Pushing what has landed, and proposing work in a pull request."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from subagent_protocol.errors import RpcError
from subagent_protocol.merges import Merged
from subagentd.git.command import Git
from subagentd.git.landing import hook_files, remotes
from subagentd.git.landing.proposals import Proposal
from subagentd.git.landing.remotes import RemoteBranch, not_published
from subagentd.git.landing.target import Target
from subagentd.git.trees import Tree
from subagentd.landing import pull_requests
from subagentd.landing.hooks import HookRunner
from subagentd.landing.orders import Candidate
from subagentd.landing.pull_requests import PullRequests
from subagentd.landing.transport import Transport
from subagentd.landing.trials import Trials
from subagentd.landing.unconfined import ProgramFailed, Unconfined, unconfined


class _Session(NamedTuple):
    candidate: Candidate
    git: Git
    programs: Unconfined
    transport: Transport


class _Route(NamedTuple):
    """Of a pull request."""

    base: RemoteBranch
    branch: RemoteBranch
    fork_owner: str | None
    requests: PullRequests


class Publisher:
    """It serves one round. Its methods raise RpcError."""

    def __init__(self, trials: Trials, target: Target) -> None:
        self._trials = trials
        self._target = target
        self._remote_tips: dict[frozenset[tuple[str, str]], str | RpcError | None] = {}

    async def base(self, candidate: Candidate) -> str:
        """What a pull request builds on: the remote's branch, without unpushed commits."""
        async with _session(candidate, "No pull request can be opened.") as session:
            route = await self._route(session)
            # It fails here, before the check, if gh is not logged in.
            await route.requests.find(route.branch.branch, route.fork_owner)
            if not (tip := await session.transport.tip(route.base, pushing=False)):
                raise not_published(f"A pull request needs {route.base}. Push that branch first.")
            await session.transport.fetch(route.base)
            return tip

    async def require_possible(self, candidate: Candidate, proposal: Proposal) -> None:
        """Before the check, which may take long."""
        known: str | None = proposal.onto
        if candidate.options.push:
            key = frozenset(candidate.variables.items())
            if key not in self._remote_tips:
                try:
                    self._remote_tips[key] = await self._tip_behind(candidate, proposal.commit)
                except RpcError as error:  # or each agent would wait for a dead remote
                    self._remote_tips[key] = error
            if isinstance(found := self._remote_tips[key], RpcError):
                raise found
            known = found
        elif not candidate.options.pr:
            return
        elif proposal.commit == proposal.onto:
            raise not_published("The remote's branch has this work already.")
        if candidate.plan.has_submodules:
            await candidate.with_tree(
                lambda its: remotes.require_submodules_pushed(
                    its.git, its.plan, proposal.commit, known
                )
            )

    async def push(self, candidate: Candidate, head: str, commit: str) -> None:
        """The target has moved from `head` to `commit`."""
        async with _session(candidate, "The push failed.") as session:
            branch = remotes.push_destination(session.git, self._target.branch)
            await session.transport.vet(branch.remote)
            if (old := await session.transport.tip(branch, pushing=True)) == commit:
                return
            await candidate.with_tree(
                lambda its: remotes.require_submodules_pushed(
                    its.git, its.plan, commit, old and its.git.commit_at(old)
                )
            )
            await self._before_push(session, branch, head, commit, old)
            await session.transport.push(branch, commit)

    async def open_pull_request(
        self, candidate: Candidate, proposal: Proposal, checks: list[str]
    ) -> Merged:
        """`checks` have passed on the proposal. It can be repeated after a crash."""
        commit = proposal.commit

        def note_push(tree: Tree) -> str | None:
            """Returns the commit that the push may replace, which only we can have put there."""
            is_ours = old in tree.state.proposed
            if old and not is_ours and not _has(tree.git, commit, old):
                raise not_published(
                    f"{route.branch} has commits that this agent did not push. Delete or rename "
                    "that branch, or merge it into the agent's."
                )
            tree.state.proposed = [old, commit] if old and is_ours else [commit]
            tree.store.write(tree.state)
            return old if is_ours else None

        async with _session(candidate, "The pull request was not made.") as session:
            route = await self._route(session)
            if (old := await session.transport.tip(route.branch, pushing=True)) != commit:
                replacing = await candidate.with_tree(note_push)
                await self._before_push(session, route.branch, proposal.onto, commit, old)
                _require_wanted(candidate)
                await session.transport.push(route.branch, commit, replacing)
            _require_wanted(candidate)
            text = pull_requests.title_and_body(candidate, checks, commit)
            url = await route.requests.put(route.branch.branch, route.fork_owner, *text)
        return Merged(self._target.name, commit, "pullRequest", [], checks, pushed=True, url=url)

    async def _tip_behind(self, candidate: Candidate, commit: str) -> str | None:
        async with _session(candidate, "Nothing was merged, as it cannot be pushed.") as session:
            branch = remotes.push_destination(session.git, self._target.branch)
            await session.transport.vet(branch.remote)
            tip = await session.transport.tip(branch, pushing=True)
        if tip and not await candidate.in_thread(lambda: _has(session.git, commit, tip)):
            raise not_published(
                f"Nothing was merged, as {branch} has commits that {self._target.name} lacks. "
                "Pull them first."
            )
        return tip

    async def _route(self, session: _Session) -> _Route:
        git, transport, target = session.git, session.transport, self._target
        base, remote = remotes.upstream(git, target.branch), remotes.push_remote(git, target.branch)
        if not (name := session.candidate.branch):
            raise not_published("There is nothing to propose: the agent has no branch.")
        for each in dict.fromkeys((base.remote, remote)):
            await transport.vet(each)
        url = await transport.public_url(base.remote, pushing=False)
        owner = pull_requests.owner_in(await transport.public_url(remote, pushing=True))
        is_fork = owner.casefold() != pull_requests.owner_in(url).casefold()
        requests = await PullRequests.of(session.programs, url, base.branch)
        branch = RemoteBranch(remote, name)
        return _Route(base, branch, owner if is_fork else None, requests)

    async def _before_push(
        self, session: _Session, branch: RemoteBranch, head: str, commit: str, old: str | None
    ) -> None:
        """The pre-push hook as `head` has it, and then the LFS objects."""
        candidate, git, _, transport = session
        hooks = await candidate.in_thread(lambda: hook_files.find(git, candidate.plan, head))
        if "pre-push" in hooks.names and not candidate.options.no_verify:
            local = branch.branch if candidate.options.pr else self._target.name
            arguments = branch.remote, await transport.public_url(branch.remote, pushing=True)
            line = f"refs/heads/{local} {commit} {branch.ref} {old or '0' * len(commit)}"
            async with contextlib.aclosing(HookRunner(self._trials, git, hooks, head)) as runner:
                await runner.judge_push(candidate, local, commit, arguments, line)
        if await candidate.in_thread(lambda: remotes.needs_lfs(git, commit, head)):
            await transport.push_lfs(branch.remote, commit)


@contextlib.asynccontextmanager
async def _session(candidate: Candidate, failure: str) -> AsyncIterator[_Session]:
    git = await candidate.with_tree(Tree.checkout)
    try:
        async with unconfined(candidate) as programs:
            yield _Session(candidate, git, programs, Transport(programs, candidate.plan.origin))
    except ProgramFailed as error:
        raise not_published(f"{failure} {error}") from None


def _has(git: Git, commit: str, earlier: str) -> bool:
    return git.commit_at(earlier) is not None and git.is_ancestor(earlier, commit)


def _require_wanted(candidate: Candidate) -> None:
    if candidate.entry.verdict.done():
        raise not_published("It has left the merge queue.")
