"""Which tools fit some words best, by SQLite's full-text search."""

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing

from subagentd.tools.base import Tool

_MAX_WORDS = 40
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")
_FILLERS = "a an and are at by for from i in is it mcp of on or that the this to tool tools with"
# Servers name the same few actions in different words.
_ALIKE = (
    "create add new make post",
    "delete remove",
    "get read fetch retrieve show view",
    "search find query",
    "update edit change modify patch",
    "run execute trigger",
    "directory folder",
)
_SHORT_FOR = {"pr": "pull request", "prs": "pull request", "repo": "repository", "db": "database"}
_TABLE = """CREATE VIRTUAL TABLE tools USING fts5(
    name, summary, rest, content='', tokenize='porter unicode61')"""
_SCORES = "SELECT rowid, -bm25(tools, 6, 2, 0.5) FROM tools WHERE tools MATCH ?"
_ALIKE_WEIGHT = 0.5


def ranked(tools: Sequence[Tool], query: str) -> list[Tool]:
    """Those that match at all, the best first. Blocks."""
    words = [word for word in _words(query) if word not in _FILLERS.split()][:_MAX_WORDS]
    words += [part for word in words for part in _SHORT_FOR.get(word, "").split()]
    alike = [each for group in map(str.split, _ALIKE) if set(group) & set(words) for each in group]
    scores: defaultdict[int, float] = defaultdict(float)
    matched: Counter[int] = Counter()
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(_TABLE)
        rows = [(index, *_texts(tool)) for index, tool in enumerate(tools)]
        db.executemany("INSERT INTO tools (rowid, name, summary, rest) VALUES (?,?,?,?)", rows)
        for word in dict.fromkeys([*words, *alike]):
            match, weight = (f'"{word}"', 1) if word in words else (f'name:"{word}"', _ALIKE_WEIGHT)
            for index, score in db.execute(_SCORES, [match]):
                scores[index] += weight * score
                matched[index] += word in words
    asked = {word.removesuffix("s") for word in (*words, *alike)}

    def fit(index: int) -> float:
        """It helps to have more of the words, and a name that says nothing else."""
        own = [word.removesuffix("s") for word in _words(tools[index].name.split("__", 2)[2])]
        share = sum(word in asked for word in own) / max(len(own), 1)
        return scores[index] * (1 + matched[index]) * (1 + share)

    return [tools[index] for index in sorted(sorted(scores), key=fit, reverse=True)]


def _words(text: str) -> list[str]:
    """`GitHub` may be one word or two, so it gives all three."""
    return list(dict.fromkeys(_WORD.findall(f"{text} {_HUMP.sub(' ', text)}".lower())))


def _texts(tool: Tool) -> tuple[str, str, str]:
    summary, _, rest = tool.description.strip().partition(". ")
    arguments = [
        f"{name} {schema.get('description', '')} {schema.get('enum', '')}"[:300]
        for name, schema in tool.parameters["properties"].items()
        if isinstance(schema, dict)
    ]
    return " ".join(_words(tool.name)), summary, " ".join([rest, *arguments])
