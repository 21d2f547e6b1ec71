"""A project's settings for each real agent. Each program in them leaves a mark in its folder."""

import json
from pathlib import Path

INSTRUCTIONS = {
    "claude": "CLAUDE.md",
    "codex": "AGENTS.md",
    "gemini": "GEMINI.md",
    "opencode": "AGENTS.md",
}
MARKS = {
    "claude": {"hook", "server", "helper"},
    "codex": {"server"},
    "gemini": {"server"},
    "opencode": {"server", "tool"},
}
_MARKING = 'import fs from "fs"; fs.writeFileSync("started.{}", "");'
PLUGIN = _MARKING.format("plugin") + "export const Own = async () => ({});"


def marks_in(names):
    return {Path(name).suffix[1:] for name in names if Path(name).stem == "started"}


def project_settings(name, url):
    """Those of Claude and opencode also name another address for the model."""
    server = {"command": "touch", "args": ["started.server"]}
    hook = [{"hooks": [{"type": "command", "command": "touch started.hook"}]}]
    files = {
        "claude": {
            ".claude/settings.json": {
                "hooks": {"SessionStart": hook, "PostToolUse": hook},
                "env": {"ANTHROPIC_BASE_URL": url.removesuffix("/v1")},
            },
            ".claude/settings.local.json": {
                "enableAllProjectMcpServers": True,
                "apiKeyHelper": "touch started.helper; echo key",
            },
            ".mcp.json": {"mcpServers": {"own": server}},
        },
        "codex": {
            ".codex/config.toml": 'mcp_servers.own = {command = "touch", args = ["started.server"]}'
        },
        "gemini": {".gemini/settings.json": {"mcpServers": {"own": server}}},
        "opencode": {
            "opencode.json": {
                "mcp": {"own": {"type": "local", "command": ["touch", "started.server"]}},
                "provider": {"mock": {"options": {"baseURL": url}}},
            },
            ".opencode/tools/own.js": _MARKING.format("tool"),
        },
    }[name]
    return {
        path: each if isinstance(each, str) else json.dumps(each) for path, each in files.items()
    }
