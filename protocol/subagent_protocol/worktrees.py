"""Reviewing, merging and removing an isolated agent's work."""

from typing import Literal

from subagent_protocol.params import AgentRef, Environment
from subagent_protocol.records import Diffstat
from subagent_protocol.wire import Wire


class Diff(Wire):
    """The agent's changes against its base. `truncated` says that `patch` is only their start.

    Without a worktree, `base` is empty. Then `unsure` has the files whose change may be someone
    else's, and `leftOut` those that changed but have no checkpoint.
    """

    branch: str | None
    base: str
    diffstat: Diffstat
    patch: str
    truncated: bool
    unsure: list[str] = []
    left_out: list[str] = []


class MaskedDiff(AgentRef, kw_only=True):
    """Secrets are masked. Files of secrets, and those hidden from the agent, are `leftOut`."""

    env: Environment | None = None


class ChangedFile(Wire):
    """A new file has no `before`, and a deleted one no `after`. With `omitted` it has neither.

    `oldPath` is there for a rename, and `modes` has git's old and new mode if they differ. A new
    file has them unless it is a plain one; its old mode is `000000`.
    """

    path: str
    old_path: str | None = None
    before: str | None = None
    after: str | None = None
    modes: list[str] = []
    omitted: Literal["binary", "tooLarge", "notFetched"] | None = None


class ChangedFiles(Wire):
    """What `agents.diff` compares, as whole texts of up to 2 MiB each and 8 MiB in all.

    `truncated` says that there are more than these 1,000. `unsure` and `leftOut` are as in `Diff`.
    """

    files: list[ChangedFile]
    truncated: bool
    unsure: list[str] = []
    left_out: list[str] = []


class Opened(Wire):
    """`path` is a worktree, or the folder of an agent that has none."""

    id: str
    path: str


class Remove(AgentRef, kw_only=True):
    force: bool = False


class Removed(Wire):
    """`branch` was deleted with the agent, and `commit` is where it stood."""

    id: str
    branch: str | None
    commit: str | None
