"""Which of an agent's Read and Edit rules holds for a path. All of it blocks."""

import contextlib
import os
from collections.abc import Iterable, Sequence

from subagentd.config.rules.definitions import Effect, Rule
from subagentd.policy.links import resolve
from subagentd.policy.path_globs import globs_of
from subagentd.policy.path_patterns import PathPatterns


def limiting_paths(rules: Iterable[Rule]) -> list[Rule]:
    """Those that deny a file tool something, or make it ask. This one does not block."""
    return [rule for rule in rules if rule.tool in ("Read", "Edit") and rule.effect != "allow"]


class PathRules:
    def __init__(
        self,
        rules: Iterable[Rule],
        root: str,
        cwd: str,
        home: str,
        moves: Sequence[tuple[str, str]] = (),
    ) -> None:
        """`moves` has folders such as a tree, each with the one that it stands for."""
        rules = limiting_paths(rules)
        self._moves = moves
        self.usual_name = PathPatterns((), moves).usual_name
        folders = [self.usual_name(os.path.realpath(each)) for each in (root, cwd)]
        self.globs = list(globs_of(rules, folders, os.path.realpath(home)))
        self._for_every_path = [rule for rule in rules if not rule.specifier]
        self._lists = {
            (effect, tool): (
                [each.rule for each in globs],
                PathPatterns((each.regexes() for each in globs), moves),
            )
            for effect in ("deny", "ask")
            for tool in ("Read", "Edit")
            for globs in [[g for g in self.globs if (g.rule.effect, g.rule.tool) == (effect, tool)]]
        }

    def naming(self, effect: Effect, tool: str, path: str, *, is_folder: bool) -> Rule | None:
        """The first whose pattern matches an absolute path, as it is spelled."""
        rules, patterns = self._lists[effect, tool]
        place = patterns.first_match(path, is_folder=is_folder)
        return None if place is None else rules[place]

    def denying_change(self, path: str, *, is_folder: bool) -> Rule | None:
        """What may not be read may not be changed either."""
        return self.naming("deny", "Read", path, is_folder=is_folder) or self.naming(
            "deny", "Edit", path, is_folder=is_folder
        )

    def for_tool(self, effect: Effect, tool: str, spellings: Iterable[str]) -> Rule | None:
        """For a file tool's call, given the file's real path and each that led to it."""
        bare = (r for r in self._for_every_path if (r.effect, r.tool) == (effect, tool))
        if not self._lists[effect, tool][0]:
            return next(bare, None)
        named = (self.naming(effect, tool, p, is_folder=os.path.isdir(p)) for p in spellings)
        return next(bare, None) or next(filter(None, named), None)

    def patterns(self, rules: Iterable[Rule]) -> PathPatterns:
        chosen = set(rules)
        return PathPatterns((g.regexes() for g in self.globs if g.rule in chosen), self._moves)


def spellings_of(path: str) -> list[str]:
    """An absolute path as it is written, the links on its way, and where it leads."""
    with contextlib.suppress(OSError):  # a loop of links
        real, links = resolve(path)
        return [*dict.fromkeys([os.path.normpath(path), *links, real])]
    return [os.path.normpath(path)]


def denies_reading(rules: Iterable[Rule], path: str, root: str, cwd: str, home: str) -> Rule | None:
    """The rule that keeps a file from an agent, or would make it ask. Name it in the checkout."""
    if not (reading := [rule for rule in limiting_paths(rules) if rule.tool == "Read"]):
        return None
    found, spellings = PathRules(reading, root, cwd, home), spellings_of(os.path.join(cwd, path))
    return found.for_tool("deny", "Read", spellings) or found.for_tool("ask", "Read", spellings)
