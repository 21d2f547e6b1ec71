"""One tool call of an agent, put together from its reports, and how it is shown."""

import difflib
import json
import re
from typing import Any

from subagentd.policy.secrets import CONTEXT_CHARS, Mask, Secrets
from subagentd.runner.acp import schema
from subagentd.tools.output import MAX_BYTES, head, with_note

# Matching takes quadratic time, so a longer change is shown as old lines and then new ones.
_MOST_MATCHED_LINES = 3000
_CONTEXT_LINES = 3
# Gemini calls every command completed, and says how it ended only in the last lines of the text.
_FAILURE = re.compile(
    r"\n(Exit Code: -?[1-9]\d*|Signal: \w+)(\n(Background|Process) .*)*\s*(</\w+>)?\Z"
)


class ReportedCall:
    def __init__(self, call_id: str) -> None:
        self.call = schema.Call(call_id)
        self.edits: list[schema.Output] = []
        """They outlast the content that brought them, which a later report replaces."""
        self.diff = ""
        self._terminal = ""
        self._exit_code: object = None

    def merge(self, news: schema.Call) -> bool:
        """Returns whether its edits have changed."""
        for field in news.__struct_fields__:
            if (value := getattr(news, field)) is not None:
                setattr(self.call, field, value)
        printed = schema.dig(news.meta, "terminal_output_delta", "data")
        if isinstance(printed, str) and len(self._terminal) <= MAX_BYTES + CONTEXT_CHARS:
            self._terminal += printed
        self._exit_code = (
            schema.dig(news.meta, "terminal_exit", "exit_code")  # Codex
            or schema.dig(news.raw_output, "metadata", "exit")  # opencode
            or self._exit_code
        )
        edits = [item for item in news.content or () if item.path]
        if is_new := bool(edits) and edits != self.edits:
            self.edits = edits
        return is_new

    @property
    def name(self) -> str:
        return self.call.name or self.call.kind or "other"

    @property
    def has_begun(self) -> bool:
        """Arguments come in instalments, and Claude's calls are `pending` until they end."""
        has_command = schema.dig(self.call.raw_input, "command") is not None
        return has_command or self.call.status not in (None, "pending")

    @property
    def has_failed(self) -> bool:
        if self.call.kind == "execute" and (
            self._exit_code or any(_FAILURE.search(text[-1000:]) for text in self._texts())
        ):
            return True
        return self.call.status == "failed"

    def arguments(self) -> dict[str, Any]:
        call = self.call
        if call.raw_input and isinstance(call.raw_input, dict):
            return call.raw_input
        if self.edits:
            return {"path": ", ".join(str(edit.path) for edit in self.edits), "diff": self.diff}
        title = "command" if call.kind == "execute" else "title"
        pairs = (title, call.title), ("input", call.raw_input)
        return {key: value for key, value in pairs if value}

    def subject(self) -> str:
        """All that the agent tells of what it wants to do."""
        given = self.arguments()
        if self.diff:
            shown = [text for e in self.edits for text in (e.path, e.old_text, e.new_text)]
            rest = {k: v for k, v in given.items() if k != "diff" and v and v not in shown}
            more = f" {json.dumps(rest, ensure_ascii=False)}" if rest else ""
            return f"{self.name}{more}\n{self.diff}"
        command = given.get("command")
        if isinstance(command, str) and set(given) <= {"command", "description"}:
            return command
        return f"{self.name} {json.dumps(given, ensure_ascii=False, indent=2)}"

    def output(self, mask: Mask, secrets: Secrets) -> str:
        parts = self._texts() or [*filter(None, [secrets.hide(self._terminal)])]
        if not parts and (raw := self.call.raw_output) is not None:
            parts = [raw if isinstance(raw, str) else json.dumps(raw, ensure_ascii=False)]
        if isinstance(self._exit_code, int) and self._exit_code:
            parts.insert(0, f"Exit code {self._exit_code}")
        if self.diff and not self.has_failed:
            parts.append(self.diff)
        whole = "\n".join(parts)
        kept = head(text := mask.hide(whole[: MAX_BYTES + CONTEXT_CHARS], end=MAX_BYTES + 1))
        is_whole = kept == text and len(whole) <= MAX_BYTES
        return text if is_whole else with_note(kept, "The rest is not kept in this transcript.")

    def _texts(self) -> list[str]:
        blocks = (item.content for item in self.call.content or () if item.content)
        return [f"[{block.type}]" if block.text is None else block.text for block in blocks]


def unified_diff(edits: list[schema.Output], mask: Mask) -> str:
    """Blocks. Masked first, since the marks would break up a secret of several lines."""
    lines = []
    for edit in edits:
        old, new = (_lines(mask.hide(text or "")) for text in (edit.old_text, edit.new_text))
        lines += [f"--- {edit.path}", f"+++ {edit.path}"]
        start = _common_lines(old, new)
        end = _common_lines(old[start:][::-1], new[start:][::-1])
        start, end = max(start - _CONTEXT_LINES, 0), max(end - _CONTEXT_LINES, 0)
        old, new = old[start : len(old) - end], new[start : len(new) - end]
        if len(old) + len(new) > _MOST_MATCHED_LINES:
            lines += ["@@", *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
        else:
            # Some agents send only a part of the file, so line numbers would mislead.
            hunks = [*difflib.unified_diff(old, new, n=_CONTEXT_LINES, lineterm="")][2:]
            lines += ["@@" if line.startswith("@@") else line for line in hunks]
    return "\n".join(lines)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _common_lines(old: list[str], new: list[str]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
