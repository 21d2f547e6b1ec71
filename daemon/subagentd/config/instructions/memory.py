"""An agent type's memory: where its folder is, and what its MEMORY.md says."""

import hashlib
import os
import re

from msgspec import Struct

from subagentd.config.agent_types.definition import AgentType
from subagentd.config.formats.json_file import BadFile
from subagentd.config.instructions.instruction_files import Guard
from subagentd.config.instructions.project_files import read_text, resolve

MAX_MEMORY_LINES = 200
MAX_MEMORY_CHARS = 25_000
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


class Memory(Struct, frozen=True):
    folder: str
    index: str = ""
    """The start of MEMORY.md."""
    cut: bool = False


def folder_name(type_name: str) -> str:
    """A plain name is itself. Any other holds a `+`, which no plain name does."""
    if _PLAIN_NAME.fullmatch(type_name):
        return type_name
    words = "-".join(re.findall(r"[A-Za-z0-9]+", type_name))[:64] or "type"
    digest = hashlib.sha256(type_name.encode(errors="surrogatepass")).hexdigest()
    return f"{words}+{digest[:16]}"


def load_memory(
    kind: AgentType, root: str, state: str, guard: Guard, notes: list[str]
) -> Memory | None:
    """Blocks. None if the type has no memory, or its folder cannot be used."""
    if kind.memory is None:
        return None
    parent = "agent-memory-local" if kind.memory == "local" else "agent-memory"
    tail = f"/{parent}/{folder_name(kind.name)}"
    base, bound = (state, None) if kind.memory == "user" else (os.path.join(root, ".pi"), root)
    try:
        folder = resolve(base + tail, bound)
        # The folder becomes writable, so a repository may not aim it at its own settings either.
        if bound and not folder.endswith(tail):
            raise BadFile(base + tail, "is a link to another folder, so it is not used")
    except BadFile as error:
        notes.append(str(error))
        return None
    try:
        real = resolve(path := f"{folder}/MEMORY.md", bound)
        if bound or real != path:  # the user's own lies in the daemon's state, which is hidden
            guard.check(path, real, is_users=not bound)
        text = guard.masked(read_text(real, bound), real)
    except BadFile as error:
        # Told that its memory is empty, the agent would write over the file or through the link.
        notes.append(f"{error}; the agent has no memory")
        return None
    index = "\n".join(text[:MAX_MEMORY_CHARS].split("\n")[:MAX_MEMORY_LINES])
    return Memory(folder, index, cut=index != text)
