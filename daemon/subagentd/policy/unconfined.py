"""Keeping what agents can write away from programs that run with the person's rights. It blocks."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping

from subagent_protocol.environment import without, without_repository
from subagentd.policy.access import Denied
from subagentd.policy.programs import without_projects
from subagentd.policy.rules import is_within, path_and_parents

_WORD = re.compile(r"""(?<=")[^"]+(?=")|(?<=')[^']+(?=')|[^\s"'`;&|()<>=!:,]+""")


class AgentWritable:
    """The folders of one checkout where an agent, isolated or not, may have written."""

    def __init__(self, checkout: str, others: Iterable[str], home: str) -> None:
        self._checkout = checkout
        self._folders = [os.path.realpath(folder) for folder in (checkout, *others)]
        self._home = home

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Without the search paths and other variables that lead there."""
        cleaned = without_projects(without_repository(env))
        folders = cleaned.get("PATH", os.defpath).split(os.pathsep)
        path = os.pathsep.join(folder for folder in folders if not self._holds(folder))
        leading = {name for name, value in cleaned.items() if self._path_in(value, cleaned)}
        return without(cleaned, leading) | {"PATH": path or os.defpath}

    def refuse(self, setting: str, command: str, env: Mapping[str, str]) -> None:
        """Raises Denied if a word of the command is a path there, or a program found there."""
        words = _WORD.findall(command)
        names = (name for word in words if "/" not in word for name in _program_names(word))
        programs = filter(None, (shutil.which(name, path=env["PATH"]) for name in names))
        local = (os.path.join(self._checkout, word) for word in words if "/" in word)
        suspects = (*programs, *(path for path in local if os.path.lexists(path)))
        if found := self._path_in(command, env) or next(filter(self._holds, suspects), None):
            raise Denied(
                f"{setting} leads to {os.path.normpath(found)}, which an agent can write, and it "
                "would run with your rights. Use a copy outside the project."
            )

    def _path_in(self, text: str, env: Mapping[str, str]) -> str | None:
        expanded = re.sub(r"\$\{?(\w+)\}?", lambda found: env.get(found[1], ""), text)
        words = (re.sub("^~(?=/)", lambda _: self._home, w) for w in _WORD.findall(expanded))
        paths = (word for word in (expanded, *words) if os.path.isabs(word))
        return next(filter(self._holds, paths), None)

    def _holds(self, path: str) -> bool:
        """Also if only a folder on the way lies there, since a link in it can be replaced."""
        places = map(os.path.realpath, path_and_parents(os.path.normpath(path)))
        return any(is_within(place, folder) for place in places for folder in self._folders)


def _program_names(word: str) -> tuple[str, str]:
    return word, f"git-credential-{word}"
