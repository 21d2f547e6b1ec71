"""A Read or Edit rule's pattern, in Claude Code's syntax, as absolute gitignore patterns."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from subagentd.config.rules.definitions import Rule
from subagentd.policy.path_patterns import REMEMBERED
from subagentd.util.braces import expand_braces

_SPECIAL = re.compile(r"[*?\[\\]")
_ONE_FOLDER = re.compile(r"[^/]+/\*\*")


class PathGlob(NamedTuple):
    rule: Rule
    text: str
    exceptions: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """The pattern for each name on the way to what it matches as a whole."""
        return self.text.removesuffix("/**").strip("/").split("/")

    def regexes(self) -> tuple[str, list[str]]:
        # An exception for a folder says nothing of what is in it.
        return to_regex(self.text), [
            to_regex(each) + ("" if each.endswith("/**") else r"\Z") for each in self.exceptions
        ]


def globs_of(rules: Sequence[Rule], folders: Sequence[str], home: str) -> Iterator[PathGlob]:
    """Blocks. A relative pattern starts at each of `folders`, which are real paths."""
    patterns = [(rule, each) for rule in rules for each in _alternatives(rule.specifier or "//**")]
    for place, (rule, pattern) in enumerate(patterns):
        if pattern.startswith("!"):
            continue
        exceptions: list[str] = []
        if pattern.startswith("//"):
            starts, pattern = ["/"], pattern[1:]
        elif pattern == "~" or pattern.startswith("~/"):
            starts, pattern = [home], pattern[1:] or "/"
        elif pattern.startswith("/"):
            starts = [os.path.realpath(rule.anchor)]
        else:
            starts, pattern = [*folders, *_own_project(rule)], _from_its_start(pattern)
            exceptions = [
                _from_its_start(later[1:])
                for each, later in patterns[place + 1 :]
                if later.startswith("!") and later[1:]
                if (each.source, each.effect, each.tool) == (rule.source, rule.effect, rule.tool)
            ]
        excepted = tuple(_joined(start, each) for start in starts for each in exceptions)
        texts = {_joined(start, pattern): None for start in starts}
        for text in texts | {_through_links(text): None for text in texts}:
            yield PathGlob(rule, text, excepted)


@lru_cache(REMEMBERED)
def to_regex(glob: str) -> str:
    """It also matches all that lies in what the pattern matches."""
    # Here, so that a run without rules does not load it.
    from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

    # The library's last lone star does not reach into folders.
    whole = glob.removesuffix("*") + "?*" if glob.endswith("/*") else glob
    return GitIgnoreBasicPattern.pattern_to_regex(whole if whole.strip("/") else "**")[0] or ""


def _alternatives(pattern: str) -> list[str]:
    """It stays among them, as a name may hold braces. Too many stand for all of their folder."""
    if "{" not in pattern:
        return [pattern]
    try:
        expanded = expand_braces(re.sub(r", +(?=[^{}]*\})", ",", pattern))
    except ValueError:
        folder, slash, _ = pattern.partition("{")[0].rpartition("/")
        expanded = [] if pattern.startswith("!") else [f"{folder}{slash}**"]
    return [*filter(None, dict.fromkeys([pattern, *expanded]))]


def _own_project(rule: Rule) -> list[str]:
    """A project's rule still guards that project when a child works in another."""
    is_projects = os.path.dirname(os.path.dirname(rule.source)) == rule.anchor
    return [os.path.realpath(rule.anchor)] * is_projects


def _from_its_start(pattern: str) -> str:
    """One name matches at any depth, and so does `name/**`. Writing `./` first changes nothing."""
    pattern = pattern.removeprefix("./") or "."
    is_one_name = "/" not in pattern.rstrip("/") or _ONE_FOLDER.fullmatch(pattern)
    floats = is_one_name and pattern.partition("/")[0] not in (".", "..", "**")
    return f"/**/{pattern}" if floats else f"/{pattern}"


@lru_cache(REMEMBERED)
def _joined(start: str, pattern: str) -> str:
    """A pattern that is not valid stands for that very path."""
    ending = "/" * pattern.endswith("/")
    with contextlib.suppress(ValueError, re.error):
        glob = os.path.normpath(_escaped(start).rstrip("/") + "/" + pattern.lstrip("/")) + ending
        for each in (glob, *(f"/{name}" for name in glob.split("/"))):
            re.compile(to_regex(each))
        return glob
    return _escaped(os.path.normpath(f"{start.rstrip('/')}/{pattern.lstrip('/')}")).replace(
        r"/\*\*/", "/**/"
    )


def _through_links(glob: str) -> str:
    """With the plain names at its start replaced by where they lead."""
    names = glob.split("/")
    plain = next((n for n, name in enumerate(names) if not _is_plain(name)), len(names))
    path = re.sub(r"\\(.)", r"\1", "/".join(names[:plain])).rstrip("/")
    if "\0" in path or not path or (real := os.path.realpath(path)) == path:
        return glob
    return "/".join([_escaped(real).rstrip("/"), *names[plain:]])


def _is_plain(name: str) -> bool:
    return not _SPECIAL.search(re.sub(r"\\.", "", name))


def _escaped(path: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", path)
