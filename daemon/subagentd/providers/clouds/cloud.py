"""What the three clouds have in common."""

import re
from collections.abc import Callable

from msgspec import Struct

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.providers.service import Env, Service, first_set, is_on

MESSAGES = "anthropic-messages"
CLAUDE_HEADERS: dict[str, str | None] = {"ANTHROPIC_CUSTOM_HEADERS": None}
# No cloud lists its models on these routes.
_CLAUDES = {"sonnet": "claude-sonnet-5-5", "opus": "claude-opus-5-5", "haiku": "claude-haiku-5-5"}
ALIASES = ("default", *_CLAUDES)
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*")


class Cloud(Struct, frozen=True):
    switch: str
    """The variable with which Claude Code is told to use it."""
    service: Callable[[str, str | None, Env], Service]
    """For a model's id, and the API that models.json gives it. Raises RpcError."""
    key_variables: tuple[str, ...]
    login_variables: tuple[str, ...]
    """The secret ones among those by which its library chooses an account."""
    claude_id: Callable[[str, Env], str] = lambda model_id, _: model_id
    """Its own id for one of Anthropic's."""

    def aliases(self, env: Env) -> dict[str, str]:
        """An id for each of ALIASES."""
        # Without the switch, Claude Code's variables name models of some other provider.
        pins = env if is_on(env, self.switch) else {}
        ids = {
            family: _pinned(pins, f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL")
            or self.claude_id(usual, env)
            for family, usual in _CLAUDES.items()
        }
        default = _pinned(pins, "ANTHROPIC_MODEL")
        if default in ("", "default", "opusplan"):
            default = "sonnet"
        return {"default": ids.get(default, default), **ids}


def _pinned(env: Env, name: str) -> str:
    return env.get(name, "").strip().removesuffix("[1m]")


def needed(env: Env, provider: str, *names: str, shape: re.Pattern[str] = _NAME) -> str:
    """A part of an address. Its shape is checked, or it could lead a key to another host."""
    if not (name := first_set(env, names)):
        raise unset(provider, *names)
    if not shape.fullmatch(value := env[name].strip()):
        message = f"${name} must be a plain name, since it becomes part of {provider}'s address."
        raise RpcError(ErrorKind.badConfig, message)
    return value


def unset(provider: str, *names: str) -> RpcError:
    return RpcError(ErrorKind.badConfig, f"{provider} needs {' or '.join(names)} set.")


def given_url(env: Env, name: str, path: str = "") -> tuple[str, str] | None:
    """The variable's address, completed so that it ends in `path`, and its source."""
    if not (url := env.get(name, "").strip().rstrip("/")):
        return None
    ends = [path[:at] for at in range(len(path), 0, -1) if path[at : at + 1] in ("", "/")]
    root = next((url.removesuffix(end) for end in ends if url.endswith(end)), url)
    return root + path, f"${name}"
