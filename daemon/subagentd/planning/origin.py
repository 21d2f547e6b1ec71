"""The session that a spawn comes from, and the conversation that it may inherit."""

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.params import Spawn
from subagent_protocol.sessions import Session
from subagentd.planning import inheritance
from subagentd.planning.inheritance import Parent
from subagentd.planning.sessions import Sessions
from subagentd.planning.system_prompt import inherited


async def session_of(sessions: Sessions, request: Spawn) -> Session:
    if request.session_id:
        return await sessions.find(request.session_id)
    if request.cwd is None:
        message = "Give `cwd`, the folder to work in, or a `sessionId`."
        raise RpcError(ErrorKind.invalidParams, message)
    if request.inherit_context and request.caller == "person":
        message = "`inheritContext` needs a `sessionId`, whose conversation it inherits."
        raise RpcError(ErrorKind.invalidParams, message)
    return Session("", request.cwd, None, None)


async def inherited_context(sessions: Sessions, session: Session, parent: Parent | None) -> str:
    if parent:
        return inherited(
            inheritance.without_tool_results([message for _, message in await parent.history()])
        )
    if not session.session_id:
        return ""
    conversation = await sessions.conversation(session.session_id)
    return inherited([(message.role, message.content) for message in conversation])
