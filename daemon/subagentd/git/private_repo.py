"""The agent's own git folder, `<tree>/.git`, which borrows the real repository's objects.

The agent can write anything there, so git never runs with it as our git folder: we read its refs
as plain files, and copy objects out of it.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from subagentd.git import partial_clone, sparse
from subagentd.git.command import Git, GitError, joined, scratch_objects
from subagentd.git.filters import drivers, encryption, lfs
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout
from subagentd.policy.tree_notes import by_alias

_INHERITED = (
    *("core.autocrlf", "core.eol", "core.filemode", "core.symlinks", "core.ignorecase"),
    *("core.precomposeunicode", "core.excludesfile", "extensions.objectformat"),
)
_OBJECT_ID = "[0-9a-f]{64}|[0-9a-f]{40}"
_MAX_REFS_BYTES = 256 << 20
_MISSING_OBJECT = re.compile(r"bad (tree )?object|missing \w+ object|Could not read|unable to read")


def own_ref(plan: TreePlan) -> str:
    return f"refs/heads/subagent/{plan.label}"


def create(git: Git, plan: TreePlan, layout: TreeLayout, start: str) -> None:
    folder, own = layout.tree / ".git", own_ref(plan)
    for name in ("objects/info", "objects/pack", "refs/heads/subagent", "hooks", "info"):
        (folder / name).mkdir(parents=True)
    form = "--format=%(objectname) %(refname)"
    lines = git("for-each-ref", form, "refs/heads", "refs/tags", "refs/remotes").split("\n")
    in_the_way = re.compile(rf" (refs/heads/subagent|{re.escape(own)}(/.*)?)$").search
    refs = joined((line for line in lines if line and not in_the_way(line)), "\n")
    layout.refs.write_bytes(refs)
    (folder / "packed-refs").write_bytes(refs)
    files = {
        "HEAD": f"ref: {own}\n",
        own: f"{start}\n",
        "objects/info/alternates": f"{by_alias(plan.root, plan.origin, plan.git_dir)}/objects\n",
        "config": _config(git, plan) + drivers.config_for_agent(git, plan),
        # These redirect git. They exist so that the sandbox can mount them read-only.
        "commondir": ".\n",
        "config.worktree": "",
    }
    for name, text in files.items():
        (folder / name).write_bytes(os.fsencode(text))
    for name in ("shallow", "info/exclude", "info/attributes"):
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(Path(plan.git_dir, name), folder / name)
    sparse.give_patterns(plan, folder)
    shutil.copy2(layout.index, folder / "index")


def has_staged(layout: TreeLayout) -> bool:
    """Whether the agent's index is a plain file that differs from the one it was given."""
    index = layout.tree / ".git/index"
    return is_plain(index) and _bytes_of(index) not in (b"", _bytes_of(layout.index))


def is_plain(file: Path) -> bool:
    return os.path.realpath(file) == str(file) and file.is_file()


def _config(git: Git, plan: TreePlan) -> str:
    values = {key: git.config[key] for key in _INHERITED if key in git.config} | git.identity
    values |= {"commit.gpgsign": "false", "tag.gpgsign": "false", "core.fsmonitor": "false"}
    values |= {"core.repositoryformatversion": "1", "gc.auto": "0", "maintenance.auto": "false"}
    values |= sparse.settings(plan) | partial_clone.settings(git)
    text = ""
    for key, value in values.items():
        section, name = key.split(".")
        escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", "\\n")
        text += f'[{section}]\n\t{name} = "{escaped}"\n'
    return text


def exclude(layout: TreeLayout, paths: Iterable[str]) -> None:
    """Keep these out of the agent's own `git add -A`."""
    file = layout.tree / ".git/info/exclude"
    if os.path.realpath(file) != str(file):
        raise GitError(f"the setup command made {file} a link")
    file.write_bytes(joined([read_plain(file), *map(pattern_for, paths)], "\n"))


def pattern_for(path: str) -> str:
    """As in .gitignore."""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?")


def packed_refs(file: Path) -> dict[str, str]:
    return {name: oid for oid, name in re.findall(rf"^({_OBJECT_ID}) (.+)", read_plain(file), re.M)}


