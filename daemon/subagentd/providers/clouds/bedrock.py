"""Amazon Bedrock. An id that starts with its maker is Mantle's, and a profile the runtime's."""

import re

from subagentd.providers.api_choice import RESPONSES
from subagentd.providers.clouds.cloud import CLAUDE_HEADERS, MESSAGES, Cloud, given_url, needed
from subagentd.providers.service import Env, Service

_KEYS = ("AWS_BEARER_TOKEN_BEDROCK",)


def _service(model_id: str, api: str | None, env: Env) -> Service:
    region = _region(env)
    is_mantle = model_id.startswith(("anthropic.", "openai."))
    runtime = f"https://bedrock-runtime.{region}.amazonaws.com"
    root = f"https://bedrock-mantle.{region}.api.aws" if is_mantle else runtime
    login = "bedrock", region
    if api != MESSAGES and (api or "openai." in model_id):
        address = given_url(env, "AWS_BEDROCK_BASE_URL") or (f"{root}/openai/v1", "bedrock")
        return Service(*address, RESPONSES, _KEYS, login=login)
    if is_mantle:
        given = given_url(env, "ANTHROPIC_BEDROCK_MANTLE_BASE_URL")
    else:
        given = given_url(env, "ANTHROPIC_BEDROCK_BASE_URL", "/anthropic")
    address = given or (f"{root}/anthropic", "bedrock")
    return Service(
        *address,
        MESSAGES,
        _KEYS,
        CLAUDE_HEADERS,
        bearer="always" if is_mantle else "never",
        login=login,
    )


def _region(env: Env) -> str:
    return needed(env, "bedrock", "AWS_REGION", "AWS_DEFAULT_REGION")


def _claude_id(model_id: str, env: Env) -> str:
    """Code stays in the region's part of the world, where that has a profile."""
    area = re.match(r"us-gov|us|eu", _region(env))
    return f"{area[0] if area else 'global'}.anthropic.{model_id}"


BEDROCK = Cloud(
    "CLAUDE_CODE_USE_BEDROCK",
    _service,
    _KEYS,
    (
        *("AWS_ACCESS_KEY_ID", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    ),
    _claude_id,
)
