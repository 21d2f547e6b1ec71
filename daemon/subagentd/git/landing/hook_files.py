"""Where the person's git hooks are, and which files of a commit define them. It blocks."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec

from subagent_protocol.places import expand_home
from subagentd.git import private_repo
from subagentd.git.command import Git, joined
from subagentd.git.tree_plan import TreePlan
from subagentd.policy import git_config
from subagentd.policy.protected import hooks_folder
from subagentd.policy.rules import is_within
from subagentd.policy.tree_notes import by_alias

NAMES = ("pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "pre-push")
# Attributes are among them, since `-diff` hides a file's content from a hook.
_SETTINGS = re.compile(
    r"(?:^|/)(?:\.pre-commit-config\.ya?ml|prek\.toml|\.?lefthook(?:-local)?\.(?:ya?ml|toml|jsonc?)"
    r"|\.(?:husky|lintstaged|commitlint)rc[^/]*|(?:lint-staged|commitlint)\.config\.\w+"
    r"|\.gitlint|\.gitleaks(?:\.toml|ignore)|\.gitattributes)$"
    r"|^\.(?:husky|lefthook|lefthook-local)(?:/|$)"
)
_IN_PACKAGE_JSON = ("scripts", "lint-staged", "commitlint", "husky", "simple-git-hooks")
_COMMAND_WORD = re.compile(
    r"(?m)(?:^|[;&|(!]|\b(?:entry:|run:|exec|if|then|(?:ba)?sh|python3?|node|source)|\. )"
    r"""(?=[ \t]*["']?(?:\$\(git rev-parse --show-toplevel\)"?/|\./)?([\w./-]+))"""
)
# A tree's git folder has its own, or must do without.
_NOT_FOR_HOOKS = re.compile(
    r"core\.(?!whitespace|commentchar)|(?:extensions|filter|diff|merge|include|includeif|index|lfs"
    r"|remote|submodule|commit|tag|gc|maintenance|user|safe)\."
)


class Hooks(NamedTuple):
    names: frozenset[str]
    source: str
    """The folder where the person has them."""
    folder: str
    """Where they run from: absolute, or from the root of a tree."""
    tracked: list[str]
    untracked: list[str]
    """The files of a folder in the checkout that the target has, and those that it lacks."""


def find(git: Git, plan: TreePlan, head: str) -> Hooks:
    """`git` is in the checkout. Unless core.hooksPath is set, no process is started."""
    setting = expand_home(git.config.get("core.hookspath", f"{plan.git_dir}/hooks"), plan.env)
    source = os.path.realpath(os.path.join(plan.origin, setting))
    names = {name for name in NAMES if setting and _is_program(f"{source}/{name}")}
    if "core.hookspath" not in git.config or is_within(source, plan.git_dir):
        return Hooks(frozenset(names), source, ".git/hooks", [], [])
    if not setting or not is_within(source, plan.origin):
        return Hooks(frozenset(names), source, source, [], [])
    folder = os.path.relpath(source, plan.origin)
    top = hooks_folder("", folder)
    rows = (row.split("\t", 1) for row in git.items("ls-tree", "-rz", head, "--", top))
    modes = {path: fields.split()[0] for fields, path in rows}
    in_target = {name: modes.get(os.path.normpath(f"{folder}/{name}")) for name in NAMES}
    names = {n for n, mode in in_target.items() if (mode != "100644" if mode else n in names)}
    files = (file for file in Path(plan.origin, top).rglob("*") if not file.is_dir())
    paths = (str(file.relative_to(plan.origin)) for file in files) if top != "." else ()
    untracked = [path for path in paths if path not in modes]
    return Hooks(frozenset(names), source, folder, list(modes) if top != "." else [], untracked)


def install(git: Git, hooks: Hooks, tree: TreePlan) -> None:
    """Give a new tree's git folder the person's hooks, and the settings that those may read."""
    fields = git.items("config", "--local", "--includes", "--list", "-z")
    pairs = (field.partition("\n") for field in fields)
    settings = [
        (key, value if has_value else None)
        for key, has_value, value in pairs
        if not (_NOT_FOR_HOOKS.match(key) or git_config.holds_credential(key, value))
    ]
    if "core.hookspath" in git.config:
        settings.append(("core.hooksPath", hooks.folder))
    with open(f"{tree.root}/.git/config", "ab") as config:
        config.write(os.fsencode(git_config.as_text(settings)))
    # Without it, lefthook tries to install its hooks again.
    with contextlib.suppress(FileNotFoundError):
        shutil.copy(f"{tree.git_dir}/info/lefthook.checksum", f"{tree.root}/.git/info")
    if hooks.folder != ".git/hooks":
        return

    def copy(source: str, target: str) -> None:
        real = os.path.realpath(source)
        if os.path.islink(source) and is_within(real, tree.origin):
            os.symlink(by_alias(tree.root, tree.origin, real), target)
        elif os.path.isfile(real):
            shutil.copy(real, target)

    target = f"{tree.root}/.git/hooks"
    shutil.copytree(hooks.source, target, copy_function=copy, dirs_exist_ok=True)


def scripts_run_by(git: Git, hooks: Hooks, head: str) -> set[str]:
    """The words that stand as commands in the hooks and their settings. Some are files."""
    at_root = filter(_SETTINGS.search, git.items("ls-tree", "-z", "--name-only", head))
    wanted = joined((f"{head}:{path}" for path in (*hooks.tracked, *at_root)), "\n")
    texts = [git("cat-file", "--batch", stdin=wanted)]
    files = (Path(hooks.source, name).resolve() for name in hooks.names)
    texts += map(private_repo.read_plain, files)
    return {word for text in texts for word in _COMMAND_WORD.findall(text)}


def altered(git: Git, hooks: Hooks, scripts: set[str], head: str, commit: str) -> dict[str, str]:
    """What defines the hooks and is not as the target has it, each with git's letter for how."""
    found = git.items("diff-tree", "-r", "-z", "--name-status", head, commit)
    top = hooks_folder("", hooks.folder)

    def defines_hooks(path: str, how: str) -> bool:
        if os.path.basename(path) == "package.json" and how == "M":
            return _hook_keys(git, head, path) != _hook_keys(git, commit, path)
        is_script = path in scripts and how != "A"
        return is_script or is_within(path, top) or bool(_SETTINGS.search(path))

    changes = zip(found[1::2], found[::2], strict=True)
    return {path: how for path, how in changes if defines_hooks(path, how)}


def _hook_keys(git: Git, commit: str, path: str) -> list[object] | None:
    text = os.fsencode(git("cat-file", "blob", f"{commit}:{path}"))
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        return [*map(msgspec.json.decode(text, type=dict[str, object]).get, _IN_PACKAGE_JSON)]
    return None


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)
