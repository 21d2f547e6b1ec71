"""The wire APIs, by the name that models.json gives each."""

from collections.abc import Callable

from subagentd.providers.addresses import endpoint
from subagentd.providers.anthropic.answer import AnthropicAnswer
from subagentd.providers.anthropic.request import AnthropicRequest
from subagentd.providers.base import Model
from subagentd.providers.chat.answer import ChatAnswer
from subagentd.providers.chat.request import ChatRequest
from subagentd.providers.responses.answer import ResponsesAnswer
from subagentd.providers.responses.request import ResponsesRequest
from subagentd.providers.wire.conversation import Api

DEFAULT_API = "openai-completions"


def _bearer(model: Model) -> dict[str, str]:
    if not model.api_key or "authorization" in model.headers:
        return model.headers
    return {"Authorization": f"Bearer {model.api_key}", **model.headers}


def _anthropic_headers(model: Model) -> dict[str, str]:
    has_own = not model.api_key or "authorization" in model.headers
    if has_own or model.key_is_bearer:
        return {"anthropic-version": "2023-06-01", **_bearer(model)}
    return {"anthropic-version": "2023-06-01", "x-api-key": model.api_key or "", **model.headers}


def _at(path: str) -> Callable[[Model], str]:
    return lambda model: endpoint(model.base_url, path)


def _under_v1(model: Model, path: str) -> str:
    """Anthropic's own clients take a base without the version, and OpenAI's one with it."""
    has_version = model.base_url.partition("?")[0].rstrip("/").endswith("/v1")
    return endpoint(model.base_url, path if has_version else f"v1/{path}")


def _anthropic_models_url(model: Model) -> str:
    """A page holds 20 models unless more are asked for."""
    url = _under_v1(model, "models")
    return f"{url}{'&' if '?' in url else '?'}limit=1000"


APIS = {
    DEFAULT_API: Api(ChatRequest, ChatAnswer, _bearer, _at("chat/completions"), _at("models")),
    "openai-responses": Api(
        ResponsesRequest, ResponsesAnswer, _bearer, _at("responses"), _at("models")
    ),
    "anthropic-messages": Api(
        AnthropicRequest,
        AnthropicAnswer,
        _anthropic_headers,
        lambda model: model.url or _under_v1(model, "messages"),
        _anthropic_models_url,
    ),
}
