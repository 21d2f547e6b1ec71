"""Which files a rule with `paths` is for. Pure."""

from subagentd.config.instructions.rule_files import ScopedRule
from subagentd.tools.globs import Glob


class RuleScope:
    def __init__(self, rule: ScopedRule) -> None:
        """Raises ValueError."""
        self._top = rule.folder.rstrip("/") + "/"
        self._included = [Glob(each, ()) for each in rule.patterns if each[0] != "!"]
        self._excluded = [Glob(each[1:], ()) for each in rule.patterns if each[0] == "!"]

    def holds(self, path: str) -> bool:
        if not path.startswith(self._top):
            return False
        path = path.removeprefix(self._top)
        is_included = not self._included or _names(self._included, path)
        return is_included and not _names(self._excluded, path)


def _names(globs: list[Glob], path: str) -> bool:
    """A pattern that names a folder holds for all that is in it."""
    while path:
        if any(glob.matches(path) for glob in globs):
            return True
        path = path.rpartition("/")[0]
    return False
