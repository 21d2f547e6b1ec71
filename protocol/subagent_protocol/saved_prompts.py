"""Saved prompts as clients see them."""

from subagent_protocol.agent_types import Source
from subagent_protocol.settings import Diagnostic
from subagent_protocol.wire import Wire


class PromptInfo(Wire):
    """A prompt of `/NAME arguments` stands for it. `notes` say what of its file is not honoured."""

    name: str
    description: str
    argument_hint: str
    source: Source
    path: str
    notes: list[str]


class PromptList(Wire):
    prompts: list[PromptInfo]
    diagnostics: list[Diagnostic]


def filled_in(template: str, prompt: str) -> str:
    """Only the template can name a saved prompt. With a space before it, `/NAME` is plain text."""
    is_values_call = prompt.startswith("/") and prompt.split()[:1] != template.split()[:1]
    return f" {prompt}" if is_values_call else prompt
