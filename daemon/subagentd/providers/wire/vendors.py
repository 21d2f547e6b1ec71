"""Which service, and whose model, a request is for."""

import re
from urllib.parse import urlsplit

from subagentd.providers.base import Model

_HOSTS = {
    "openai": ("api.openai.com", ".openai.azure.com"),
    "openrouter": ("openrouter.ai",),
    "gemini": ("googleapis.com",),
    "deepseek": ("deepseek.com",),
    "mistral": ("mistral.ai",),
    "xai": ("api.x.ai",),
}
_CLAUDE = re.compile(r"\bclaude\b|^~?anthropic/", re.I)
_GPT = re.compile(r"\bgpt-(\d)(?:\.(\d+))?(?!\d)", re.I)


def vendor_of(model: Model) -> str:
    """By the address, or else by the provider's name, as for a gateway."""
    host = urlsplit(model.base_url).hostname or ""
    for vendor, hosts in _HOSTS.items():
        if host.endswith(hosts):
            return vendor
    # Any server at all may stand in for OpenAI, through OPENAI_BASE_URL.
    return "" if model.provider == "openai" else model.provider


def is_claude(model: Model) -> bool:
    return bool(_CLAUDE.search(model.id))


def is_gpt_with_breakpoints(model: Model) -> bool:
    """From 5.6 on, a cached prefix is found only at a breakpoint. Older models refuse one."""
    found = _GPT.search(model.id)
    return bool(found and (int(found[1]), int(found[2] or 0)) >= (5, 6))
