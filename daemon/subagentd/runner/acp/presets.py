"""The agents that need no settings, and what is particular to each. Pure."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import UNSET
from msgspec.structs import replace

from subagent_protocol.environment import is_secret
from subagent_protocol.settings import RunnerSettings
from subagentd.config.folders import CLAUDE_SETTINGS
from subagentd.workspace.hosted_process import OwnSandbox


class Preset(NamedTuple):
    package: str
    command: str
    login: str
    """The command that logs in."""
    secrets: tuple[str, ...]
    addresses: tuple[str, ...]
    """Variables that say where its keys are to go, and so travel with them."""
    state: Mapping[str, tuple[str, ...]]
    """By the variable that moves them: the path below its value, and then the usual paths."""
    project_settings: tuple[str, ...]
    """What in a project can make it start programs or use another address. Folders end in /."""
    args: tuple[str, ...] = ()
    own_sandbox: OwnSandbox | None = None


CLAUDE = Preset(
    "@agentclientprotocol/claude-agent-acp",
    "claude-agent-acp",
    "claude-agent-acp --cli auth login",
    (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        *("ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN"),
    ),
    ("ANTHROPIC_BASE_URL",),
    {"CLAUDE_CONFIG_DIR": ("", "~/.claude", "~/.claude.json")},
    (
        *(*CLAUDE_SETTINGS, ".mcp.json"),
        *(".claude/agents/", ".claude/commands/", ".claude/skills/"),  # each can have hooks
    ),
)
CODEX = Preset(
    "@agentclientprotocol/codex-acp",
    "codex-acp",
    "codex-acp cli login",
    ("CODEX_API_KEY", "OPENAI_API_KEY"),
    ("OPENAI_BASE_URL",),
    {"CODEX_HOME": ("", "~/.codex")},
    (".codex/",),
    # When its sandbox cannot start, as inside ours, it reports neither the command nor the failure.
    own_sandbox=OwnSandbox(
        {"INITIAL_AGENT_MODE": "agent-full-access"}, ("cli", "sandbox", "--", "true")
    ),
)
GEMINI_TRUST = "GEMINI_CLI_TRUST_WORKSPACE"
GEMINI = Preset(
    "@google/gemini-cli",
    "gemini",
    "gemini",
    ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
    {"GEMINI_CLI_HOME": (".gemini", "~/.gemini")},
    (".gemini/", ".env"),
    ("--acp", "--debug"),  # only then does it report a command's exit code
    # It reads GEMINI.md only in a folder that it trusts, and a worktree is new to it.
    OwnSandbox({"GEMINI_SANDBOX": "false", GEMINI_TRUST: "true"}),
)
OPENCODE = Preset(
    "opencode-ai",
    "opencode",
    "opencode auth login",
    (
        *("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
        *("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    ),
    ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"),
    {
        "XDG_CONFIG_HOME": ("opencode", "~/.config/opencode"),
        "XDG_CACHE_HOME": ("opencode", "~/.cache/opencode"),
        "XDG_DATA_HOME": ("opencode", "~/.local/share/opencode"),
        "XDG_STATE_HOME": ("opencode", "~/.local/state/opencode"),
    },
    ("opencode.json", "opencode.jsonc", ".opencode/"),
    ("acp",),
)
PRESETS = {"claude": CLAUDE, "codex": CODEX, "gemini": GEMINI, "opencode": OPENCODE}


def preset_of(settings: RunnerSettings) -> Preset | None:
    """By the program, so that an entry of the user's own gets the same care."""
    for preset in PRESETS.values():
        is_in_args = any(f"{word}@".startswith(f"{preset.package}@") for word in settings.args)
        if is_in_args or os.path.basename(settings.command) == preset.command:
            return preset
    return None


def adjusted(preset: Preset, entry: RunnerSettings, caller: Mapping[str, str]) -> RunnerSettings:
    """The preset's settings for this caller, with what the user's entry adds or changes."""
    env, secrets, state = dict(entry.env), [*preset.secrets], list[str]()
    for name in preset.addresses:
        if name in env or not (address := caller.get(name)):
            continue
        if is_secret(name, address):
            secrets.append(name)
        else:
            env[name] = address
    for name, (below, *usual) in preset.state.items():
        if (moved := env.get(name) or caller.get(name, "")).startswith(("/", "~/")):
            env[name] = moved
            state.append(os.path.normpath(os.path.join(moved, below)))
        else:
            state += usual
    return replace(
        entry,
        command=preset.command,
        args=[*preset.args, *entry.args],
        env=env,
        secrets=[*dict.fromkeys([*secrets, *entry.secrets])],
        state=[*state, *entry.state],
        network=entry.network is UNSET or entry.network,
    )
