"""Keeps out of instructions what an agent may not read. All of it blocks."""

import functools
import os
import re
from collections.abc import Mapping, Sequence

from subagent_protocol.places import Places
from subagentd.config.formats.json_file import BadFile
from subagentd.config.instructions.instruction_files import FILE_NAMES
from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Access, Denied, PrivatePath
from subagentd.policy.env_files import ProjectSecrets
from subagentd.policy.generated_folders import is_private
from subagentd.policy.known_places import CREDENTIALS_IN_HOME
from subagentd.policy.path_context import PathContext
from subagentd.policy.path_rules import PathRules, spellings_of
from subagentd.policy.paths import PathPolicy
from subagentd.policy.rules import is_within

_SETTINGS_FOLDER = re.compile(r"/\.(?:claude|pi|agents)/")


class InstructionGuard:
    def __init__(
        self,
        places: Places,
        daemon_env: Mapping[str, str],
        *,
        root: str,
        cwd: str,
        env: Mapping[str, str],
        rules: Sequence[Rule],
        secrets: ProjectSecrets,
    ) -> None:
        """`root` and `cwd` are in the user's checkout."""
        access = Access(can_write=False)
        self._context = PathContext(cwd, root, root, None, env, access, places, daemon_env)
        self._rules = [rule for rule in rules if rule.tool == "Read" and rule.effect != "allow"]
        self._secrets = secrets

    def check(self, path: str, real: str, *, is_users: bool) -> None:
        name = os.path.basename(real)
        is_markdown = name.lower().endswith(".md")
        if is_users and is_markdown and self._is_among_users_instructions(real):
            return
        for rule in (
            self._path_rules.for_call(spellings_of(path), writes=False) if self._rules else ()
        ):
            raise BadFile(path, f"is kept from agents by the rule {rule}, so it is not used")
        if is_users and not is_markdown and (is_private(name) or name in CREDENTIALS_IN_HOME):
            raise BadFile(path, "may hold credentials, so it is not used")
        if self._is_in_plain_sight(real):
            return
        try:
            self._policy.check_read(real)
        except Denied as error:
            if not (is_users and isinstance(error, PrivatePath)):
                raise BadFile(path, "is hidden from agents, so it is not used") from None

    def check_shown(self, path: str) -> None:
        """For a project's file that has been read already, by the name that messages give it."""
        if self._rules and "\ufffd" in path:
            raise BadFile(path, "has invalid UTF-8 in its path, so it is not used")
        self.check(path, os.path.realpath(path), is_users=False)

    def check_type(self, path: str) -> None:
        """An agent file may define an agent that cannot read it, but not through a link."""
        if "\ufffd" in path:
            self.check_shown(path)
        elif (real := os.path.realpath(path)) != path:
            # Unlike instructions, it may be a link to a collection elsewhere in the user's home.
            self.check(real, real, is_users=not is_within(real, self._context.root))

    def masked(self, text: str, real: str) -> str:
        return self._secrets.mask_for(real).hide(text) if text else text

    @functools.cached_property
    def _path_rules(self) -> PathRules:
        context = self._context
        home = context.env.get("HOME") or str(context.places.home)
        return PathRules(self._rules, context.root, context.cwd, home)

    @functools.cached_property
    def _policy(self) -> PathPolicy:
        return PathPolicy(self._context, writes=False)

    def _is_among_users_instructions(self, real: str) -> bool:
        places = self._context.places
        folders = (places.claude, places.pi, places.config)
        is_theirs = any(is_within(real, os.path.realpath(folder)) for folder in folders)
        return is_theirs and not is_within(real, os.path.realpath(places.state))

    def _is_in_plain_sight(self, real: str) -> bool:
        """The usual files, at or above the working folder. They are not worth making a policy."""
        folder, *inside = _SETTINGS_FOLDER.split(real, maxsplit=1)
        if not inside:
            folder, _, name = real.rpartition("/")
        is_usual = real.endswith(".md") if inside else name in FILE_NAMES
        context = self._context
        return is_usual and is_within(context.cwd, folder) and is_within(folder, context.root)
