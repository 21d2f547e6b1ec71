"""Keeping a run's sandboxes in step with the files that its deny rules match. It blocks."""

from collections.abc import Hashable, Sequence

from subagentd.policy.covers import Covers, plan_covers
from subagentd.policy.denied_paths import DeniedPaths, Findings
from subagentd.policy.path_context import PathContext
from subagentd.policy.paths import PathPolicy
from subagentd.policy.programs import system_program
from subagentd.policy.tracked_files import tracked_in


class RuleCovers:
    """A key stands for one sandbox."""

    def __init__(self) -> None:
        self.notes: Sequence[str] = ()
        """For the person, on what the last plan left open."""
        self._finders: dict[tuple[str, ...], DeniedPaths] = {}
        self._planned: dict[Hashable, tuple[DeniedPaths, Findings]] = {}

    def plan(self, key: Hashable, context: PathContext, policy: PathPolicy) -> Covers:
        """Raises Denied."""
        if not (rules := policy.path_rules):
            return Covers()
        project, notes = rules.usual_name(policy.root), policy.tree_notes
        if not (finder := self._finders.get(context.approved)):
            areas = [policy.root, project, *policy.opened_folders]
            uppers = {each.upper: each.target for each in notes.layers()} if notes else {}
            finder = DeniedPaths(rules, policy.rules, project, areas, uppers)
            self._finders[context.approved] = finder
        findings, git = finder.find(), system_program("git", context.daemon_env)
        tree = policy.root if notes else None
        covers = plan_covers(
            findings, rules, project, tree, lambda: tracked_in(git, project) if git else []
        )
        self._planned[key], self.notes = (finder, findings), [*covers.notes, *_left_open(finder)]
        return covers

    def are_current(self, key: Hashable) -> bool:
        planned = self._planned.get(key)
        return not planned or planned[0].find() == planned[1]


def _left_open(finder: DeniedPaths) -> list[str]:
    rules = ", ".join(sorted(set(map(str, finder.left_open))))
    note = (
        f"Despite {rules}, programs can use installed packages, build folders and .git, except "
        "files that look secret. File tools, and commands that plainly read them, are refused."
    )
    return [note] if rules else []
