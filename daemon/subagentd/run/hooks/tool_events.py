"""PreToolUse and PostToolUse: the hooks around each call."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec

from subagent_protocol.messages import ToolCall
from subagent_protocol.notes import DENIED
from subagent_protocol.patches import APPLY_PATCH
from subagentd.config.rules.definitions import TOOL_EVENTS, Hook, HookEvent
from subagentd.policy.access import Approver, Denied
from subagentd.run.hooks import patch_calls, tool_formats
from subagentd.run.hooks.conditions import is_met
from subagentd.run.hooks.runner import NOTE_CHARS, HookRunner, ReadyHook
from subagentd.run.hooks.tool_formats import Input
from subagentd.run.hooks.verdict import Verdict
from subagentd.run.outcome import Outcome
from subagentd.tools.base import ToolError
from subagentd.workspace.base import TextWithImages, ToolOutput, Workspace

SHOWN_INPUT_CHARS = 2000
NOTED_CALL_CHARS = 200

Act = Callable[[dict[str, Any]], Awaitable[ToolOutput]]


class ToolHooks:
    def __init__(self, runner: HookRunner, workspace: Workspace, approver: Approver) -> None:
        self.stop: Outcome | None = None
        """Set once a hook has ended the run."""
        self._runner = runner
        self._workspace = workspace
        self._approver = approver
        self._hooks: dict[tuple[HookEvent, str], list[Hook]] = {}

    async def learn(self, tools: Iterable[str]) -> None:
        """Call it before `around`, with all the run's tools."""
        spellings = {
            tool: tool_formats.spellings(tool)
            for tool in (*tools, "edit", "write")  # a patch is judged as those two
            if ("PreToolUse", tool) not in self._hooks
        }
        if not spellings:
            return
        names = [name for each in spellings.values() for name in each]
        for event in TOOL_EVENTS:
            found = await self._runner.matching(event, names)
            for tool, own in spellings.items():
                self._hooks[event, tool] = [h for h, taken in found if taken.intersection(own)]

    def _hooks_for(self, event: HookEvent, part: ToolCall, tool: str) -> list[Hook]:
        """`part` is a call of `tool`, or one of those that a patch is judged as."""
        hooks = self._hooks[event, part.name]
        if tool != APPLY_PATCH:
            return hooks
        # By name only: a pattern for "all but Edit and Write" does not mean a patch.
        named = (hook for hook in self._hooks[event, tool] if tool in (hook.matcher or ""))
        return hooks + [hook for hook in named if hook not in hooks]

    async def around(self, call: ToolCall, act: Act) -> ToolOutput:
        """Carry out a call, unless a guard blocks it. Raises ToolError."""
        said: list[str] = []
        try:
            if call.name == APPLY_PATCH:
                arguments = await self._guard_patch(call, said)
                parts = await asyncio.to_thread(patch_calls.calls_after, call, arguments)
            else:
                arguments = await self._guard(call, call.name, said)
                parts = [ToolCall(call.id, call.name, arguments)]
            # Now, because a restart repeats a call that was waiting for an approval.
            after = [await self._ready_to_follow(part, call.name) for part in parts]
            output = await act(arguments)
        except ToolError as error:
            raise ToolError(self._with(str(error), said)) from error
        output = TextWithImages(output, ()) if isinstance(output, str) else output
        text = output.text
        for part, hooks in zip(parts, after, strict=True):
            text = await self._follow(part, self._inputs(part, part.arguments), text, hooks, said)
        return output._replace(text=self._with(text, said))

    async def _ready_to_follow(self, call: ToolCall, tool: str) -> list[ReadyHook]:
        commands: set[str] = set()
        return [
            await self._runner.ready(hook)
            for hook in self._hooks_for("PostToolUse", call, tool)
            if await self._is_due(hook, call, call.arguments, commands)
        ]

    async def _guard_patch(self, call: ToolCall, said: list[str]) -> dict[str, Any]:
        parts = await asyncio.to_thread(patch_calls.calls_before, call)
        left = [await self._guard(part, call.name, said) for part in parts]
        if left == [part.arguments for part in parts]:
            return call.arguments
        try:
            return await asyncio.to_thread(patch_calls.rewritten, call, left)
        except ValueError as error:
            raise self._blocked(call, f"A hook changed the call, but {error}.") from None

    async def _is_due(
        self, hook: Hook, call: ToolCall, arguments: dict[str, Any], commands: set[str]
    ) -> bool:
        """It adds to `commands`, so that each runs once for a call."""
        if hook.command in commands:
            return False
        if await is_met(hook, call.name, self._inputs(call, arguments)[0], self._workspace):
            commands.add(hook.command)
        return hook.command in commands

    async def _guard(self, call: ToolCall, tool: str, said: list[str]) -> dict[str, Any]:
        """Returns the arguments to run it with."""
        runner, arguments, questions = self._runner, call.arguments, []
        commands: set[str] = set()
        for hook in self._hooks_for("PreToolUse", call, tool):
            if not await self._is_due(hook, call, arguments, commands):
                continue
            ready, inputs = await runner.ready(hook), self._inputs(call, arguments)
            updated = []
            for each in inputs:
                views = await self._views(call, each)
                verdicts = [await self._judge(ready, call, view, said) for view in views]
                updated.append(verdicts[0].updated_input or each)
                asked = (runner.shown(verdict.ask, NOTE_CHARS) for verdict in verdicts)
                questions += [f"{runner.name(hook)} asks: {text}" for text in asked if text]
            if updated != inputs:
                try:
                    arguments = tool_formats.arguments_of(call.name, updated)
                except ValueError as error:
                    raise self._blocked(call, f"{runner.name(hook)} {error}.") from None
                now = runner.shown(_json(arguments), SHOWN_INPUT_CHARS)
                said.append(f"A hook changed this call's arguments to {now}")
        if questions:
            shown = self._shown_call(call.name, arguments)
            try:
                await self._approver.approve_rule(" ".join(dict.fromkeys(questions)), shown)
            except Denied as denial:
                raise ToolError(str(denial)) from None
        return arguments

    async def _judge(
        self, ready: ReadyHook, call: ToolCall, tool_input: Input, said: list[str]
    ) -> Verdict:
        verdict = await self._run(ready, call, said, tool_input=tool_input)
        name, shown = self._runner.name(ready.hook), self._runner.shown
        if verdict.is_missing:
            self._note_denial(call, f"{name} gave no verdict.")  # the runner has noted why
            raise ToolError(f"Not run. {name} must pass it first, but {shown(verdict.failure)}")
        if reason := verdict.block or verdict.stop:
            raise self._blocked(call, f"{name} blocked it: {shown(reason)}")
        return verdict

    def _blocked(self, call: ToolCall, why: str) -> ToolError:
        self._note_denial(call, why)
        return ToolError(f"Not run. {why}")

    def _note_denial(self, call: ToolCall, why: str) -> None:
        what = self._runner.shown(self._shown_call(call.name, call.arguments), NOTED_CALL_CHARS)
        self._approver.note(f"{DENIED}{what}. {why}", "")

    def _shown_call(self, tool: str, arguments: dict[str, Any]) -> str:
        what = arguments.get("command") if tool == "bash" else _json(arguments)
        return self._workspace.secrets.mask.hide(f"{tool_formats.their_name(tool)}({what})")

    async def _follow(
        self,
        call: ToolCall,
        inputs: list[Input],
        text: str,
        hooks: list[ReadyHook],
        said: list[str],
    ) -> str:
        """Returns the call's output, which a hook can replace for an MCP tool."""
        runner = self._runner
        if call.name in ("read", "write", "edit"):
            runner.watch(inputs[0]["file_path"])
        for ready in hooks:
            masked = self._workspace.secrets.mask.hide(text)
            for each in inputs:
                response = tool_formats.response_of(call.name, each, masked)
                verdict = await self._run(
                    ready, call, said, tool_input=each, tool_response=response
                )
                if verdict.block:
                    said.append(f"{runner.name(ready.hook)} objects: {runner.shown(verdict.block)}")
                if verdict.mcp_output is not None and call.name.startswith("mcp__"):
                    text = runner.shown(verdict.mcp_output)
        return text

    async def _run(self, ready: ReadyHook, call: ToolCall, said: list[str], **more: Any) -> Verdict:
        name = tool_formats.their_name(call.name)
        verdict = await self._runner.run(ready, tool_name=name, tool_use_id=call.id, **more)
        if verdict.context:
            said.append(f"A hook adds: {self._runner.shown(verdict.context)}")
        if verdict.stop:
            self.stop = self.stop or self._runner.stopped_by(ready.hook, verdict)
        return verdict

    def _inputs(self, call: ToolCall, arguments: dict[str, Any]) -> list[Input]:
        workspace = self._workspace
        return tool_formats.inputs_of(call.name, arguments, workspace.cwd, workspace.env)

    async def _views(self, call: ToolCall, tool_input: Input) -> list[Input]:
        """With `..` or a link on the way, a guard also judges the file that the path leads to."""
        field = tool_formats.path_field(call.name)
        if not (field and isinstance(path := tool_input.get(field), str)):
            return [tool_input]
        real = await asyncio.to_thread(self._workspace.real_path, path)
        is_plain = real in (path, os.path.dirname(path) * path.endswith(("/", "/.")))
        return [tool_input] if is_plain else [tool_input, {**tool_input, field: real}]

    def _with(self, text: str, said: list[str]) -> str:
        remarks = "\n".join(f"[{each}]" for each in dict.fromkeys(said))
        parts = (
            text,
            self._runner.shown(remarks),
            *map("[{}]".format, self._runner.take_rewritten()),
        )
        return "\n\n".join(filter(None, parts))


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
