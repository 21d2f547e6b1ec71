"""Which credentials an agent gets, and how, so that its login files stay as they are.

Codex's `api-key` method writes the key into its login file, and any `authenticate` can make Gemini
delete its own. So neither is ever called.
"""

import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from subagent_protocol.places import expand_home
from subagent_protocol.settings import RunnerSettings
from subagentd.runner.acp.presets import CODEX, preset_of

_OPENAI = "https://api.openai.com/v1"


def without_needless_key(secrets: dict[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Blocks. Claude would bill a key although a plan is paid for; the others prefer the login."""
    if env.get("ANTHROPIC_BASE_URL"):
        return secrets
    if "claudeAiOauth" not in read_table(
        f"{claude_folder(env)}/.credentials.json", json.loads, env
    ):
        return secrets
    return {name: value for name, value in secrets.items() if name != "ANTHROPIC_API_KEY"}


def claude_folder(env: Mapping[str, str]) -> str:
    return env.get("CLAUDE_CONFIG_DIR") or "~/.claude"


def authentication(settings: RunnerSettings, env: Mapping[str, str]) -> dict[str, Any] | None:
    """Blocks. The parameters of `authenticate`, for an agent that has asked for it."""
    if not (preset := preset_of(settings)):
        return {"methodId": settings.auth_method} if settings.auth_method else None
    if preset is not CODEX or not (key := next(filter(None, map(env.get, CODEX.secrets)), None)):
        return None
    config = read_table(f"{env.get('CODEX_HOME') or '~/.codex'}/config.toml", tomllib.loads, env)
    address = config.get("openai_base_url") or env.get("OPENAI_BASE_URL") or _OPENAI
    # It keeps a gateway's headers in memory.
    gateway = {"baseUrl": address, "headers": {"Authorization": f"Bearer {key.strip()}"}}
    return {"methodId": "gateway", "_meta": {"gateway": gateway}}


def advice(settings: RunnerSettings) -> str:
    if preset := preset_of(settings):
        return f"Log in with `{preset.login}`, or set {preset.secrets[0]}."
    return "Log in with the agent's own command, and check `state`, `secrets` and `authMethod`."


def read_table(path: str, parse: Callable[[str], Any], env: Mapping[str, str]) -> dict[str, Any]:
    """Blocks. Empty if the file is missing or broken."""
    try:
        content = parse(Path(expand_home(path, env)).read_text("utf-8"))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
