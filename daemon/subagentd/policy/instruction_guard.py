"""Keeps out of instructions what an agent may not read. All of it blocks."""

import functools
import os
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
from subagentd.policy.path_rules import denies_reading
from subagentd.policy.paths import PathPolicy
from subagentd.policy.rules import is_within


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
        self._rules = rules
        self._secrets = secrets

    def check(self, path: str, real: str, *, is_users: bool) -> None:
        context, name = self._context, os.path.basename(real)
        is_markdown = name.lower().endswith(".md")
        if is_users and is_markdown and self._is_among_users_instructions(real):
            return
        home = context.env.get("HOME") or str(context.places.home)
        if rule := denies_reading(self._rules, path, context.root, context.cwd, home):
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

    def masked(self, text: str, real: str) -> str:
        return self._secrets.mask_for(real).hide(text) if text else text

    @functools.cached_property
    def _policy(self) -> PathPolicy:
        return PathPolicy(self._context, writes=False)

    def _is_among_users_instructions(self, real: str) -> bool:
        places = self._context.places
        folders = (places.claude, places.home / ".pi/agent", places.config)
        is_theirs = any(is_within(real, os.path.realpath(folder)) for folder in folders)
        return is_theirs and not is_within(real, os.path.realpath(places.state))

    def _is_in_plain_sight(self, real: str) -> bool:
        """The usual files, at or above the working folder. They are not worth making a policy."""
        folder, _, rule = real.partition("/.claude/")
        if not rule:
            folder, _, name = real.rpartition("/")
        is_usual = rule.endswith(".md") if rule else name in FILE_NAMES
        context = self._context
        return is_usual and is_within(context.cwd, folder) and is_within(folder, context.root)
