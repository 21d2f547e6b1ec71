"""The user's filter commands, as the daemon's git and an agent's git run them.

Both run them in the user's checkout. There a filter finds its key and its settings, and no script
or module of the tree's can stand in for the user's. An agent without a worktree can write there
too, so the daemon also confines them.
"""

import os
import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from subagentd.git.command import Filtering, Git
from subagentd.git.filters import lfs
from subagentd.git.tree_plan import TreePlan
from subagentd.policy import git_config
from subagentd.policy.programs import system_program
from subagentd.policy.rules import is_within
from subagentd.policy.tree_notes import by_alias
from subagentd.workspace.local.backend import SandboxError
from subagentd.workspace.local.read_only_command import read_only_prefix

# They load no code and no setting from the project, so they need no sandbox.
_SELF_CONTAINED = re.compile(
    r"""("?)(?P<program>(/[\w./-]+/)?(cat|git-crypt))\1"""
    r"(?P<arguments>( (clean|smudge|--key-name=[\w-]+))*)"
)
_TREES_VARIABLES = (
    "GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_COMMON_DIR GIT_PREFIX "
    "GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES"
)
# Some filters look at the file that %f names: transcrypt stores nothing for one that is not there.
# So they run among links to the checkout's files, where that one has the content to be cleaned.
# Outside a sandbox it is a folder, since the command might load it as code.
_SHOW_FILE = (
    """top=$(mktemp -d) || exit; trap 'rm -rf "$top"' EXIT; cat > "$top/content" || exit; """
    'from=$PWD; at=$top/view; rest=%f/; export GIT_DIR="$PWD/.git"; '
    'while [ -n "$rest" ]; do mkdir "$at" || exit; [ -d "$from" ] && '
    """find "$from/." ! -name . -prune -exec sh -c 'ln -s "$@" "$0"' "$at" {} +; """
    'at=$at/${rest%%%%/*}; from=$from/${rest%%%%/*}; rest=${rest#*/}; rm -f "$at"; done; '
    'if [ -w .git ] && [ -s "$top/content" ]; then mkdir -p "$at/withheld"; '
    'else cp "$top/content" "$at"; fi && cd "$top/view" &&'
)


def variables(env: Mapping[str, str]) -> dict[str, str]:
    """Those of the caller's that a filter gets. They are stored, so none holds a secret."""
    return {name: env[name] for name in ("PATH", "PYTHONPATH", "VIRTUAL_ENV") if env.get(name)}


def for_tree(git: Git, plan: TreePlan) -> Git:
    state, env = Path(plan.root).parents[2], plan.env | plan.filter_env
    return with_filters(git, _checkout_of(git, plan), plan.git_dir, state, env)


def for_repository(plan: TreePlan) -> Git:
    """Git in the user's repository, with no checkout, running the filters of this tree."""
    return for_tree(Git.of_repository(plan.git_dir, plan.env), plan)


def _checkout_of(git: Git, plan: TreePlan) -> str:
    """A submodule's plan has the origin of the whole tree."""
    inner = os.path.normpath(os.path.join(plan.git_dir, git.config.get("core.worktree", "..")))
    return inner if is_within(inner, plan.origin) else plan.origin


def with_filters(git: Git, checkout: str, git_dir: str, state: Path, env: Mapping[str, str]) -> Git:
    """The same git, running the filters of this checkout. `env` is all that they get."""

    @cache
    def sandbox() -> str:
        try:
            return shlex.join(read_only_prefix(checkout, state, env))
        except SandboxError as error:
            return _failing(f"It can run only in a sandbox, and there is none: {error}") + ";"

    def confined(kind: str, command: str) -> str:
        if found := _SELF_CONTAINED.fullmatch(command):
            program = system_program(os.path.basename(found["program"]), os.environ)
            if program and found["program"] in (program, os.path.basename(program)):
                return _in_checkout(checkout, kind, shlex.quote(program) + found["arguments"])
        if kind == "process":
            return f"{sandbox()} /bin/sh -c {shlex.quote(command)}"
        # Git puts the quoted path in place of %f, and the inner shell must get just that text.
        parts = re.split("(%[%f])", command)
        text = "".join('"${f# }"' if part == "%f" else shlex.quote(part) for part in parts)
        quoting = "f=$(git rev-parse --sq-quote %f); " if "%f" in parts else ""
        return f"{quoting}{sandbox().replace('%', '%%')} /bin/sh -c {text}"

    settings: dict[str, str] = {}
    for name in git.drivers:
        if name != lfs.NAME:
            commands = {kind: confined(kind, each) for kind, each in _commands(git, name).items()}
        elif lfs.has_extensions(git):
            commands = {"process": _failing(lfs.NO_EXTENSIONS)}
        else:
            commands = {"process": lfs.process_command(git, git_dir)}
        settings |= _settings(name, commands)
    return git.with_filters(Filtering(checkout, git_dir), settings)


def config_for_agent(git: Git, plan: TreePlan) -> str:
    """For the config file of the agent's own git folder."""
    checkout = by_alias(plan.root, plan.origin, _checkout_of(git, plan))
    settings: dict[str, str] = {}
    for name, commands in git.drivers.items():
        if name == lfs.NAME:
            # It finds the user's objects through the alternates, and keeps its own in the tree.
            settings |= {"lfs.storage": "lfs", "lfs.skipdownloaderrors": "true"}
        else:
            commands = {k: _in_checkout(checkout, k, v) for k, v in _commands(git, name).items()}
            if f"diff.{name}.textconv" in git.config:
                settings[f"diff.{name}.textconv"] = "cat"  # git has smudged what it is given
        settings |= _settings(name, commands)
    withheld = _failing("Its command holds a credential, so it runs only when the work is saved.")
    return git_config.as_text(
        (key, withheld if git_config.holds_credential(key, value) else value)
        for key, value in settings.items()
    )


def _commands(git: Git, name: str) -> dict[str, str]:
    """A required filter must work in both directions."""
    commands = git.drivers[name]
    if "process" in commands:
        return {"process": commands["process"]}
    clean = commands.get("clean", "cat")
    if "%f" in re.findall("%[%f]", clean):
        clean = f'{_SHOW_FILE} ({clean}) < "$top/content"'
    return {"clean": clean, "smudge": commands.get("smudge", "cat")}


def _settings(name: str, commands: dict[str, str]) -> dict[str, str]:
    # Unless a filter is required, git stores the file as it is when the filter fails.
    return {f"filter.{name}.{key}": v for key, v in (commands | {"required": "true"}).items()}


def _in_checkout(checkout: str, kind: str, command: str) -> str:
    folder = shlex.quote(checkout if kind == "process" else checkout.replace("%", "%%"))
    return f"cd -P {folder} || exit; unset {_TREES_VARIABLES}; {command}"


def _failing(why: str) -> str:
    return f"echo {shlex.quote(why)} >&2; exit 1"
