"""The variables that a workspace's programs start with."""

from subagent_protocol.environment import needed_by_python
from subagentd.policy.path_context import PathContext
from subagentd.policy.paths import PathPolicy

# Nobody is there to page, type a password or close an editor.
NON_INTERACTIVE = {
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    # Accepts the prepared message, so that `git rebase --continue` works.
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
}


def command_environment(
    context: PathContext, policy: PathPolicy, *, in_sandbox: bool
) -> dict[str, str]:
    env = context.env
    temporary = "/tmp" if in_sandbox and policy.can_replace_tmp else policy.scratch
    moved = {name: temporary for name in ("TMP", "TEMP") if name in env}
    if in_sandbox and "XDG_RUNTIME_DIR" in env:
        moved["XDG_RUNTIME_DIR"] = temporary
    if in_sandbox:
        moved |= {name: f"{temporary}/.caches/{name}" for name in policy.unusable_caches}
        moved |= policy.git_variables
    return {**env, **NON_INTERACTIVE, **moved, "TMPDIR": temporary}


def search_environment(context: PathContext) -> dict[str, str]:
    """Blocks. Other variables, such as LD_PRELOAD, could load an agent's code into a search."""
    homes = {name: context.env[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in context.env}
    return homes | needed_by_python(context.daemon_env)
