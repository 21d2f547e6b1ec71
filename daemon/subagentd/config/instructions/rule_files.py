"""The Markdown files in a `rules` folder, and the paths that each is for."""

import re
from collections.abc import Iterator

from subagent_protocol.wire import Value
from subagentd.config.formats.frontmatter import parse
from subagentd.config.formats.json_file import BadFile
from subagentd.config.instructions.project_files import markdown_files

MAX_RULE_FOLDERS = 200
# A comma between braces is part of a pattern.
_PATTERN = re.compile(r"(?:\{[^{}\n]*+\}|[^,\n])+")
_LIST_MARK = re.compile(r"^\s*-\s+|\s+#.*")


class ScopedRule(Value, frozen=True):
    """A rule file that waits for a file that matches. It is stored with a run."""

    path: str
    folder: str
    """Where its patterns start."""
    patterns: tuple[str, ...]
    is_users: bool


def rule_files(top: str, root: str | None, notes: list[str]) -> Iterator[str]:
    """Blocks."""
    return markdown_files(top, root, MAX_RULE_FOLDERS, notes)


def split_rule(text: str, path: str) -> tuple[tuple[str, ...], str]:
    """Its patterns, if it is not for every file, and its body. Raises BadFile."""
    document = parse(text.encode() + b"\n", path)
    value = document.fields.get("paths") or []
    # A pattern that starts with * is no valid YAML, so a list of such comes as it was typed.
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    items = [item for item in (value if isinstance(value, list) else [value]) if item]
    if not all(isinstance(item, str) for item in items):
        raise BadFile(path, "`paths` must be a list of patterns; put each in quotes")
    written = (each for item in items for each in _PATTERN.findall(item))
    patterns = tuple(filter(None, (_LIST_MARK.sub("", each).strip(" \t\"'") for each in written)))
    return patterns, document.body
