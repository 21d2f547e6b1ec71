"""Gathers from disk what a system prompt is made of."""

from collections.abc import Iterator

from msgspec import Struct

from subagent_protocol.messages import Instructions
from subagent_protocol.places import Places
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.instructions.instruction_files import (
    MAX_INSTRUCTION_CHARS,
    Guard,
    InstructionReader,
)
from subagentd.config.instructions.memory import Memory, load_memory
from subagentd.config.instructions.rule_files import ScopedRule
from subagentd.config.instructions.skills import SkillFinder, Skills

MAX_NOTES = 20


class PromptContext(Struct, frozen=True, kw_only=True):
    instructions: tuple[Instructions, ...] = ()
    scoped_rules: tuple[ScopedRule, ...] = ()
    skills: Skills = Skills()
    memory: Memory | None = None
    notes: tuple[str, ...] = ()
    """What could not be used, for the agent's record."""
    readable: tuple[str, ...] = ()
    """Real paths that the agent must be able to reach. A memory folder may not exist yet."""
    writable: tuple[str, ...] = ()


class ContextLoader:
    def __init__(self, places: Places) -> None:
        self.places = places
        self._state = str(places.state)
        self._skills = SkillFinder(places)

    def load(self, kind: AgentType, cwd: str, root: str, guard: Guard) -> PromptContext:
        """Blocks, and creates nothing. `cwd` and `root` are real paths. Safe in several threads."""
        notes: list[str] = []
        reader = InstructionReader(self.places, root, guard, notes)
        reader.add_users()
        for folder in _folders(cwd, root):
            reader.add_folder(folder)
        instructions = reader.take(MAX_INSTRUCTION_CHARS)
        memory = load_memory(kind, root, self._state, guard, notes)
        skills = Skills()
        if kind.skills is True:
            if "read" in kind.tools or "bash" in kind.tools:
                skills = self._skills.listing(root, guard, notes)
        elif kind.skills:
            skills = self._skills.preload(kind.skills, root, guard, notes)
        remembered = (memory.folder,) if memory else ()
        return PromptContext(
            instructions=instructions,
            scoped_rules=tuple(reader.scoped_rules),
            skills=skills,
            memory=memory,
            notes=few_notes(notes),
            readable=skills.folders + remembered,
            writable=remembered if kind.can_write else (),
        )


def few_notes(notes: list[str]) -> tuple[str, ...]:
    notes = list(dict.fromkeys(notes))
    if len(notes) > MAX_NOTES:
        # The last ones stay: they sum up, or name a skill that the type asked for.
        half = MAX_NOTES // 2
        notes[half:-half] = [f"{len(notes) - MAX_NOTES} more notes are left out"]
    return tuple(notes)


def _folders(cwd: str, root: str) -> Iterator[str]:
    yield root
    if cwd.startswith((folder := root.rstrip("/")) + "/"):
        for name in filter(None, cwd[len(folder) :].split("/")):
            yield (folder := f"{folder}/{name}")
