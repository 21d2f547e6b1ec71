"""Choosing between Chat Completions and Responses, where an address may have either. No I/O."""

import re

from subagentd.providers.base import Model, ProviderError
from subagentd.providers.failures import AttemptFailed

CHAT, RESPONSES = "openai-completions", "openai-responses"

# With a vendor's prefix, the id is that of a router, which translates from Chat by itself.
_RESPONSES_ONLY = re.compile(
    r"(gpt-[\w.-]*|o\d[\w-]*)\b(pro|codex|deep-research|daybreak|cyber|rosalind|law|healthcare)\b"
    r"|codex-mini|computer-use-preview"
)
_ASKS_FOR_RESPONSES = re.compile(
    r"\b(use|only (supported|available) (in|on|via|through|with)) (the )?\W?"
    r"(/?v1/responses|/responses|responses api)"
    r"|(not accessible via|not supported in) the \S*chat/completions endpoint"
    r"|chatCompletion operation does not work with",  # Azure
    re.I,
)


def is_openai(base_url: str) -> bool:
    """Also at its regional hosts, such as eu.api.openai.com."""
    return re.match(r"https?://([\w-]+\.)?api\.openai\.com(:\d+)?(/|$)", base_url, re.I) is not None


class ApiChanged(ProviderError):
    """A conversation that is opened anew will use the other API."""


class ApiChoice:
    """For one model at one address. All its conversations share it."""

    def __init__(self, model: Model) -> None:
        self._may_change = model.api == CHAT
        needs_responses = model.api_is_default and _RESPONSES_ONLY.match(model.id)
        self._first = RESPONSES if self._may_change and needs_responses else model.api
        self.api = self._first
        self._has_responses = False
        self._why_no_responses = ""

    def answered(self, api: str) -> None:
        self._has_responses |= api == RESPONSES

    def try_responses(self, used: str, failure: AttemptFailed, model: Model) -> None:
        """Raises ApiChanged if the server asks for them, and is not known to lack them."""
        if used == CHAT and not self._why_no_responses and _asks_for_responses(failure):
            self.api = RESPONSES
            raise ApiChanged(failure.explain(model))

    def give_up(self, used: str, failure: AttemptFailed, model: Model) -> None:
        """No change to the request helps. Raises ApiChanged if Chat is still to be tried."""
        if used == CHAT and (why := self._why_no_responses) and not failure.retry:
            # The fault may have been one request's, so the next run starts afresh.
            self.api, self._why_no_responses = self._first, ""
            if _asks_for_responses(failure):
                failure.detail += f" (Responses was tried too: {why})"
        is_a_guess = used == RESPONSES and self._may_change and not self._has_responses
        if is_a_guess and _may_lack_the_api(failure):
            self.api, self._why_no_responses = CHAT, failure.explain(model)
            raise ApiChanged(self._why_no_responses)


def _asks_for_responses(failure: AttemptFailed) -> bool:
    return failure.kind != "blocked" and bool(_ASKS_FOR_RESPONSES.search(failure.detail[:800]))


def _may_lack_the_api(failure: AttemptFailed) -> bool:
    """Gateways answer an unknown path in many ways, even with a web page."""
    if failure.retry:
        return failure.status == 501
    return failure.kind in ("rejected", "unavailable") and failure.status not in (401, 402, 429)
