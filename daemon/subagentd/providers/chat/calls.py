"""Putting tool calls together from fragments, whose indexes and ids servers use loosely."""

from io import StringIO
from typing import Any

from subagent_protocol.messages import ToolCall
from subagentd.providers.chat.chunks import CallFragment, Function
from subagentd.providers.text import parse_arguments, valid_json
from subagentd.providers.wire.answer import PART_BYTES, argument_text, call_from


class _PartialCall:
    __slots__ = ("arguments", "extra", "id", "last_piece", "may_be_repeat", "name")

    def __init__(self) -> None:
        self.id = self.name = self.last_piece = ""
        self.arguments = StringIO()
        self.extra: Any = None
        self.may_be_repeat = False

    def is_whole(self) -> bool:
        closed = self.last_piece.rstrip().endswith("}")
        return closed and parse_arguments(self.arguments.getvalue()) is not None


class CallAssembler:
    def __init__(self) -> None:
        self.held_size = 0
        """Of all but the arguments."""
        self._drafts: list[_PartialCall] = []
        self._by_index: dict[int | None, _PartialCall] = {}
        self._by_id: dict[tuple[int | None, str], _PartialCall] = {}

    def add(self, fragment: CallFragment) -> str:
        """Returns the piece of arguments that it held."""
        function = fragment.function or Function()
        index, call_id, name = fragment.index, str(fragment.id or ""), function.name or ""
        piece = argument_text(function.arguments)

        draft = self._by_id.get((index, call_id)) or self._by_index.get(index)
        if draft is None and index is None and self._drafts:
            draft = self._drafts[-1]
        # Only a name can start a second call at an index: some servers change the id at will.
        if draft is None or (
            name and draft.name and (name != draft.name or _has_other_id(call_id, draft))
        ):
            draft = self._start(index)
        elif name and draft.name and piece[:1] in ("", "{") and draft.is_whole():
            # Either the next call, with no id of its own, or the name said once more.
            draft = self._start(index)
            draft.may_be_repeat = True

        if call_id and not draft.id:
            draft.id = call_id
            self._by_id[index, call_id] = draft
            self.held_size += len(call_id)
        if name and not draft.name:
            draft.name = name
            self.held_size += len(name)
        if fragment.extra_content and fragment.extra_content != draft.extra:
            draft.extra = fragment.extra_content
            self.held_size += len(str(draft.extra))
        if piece:
            draft.arguments.write(piece)
            draft.last_piece = piece
        return piece

    def _start(self, index: int | None) -> _PartialCall:
        draft = self._by_index[index] = _PartialCall()
        self._drafts.append(draft)
        self.held_size += PART_BYTES
        return draft

    @property
    def ends_whole(self) -> bool:
        return not self._drafts or self._drafts[-1].is_whole()

    def finish(self, *, cut_short: bool) -> list[ToolCall]:
        calls = []
        for draft in self._drafts:
            text = draft.arguments.getvalue()
            if text or (draft.name and not draft.may_be_repeat):
                echo = {"extra_content": valid_json(draft.extra)} if draft.extra else None
                calls.append(call_from(draft.id, draft.name, text, cut_short=cut_short, echo=echo))
        return calls


def _has_other_id(call_id: str, draft: _PartialCall) -> bool:
    return bool(call_id) and call_id != draft.id
