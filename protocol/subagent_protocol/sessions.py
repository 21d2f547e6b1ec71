"""Parent sessions: a client's folder, model, system prompt and conversation."""

from typing import Literal

from subagent_protocol.params import Folder, Label
from subagent_protocol.wire import Params, ThinkingLevel, Wire


class ParentMessage(Params):
    """One message of the parent's conversation, as plain text."""

    role: Literal["user", "assistant", "tool"]
    content: str


class Session(Wire):
    session_id: str
    cwd: str
    model: str | None
    system_prompt: str | None
    thinking: ThinkingLevel | None = None


class StartSession(Params):
    cwd: Folder
    model: Label | None = None
    system_prompt: str | None = None
    messages: list[ParentMessage] = []
    thinking: ThinkingLevel | None = None


class UpdateSession(StartSession, kw_only=True):
    """Replaces all that the session holds, except the conversation if `messages` is empty."""

    session_id: Label


class SessionRef(Params):
    session_id: Label


class AppendToSession(SessionRef):
    messages: list[ParentMessage]


class ShutDownSession(SessionRef):
    leave_agents: bool = False


class SessionStarted(Wire):
    session_id: str


class SessionEnded(Wire):
    """The ids of the agents that were stopped, in the order in which they were."""

    stopped: list[str]