def read_refs(folder: Path) -> tuple[dict[str, str], str | None]:
    """Object ids by ref, with HEAD and every stash, and the ref that HEAD is on."""
    if folder.is_symlink() or not folder.is_dir():
        return {}, None
    if (folder / "reftable").exists():
        raise GitError(f"the refs of {folder} are in reftable format")
    refs = packed_refs(folder / "packed-refs")
    loose = [Path(at, name) for at, _, names in os.walk(folder / "refs") for name in names]
    for file in (*loose, folder / "HEAD", *folder.glob("rebase-*/autostash")):
        if found := re.match(_OBJECT_ID, read_plain(file)):
            refs[str(file.relative_to(folder))] = found[0]
    stashes = re.findall(rf"^\w+ ({_OBJECT_ID}) ", read_plain(folder / "logs/refs/stash"), re.M)
    refs |= {f"refs/stash-{number}": oid for number, oid in enumerate(stashes, 1)}
    on = re.match(r"ref: (\S+)", read_plain(folder / "HEAD"))
    if on and on[1] in refs:
        refs["HEAD"] = refs[on[1]]
    return refs, on[1] if on else None


def read_plain(file: str | Path) -> str:
    """Empty unless it is a plain file."""
    return os.fsdecode(_bytes_of(Path(file)))


def _bytes_of(file: Path) -> bytes:
    if file.is_symlink() or not file.is_file():
        return b""
    if file.stat().st_size > _MAX_REFS_BYTES:
        raise GitError(f"{file} is too large")
    return file.read_bytes()


def peeled(git: Git, refs: dict[str, str]) -> dict[str, str]:
    """The commit of each ref that leads to one."""
    if not refs:
        return {}
    queries = joined((f"{oid}^{{commit}}" for oid in refs.values()), "\n")
    found = git("cat-file", "--batch-check=%(objectname)", stdin=queries).split("\n")
    return {name: commit for name, commit in zip(refs, found, strict=True) if " " not in commit}


def only_in(git: Git, tips: Iterable[str], known: Iterable[str], *options: str) -> list[str]:
    """What the tips reach, and neither `known` nor the user's refs do."""
    revisions = joined([*tips, *(f"^{commit}" for commit in known)], "\n")
    users = ("--not", "--branches", "--tags", "--remotes")
    return git("rev-list", *options, "--stdin", *users, stdin=revisions).split()


def with_objects_of(git: Git, folder: Path) -> Git:
    quoted = re.sub(r'["\\]', r"\\\g<0>", str(folder / "objects"))
    return git.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{quoted}"')


def fetch(git: Git, folder: Path, tips: Collection[str], start: str, scratch: Path) -> set[str]:
    """Copy what the tips need into the real repository, which checks each object.

    Returns the tips that cannot be copied, because objects that they borrowed are gone, or
    because they hold plain text that must be encrypted.
    """
    if not tips:
        return set()
    both = with_objects_of(git, folder)
    objects: set[str] = set()
    broken = set()
    try:
        objects.update(only_in(both, tips, [start], "--objects", "--no-object-names"))
    except GitError:
        for tip in tips:
            try:
                objects.update(only_in(both, [tip], [start], "--objects", "--no-object-names"))
            except GitError as error:
                if not _MISSING_OBJECT.search(str(error)):
                    raise
                broken.add(tip)
    if plain := encryption.plain_blobs(both, folder.parent, objects, start):
        listing = ("--objects", "--no-object-names")
        needs = {tip: only_in(both, [tip], [start], *listing) for tip in {*tips} - broken}
        broken.update(tip for tip, its in needs.items() if not plain.isdisjoint(its))
        objects = {oid for tip in needs.keys() - broken for oid in needs[tip]}
    lfs.collect(both, folder, objects)
    if objects:
        with scratch_objects(both, scratch) as packer:
            name = packer(
                "pack-objects", "-q", f"{packer.objects}/new", stdin=joined(objects, "\n")
            )
            with open(f"{packer.objects}/new-{name}.pack", "rb") as pack:
                if partial_clone.is_partial(git):  # a new tree may name blobs that are not here
                    git("index-pack", "--stdin", "--fsck-objects", stdin=pack)
                else:
                    git("unpack-objects", "-q", "--strict", stdin=pack)
        only_in(git, {*tips} - broken, [start], "--objects", "--quiet")
    return broken
