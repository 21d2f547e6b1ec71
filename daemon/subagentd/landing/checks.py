"""Which checks judge a merge, and their verdict on a commit."""

import os
import shlex
from collections.abc import Callable, Iterable
from typing import NamedTuple

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.config.settings.manager import SettingsManager
from subagentd.landing.orders import Candidate
from subagentd.landing.trials import Trials
from subagentd.policy.rules import is_within
from subagentd.run.completion import CHECK_OUTPUT_CHARS, CHECK_SECONDS
from subagentd.run.workspace import SetupFailed, sandbox_hint


class MergeCheck(NamedTuple):
    command: str
    folder: str
    """From the repository's root."""
    is_agents_own: bool = False
    """Then it may well fail without that agent's work."""


class Failure(NamedTuple):
    check: MergeCheck
    how: str
    output: str


def check_for(candidate: Candidate, settings: SettingsManager) -> MergeCheck | None:
    """The option's or an earlier try's, else the agent's, else the project's. Raises RpcError."""
    record, plan = candidate.state.record, candidate.plan
    projects = settings.current(record.project).check
    top = record.project if is_within(record.project, plan.origin) else plan.origin
    at_top = os.path.relpath(top, plan.origin)
    if command := candidate.options.check or candidate.state.progress.merge_check:
        return MergeCheck(command, at_top)
    if record.check and not candidate.state.spec.default_check:
        own = record.check.command, os.path.relpath(plan.cwd, plan.root)
        return MergeCheck(*own, is_agents_own=own != (projects, at_top))
    if any(request.startswith("set check ") for request in settings.refused(record.project)):
        message = "The project's check is not trusted yet. Run `subagent trust`, or give --check."
        raise RpcError(ErrorKind.wrongState, message)
    return MergeCheck(projects, at_top) if projects else None


class Verdicts:
    """Those of one round, which asks about some commits more than once."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._known: dict[tuple[str, MergeCheck], Failure | None] = {}

    async def first_failure(
        self,
        commit: str,
        checks: Iterable[tuple[MergeCheck, Candidate]],
        announce: Callable[[str], None],
    ) -> Failure | None:
        """Each check runs confined as the agent beside it."""
        owners = dict(checks)
        known = (self._known.get((commit, check)) for check in owners)
        wanted = [check for check in owners if (commit, check) not in self._known]
        if (failure := next(filter(None, known), None)) or not wanted:
            return failure
        while wanted and not failure:
            engine = owners[wanted[0]].state.spec.engine
            here = {c: owners[c] for c in wanted if owners[c].state.spec.engine == engine}
            wanted = [check for check in wanted if check not in here]
            failure = await self._in_one_tree(commit, here, announce)
        return failure

    async def _in_one_tree(
        self, commit: str, owners: dict[MergeCheck, Candidate], announce: Callable[[str], None]
    ) -> Failure | None:
        wanted, failure = list(owners), None

        def waiting(why: str) -> None:
            announce(f"{wanted[0].command} (waiting: {why})")

        try:
            async with self._trials.tree(owners[wanted[0]], commit, waiting) as tree:
                for check in wanted:
                    announce(check.command)
                    async with self._trials.workspace(owners[check], tree) as workspace:
                        command = f"cd {shlex.quote(f'./{check.folder}')} || exit\n{check.command}"
                        status, output = await workspace.run_command(command, seconds=CHECK_SECONDS)
                        if status != 0:
                            how = f"failed with status {status}" if status else "ran out of time"
                            hint = await sandbox_hint(workspace, check.command, output)
                            end = f"{output[-CHECK_OUTPUT_CHARS:]}\n{hint}".strip()
                            failure = Failure(check, how, end)
                    self._known[commit, check] = failure
                    if failure:
                        break
        except SetupFailed as error:
            failure = Failure(wanted[0], "could not start", str(error))
            self._known[commit, wanted[0]] = failure
        return failure
