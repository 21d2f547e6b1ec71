"""What an agent's policy on paths is made from."""

from collections.abc import Mapping
from typing import NamedTuple

from subagent_protocol.places import Places
from subagentd.config.rules.definitions import Hook
from subagentd.policy.access import Access


class PathContext(NamedTuple):
    """Who works where."""

    cwd: str
    root: str
    scratch: str
    isolated_from: str | None
    env: Mapping[str, str]
    access: Access
    places: Places
    daemon_env: Mapping[str, str]
    approved: tuple[str, ...] = ()
    """Private paths that a person let it read: real ones, and the links on the way to them."""
    may_commit: bool = False
    hooks: tuple[Hook, ...] = ()
