"""How long a run's approvals and questions wait for an answer."""

from msgspec.structs import replace

from subagent_protocol.params import RunOptions
from subagentd.config.settings.manager import SettingsManager
from subagentd.run.spec import AgentSpec

ATTENDED_SECONDS = 600


def with_timeouts(
    spec: AgentSpec,
    request: RunOptions,
    parent: AgentSpec | None,
    manager: SettingsManager,
    project: str,
) -> AgentSpec:
    """The long default is for a person who is away. A value that is set holds for every run."""
    settings = manager.current(project)
    approval, question = settings.approval_timeout_seconds, settings.question_timeout_seconds
    if not manager.is_set("approvalTimeoutSeconds", project):
        if parent:
            approval = parent.approval_seconds
        elif request.foreground:
            approval = ATTENDED_SECONDS
    # A model that has not answered by then never will.
    asks_a_model = parent or request.caller == "model"
    if not manager.is_set("questionTimeoutSeconds", project) and (
        request.foreground or asks_a_model
    ):
        question = ATTENDED_SECONDS
    return replace(spec, approval_seconds=approval, question_seconds=question)
