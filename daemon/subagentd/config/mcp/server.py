"""One entry of `mcpServers`: reading it, wording it for trust, and filling in its variables."""

import hashlib
import json
import re
from collections.abc import Container, Mapping
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from subagent_protocol.environment import is_secret
from subagent_protocol.errors import quote
from subagent_protocol.mcp_logins import OAuthOptions
from subagent_protocol.spelling import fold
from subagentd.config.formats.field_values import misspelling_of
from subagentd.config.mcp.tool_patterns import server_prefix

MAX_NAME_CHARS = 40
_VARIABLE = re.compile(r"\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^{}]*))?\}")
# Only one plain word is ever hidden, so that no command or option can pass as a secret.
_WORD = r"\w[\w.+=~%/-]*+"
_WHOLE_SECRET = re.compile(rf"((?i:bearer|basic|token) )?{_WORD}")
_NAMED = re.compile(rf"(?<![\w-])([\w-]++)(=|: ?)((?i:bearer|basic|token) )?{_WORD}")
_PASSWORD = re.compile(r"(://[\w.%-]*+:)[\w.+=~%!*-]++(?=@)")
_HOME = re.compile(r"\A((?:--?[\w-]+=)?)~(?=/|\Z)")
PROJECT_VARIABLES = ("CLAUDE_PROJECT_DIR", "workspaceFolder")
_HIDDEN = "<hidden>"
_KINDS = {"stdio": "command", "http": "url", "streamablehttp": "url"}

Scalar = str | int | float | bool


class _Entry(msgspec.Struct, rename="camel"):
    type: str = ""
    command: str = ""
    args: list[Scalar] = []
    env: dict[str, Scalar] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, Scalar] = {}
    oauth: OAuthOptions | bool | None = None
    auth: Any = None  # other programs have it, so it is no misspelling of `oauth`
    timeout_seconds: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 120
    workspace: bool | None = None
    network: bool | None = None
    state: list[Annotated[str, msgspec.Meta(pattern=r"^(~|\$\{[^{}]+\})?/")]] = []
    sandbox: bool = True
    always_load: bool = False
    disabled: bool = False
    enabled: bool = True


