"""What the reason for an answer's end means. Gateways pass each service's words to every API."""

from subagent_protocol.messages import StopReason
from subagentd.providers.failures import AttemptFailed, rejected_call

_WINDOW_FULL = ("model_context_window_exceeded", "model_length", "reason_max_context")
_CUT_SHORT = ("length", "max_tokens", "max_output_tokens", *_WINDOW_FULL)
_BLOCKED = (
    *("content_filter", "refusal", "sensitive"),  # OpenAI, Anthropic, Z.ai
    *("guardrail_intervened", "content_filtered"),  # Bedrock
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "jailbreak"),  # Gemini
    *("model_armor", "escalation", "pup_limited_disabled"),
)
_REJECTED = (
    "schema_enforcement_failed",  # Anthropic
    *("malformed_tool_use", "malformed_model_output"),  # Bedrock
    *("function_call_filter", "malformed_function_call", "malformed_response"),  # Gemini
    "unexpected_tool_call",
)
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource", "network_error", "pause_turn")


def stop_of(reason: str) -> StopReason:
    """Raises AttemptFailed if the answer is void. Gemini's is "content_filter: RECITATION"."""
    words = _words(reason)
    if not words.isdisjoint(_REJECTED):
        raise rejected_call(reason)
    if not words.isdisjoint(_BLOCKED):
        return "refusal"
    if not words.isdisjoint(_CUT_SHORT):
        return "length"
    if not words.isdisjoint(_BROKEN_OFF):
        raise broken_off(f"its reason is {reason}")
    return "stop"


def says_window_is_full(reason: str) -> bool:
    return not _words(reason).isdisjoint(_WINDOW_FULL)


def broken_off(why: str) -> AttemptFailed:
    return AttemptFailed("broke off its answer", why, retry=True)


def _words(reason: str) -> set[str]:
    return set(reason.lower().replace(":", " ").split())
