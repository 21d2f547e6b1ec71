"""The codes and reasons in a server's error, however gateways have wrapped it. No I/O."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from subagentd.providers.text import BAD_JSON, Json

# Other fields may echo the conversation, or the model's own attempt.
_WRAPPERS = ("error", "innererror", "inner_error", "metadata", "raw", "misalignment")
_MAX_DEPTH = 8


def layers(error: Any, depth: int = 0) -> Iterator[Json]:
    """The error's objects, from the outside in. Any of them may be JSON in a string."""
    if isinstance(error, str):
        with contextlib.suppress(*BAD_JSON):
            error = json.loads(error)
    if isinstance(error, list) and error:  # Gemini
        error = error[0]
    if isinstance(error, dict) and depth < _MAX_DEPTH:
        yield error
        for name in _WRAPPERS:
            yield from layers(error.get(name), depth + 1)


def codes(error: list[Json]) -> list[str]:
    found = [layer.get(name) for layer in error for name in ("code", "type", "error_type")]
    # OpenRouter's moderation has no code of its own.
    found += ["moderation" for layer in error if "flagged_input" in layer]
    return [str(code) for code in found if isinstance(code, str | int)]


def block_reasons(error: list[Json]) -> list[str]:
    """What a policy block says besides its message."""
    found: list[Any] = []
    for layer in error:
        found += [layer.get("error_type"), layer.get("detailed_explanation")]
        if isinstance(reasons := layer.get("reasons"), list):
            found += reasons
        found += filtered(layer.get("content_filter_result") or layer.get("content_filter_results"))
    return [reason for reason in found if reason and isinstance(reason, str)]


def filtered(results: Any) -> list[str]:
    """The categories that Azure's filter objected to."""
    pairs = results.items() if isinstance(results, dict) else ()
    return [name for name, result in pairs if isinstance(result, dict) and result.get("filtered")]
