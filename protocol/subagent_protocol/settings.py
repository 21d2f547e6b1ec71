"""The settings, as `subagents.json` and the socket spell them."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType

from subagent_protocol.environment import is_secret
from subagent_protocol.wire import Count, Dollars, NonBlank, Seconds, Value

_Path = Annotated[str, Meta(pattern=r"^~?/[^\x00]*$")]
_Word = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
_Megabytes = Annotated[int, Meta(ge=0, le=10**9)]
HOST_PATTERN = r"^(\*|(\*\.)?[\w-]+(\.[\w-]+)*\.?|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?$"
_Name = Annotated[str, Meta(pattern=r"^[^\s\x00-][^\s\x00]*$")]
_Variable = Annotated[str, Meta(pattern=r"^[^=\x00]+$")]
LOCAL_ENGINE = "local"
"""The name that stands for this machine."""


class RunnerSettings(Value, frozen=True, forbid_unknown_fields=True):
    """An ACP agent. `secrets` names variables of the caller's; `state`, paths that it may write.

    With `waiveRules` it runs although the settings have rules or hooks that cannot bind it.
    Without `command` it adjusts the built-in runner of its name. `authMethod` is for ACP's
    `authenticate`. With `flatRate` its work costs nothing, as on a plan. With `trustProjects`
    a built-in runner loads a project's own settings for it, which can start programs.
    """

    command: Annotated[str, Meta(pattern=r"^(~?/[^\x00]+|[^/\x00]*)$")] = ""
    args: list[_Word] = []
    env: dict[_Variable, _Word] = {}
    secrets: list[_Variable] = []
    state: list[_Path] = []
    network: bool | UnsetType = UNSET
    start_seconds: Annotated[float, Meta(gt=0, le=3600)] = 180.0
    waive_rules: bool | UnsetType = UNSET
    auth_method: NonBlank | UnsetType = UNSET
    flat_rate: bool | UnsetType = UNSET
    trust_projects: bool | UnsetType = UNSET

    def __post_init__(self) -> None:
        # Settings are stored, and sent to every client.
        if names := [name for name, value in self.env.items() if is_secret(name, value)]:
            raise ValueError(f"{names[0]} looks secret, so export it and name it in `secrets`")
        if any(is_secret("", word.rpartition("=")[2]) for word in (*self.args, *self.secrets)):
            raise ValueError("a key is written out, so export it and name it in `secrets`")


class EngineResources(Value, frozen=True, forbid_unknown_fields=True):
    """What one agent's pod or container gets, in Kubernetes' units, such as `500m` and `2Gi`."""

    cpu: Annotated[str, Meta(pattern=r"^\d+(\.\d+)?m?$")] | float | UnsetType = UNSET
    memory: Annotated[str, Meta(pattern=r"^\d+(\.\d+)?([KMGT]i|[kMGT])$")] | UnsetType = UNSET


class EngineSettings(Value, frozen=True, forbid_unknown_fields=True):
    """A place for agents' commands: pods through kubectl, or containers through podman or docker.

    `context`, `namespace` and `podTemplate` are for Kubernetes. `program` replaces kubectl, podman
    or docker. A container with no `image` takes that of the project's devcontainer.json.
    """

    kind: Literal["kubernetes", "container"]
    image: _Name | UnsetType = UNSET
    network: bool = False
    max_agents: Annotated[int, Meta(ge=1, le=10_000)] | UnsetType = UNSET
    resources: EngineResources = EngineResources()
    program: Annotated[str, Meta(pattern=r"^(~?/[^\x00]+|[^/\x00]+)$")] | UnsetType = UNSET
    context: _Name | UnsetType = UNSET
    namespace: _Name | UnsetType = UNSET
    pod_template: dict[str, Any] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.kind != "kubernetes" and (self.context or self.namespace or self.pod_template):
            raise ValueError("`context`, `namespace` and `podTemplate` are only for Kubernetes")
        # Settings are stored, and whoever may list pods can read their variables.
        if name := next(_secret_variables(self.pod_template), None):
            raise ValueError(f"{name} looks secret, so export it and name it in `passEnv`")


def _secret_variables(part: object) -> Iterator[str]:
    if isinstance(part, dict):
        name, value = part.get("name"), part.get("value")
        if isinstance(name, str) and isinstance(value, str) and is_secret(name, value):
            yield name
        part = list(part.values())
    if isinstance(part, list):
        for each in part:
            yield from _secret_variables(each)


class Settings(Value, frozen=True):
    """docs/configuration.md explains each setting, or names the page that does."""

    max_concurrent: Annotated[int, Meta(ge=1, le=10_000)] = 4
    default_max_turns: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    grace_turns: Annotated[int, Meta(ge=1, le=1_000)] = 5
    default_model: NonBlank | None = None
    model_aliases: dict[str, NonBlank] = {}
    fallback_subagent: NonBlank | None = None
    fallback_models: list[NonBlank] = []
    allowed_models: list[NonBlank] = []
    max_cost_usd: Dollars = 10.0
    max_tokens: Count = 5_000_000
    max_seconds: Seconds = 0
    compact_at: Count = 160_000
    max_wait_hours: Annotated[float, Meta(ge=0, le=1e4)] = 12.0
    max_daily_cost_usd: Dollars = 100.0
    recover_within_minutes: Annotated[float, Meta(ge=0, le=1e7)] = 60.0
    retention_days: Annotated[float, Meta(ge=0, le=36_500)] = 30.0
    notify: Annotated[str, Meta(pattern=r"^[^\x00]+$")] = "on"
    sandbox: Literal["on", "off"] = "on"
    network: bool = False
    allowed_hosts: list[Annotated[str, Meta(pattern=HOST_PATTERN)]] = []
    local_ports: list[Annotated[int, Meta(ge=1, le=65_535)]] = []
    readable_paths: list[_Path] = []
    writable_paths: list[_Path] = []
    max_memory_mb: _Megabytes | None = None
    max_processes: Annotated[int, Meta(ge=0, le=4_000_000)] = 8192
    max_scratch_mb: _Megabytes = 32_768
    approval_timeout_seconds: Annotated[int, Meta(ge=1, le=30 * 86_400)] = 86_400
    question_timeout_seconds: Annotated[int, Meta(ge=1, le=30 * 86_400)] = 86_400
    max_depth: Annotated[int, Meta(ge=1, le=10)] = 2
    max_tree_size: Annotated[int, Meta(ge=2, le=10_000)] = 25
    pass_env: list[_Variable] = []
    check: NonBlank | None = None
    check_attempts: Annotated[int, Meta(ge=1, le=100)] = 3
    merge: bool = False
    fix: bool = False
    worktree_setup: NonBlank | None = None
    runners: dict[NonBlank, RunnerSettings] = {}
    engine: NonBlank | None = None
    engines: dict[NonBlank, EngineSettings] = {}
    permissions: dict[str, Any] = {}
    hooks: dict[str, Any] = {}


class Diagnostic(Value, frozen=True):
    """A fault in a file that a person wrote. A warning need not be mended."""

    path: str
    message: str
    line: int | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return f"{self.path}{f':{self.line}' if self.line else ''}: {self.message}"
