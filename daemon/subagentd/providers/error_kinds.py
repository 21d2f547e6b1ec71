"""Telling from a server's words what kind of error a request met."""

import re
from collections.abc import Sequence

from subagentd.providers.base import ProviderErrorKind

_OVERFLOW = "|".join(
    (
        r"context.(length|window|size).(is |has been )?exceeded",  # OpenAI's code, LiteLLM
        r"exceed\w*.{0,40}context.(window|length|size|limit)",  # OpenAI, Anthropic, llama.cpp
        r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
        r"maximum (context|prompt|model) length",  # OpenRouter, DeepSeek, vLLM, Mistral, xAI
        r"input token count.{0,40}exceeds",  # Gemini
        r"reduce the length of the (messages|input)",  # Groq
        r"(greater|longer) than the.{0,20}context length",  # LM Studio, Together
        r"context window exceeds|exceeded model token limit",  # MiniMax, Kimi
        r"range of input length|prompt exceeds max|maximum allowed input length",
    )
)
_WINDOW = re.compile(
    r"(?:context|prompt|model).(?:length|size|window) (?:is |of (?:only )?|\()(\d+)"
    r"|(\d+) maximum|context limit: \d+ \+ \d+ > (\d+)|tokens allowed \((\d+)"
    r"|model token limit: (\d+)|input length should be \[1, (\d+)",
    re.I,
)
# Not "quota" alone: Gemini says that of a limit per minute, which passes.
_NO_CREDIT = (
    r"insufficient.(quota|balance|credits|funds)|credit balance|billing_(error|hard_limit)"
    r"|spend(ing)? limit|all available credits|specified.{0,20} usage limits"
    r"|credits are depleted|spending cap|exceeded_current_quota|usage_not_included"
)
_NO_QUOTA = r"\blimit:? 0(?![.,]?\d)"  # Gemini and OpenAI, for a model that the plan lacks
_TOKENS_A_MINUTE = re.compile(  # OpenAI, Groq
    r"\(I?TPM\): Limit (\d{1,12}), (?:Used \d+, )?Requested ~?(\d{1,12})", re.I
)
_NO_MODEL = (
    r"model_(not_found|decommissioned)|(invalid|unknown|no such) model\b|not a valid model"
    r"|\bmodel\b.{0,120}(not (be )?found|not exist|decommissioned|retired|no longer (av|supp))"
    r"|no endpoints found"
)
_BLOCK_CODES = {
    *("misalignment_policy_violation", "bio_policy", "cyber_policy"),  # OpenAI
    "image_content_policy_violation",
    *("content_filter", "ResponsibleAIPolicyViolation", "ContentFiltered"),  # Azure
    *("content_policy_violation", "refusal", "moderation"),  # OpenRouter
    *("data_inspection_failed", "DataInspectionFailed", "1301"),  # Qwen, Z.ai
}
# Whole phrases, since errors about access, data regions and parameters say "policy" or "filter".
_BLOCKED = re.compile(
    r"blocked by content filtering policy|content violates usage guidelines"  # Anthropic, xAI
    r"|flagged as potentially violating our usage polic|content exists risk"  # OpenAI, DeepSeek
    r"|triggering .{0,30}content management policy|ContentPolicyViolationError",  # Azure, LiteLLM
    re.I,
)
_BAD_CALL_CODES = {"tool_use_failed", "output_parse_failed"}  # Groq
_BAD_CALL = re.compile(r"error parsing tool call|tool call validation failed", re.I)  # Ollama, Groq
_OPENING_CHARS = 300


def answer_fault(
    status: int | None, message: str, codes: Sequence[str]
) -> ProviderErrorKind | None:
    """A policy block or a rejected call. Gateways give these any status."""
    opening = "" if status == 422 else message[:_OPENING_CHARS]  # a 422 quotes the request
    if not _BLOCK_CODES.isdisjoint(codes):
        return "blocked"
    # Before the phrases of a block, because it quotes what the model wrote.
    if not _BAD_CALL_CODES.isdisjoint(codes) or _BAD_CALL.search(opening):
        return "bad_call"
    return "blocked" if _BLOCKED.search(opening) else None


def classify(status: int | None, message: str) -> ProviderErrorKind | None:
    """None if the words show no cause that would outlast a retry."""

    def says(pattern: str) -> bool:
        return re.search(pattern, message, re.I) is not None

    if status == 401:
        return "rejected"
    if status == 402 or says(_NO_CREDIT):
        return "unavailable"
    if _exceeded_minute(message):
        return "overflow"
    if status == 429:  # also when it speaks of too many tokens, since it means those of a minute
        return "unavailable" if says(_NO_QUOTA) else None
    if says(_OVERFLOW):
        return "overflow"
    if status == 413 or says(r"\brequest_too_large\b"):
        return "oversized"
    if status is not None and status >= 500:
        return None
    return "unavailable" if says(_NO_MODEL) or (status == 404 and says(r"\bmodel")) else None


def stated_window(message: str) -> int | None:
    found = _WINDOW.search(message)
    return (int(next(filter(None, found.groups()))) or None) if found else _exceeded_minute(message)


def _exceeded_minute(message: str) -> int | None:
    """The limit on tokens a minute, if this one request is over it: then no wait can help."""
    found = _TOKENS_A_MINUTE.search(message)
    return int(found[1]) if found and 0 < int(found[1]) < int(found[2]) else None


def may_be_images(status: int | None, message: str, kind: ProviderErrorKind | None) -> bool:
    """Whether the request might pass without its images."""
    if kind == "oversized" or (kind is None and status in (400, 415, 422)):
        return True  # some servers do not say what they dislike
    # Local servers answer 500 to an image that they cannot decode.
    is_named = re.search(r"image|multimodal", message, re.I) is not None
    return is_named and kind != "overflow" and status in (None, 400, 404, 500)