class McpServer(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """It has a `command` or a `url`."""

    name: str
    command: str = ""
    args: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    cwd: str = ""
    url: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    timeout_seconds: float = 120
    workspace: bool | None = None
    network: bool | None = None
    state: tuple[str, ...] = ()
    sandbox: bool = True
    always_load: bool = False
    oauth: OAuthOptions | None = None
    is_callers: bool = False
    """It came with a request, from an editor that has filled in its own variables."""

    @property
    def prefix(self) -> str:
        return server_prefix(self.name)

    def request(self, granted: Container[str] = ()) -> str:
        """All that it says. A digest stands in for secrets, so a change to one is a new request."""
        whole = self._as_json()
        shown = self._without_secrets(set())._as_json()
        if shown != whole:
            shown += f" (digest {hashlib.sha256(whole.encode()).hexdigest()[:32]})"
        if not self.command:
            return f"connect to the MCP server {shown}"
        unconfined = f"run, outside the sandbox, the MCP server {shown}"
        # Consent to that covers running it inside.
        if not self.sandbox or unconfined in granted:
            return unconfined
        return f"run the MCP server {shown}"

    def expanded(self, variables: Mapping[str, str]) -> tuple["McpServer", set[str]]:
        """Itself with `${VAR}` and `~` filled in, and the secrets in it. Raises ValueError."""
        secrets: set[str] = set()

        def value_of(found: re.Match[str]) -> str:
            name, default = found.groups()
            if name not in variables and default is None:
                raise ValueError(f"${name} is not set for this run")
            value = variables.get(name) or default or ""
            if is_secret(name, value):
                secrets.add(value)
            return value

        def fill(text: str) -> str:
            return text if self.is_callers else _VARIABLE.sub(value_of, text)

        def fill_word(text: str) -> str:
            return text if self.is_callers else fill(_HOME.sub(r"\1${HOME:-~}", text))

        server = replace(
            self,
            command=fill(self.command),
            args=tuple(map(fill_word, self.args)),
            env=tuple((name, fill_word(value)) for name, value in self.env),
            cwd=fill(self.cwd),
            state=tuple(map(fill, self.state)),
            url=fill(self.url),
            oauth=self.oauth and replace(self.oauth, client_id=fill(self.oauth.client_id)),
            headers=tuple((name, fill(value).strip()) for name, value in self.headers),
        )
        secrets.update(v for n, v in server.env + server.headers if _names_secret(n, v))
        server._without_secrets(secrets)
        _hide("", server.command, secrets)  # a whole command line may be written there
        return server, secrets - {""}

    def _without_secrets(self, hidden: set[str]) -> "McpServer":
        flags = [arg if arg.startswith("--") else "" for arg in ("", *self.args)]
        return replace(
            self,
            args=tuple(_hide(*pair, hidden) for pair in zip(flags, self.args, strict=False)),
            env=tuple((name, _hide(name, value, hidden)) for name, value in self.env),
            url=_hide("", self.url, hidden),
            headers=tuple((name, _hide(name, value, hidden)) for name, value in self.headers),
        )

    def _as_json(self) -> str:
        fields = msgspec.to_builtins(self)
        fields |= {key: dict(fields[key]) for key in ("env", "headers") if key in fields}
        return json.dumps(fields)


def read_server(name: str, written: Any) -> McpServer | None:
    """None if it is disabled. Raises ValueError, whose message holds no value."""
    if not isinstance(written, dict):
        raise ValueError("must be an object")
    keys = {fold(key): key for key in _Entry.__struct_encode_fields__}
    fields = {}
    for key, value in written.items():
        if fold(key) in keys and value is not None:
            fields[keys[fold(key)]] = value
        elif fold(key) not in keys and (meant := misspelling_of(fold(key), keys)):
            raise ValueError(f"has no field {quote(key)} (did you mean `{keys[meant]}`?)")
    if isinstance(oauth := fields.get("oauth"), dict):
        fields["oauth"] = {key: value for key, value in oauth.items() if value is not None}
    try:
        entry = msgspec.convert(fields, _Entry, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"cannot be read: {error}") from None
    if entry.disabled or not entry.enabled:
        return None
    if len(name) > MAX_NAME_CHARS or server_prefix(name) == server_prefix(""):
        raise ValueError(f"needs a name of at most {MAX_NAME_CHARS} characters, with a letter")
    if bool(entry.command) == bool(entry.url):
        raise ValueError("needs a `command` or a `url`, and not both")
    if entry.type and _KINDS.get(fold(entry.type)) != ("url" if entry.url else "command"):
        raise ValueError("must have the type `stdio` with a command, or `http` with a url")
    return McpServer(
        name,
        entry.command,
        tuple(map(_text, entry.args)),
        tuple(sorted((key, _text(value)) for key, value in entry.env.items())),
        entry.cwd,
        entry.url,
        tuple(sorted((key, _text(value)) for key, value in entry.headers.items())),
        entry.timeout_seconds,
        entry.workspace,
        entry.network,
        tuple(entry.state),
        entry.sandbox,
        entry.always_load,
        entry.oauth if isinstance(entry.oauth, OAuthOptions) else None,
    )


def _text(value: Scalar) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _names_secret(name: str, value: str) -> bool:
    return is_secret(name.replace("-", "_"), value)


def _hide(name: str, value: str, hidden: set[str]) -> str:
    """Adds what it hides to `hidden`."""

    def after(start: str, found: re.Match[str]) -> str:
        hidden.add(found[0][len(start) :])
        return start + _HIDDEN

    def named(found: re.Match[str]) -> str:
        start = f"{found[1]}{found[2]}{found[3] or ''}"
        return after(start, found) if _names_secret(found[1], found[0][len(start) :]) else found[0]

    if (whole := _WHOLE_SECRET.fullmatch(value)) and _names_secret(name, value):
        return after(whole[1] or "", whole)
    return _NAMED.sub(named, _PASSWORD.sub(lambda found: after(found[1], found), value))
