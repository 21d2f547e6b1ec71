"""Turns what an agent reports during one prompt into the transcript's messages and events."""

import asyncio
from typing import Any

from subagent_protocol.events import DeltaKind
from subagent_protocol.messages import AssistantMessage, StopReason, Text, Thinking, ToolCall
from subagent_protocol.records import Usage
from subagent_protocol.wire import now
from subagentd.policy.access import Denied, note_denial
from subagentd.policy.env_files import named_in
from subagentd.policy.secrets import Mask, Secrets
from subagentd.run.context import RunContext
from subagentd.run.transcript import result_of
from subagentd.runner.acp import schema
from subagentd.runner.acp.connection import RunnerFault, parse
from subagentd.runner.acp.presets import CODEX, preset_of
from subagentd.runner.acp.tool_calls import ReportedCall, unified_diff
from subagentd.tools.output import shorten

MAX_MESSAGE_CHARS = 4_000_000
MAX_OPEN_CALLS = 1000
MAX_NOTICES = 5
NO_RESULT = "The agent reported no result for this call."
_READING_KINDS = ("read", "search", "fetch", "think")
_CHUNKS: dict[str, DeltaKind] = {"agent_message_chunk": "text", "agent_thought_chunk": "thinking"}


class TranscriptAdapter:
    def __init__(
        self,
        model: str,
        session: str,
        context: RunContext,
        secrets: Secrets,
    ) -> None:
        self.has_failed = False
        """Codex gives its model's error as an answer, and ends the turn as usual."""
        self._model = model
        self._session = session
        self._state = context.state
        self._transcript = context.transcript
        self._approver = context.approver
        self._recorder = context.recorder
        self._cwd = context.workspace.cwd
        self._secrets = secrets
        self._project_secrets = context.workspace.secrets
        self._held: dict[DeltaKind, str] = {}
        self._unmasked: dict[DeltaKind, str] = {}
        self._said: dict[DeltaKind, list[str]] = {"thinking": [], "text": []}
        self._chars = self._notices = 0
        self._open: dict[str, ReportedCall] = {}
        self._begun: dict[str, ToolCall] = {}

    async def update(self, notification: schema.Notification) -> None:
        if notification.session_id != self._session:
            return
        update = notification.update
        kind = parse(update, schema.Kind).session_update
        if kind in _CHUNKS:
            text = (chunk := parse(update, schema.Chunk)).content.text or ""
            if kind == "agent_message_chunk" and self._is_notice(chunk):
                self._note(text)
            else:
                self._add_chunk(_CHUNKS[kind], text)
        elif kind in ("tool_call", "tool_call_update"):
            news = parse(update, schema.Call)
            if kind == "tool_call" and news.tool_call_id not in self._open:
                for earlier in self._open.values():  # whose arguments are whole by now
                    if earlier.call.raw_input:
                        self._begin(earlier)
            if kind == "tool_call" or news.tool_call_id in self._open:
                await self._advance(await self._merge(news))
        elif kind == "session_info_update":
            status = schema.dig(parse(update, object), "_meta", "codex", "threadStatus", "type")
            if status in ("active", "systemError"):
                self.has_failed = status == "systemError"
        elif kind == "usage_update":
            context = parse(update, schema.Context)
            self._state.set_context(context.used, context.size)

    async def permit(self, request: schema.PermissionRequest) -> str | None:
        """Never for always, which the agent would keep in its own settings, past this run."""
        call = await self._merge(request.tool_call)
        self._begin(call)
        options = {option.kind: option.option_id for option in request.options}
        if "allow_once" not in options:
            why = "The runner offered no way to allow this only once"
            note_denial(self._approver, why, self._masked(call.subject()))
            return options.get("reject_once")
        try:
            await self._approver.approve(
                "runner", *map(self._masked, (call.subject(), call.call.title or ""))
            )
        except Denied:
            return options.get("reject_once")
        return options["allow_once"]

    def finish(self, reason: StopReason) -> bool:
        """Returns whether it ended with words."""
        for call in self._open.values():
            self._transcript.append(result_of(self._begin(call), NO_RESULT, is_error=True))
        said = self._take_text()
        if said:
            self._transcript.append(AssistantMessage(said, self._model, reason, Usage(), now()))
        if said or self._open:
            self._state.end_turn()
        return any(isinstance(block, Text) and block.text.strip() for block in said)

    def _is_notice(self, chunk: schema.Chunk) -> bool:
        """Whether the program speaks, and not its model."""
        plan = self._state.spec.runner
        if plan and not chunk.message_id and preset_of(plan.settings) is CODEX:
            return (chunk.content.text or "").startswith(("Warning: ", "Config warning: "))
        return bool(schema.dig(chunk.meta, "claudeCode", "kind") == "informational")

    def _note(self, text: str) -> None:
        self._notices += 1
        if self._notices <= MAX_NOTICES:
            said = shorten(self._masked(text).strip(" >\n"), 500)
            self._state.note(f"The runner says: {said}")

    def _add_chunk(self, kind: DeltaKind, text: str) -> None:
        self._chars += len(text)
        if self._chars > MAX_MESSAGE_CHARS:
            raise RunnerFault(
                f"flooded the daemon with over {MAX_MESSAGE_CHARS:,} characters of text."
            )
        shown, self._held[kind] = self._secrets.split(self._held.get(kind, "") + text)
        self._show_masked(kind, shown)

    def show_rest(self) -> None:
        """What was held back in case it grew into one of the project's secrets."""
        while self._unmasked:
            kind, text = self._unmasked.popitem()
            self._show(kind, self._masked(text))

    def _show_masked(self, kind: DeltaKind, text: str) -> None:
        mask = self._project_secrets.mask
        shown, self._unmasked[kind] = mask.split(self._unmasked.get(kind, "") + text)
        self._show(kind, shown)

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._masked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(self._masked, value)]
        return self._project_secrets.mask.hide(value) if isinstance(value, str) else value

    def _show(self, kind: DeltaKind, text: str) -> None:
        if text:
            self._said[kind].append(text)
            self._transcript.delta(kind, text)

    def _take_text(self) -> list[Text | Thinking | ToolCall]:
        while self._held:
            kind, held = self._held.popitem()
            self._show_masked(kind, self._secrets.hide(held))
        self.show_rest()
        whole = {kind: "".join(pieces) for kind, pieces in self._said.items()}
        blocks = Thinking(whole["thinking"]), Text(whole["text"])
        self._said, self._chars = {"thinking": [], "text": []}, 0
        return [block for block in blocks if block.text]

    async def _merge(self, news: schema.Call) -> ReportedCall:
        reported = self._open.setdefault(news.tool_call_id, ReportedCall(news.tool_call_id))
        if len(self._open) > MAX_OPEN_CALLS:
            raise RunnerFault(f"flooded the daemon with over {MAX_OPEN_CALLS:,} calls at once.")
        if reported.merge(news):
            mask = await self._mask_for([edit.path for edit in reported.edits])
            reported.diff = await asyncio.to_thread(unified_diff, reported.edits, mask)
        return reported

    async def _mask_for(self, arguments: object) -> Mask:
        named = named_in(str(arguments), self._cwd)
        return await asyncio.to_thread(self._project_secrets.refresh, named)

    async def _advance(self, reported: ReportedCall) -> None:
        if not reported.has_begun:
            return
        begun = self._begin(reported)
        if reported.call.status in ("completed", "failed"):
            if reported.call.kind not in _READING_KINDS:
                await self._recorder.end(str(begun.arguments), jobs_remain=True)
            output = reported.output(await self._mask_for(begun.arguments), self._secrets)
            del self._open[begun.id], self._begun[begun.id]
            self._transcript.append(result_of(begun, output, is_error=reported.has_failed))
            if not self._begun:
                self._state.end_turn()

    def _begin(self, reported: ReportedCall) -> ToolCall:
        if not (begun := self._begun.get(call_id := reported.call.tool_call_id)):
            begun = self._begun[call_id] = ToolCall(
                call_id, shorten(reported.name, 100), self._masked(reported.arguments())
            )
            blocks = [*self._take_text(), begun]
            self._transcript.append(
                AssistantMessage(blocks, self._model, "toolUse", Usage(), now())
            )
            self._transcript.start_call(begun)
        return begun
