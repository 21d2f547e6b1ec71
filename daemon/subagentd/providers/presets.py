"""The providers that need no entry in models.json."""

from collections.abc import Callable

from msgspec import Struct

from subagentd.providers.addresses import ollama_url
from subagentd.providers.apis import DEFAULT_API


class Preset(Struct, frozen=True):
    base_url: str
    key_variable: str | None = None
    to_url: Callable[[str], str] = str.strip
    """Makes an address of the value of the provider's variable in URL_VARIABLES."""
    api: str = DEFAULT_API
    vendor: str | None = None
    """Its name in genai-prices."""
    image_models: str | None = None
    """Matches the families that take images, for a vendor whose list does not say."""


def _under(path: str) -> Callable[[str], str]:
    """The vendor's SDK takes the server's root, but people also give the whole address."""

    def complete(setting: str) -> str:
        url = setting.strip().rstrip("/")
        return url if url.endswith(("/v1", path)) else url + path

    return complete


# In the order in which a default is looked for.
PRESETS = {
    "anthropic": Preset(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        api="anthropic-messages",
        vendor="anthropic",
        image_models=r"claude-",
    ),
    "openai": Preset(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        vendor="openai",
        image_models=r"gpt-(4o|4\.\d|[5-9])|o3(?!-mini)|o4",
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        _under("/v1beta/openai"),
        vendor="google",
        image_models=r"gemini-",
    ),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", vendor="openrouter"),
    "deepseek": Preset("https://api.deepseek.com", "DEEPSEEK_API_KEY", vendor="deepseek"),
    "groq": Preset(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        _under("/openai/v1"),
        vendor="groq",
    ),
    "mistral": Preset("https://api.mistral.ai/v1", "MISTRAL_API_KEY", vendor="mistral"),
    "xai": Preset("https://api.x.ai/v1", "XAI_API_KEY", vendor="x-ai", image_models=r"grok-[4-9]"),
    "ollama": Preset("http://127.0.0.1:11434/v1", None, ollama_url),
}
