"""The permission rules and hooks that a project's agents get."""

from subagent_protocol.settings import Diagnostic
from subagent_protocol.wire import Wire


class RuleInfo(Wire):
    """`kind` is allow, ask or deny, or a hook's event. `text` is the rule, or the hook's command.

    An entry that is not `trusted` is not in force. `type` names the one agent type that has it.
    """

    kind: str
    text: str
    source: str
    trusted: bool
    matcher: str | None = None
    type: str | None = None


class RuleList(Wire):
    """`diagnostics` names all in the settings files that is not honoured."""

    entries: list[RuleInfo]
    diagnostics: list[Diagnostic]
