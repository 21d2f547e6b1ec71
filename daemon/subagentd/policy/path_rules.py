"""Which of an agent's Read and Edit rules holds for a path. All of it blocks."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from subagentd.config.rules.definitions import Effect, Rule
from subagentd.policy.links import resolve
from subagentd.policy.needed_paths import NeededPaths, looks_secret
from subagentd.policy.path_globs import globs_of
from subagentd.policy.path_patterns import PathPatterns
from subagentd.policy.rules import is_within


def limiting_paths(rules: Iterable[Rule]) -> list[Rule]:
    """This one does not block. A deny rule without a pattern takes tools away instead."""
    return [
        rule
        for rule in rules
        if rule.tool in ("Read", "Edit")
        if rule.effect == "ask" or (rule.effect == "deny" and rule.specifier)
    ]


class PathRules:
    def __init__(
        self,
        rules: Sequence[Rule],
        root: str,
        cwd: str,
        home: str,
        moves: Sequence[tuple[str, str]] = (),
        daemon_env: Mapping[str, str] | None = None,
    ) -> None:
        """`moves` has folders such as a tree, each with the one that it stands for."""
        self._moves = moves
        self.usual_name = PathPatterns((), moves).usual_name
        folders = [self.usual_name(os.path.realpath(each)) for each in (root, cwd)]
        self.globs = list(globs_of(rules, folders, os.path.realpath(home)))
        self._project = folders[0]
        self.needed = NeededPaths(self._project, root, daemon_env or {})
        self._lists = {
            (effect, tool): (
                [each.rule for each in globs],
                PathPatterns((each.regexes() for each in globs), moves),
            )
            for effect in ("deny", "ask")
            for tool in ("Read", "Edit")
            for globs in [[g for g in self.globs if (g.rule.effect, g.rule.tool) == (effect, tool)]]
        }

    @property
    def hides_any(self) -> bool:
        return bool(self._lists["deny", "Read"][0])

    def naming(self, effect: Effect, tool: str, path: str, *, is_folder: bool) -> Rule | None:
        """The first whose pattern matches an absolute path, as it is spelled."""
        rules, patterns = self._lists[effect, tool]
        return next((rules[place] for place in patterns.matching(path, is_folder=is_folder)), None)

    def for_tool(self, effect: Effect, tool: str, spellings: Iterable[str]) -> Iterator[Rule]:
        """Those for one file, given its real path and each that led to it."""
        rules, patterns = self._lists[effect, tool]
        for path in spellings if rules else ():
            is_folder = os.path.isdir(path) or os.path.isdir(self.usual_name(path))
            yield from (rules[place] for place in patterns.matching(path, is_folder=is_folder))

    def for_call(
        self, spellings: Collection[str], *, writes: bool, by_program: bool = False
    ) -> list[Rule]:
        """Those that deny, and then those that ask. A program may use what programs need."""
        read = [each for each in spellings if not (by_program and self._is_needed(each))]
        return [
            rule
            for effect in ("deny", "ask")
            for tool in (("Read", "Edit") if writes else ("Read",))
            for rule in self.for_tool(effect, tool, sorted(read if tool == "Read" else spellings))
        ]

    def _is_needed(self, path: str) -> bool:
        name = self.usual_name(path)
        is_file = os.path.isfile(path) or os.path.isfile(name)
        # One that is yet to be made may become either.
        is_new = not (os.path.exists(path) or os.path.exists(name))
        if is_new and looks_secret(name, is_folder=False):
            return False
        top = self.needed.top_of(name, is_folder=not is_file)
        # A folder that is hidden as a whole takes its packages with it.
        return bool(top and not self.naming("deny", "Read", os.path.dirname(top), is_folder=True))

    def matches_anywhere(self, rule: Rule, path: str) -> bool:
        """Whether the rule would still match the path if a folder above it were renamed."""
        globs = [each for each in self.globs if each.rule == rule]
        is_by_name = all(each.names[-2:-1] == ["**"] and not each.exceptions for each in globs)
        at_top = os.path.join(self._project, os.path.basename(path))
        # Any other would be uncovered in a folder that was renamed to node_modules.
        stays_hidden = rule.tool != "Read" or looks_secret(path, is_folder=os.path.isdir(path))
        return (
            is_by_name
            and stays_hidden
            and is_within(path, self._project)
            and self.naming("deny", rule.tool, at_top, is_folder=True) is not None
        )

    def patterns(self, rules: Iterable[Rule]) -> PathPatterns:
        chosen = set(rules)
        return PathPatterns((g.regexes() for g in self.globs if g.rule in chosen), self._moves)


def spellings_of(path: str) -> list[str]:
    """An absolute path as it is written, the links on its way, and where it leads."""
    with contextlib.suppress(OSError):  # a loop of links
        real, links = resolve(path)
        return [*dict.fromkeys([os.path.normpath(path), *links, real])]
    return [os.path.normpath(path)]
