"""The Read and Edit rules that bind a hook, and the paths in its matcher. All of it blocks.

Rules bind hooks because a hook may run the agent's code, and its output reaches the model.
"""

import os
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from subagentd.config.rules.definitions import Hook, Rule, is_from_type
from subagentd.policy.hook_scripts import scripts_in, with_its_folder
from subagentd.policy.known_places import PROTECTED_NAMES
from subagentd.policy.path_rules import PathRules, limiting_paths, spellings_of
from subagentd.policy.paths import PathPolicy
from subagentd.policy.rules import is_within

_MAX_NEIGHBOURS = 500


def rules_binding(
    hook: Hook, rules: Sequence[Rule], project: str, cwd: str, home: str
) -> tuple[Rule, ...]:
    """All of `rules`, but for what would keep the hook from doing its job."""
    if hook.event == "PreToolUse" and not is_within(hook.source, project):
        # A project's deny rules need no trust, and could hide any program that the guard uses.
        projects = [rule for rule in limiting_paths(rules) if is_within(rule.source, project)]
        rules = [rule for rule in rules if rule not in projects]
    if not (reading := [rule for rule in limiting_paths(rules) if rule.tool == "Read"]):
        return tuple(rules)
    own = _own_files(hook, project, home)
    hiding = set(PathRules(reading, project, cwd, home).for_tool("deny", "Read", own))
    return tuple(replace(rule, tool="Edit") if rule in hiding else rule for rule in rules)


def fits_any(
    hook: Hook, patterns: list[str], paths: Iterable[str], policy: PathPolicy, checkout: str | None
) -> bool:
    """The patterns are read as those of a deny rule in the hook's file."""
    project = checkout or policy.root
    is_projects = is_from_type(hook) or is_within(hook.source, project)
    anchor = project if is_projects else os.path.dirname(hook.source)
    rules = [Rule("deny", "Read", pattern, hook.source, anchor) for pattern in patterns]
    moves = [(policy.root, project), (policy.scratch, "/tmp")]
    found = PathRules(rules, policy.root, policy.cwd, policy.home, moves)
    return any(found.for_tool("deny", "Read", paths))


def _own_files(hook: Hook, project: str, home: str) -> Iterator[str]:
    for script in scripts_in(hook.command, project, home):
        yield script.path
        top = os.path.relpath(script.path, project).partition("/")[0]
        # Elsewhere an agent could plant a file or a link, so as to lift a rule.
        if top == ".." or top in PROTECTED_NAMES:
            yield from spellings_of(script.path)
            yield from _neighbours(script.path, home if top == ".." else project)


def _neighbours(script: str, base: str) -> list[str]:
    found: list[str] = []
    for folder, _, names in os.walk(with_its_folder(script, base)):
        found += (each for name in names for each in spellings_of(f"{folder}/{name}"))
        if len(found) >= _MAX_NEIGHBOURS:
            break
    return found
