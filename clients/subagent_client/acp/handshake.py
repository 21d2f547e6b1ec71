"""What the bridge tells an editor that it can do."""

import os
import sys

from acp import schema

from subagent_protocol import __version__

LOGIN = "api-key"
# Editors add these to the bridge's command, or put them in place of its arguments. Both work.
_LOGIN_ARGS = ["auth", "login"]


def greeting(editor: schema.ClientCapabilities | None) -> schema.InitializeResponse:
    return schema.InitializeResponse(
        protocol_version=1,
        agent_info=schema.Implementation(name="subagentd", version=__version__),
        auth_methods=[*_logins(editor)] if editor else [],
        agent_capabilities=schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True),
            session_capabilities=schema.SessionCapabilities(
                list=schema.SessionListCapabilities(),
                resume=schema.SessionResumeCapabilities(),
                close=schema.SessionCloseCapabilities(),
                delete=schema.SessionDeleteCapabilities(),
            ),
        ),
    )


def _logins(editor: schema.ClientCapabilities) -> list[schema.TerminalAuthMethod]:
    login = schema.TerminalAuthMethod(
        type="terminal",
        id=LOGIN,
        name="Save an API key",
        description="Asks for a provider and its key, in a terminal.",
        args=_LOGIN_ARGS,
    )
    # The extension that came before `auth.terminal`. The ACP registry announces only this.
    if (editor.field_meta or {}).get("terminal-auth"):
        command = {"command": os.path.abspath(sys.argv[0]), "args": _LOGIN_ARGS}
        login.field_meta = {"terminal-auth": command | {"label": login.name}}
    return [login] if login.field_meta or (editor.auth and editor.auth.terminal) else []
