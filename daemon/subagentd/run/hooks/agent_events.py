"""A run's hooks, and the two at its ends: SubagentStart and SubagentStop."""

import os
from collections.abc import AsyncIterator
from typing import Any

from subagent_protocol.messages import UserMessage
from subagent_protocol.wire import now
from subagentd.config.rules.definitions import Hook, HookEvent
from subagentd.policy.access import Approver
from subagentd.run.hooks.runner import HookRunner
from subagentd.run.hooks.tool_events import ToolHooks
from subagentd.run.hooks.verdict import Verdict
from subagentd.run.outcome import CannotGoOn
from subagentd.run.state import RunState
from subagentd.run.transcript import Transcript
from subagentd.workspace.base import Workspace


class RunHooks:
    def __init__(
        self, state: RunState, transcript: Transcript, workspace: Workspace, approver: Approver
    ) -> None:
        self._state = state
        self._transcript = transcript
        self._runner = HookRunner(state, workspace)
        self.tools = ToolHooks(self._runner, workspace, approver)

    async def start(self) -> None:
        """Raises CannotGoOn."""
        if self._state.progress.start_hooks_ran:
            return
        runner, said = self._runner, []
        async for hook, verdict in self._run("SubagentStart"):
            if verdict.stop:
                raise CannotGoOn(runner.stopped_by(hook, verdict))
            if verdict.block:
                runner.note(hook, "cannot block a start, but said: ", verdict.block)
            if verdict.context:
                said.append(f"A hook adds: {runner.shown(verdict.context)}")
        if said:
            self._transcript.append(UserMessage("\n\n".join(said), "daemon", now()))
        self._state.finish_start_hooks()

    async def objections(self) -> str:
        """Why the agent must go back to work, if it must."""
        runner, said, may_go_on = self._runner, [], True
        async for hook, verdict in self._run(
            "SubagentStop",
            stop_hook_active=bool(self._state.progress.stop_hook_objections),
            agent_transcript_path=os.devnull,
            last_assistant_message=self._transcript.last_text or "",
        ):
            if verdict.stop:
                may_go_on = False
                runner.note(hook, "let it go no further: ", verdict.stop)
            if verdict.block:
                said.append(f"{runner.name(hook)} objects: {runner.shown(verdict.block)}")
        return "\n\n".join([*said, *runner.take_rewritten()]) if said and may_go_on else ""

    async def _run(self, event: HookEvent, **fields: Any) -> AsyncIterator[tuple[Hook, Verdict]]:
        runner = self._runner
        found = await runner.matching(event, [self._state.record.type])
        for hook in {hook.command: hook for hook, taken in found if taken}.values():
            yield hook, await runner.run(await runner.ready(hook), **fields)
