"""Where trees lie, and what must be known about each after a crash."""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import Literal

import msgspec

from subagentd.git.tree_plan import Lineage, TreePlan
from subagentd.util.files import write_atomically

_SPENT = ".spent"


class TreeState(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Stored before an agent's tree is made, and kept until the agent is removed."""

    plan: TreePlan
    start: str
    """The commit from which the tree was made, or as which it was last saved."""
    ready: bool = False
    """The tree was whole and handed over. Until then it holds no work."""
    setup: Literal["done", "wanted", "started"] = "done"
    """Of a tree that is ready. One that was made for a person is set up when a run takes it."""
    saved_before: bool = False
    """This same tree was saved before, so its own HEAD may not descend from `start`."""
    needs_branch: bool = msgspec.field(default=False, name="unlanded")
    """`start` is on no branch yet."""
    replaces: str | None = None
    """An earlier `start` that the agent has rewritten, from which its branch may be moved."""
    lineage: Lineage | None = None
    """Once it differs from the plan's."""
    branch: str | None = None
    branches: list[str] = []
    """All that were made for the agent."""
    excluded: dict[bytes, str] = msgspec.field(default_factory=dict, name="supplied")
    """Paths that are not the agent's work, each with its fingerprint. A folder ends in a slash."""
    excluded_digests: dict[bytes, str] = msgspec.field(
        default_factory=dict, name="supplied_digests"
    )
    """Their content, which decides once the fingerprint has changed."""
    ignored_by_setup: list[bytes] = msgspec.field(default_factory=list, name="supplied_ignored")
    """Ignored files and folders that the setup made. They hold too many files to list."""
    setup_ended_at: int = msgspec.field(default=0, name="supplied_at")
    """The file system's time when the setup had ended, in nanoseconds."""
    merged: tuple[str, str] | None = None
    """The agent's commit that was last merged, and the user's commit that took it in."""
    wanted_again: list[str] = []
    """Landings that the user took back and has asked for again, though a fix now lies on them."""
    proposed: list[str] = []
    """The commits that we may have left on the branch of its pull request."""
    submodules: dict[bytes, "TreeState"] = {}
    """By path, all that were ever checked out. Those of the present tree are `ready`."""
    empty_submodules: list[bytes] = []
    """Those that it was given as empty folders."""


class TreeLayout:
    """A tree, and beside it what we keep out of the agent's reach. It goes with one rename."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tree = folder / "tree"
        self.index = folder / "index"
        """Git's index, as it was after the checkout."""
        self.refs = folder / "refs"
        """The refs that the agent was given."""
        self.stamp = folder / "stamp"
        """Older than any change since the checkout."""
        self.origin = folder / "origin"
        """A link to the user's checkout."""
        self.scratch = folder.parent / _SPENT
        """For what is soon deleted. A daemon empties it at its start."""


class TreeStore:
    """The folder that holds all trees, their stored state, and the branch names they reserved."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.merges = folder / ".merges"
        self.landings = folder / ".landings"
        self.token_link = folder / ".daemon"
        """It says which daemon's processes may be at work here."""
        self._planned = folder / ".planned"
        self.spent = folder / _SPENT
        with contextlib.suppress(OSError):  # a daemon must start on a full disk too
            for each in (self._planned, self.spent):
                each.mkdir(parents=True, exist_ok=True)

    def layout(self, agent_id: str) -> TreeLayout:
        return TreeLayout(self.folder / agent_id)

    def agent_at(self, path: str) -> str | None:
        """The agent whose tree holds a resolved path. Does not touch the disk."""
        below = path.removeprefix(f"{self.folder}/")
        return None if below == path else below.partition("/")[0]

    def agents_with_trees(self) -> list[str]:
        return [layout.name for layout in self.folder.glob("[!.]*")]

    def read(self, agent_id: str) -> TreeState | None:
        try:
            return msgspec.msgpack.decode(self._file(agent_id).read_bytes(), type=TreeState)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def states(self) -> list[TreeState]:
        return [state for file in self._file("").glob("[!.]*") if (state := self.read(file.name))]

    def write(self, state: TreeState) -> None:
        write_atomically(self._file(state.plan.agent_id), msgspec.msgpack.encode(state))

    def note_plan(self, plan: TreePlan) -> None:
        """Until its agent is known to be stored."""
        self._planned.mkdir(parents=True, exist_ok=True)
        (self._planned / plan.agent_id).write_bytes(msgspec.msgpack.encode(plan))

    def forget_plan(self, agent_id: str) -> None:
        (self._planned / agent_id).unlink(missing_ok=True)

    def noted_plans(self) -> list[TreePlan]:
        plans = []
        for file in self._planned.glob("*"):
            try:
                plans.append(msgspec.msgpack.decode(file.read_bytes(), type=TreePlan))
            except msgspec.DecodeError:
                file.unlink()  # cut short, so its base was never pinned
        return plans

    def claim(self, plan: TreePlan, branch: str) -> bool:
        """Reserve a name, so that no other agent gets it even if the user deletes the branch."""
        claim = self._claim(plan.git_dir, branch)
        claim.parent.mkdir(parents=True, exist_ok=True)
        try:
            claim.symlink_to(plan.agent_id)
        except FileExistsError:
            return os.readlink(claim) == plan.agent_id
        return True

    def owner_of(self, git_dir: str, ref: str) -> TreeState | None:
        """The agent for which a branch was made, also if the ref is a remote's copy of it."""
        if found := re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(subagent[/-].+)", ref):
            with contextlib.suppress(FileNotFoundError):
                return self.read(os.readlink(self._claim(git_dir, found[1])))
        return None

    def forget(self, state: TreeState) -> None:
        self._file(state.plan.agent_id).unlink(missing_ok=True)
        self.forget_plan(state.plan.agent_id)
        for branch in state.branches:
            self._claim(state.plan.git_dir, branch).unlink(missing_ok=True)

    def _file(self, agent_id: str) -> Path:
        return self.folder / ".ledgers" / agent_id

    def _claim(self, git_dir: str, branch: str) -> Path:
        return self.folder / ".claims" / self.key_for(git_dir, branch.casefold())

    @staticmethod
    def key_for(git_dir: str, name: str) -> str:
        return hashlib.sha256(os.fsencode(f"{git_dir}\0{name}")).hexdigest()[:32]
