"""Making proposals into commits that the person would have made: worded, judged and signed."""

import contextlib
from collections import defaultdict
from typing import NamedTuple

from subagentd.git import commit_objects
from subagentd.git.command import Git
from subagentd.git.landing import hook_files
from subagentd.git.landing.proposals import Proposal
from subagentd.git.landing.target import Target
from subagentd.git.refusal import Mendable
from subagentd.git.trees import Tree
from subagentd.landing import signing
from subagentd.landing.hooks import HookRunner, MergeRefused, MessageRefused
from subagentd.landing.orders import Candidate
from subagentd.landing.trials import Trials
from subagentd.run import commit_message
from subagentd.run.state import RunState

NOT_VERIFIED = "Your git hooks were skipped, as --no-verify asked."
SQUASHED = "It was squashed, since your hooks take the whole but not each of the agent's commits."


def message_for(state: RunState) -> str:
    """For all its work that has not landed."""
    if messages := state.progress.messages:
        return commit_message.combined(messages)
    return _last_report(state) or commit_message.from_description(state.record.description)


def _last_report(state: RunState) -> str | None:
    record = state.record
    return commit_message.of_run(record.status, record.result, record.output)


class _Checkout(NamedTuple):
    git: Git
    hooks: HookRunner


class Committer:
    """It serves one round, in which the target is at `head`."""

    def __init__(self, trials: Trials, target: Target, head: str) -> None:
        self.notes: defaultdict[str, list[str]] = defaultdict(list)
        """By agent."""
        self._trials = trials
        self._target = target
        self._head = head
        self._checkouts: dict[tuple[str, ...], _Checkout] = {}
        self._stack = contextlib.AsyncExitStack()

    async def commit(self, candidate: Candidate, proposal: Proposal) -> Proposal:
        """Raises RpcError."""
        git, hooks = await self._checkout(candidate)
        if (message := candidate.options.message) and proposal.how == "fastForward":
            proposal = await candidate.in_thread(lambda: _worded(git, proposal, message))
        elif not message and proposal.how == "merge":
            proposal = await candidate.in_thread(lambda: _titled(git, proposal, candidate.branch))
        if candidate.options.no_verify:
            self.notes[candidate.state.record.id] += [NOT_VERIFIED] if hooks.names else []
        elif hooks.names - {"pre-push"}:
            proposal = await self._judged(candidate, proposal)
        if git.is_set("commit.gpgsign") and (commits := await _new(candidate, git, proposal)):
            return proposal._replace(commit=await signing.signed(candidate, git, commits))
        return proposal

    async def aclose(self) -> None:
        await self._stack.aclose()

    async def _checkout(self, candidate: Candidate) -> _Checkout:
        def look(tree: Tree) -> _Checkout:
            git = tree.checkout()
            hooks = hook_files.find(git, tree.plan, self._head)
            return _Checkout(git, HookRunner(self._trials, git, hooks, self._head))

        key = candidate.plan.origin, *map(str, sorted(candidate.plan.env.items()))
        if key not in self._checkouts:
            self._checkouts[key] = await candidate.with_tree(look)
            self._stack.push_async_callback(self._checkouts[key].hooks.aclose)
        return self._checkouts[key]

    async def _judged(self, candidate: Candidate, proposal: Proposal) -> Proposal:
        """A later commit cannot mend an earlier one, so a refused history is tried as a squash."""
        git, _ = await self._checkout(candidate)
        commits = await _new(candidate, git, proposal)
        try:
            return await self._judge_each(candidate, proposal, commits)
        except MergeRefused:
            raise
        except Mendable as error:
            if len(commits) == 1 and not isinstance(error, MessageRefused):
                raise
            refusal, last = error, commits[proposal.commit]
        for message in _messages_to_try(candidate):
            squash = last.saying(message)._replace(parents=(proposal.onto,))
            if squash == last:
                continue
            try:
                judged = await self._judge_each(candidate, proposal, {"": squash})
            except MessageRefused as error:
                refusal = error
                continue
            self.notes[candidate.state.record.id] += [SQUASHED] if len(commits) > 1 else []
            return judged._replace(how="squash")
        raise refusal

    async def _judge_each(
        self, candidate: Candidate, proposal: Proposal, commits: dict[str, commit_objects.Commit]
    ) -> Proposal:
        git, hooks = await self._checkout(candidate)
        branch = candidate.branch if candidate.options.pr else self._target.branch
        copies: dict[str, str] = {}
        are_files_changed, last = False, proposal.commit
        for oid, commit in commits.items():
            moved = commit._replace(parents=tuple(copies.get(p, p) for p in commit.parents))
            # An agent's own merge can hold anything. Ours lacks what pre-commit has staged since.
            is_own = len(commit.parents) < 2 or oid != last or proposal.how != "merge"
            pre_commit = is_own or are_files_changed
            judged = await hooks.judge(candidate, branch, moved, pre_commit=pre_commit)
            are_files_changed |= judged.tree != commit.tree
            is_same = oid and judged == commit
            copies[oid] = oid if is_same else await _write(candidate, git, judged)
            proposal = proposal._replace(commit=copies[oid])
        return proposal


async def _new(
    candidate: Candidate, git: Git, proposal: Proposal
) -> dict[str, commit_objects.Commit]:
    return await candidate.in_thread(
        lambda: commit_objects.new_in(git, proposal.onto, proposal.commit)
    )


async def _write(candidate: Candidate, git: Git, commit: commit_objects.Commit) -> str:
    return await candidate.in_thread(lambda: commit_objects.write(git, commit))


def _messages_to_try(candidate: Candidate) -> list[str]:
    """An agent mends a refused message with the first line of its next report."""
    message = candidate.entry.order.message
    assert message
    if candidate.options.message or not (last := _last_report(candidate.state)):
        return [message]
    if (subject := commit_message.subject_of(last)) == commit_message.subject_of(message):
        return [message]
    return [message, f"{subject}\n\n{message}"]


def _worded(git: Git, proposal: Proposal, message: str) -> Proposal:
    """A single commit is reworded. More keep their messages, under a merge commit."""
    last = commit_objects.read(git, proposal.commit)
    if last.parents == (proposal.onto,):
        return proposal._replace(commit=commit_objects.write(git, last.saying(message)))
    merge = git.commit(last.tree, [proposal.onto, proposal.commit], message)
    return proposal._replace(commit=merge, how="merge")


def _titled(git: Git, proposal: Proposal, branch: str | None) -> Proposal:
    """With git's own first words, by which changelog tools and commitlint know a merge."""
    merge = commit_objects.read(git, proposal.commit)
    titled = merge.saying(f"Merge branch '{branch}': {merge.message}")
    return proposal._replace(commit=commit_objects.write(git, titled))
