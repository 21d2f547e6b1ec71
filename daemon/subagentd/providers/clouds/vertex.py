"""Google's Vertex AI, which has one route for Claude, one for GPT, and one for the rest."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from subagentd.providers.api_choice import RESPONSES
from subagentd.providers.apis import DEFAULT_API
from subagentd.providers.clouds.cloud import CLAUDE_HEADERS, MESSAGES, Cloud, given_url, needed
from subagentd.providers.service import Env, Service, first_set

# Claude's variable comes first in each.
_PROJECTS = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
_REGIONS = ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION")
_PROJECT = re.compile(r"\w[\w.:-]*", re.ASCII)
_LOGIN = ("vertex", "https://www.googleapis.com/auth/cloud-platform")


def _service(model_id: str, api: str | None, env: Env) -> Service:
    if api == MESSAGES or (not api and model_id.startswith("claude")):
        place, source = _place(env, _PROJECTS, _REGIONS, "ANTHROPIC_VERTEX_BASE_URL", "")
        base_url = f"{place}/publishers/anthropic"
        return Service(
            base_url,
            source,
            MESSAGES,
            header_variables=CLAUDE_HEADERS,
            bearer="always",
            login=_LOGIN,
            # It stands for the version 2023-06-01, which our requests are written to.
            model_fields={"anthropic_version": "vertex-2023-10-16"},
            url=f"{base_url}/models/{quote(model_id, safe='@')}:streamRawPredict",
        )
    place, source = _place(env, _PROJECTS[::-1], _REGIONS[::-1], "GOOGLE_VERTEX_BASE_URL", "/v1")
    if api == RESPONSES or (not api and model_id.startswith("gpt-")):
        return Service(f"{place}/publishers/openai/v1", source, RESPONSES, login=_LOGIN)
    name = {"model": model_id if "/" in model_id else f"google/{model_id}"}
    return Service(
        f"{place}/endpoints/openapi", source, DEFAULT_API, login=_LOGIN, model_fields=name
    )


def _place(
    env: Env, projects: Sequence[str], regions: Sequence[str], url_variable: str, path: str
) -> tuple[str, str]:
    project = needed(env, "vertex", *projects, shape=_PROJECT)
    region = needed(env, "vertex", *regions) if first_set(env, regions) else "global"
    host = f"{region}-aiplatform"
    if region in ("global", "us", "eu"):
        host = "aiplatform" if region == "global" else f"aiplatform.{region}.rep"
    usual = f"https://{host}.googleapis.com/v1", "vertex"
    root, source = given_url(env, url_variable, path) or usual
    return f"{root}/projects/{project}/locations/{region}", source


VERTEX = Cloud("CLAUDE_CODE_USE_VERTEX", _service, (), ("GOOGLE_APPLICATION_CREDENTIALS",))
