"""Where an agent's worktree lies, and what it starts from."""

from subagent_protocol.wire import Value


class SparsePatterns(Value, frozen=True):
    text: bytes
    is_cone: bool


class Lineage(Value, frozen=True, kw_only=True, omit_defaults=True):
    """The commits in a branch's history that are not the agent's work, nor are their ancestors."""

    users: tuple[str, ...] = ()
    snapshots: tuple[str, ...] = ()
    """Of the user's uncommitted changes."""
    borrowed: tuple[str, ...] = ()
    """Snapshots of another agent's tree, to which they are work."""
    above_work: dict[str, tuple[str, ...]] = {}
    """The user's commits on top of some of the agent's, which still count as work."""
    originals: dict[str, tuple[str, ...]] = {}
    """By the last of the copies that were put on top of a target, what they replace, tip last."""
    predecessors: dict[str, str] = {}
    """Other agents' commits that it took as work, each with that agent's branch."""
    private: tuple[bytes, ...] = ()
    """The paths that `snapshots` change."""

    @property
    def foreign(self) -> tuple[str, ...]:
        return (*self.users, *self.snapshots, *self.borrowed)


class TreePlan(Value, frozen=True, kw_only=True, omit_defaults=True):
    """Decided at spawn and stored with the agent. The same for all its runs."""

    agent_id: str
    label: str
    """The wanted branch name, below `subagent/`."""
    base: str
    head: str
    """`base`, or the commit under it if `base` is a snapshot of uncommitted changes."""
    root: str
    """The tree."""
    cwd: str
    """The agent's folder in the tree."""
    origin: str
    """The user's checkout, never another agent's tree."""
    git_dir: str
    """The real repository's common git folder, whose objects the tree borrows."""
    env: dict[str, str]
    """The few variables by which git finds the user's configuration."""
    filter_env: dict[str, str] = {}
    """Those by which a git filter finds its program."""
    base_is_users: bool = False
    """The base is a commit of the user's, so it is pinned only while nothing else leads to it."""
    staged: str | None = None
    """The git tree of the index, if `base` is a snapshot."""
    has_submodules: bool = False
    sparse: SparsePatterns | None = None
    """Those of the checkout at the spawn."""
    one_path: bool = False
    """A sandbox with mounts shows the tree at `origin`."""
    branch: str | None = None
    """The one that `origin` was on at the spawn."""
    lineage: Lineage | None = None
    """That of `base`."""
    is_throwaway: bool = False
    """It serves a check, so nothing in it is ever saved."""
