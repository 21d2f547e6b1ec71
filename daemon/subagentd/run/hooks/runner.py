"""Running one of a run's hooks, and telling the person and the model what came of it."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from subagent_protocol.errors import quote
from subagent_protocol.records import Reason, Status
from subagentd.config.rules.definitions import TOOL_EVENTS, Hook, HookEvent
from subagentd.config.rules.hook_conditions import conditions_of
from subagentd.policy.access import Denied
from subagentd.run.hooks.matching import BadMatcher, matched, prepare
from subagentd.run.hooks.verdict import Verdict, missing, verdict_of
from subagentd.run.outcome import Outcome
from subagentd.run.requests import DO_WITHOUT
from subagentd.run.state import RunState
from subagentd.workspace.base import PermittedHook, Workspace

MODEL_CHARS = 10_000
NOTE_CHARS = 600
MAX_WATCHED_FILES = 100


class ReadyHook(NamedTuple):
    hook: Hook
    start: PermittedHook | Verdict
    """A verdict if it may not run."""


class HookRunner:
    def __init__(self, state: RunState, workspace: Workspace) -> None:
        self._state = state
        self._workspace = workspace
        # They share a sandbox and a checkpoint, and may change the same files.
        self._one_at_a_time = asyncio.Lock()
        self._watched: dict[str, None] = {}
        self._rewritten: set[str] = set()

    async def matching(self, event: HookEvent, names: Sequence[str]) -> list[tuple[Hook, set[str]]]:
        """The event's hooks, each with those of `names` that it takes."""
        hooks = [hook for hook in self._state.spec.hooks or () if hook.event == event]
        conditions = {h.matcher: conditions_of(h.matcher) for h in hooks if event in TOOL_EVENTS}
        await prepare((hook.matcher for hook in hooks if not conditions.get(hook.matcher)), names)
        found = []
        for hook in hooks:
            if own := conditions.get(hook.matcher):
                tools = {tool for each in own for tool in each.tools}
                found.append((hook, tools.intersection(names)))
            else:
                try:
                    found.append((hook, await matched(hook.matcher, names)))
                except BadMatcher as error:
                    is_guard = event == "PreToolUse"
                    found.append((hook, set(names if is_guard else ())))
                    so = "runs for every call" if is_guard else "is not run"
                    self.note(hook, f"{so}, because its matcher ", f"{error}.")
        return found

    async def ready(self, hook: Hook) -> ReadyHook:
        """Without a sandbox, this asks for an approval."""
        try:
            return ReadyHook(hook, await self._workspace.permit_hook(hook))
        except (Denied, OSError, ValueError) as error:
            why = str(error).replace(DO_WITHOUT, "")
            return ReadyHook(hook, missing(f"could not start. {why}"))

    async def run(self, ready: ReadyHook, **fields: Any) -> Verdict:
        hook, start = ready
        verdict = start if isinstance(start, Verdict) else await self._run(hook, start, fields)
        if verdict.failure:
            is_blocking = verdict.is_missing and hook.event == "PreToolUse"
            self.note(
                hook, "blocked a call: it " if is_blocking else "failed: it ", verdict.failure
            )
        if verdict.for_person:
            self.note(hook, "says: ", verdict.for_person)
        return verdict

    def watch(self, path: str) -> None:
        """The model has read or written this file, so it must hear if a hook rewrites it."""
        self._watched.pop(path, None)
        self._watched[path] = None
        if len(self._watched) > MAX_WATCHED_FILES:
            del self._watched[next(iter(self._watched))]

    def take_rewritten(self) -> list[str]:
        """A sentence for the model, if there is any news."""
        paths, self._rewritten = ", ".join(sorted(self._rewritten)), set()
        return [f"A hook has rewritten {paths}. Read again before you edit."] if paths else []

    def shown(self, text: str, most: int = MODEL_CHARS) -> str:
        """Masked first, since a cut could leave half a secret."""
        text = self._workspace.secrets.mask.hide(text.strip())
        return text if len(text) <= most else f"{text[: most // 2]}\n[…]\n{text[-most // 2 :]}"

    def name(self, hook: Hook) -> str:
        command = self._workspace.secrets.mask.hide(hook.command)
        return f"The {hook.event} hook {quote(command, 120)}"

    def note(self, hook: Hook, what: str, detail: str) -> None:
        """Once a run for each hook and `what`."""
        start = f"{self.name(hook)} of {hook.source} {what}"
        self._state.note(f"{start}{self.shown(detail, NOTE_CHARS)}", start)

    def stopped_by(self, hook: Hook, verdict: Verdict) -> Outcome:
        cause = f"{self.name(hook)} stopped the run: {self.shown(verdict.stop, NOTE_CHARS)}"
        return Outcome(Status.ABORTED, Reason.HOOK, cause)

    async def _run(self, hook: Hook, start: PermittedHook, fields: dict[str, Any]) -> Verdict:
        record, workspace = self._state.record, self._workspace
        given = {
            "session_id": record.session_id or record.id,
            "transcript_path": os.devnull,
            "cwd": workspace.cwd,
            "permission_mode": "default",
            "hook_event_name": hook.event,
            "agent_id": record.id,
            "agent_type": record.type,
            **fields,
        }
        async with self._one_at_a_time:
            paths = list(self._watched)
            before = await asyncio.to_thread(self._look, paths)
            try:
                result = await start(msgspec.json.encode(given) + b"\n")
            except (Denied, OSError, ValueError) as error:
                return missing(f"could not be run to its end. {error}")
            finally:
                after = await asyncio.to_thread(self._look, paths)
                self._rewritten.update(path for path in paths if before[path] != after[path])
        return verdict_of(result, hook.seconds, is_guard=hook.event == "PreToolUse")

    def _look(self, paths: list[str]) -> dict[str, object]:
        """Blocks. A hook may also have made or removed a .env file."""
        self._workspace.secrets.refresh()
        return {path: self._workspace.file_stamp(path) for path in paths}
