"""The instructions that come with a tool result: a folder's files, and rules with `paths`.

They are stored in the result, so the conversation is the only record of what has been given.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from subagent_protocol.messages import Instructions, Message, ToolCall, ToolResult
from subagent_protocol.places import Places
from subagentd.config.instructions.instruction_files import MAX_INSTRUCTION_CHARS, InstructionReader
from subagentd.config.instructions.prompt_context import few_notes
from subagentd.config.instructions.rule_files import ScopedRule
from subagentd.policy.instruction_guard import InstructionGuard
from subagentd.policy.rules import is_within, path_and_parents
from subagentd.policy.tree_notes import alias_of
from subagentd.providers.usage import BYTES_A_TOKEN
from subagentd.run.context import RunContext
from subagentd.runner.project_folders import ProjectFolders, Unlisted
from subagentd.runner.rule_scopes import RuleScope
from subagentd.runner.touched_paths import Touched, touched_by
from subagentd.runner.window import ASSUMED_WINDOW
from subagentd.util.shortage import outwait_shortage

OPENING = "[The output ends here. Instructions apply to what this call touched: follow them.]"
_PART_OF_WINDOW = 6

Found = dict[str, tuple[Instructions, ...]]
"""By the id of a call."""


def as_sent(message: Message) -> Message:
    if not (isinstance(message, ToolResult) and message.instructions):
        return message
    files = (f"# Instructions from {file.path}\n\n{file.text}" for file in message.instructions)
    return replace(message, content="\n\n".join([message.content, OPENING, *files]))


class _Covered(NamedTuple):
    """What the model needs no more instructions for."""

    folders: set[str]
    rules: set[ScopedRule]
    paths: set[str]
    texts: set[str]

    def copy(self) -> "_Covered":
        return _Covered({*self.folders}, {*self.rules}, {*self.paths}, {*self.texts})


class FolderInstructions:
    """It reads the user's checkout, also for an agent in a tree, and works with paths there."""

    def __init__(self, context: RunContext, places: Places, daemon_env: Mapping[str, str]) -> None:
        self._state = context.state
        self._workspace = context.workspace
        self._places = places
        self._daemon_env = daemon_env
        self._root = self._state.record.project
        self._folders = ProjectFolders(self._root, self._state.record.cwd)
        self._scopes: dict[ScopedRule, RuleScope] = {}
        self._learn(self._state.spec.scoped_rules or (), self._state.note)
        self._covered: _Covered

    def start_from(self, history: Iterable[Message]) -> None:
        """With all that the model is sent. What a compaction has dropped will come again."""
        given = [f for m in history if isinstance(m, ToolResult) for f in m.instructions]
        paths, texts = {file.path for file in given}, {file.text for file in given}
        self._covered = _Covered(set(path_and_parents(self._state.record.cwd)), set(), paths, texts)

    async def for_calls(self, calls: Sequence[ToolCall]) -> Found:
        """Before they run, so that no wait comes between a call's end and its being stored."""
        touched = {call.id: self._touched(call) for call in calls}
        if not any(self._is_news(each) for paths in touched.values() for each in paths):
            return {}
        found, self._covered, notes = await outwait_shortage(
            lambda: asyncio.to_thread(self._read, touched)
        )
        for note in few_notes(notes):
            self._state.note(note)
        return found

    def _touched(self, call: ToolCall) -> list[Touched]:
        paths = touched_by(call, self._workspace.cwd)
        if paths and (tree := self._state.spec.working_tree):
            for name in (tree.root, alias_of(tree.root, tree.origin)):
                paths = [
                    each._replace(path=tree.origin + each.path.removeprefix(name))
                    if is_within(each.path, name)
                    else each
                    for each in paths
                ]
        return [each for each in paths if is_within(each.path, self._root)]

    def _is_news(self, touched: Touched) -> bool:
        try:
            path, folders = self._folders.way_to(touched, may_block=False)
        except Unlisted:
            return True
        return not self._covered.folders.issuperset(folders) or any(self._due(path, self._covered))

    def _due(self, path: str | None, covered: _Covered) -> list[ScopedRule]:
        waiting = (item for item in self._scopes.items() if item[0] not in covered.rules)
        return [rule for rule, scope in waiting if scope.holds(path)] if path else []

    def _learn(self, rules: Iterable[ScopedRule], note: Callable[[str], None]) -> None:
        for rule in rules:
            try:
                self._scopes[rule] = RuleScope(rule)
            except ValueError as error:
                note(f"{rule.path}: is not used, as {error}")

    def _read(self, touched: dict[str, list[Touched]]) -> tuple[Found, _Covered, list[str]]:
        """Blocks. It can be repeated, as it leaves `_covered` as it is."""
        covered, notes = self._covered.copy(), list[str]()
        reader = InstructionReader(self._places, self._root, self._guard(), notes)
        window = self._state.record.context_window or ASSUMED_WINDOW
        room = min(MAX_INSTRUCTION_CHARS, window * BYTES_A_TOKEN // _PART_OF_WINDOW)
        prompt, found = f"{self._state.spec.system_prompt}\n", Found()

        def is_known(file: Instructions) -> bool:
            is_given = file.path in covered.paths or file.text in covered.texts
            return is_given or f"\n\n{file.text}\n" in prompt

        for call_id, paths in touched.items():
            for each in paths:
                path, folders = self._folders.way_to(each, may_block=True)
                for folder in folders:
                    if folder not in covered.folders:
                        covered.folders.add(folder)
                        reader.add_folder(folder)
                self._learn(reader.scoped_rules, notes.append)
                reader.scoped_rules.clear()
                for rule in self._due(path, covered):
                    covered.rules.add(rule)
                    reader.add_scoped_rule(rule)
            found[call_id] = files = reader.take(room, is_known)
            room = max(0, room - sum(len(file.text) for file in files))
            covered.paths.update(file.path for file in files)
            covered.texts.update(file.text for file in files)
        return found, covered, notes

    def _guard(self) -> InstructionGuard:
        spec = self._state.spec
        return InstructionGuard(
            self._places,
            self._daemon_env,
            root=self._root,
            cwd=self._state.record.cwd,
            env=spec.env,
            rules=spec.access.rules or (),
            secrets=self._workspace.secrets,
        )
