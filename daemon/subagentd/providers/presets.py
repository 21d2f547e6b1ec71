"""The providers that need no entry in models.json."""

from collections.abc import Callable

from msgspec import Struct

from subagentd.providers.addresses import URL_VARIABLES, ollama_url
from subagentd.providers.apis import DEFAULT_API
from subagentd.providers.clouds.azure import AZURE
from subagentd.providers.clouds.bedrock import BEDROCK
from subagentd.providers.clouds.cloud import CLAUDE_HEADERS, Cloud
from subagentd.providers.clouds.vertex import VERTEX
from subagentd.providers.service import Env, Service, is_on

ANY_GOOGLE_KEY = "GOOGLE_API_KEY"
"""It is often for Maps or the like, so it comes after any key that was given for Gemini."""
_VERTEX_SWITCHES = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")
_CLOUD_IMAGE_MODELS = r".*(claude-|gemini-|gpt-(4o|4\.\d|[5-9]))"


class Preset(Struct, frozen=True):
    base_url: str = ""
    key_variable: str | None = None
    """The usual one, which also serves an address that models.json gives."""
    to_url: Callable[[str], str] = str.strip
    """Makes an address of the value of the provider's variable in URL_VARIABLES."""
    api: str = DEFAULT_API
    vendor: str | None = None
    """Its name in genai-prices."""
    image_models: str | None = None
    """Matches the families that take images, for a vendor whose list does not say."""
    sdk_keys: tuple[str, ...] = ()
    """All the variables that its SDK takes a key from, if there are several. The first wins."""
    sdk_headers: dict[str, str | None] = {}
    cloud: Cloud | None = None

    def service(self, name: str, env: Env) -> Service:
        """As the vendor's SDK would reach it with these variables."""
        address = self.base_url, name
        if (variable := URL_VARIABLES.get(name)) and env.get(variable, "").strip():
            address = self.to_url(env[variable]), f"${variable}"
        keys = self.sdk_keys or self.usual_keys
        if name == "gemini" and any(is_on(env, switch) for switch in _VERTEX_SWITCHES):
            keys = self.usual_keys  # the other is then meant for Vertex
        headers = self.sdk_headers
        if name == "anthropic" and any(is_on(env, c.switch) for c in (AZURE, BEDROCK, VERTEX)):
            headers = {}  # they are then meant for that cloud
        return Service(*address, self.api, keys, headers)

    @property
    def usual_keys(self) -> tuple[str, ...]:
        return (self.key_variable,) if self.key_variable else ()


def _under(path: str) -> Callable[[str], str]:
    """The vendor's SDK takes the server's root, but people also give the whole address."""

    def complete(setting: str) -> str:
        url = setting.strip().rstrip("/")
        return url if url.endswith(("/v1", path)) else url + path

    return complete


# In the order in which a default is looked for.
PRESETS = {
    "bedrock": Preset(vendor="aws", image_models=_CLOUD_IMAGE_MODELS, cloud=BEDROCK),
    "vertex": Preset(vendor="google", image_models=_CLOUD_IMAGE_MODELS, cloud=VERTEX),
    "azure": Preset(vendor="azure", image_models=_CLOUD_IMAGE_MODELS, cloud=AZURE),
    "anthropic": Preset(
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        api="anthropic-messages",
        vendor="anthropic",
        image_models=r"claude-",
        sdk_keys=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        sdk_headers=CLAUDE_HEADERS,
    ),
    "openai": Preset(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        vendor="openai",
        image_models=r"gpt-(4o|4\.\d|[5-9])|o3(?!-mini)|o4",
        sdk_headers={
            "OPENAI_ORG_ID": "OpenAI-Organization",
            "OPENAI_PROJECT_ID": "OpenAI-Project",
            "OPENAI_CUSTOM_HEADERS": None,
        },
    ),
    "gemini": Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        _under("/v1beta/openai"),
        vendor="google",
        image_models=r"gemini-",
        sdk_keys=("GEMINI_API_KEY", ANY_GOOGLE_KEY),
    ),
    "openrouter": Preset("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", vendor="openrouter"),
    "deepseek": Preset("https://api.deepseek.com", "DEEPSEEK_API_KEY", vendor="deepseek"),
    "groq": Preset(
        "https://api.groq.com/openai/v1",
        "GROQ_API_KEY",
        _under("/openai/v1"),
        vendor="groq",
        sdk_headers={"GROQ_CUSTOM_HEADERS": None},
    ),
    "mistral": Preset("https://api.mistral.ai/v1", "MISTRAL_API_KEY", vendor="mistral"),
    "xai": Preset("https://api.x.ai/v1", "XAI_API_KEY", vendor="x-ai", image_models=r"grok-[4-9]"),
    "ollama": Preset("http://127.0.0.1:11434/v1", None, ollama_url),
}

_CLOUDS = [preset.cloud for preset in PRESETS.values() if preset.cloud]
CLOUD_KEYS = tuple(name for cloud in _CLOUDS for name in cloud.key_variables)
ACCOUNT_VARIABLES = (
    *CLOUD_KEYS,
    *(name for cloud in _CLOUDS for name in cloud.login_variables),
    *(name for preset in PRESETS.values() for name in preset.sdk_headers),
)
"""The secret ones with or without which a request works, but for another account."""
