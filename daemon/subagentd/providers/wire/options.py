"""Finding the options that a model takes from its refusals, so that no model id need be known."""

import re

from subagent_protocol.wire import ThinkingLevel
from subagentd.providers.base import Model

# For each level, what to ask for in turn. After the last, the model is left to its default.
_EFFORTS: dict[ThinkingLevel, tuple[str, ...]] = {
    "off": ("none", "minimal", "low"),
    "minimal": ("minimal", "low"),
    "xhigh": ("xhigh", "high"),
    "max": ("max", "xhigh", "high"),
}
_EFFORT_REFUSED = (
    r"effort|output_config|(reasoning|think) (value|level)|thinking (level|mode)|support thinking"
)
_OUTPUT_LIMIT = re.compile(
    r"max_tokens: \d+ > (\d+)|supports at most (\d+) completion tokens"
    r"|max_\w*tokens`? must be less than or equal to `?(\d+)|range of max_tokens is \[1, (\d+)\]"
)


class LearnedOptions:
    """What a model is known to refuse."""

    __slots__ = ("max_tokens", "refused")

    def __init__(self) -> None:
        self.refused: frozenset[str] = frozenset()
        self.max_tokens: int | None = None

    def learn_from(self, other: "LearnedOptions") -> None:
        self.refused |= other.refused
        self.max_tokens = other.max_tokens or self.max_tokens


class RequestOptions:
    """One conversation's choices. Other conversations learn of them only once they have worked."""

    __slots__ = ("_own", "_sent", "_shared")

    def __init__(self, shared: LearnedOptions) -> None:
        self._shared, self._own = shared, LearnedOptions()
        self._own.learn_from(shared)
        self._sent: dict[str, str] = {}

    def may_send(self, name: str, refusal: str) -> bool:
        """Whether to send this option. An error that matches `refusal` will withdraw it."""
        if self.is_refused(name):
            return False
        self._sent[name] = refusal
        return True

    def refuse(self, name: str) -> None:
        self._own.refused |= {name}

    def is_refused(self, name: str) -> bool:
        return name in self._own.refused

    def limit(self, max_tokens: int) -> int:
        return min(max_tokens, self._own.max_tokens or max_tokens)

    def effort(self, model: Model, level: ThinkingLevel | None) -> str | None:
        if level is None or model.reasoning is False:
            return None
        if level in model.thinking_levels:
            return model.thinking_levels[level]
        efforts = _EFFORTS.get(level, (level,))
        return next((e for e in efforts if self.may_send(f"effort {e}", _EFFORT_REFUSED)), None)

    def openai_effort(self, model: Model, level: ThinkingLevel | None) -> str | None:
        # A local server hands the value to a chat template, which may fail without saying why.
        if model.local and level not in model.thinking_levels:
            if level in ("xhigh", "max"):
                level = "high"
            elif level == "off" and not model.reasoning:
                level = None
        return self.effort(model, level)

    def withdraw(self, error: str) -> bool:
        """Give up what this error objects to, the latest option first. False if there is none."""
        if found := _OUTPUT_LIMIT.search(error):
            limit = int(next(filter(None, found.groups())))
            is_lower = limit > 0 and self.limit(limit + 1) > limit
            if is_lower:
                self._own.max_tokens = limit
            return is_lower
        for name, refusal in reversed(self._sent.items()):
            if re.search(refusal, error, re.I):
                self.refuse(name)
                del self._sent[name]
                return True
        return False

    def share_learned(self) -> None:
        self._shared.learn_from(self._own)
