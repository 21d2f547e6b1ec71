"""Azure OpenAI, and Claude in Microsoft Foundry. A model's id is the name of its deployment."""

import re

from subagentd.providers.api_choice import RESPONSES
from subagentd.providers.clouds.cloud import (
    CLAUDE_HEADERS,
    MESSAGES,
    Cloud,
    given_url,
    needed,
    unset,
)
from subagentd.providers.service import Env, Service

_CLAUDE = re.compile(r"claude|sonnet|opus|haiku", re.I)
_OPENAI_KEYS = ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY")
_CLAUDE_KEYS = ("ANTHROPIC_FOUNDRY_API_KEY",)


def _service(model_id: str, api: str | None, env: Env) -> Service:
    is_claude = _CLAUDE.search(model_id) or model_id in AZURE.aliases(env).values()
    if api == MESSAGES or (is_claude and not api):
        return _claude(env)
    if not (address := given_url(env, "AZURE_OPENAI_ENDPOINT", "/openai/v1")):
        raise unset("azure", "AZURE_OPENAI_ENDPOINT")
    return Service(
        *address,
        RESPONSES,
        _OPENAI_KEYS,
        login=("azure", "https://cognitiveservices.azure.com/.default"),
    )


def _claude(env: Env) -> Service:
    if not (address := given_url(env, "ANTHROPIC_FOUNDRY_BASE_URL")):
        resource = needed(env, "azure", "ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL")
        address = f"https://{resource}.services.ai.azure.com/anthropic", "azure"
    return Service(
        *address,
        MESSAGES,
        _CLAUDE_KEYS,
        CLAUDE_HEADERS,
        bearer="commands",  # they print tokens from Entra
        login=("azure", "https://ai.azure.com/.default"),
    )


AZURE = Cloud(
    "CLAUDE_CODE_USE_FOUNDRY",
    _service,
    (*_OPENAI_KEYS, *_CLAUDE_KEYS),
    (
        "AZURE_CLIENT_SECRET",
        "AZURE_CLIENT_CERTIFICATE_PASSWORD",
        "AZURE_FEDERATED_TOKEN_FILE",
        "IDENTITY_HEADER",
    ),
)
