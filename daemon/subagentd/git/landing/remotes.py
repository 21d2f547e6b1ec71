"""Where a branch is published, and what must be there before a commit can be. It blocks."""

from typing import NamedTuple

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.git import submodules
from subagentd.git.command import Git
from subagentd.git.filters import lfs, usage
from subagentd.git.submodule_checkout import checkout_at
from subagentd.git.tree_plan import TreePlan
from subagentd.util.unicode import valid_text


class RemoteBranch(NamedTuple):
    remote: str
    branch: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    def __str__(self) -> str:
        return valid_text(f"{self.remote}/{self.branch}")


def not_published(message: str) -> RpcError:
    return RpcError(ErrorKind.notPublished, valid_text(message))


def upstream(git: Git, branch: str | None) -> RemoteBranch:
    """Without one, the branch of that name on the default remote. Raises RpcError."""
    if not branch:
        raise not_published("A detached HEAD has no branch on a remote. Name one with --into.")
    remote, ref = (git.config.get(f"branch.{branch}.{key}") for key in ("remote", "merge"))
    if remote in (known := _remotes(git)) and remote and ref:
        return RemoteBranch(remote, ref.removeprefix("refs/heads/"))
    if "origin" in known or len(known) == 1:
        return RemoteBranch("origin" if "origin" in known else known[0], branch)
    if chosen := _chosen_for_pushing(git, branch):
        return RemoteBranch(chosen, branch)
    if not known:
        raise not_published("The repository has no remote. Add one with `git remote add`.")
    raise not_published(f"{branch} has no upstream. Set one with `git branch --set-upstream-to`.")


def push_remote(git: Git, branch: str | None) -> str:
    return _chosen_for_pushing(git, branch) or upstream(git, branch).remote


def push_destination(git: Git, branch: str | None) -> RemoteBranch:
    """Where `git push` would send it. Raises RpcError."""
    tracked, remote = upstream(git, branch), push_remote(git, branch)
    assert branch
    mode = git.config.get("push.default")
    if remote != tracked.remote or tracked.branch == branch or mode in ("current", "matching"):
        return RemoteBranch(remote, branch)
    if mode in ("upstream", "tracking"):
        return tracked
    raise not_published(
        f"{branch} tracks {tracked}, which has another name. "
        "Set push.default to `upstream` or `current`, to say where it goes."
    )


def require_submodules_pushed(git: Git, plan: TreePlan, commit: str, known: str | None) -> None:
    """`known` is a commit that the remote has. Raises RpcError."""
    if not plan.has_submodules:
        return
    if known:
        linked = submodules.linked_in(git, [commit, f"^{known}"])
    else:
        linked = {path: {link} for path, link in submodules.links(git, commit).items()}
    for path, links in linked.items():
        if not (module := checkout_at(f"{plan.origin}/{path}", plan)):
            continue
        for link in filter(module.commit_at, sorted(links)):
            if module("rev-list", "-1", link, "--not", "--remotes"):
                raise not_published(
                    f"It needs the commit {link[:12]} of the submodule {path}, which none of the "
                    "submodule's remotes has. Push that first."
                )


def needs_lfs(git: Git, commit: str, head: str) -> bool:
    """Raises RpcError if work that came after `head` would choose where the objects go."""
    if lfs.NAME not in usage.named_filters(git, commit):
        return False
    if git("diff-tree", "--name-only", head, commit, "--", ".lfsconfig"):
        raise not_published("The work changes .lfsconfig. Look at that, and push it yourself.")
    return True


def _remotes(git: Git) -> list[str]:
    keys = (key for key in git.config if key.startswith("remote.") and key.endswith(".url"))
    return [key.removeprefix("remote.").removesuffix(".url") for key in keys]


def _chosen_for_pushing(git: Git, branch: str | None) -> str | None:
    name = git.config.get(f"branch.{branch}.pushremote") or git.config.get("remote.pushdefault")
    return name if name in _remotes(git) else None
