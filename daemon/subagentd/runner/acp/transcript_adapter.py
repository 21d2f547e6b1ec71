"""Turns what an agent reports during one prompt into the transcript's messages and events."""

import asyncio
import json
from typing import Any

from subagent_protocol.events import DeltaKind
from subagent_protocol.messages import AssistantMessage, StopReason, Text, Thinking, ToolCall
from subagent_protocol.records import Usage
from subagent_protocol.wire import now
from subagentd.policy.access import Denied, note_denial
from subagentd.policy.env_files import named_in
from subagentd.policy.secrets import CONTEXT_CHARS, Mask, Secrets
from subagentd.run.context import RunContext
from subagentd.run.transcript import result_of
from subagentd.runner.acp import schema
from subagentd.runner.acp.connection import RunnerFault, parse
from subagentd.tools.output import MAX_BYTES, head, shorten, with_note

MAX_MESSAGE_CHARS = 4_000_000
MAX_OPEN_CALLS = 1000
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
        self._chars = 0
        self._open: dict[str, schema.Call] = {}
        self._begun: dict[str, ToolCall] = {}

    async def update(self, notification: schema.Notification) -> None:
        if notification.session_id != self._session:
            return
        update = notification.update
        kind = parse(update, schema.Kind).session_update
        if kind in _CHUNKS:
            self._add_chunk(_CHUNKS[kind], parse(update, schema.Chunk).content.text or "")
        elif kind in ("tool_call", "tool_call_update"):
            news = parse(update, schema.Call)
            if kind == "tool_call" or news.tool_call_id in self._open:
                await self._advance(self._merge(news))
        elif kind == "usage_update":
            context = parse(update, schema.Context)
            self._state.set_context(context.used, context.size)

    async def permit(self, request: schema.PermissionRequest) -> str | None:
        """Never for always, which the agent would keep in its own settings, past this run."""
        call = self._merge(request.tool_call)
        self._begin(call)
        options = {option.kind: option.option_id for option in request.options}
        if "allow_once" not in options:
            why = "The runner offered no way to allow this only once"
            note_denial(self._approver, why, self._masked(_subject(call)))
            return options.get("reject_once")
        try:
            await self._approver.approve(
                "runner", *map(self._masked, (_subject(call), call.title or ""))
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

    def _merge(self, news: schema.Call) -> schema.Call:
        call = self._open.setdefault(news.tool_call_id, news)
        if len(self._open) > MAX_OPEN_CALLS:
            raise RunnerFault(f"flooded the daemon with over {MAX_OPEN_CALLS:,} calls at once.")
        for field in news.__struct_fields__:
            if (value := getattr(news, field)) is not None:
                setattr(call, field, value)
        return call

    async def _advance(self, call: schema.Call) -> None:
        # Agents announce a call while its arguments are still being written.
        if call.raw_input or call.status not in (None, "pending"):
            begun = self._begin(call)
            if call.status in ("completed", "failed"):
                if call.kind not in _READING_KINDS:
                    await self._recorder.end(str(begun.arguments), jobs_remain=True)
                named = named_in(str(begun.arguments), self._cwd)
                mask = await asyncio.to_thread(self._project_secrets.refresh, named)
                del self._open[begun.id], self._begun[begun.id]
                failed = call.status == "failed"
                self._transcript.append(result_of(begun, _output(call, mask), is_error=failed))
                if not self._begun:
                    self._state.end_turn()

    def _begin(self, call: schema.Call) -> ToolCall:
        if not (begun := self._begun.get(call.tool_call_id)):
            name = shorten(call.name or call.kind or "other", 100)
            begun = self._begun[call.tool_call_id] = ToolCall(
                call.tool_call_id, name, self._masked(_arguments(call))
            )
            blocks = [*self._take_text(), begun]
            self._transcript.append(
                AssistantMessage(blocks, self._model, "toolUse", Usage(), now())
            )
            self._transcript.start_call(begun)
        return begun


def _arguments(call: schema.Call) -> dict[str, Any]:
    if call.raw_input and isinstance(call.raw_input, dict):
        return call.raw_input
    return {
        key: value for key, value in (("title", call.title), ("input", call.raw_input)) if value
    }


def _subject(call: schema.Call) -> str:
    """All that the agent tells of what it wants to do."""
    given = _arguments(call)
    if isinstance(command := given.get("command"), str) and set(given) <= {
        "command",
        "description",
    }:
        return command
    return f"{call.name or call.kind or 'other'} {json.dumps(given, ensure_ascii=False, indent=2)}"


def _shown(block: schema.Block) -> str:
    return f"[{block.type}]" if block.text is None else block.text


def _output(call: schema.Call, mask: Mask) -> str:
    parts = [
        _shown(item.content) if item.content else f"[Diff of {item.path}]"
        for item in call.content or ()
        if item.content or item.path
    ]
    if not parts and (raw := call.raw_output) is not None:
        parts = [raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False)]
    whole = "\n".join(parts)
    kept = head(text := mask.hide(whole[: MAX_BYTES + CONTEXT_CHARS], end=MAX_BYTES + 1))
    is_whole = kept == text and len(whole) <= MAX_BYTES
    return text if is_whole else with_note(kept, "The rest is not kept in this transcript.")
