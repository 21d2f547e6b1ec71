"""A run's model, and those to fall back on. Their keys live here, in memory, until the run ends."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Sequence

from subagent_protocol.environment import with_companions
from subagent_protocol.errors import RpcError
from subagent_protocol.models import ModelList
from subagent_protocol.params import Spawn
from subagent_protocol.settings import Settings
from subagentd.planning.options import Choices
from subagentd.providers.base import Model
from subagentd.providers.catalog import ModelCatalog
from subagentd.run.context import Credentials
from subagentd.run.spec import AgentSpec
from subagentd.util.connection_variables import CONNECTION_VARIABLES

_UNUSABLE = (
    "subagentd cannot use the parent's model {name}. {cause}\n"
    "A subscription login cannot be handed on. The user can save an API key with"
    " `subagent auth set PROVIDER`, choose another model for subagents with"
    " `subagent config set defaultModel MODEL`, or stay on a subscription with an agent type"
    " that has `runner: claude` or `runner: codex`."
)


class ModelFinder:
    """Resolves names for one caller, under one project's settings."""

    def __init__(self, catalog: ModelCatalog, settings: Settings, credentials: Credentials) -> None:
        self.credentials = credentials
        self._catalog = catalog
        self._settings = settings

    async def find(self, name: str | None) -> Model:
        allowed = self._settings.allowed_models
        return await self._catalog.resolve(self._unalias(name), self.credentials, allowed)

    async def for_session(self, name: str | None, notes: list[str]) -> Model:
        """The parent's model if there is one that can be used, or else `defaultModel`."""
        default = self._settings.default_model
        try:
            return await self.find(name or default)
        except RpcError as error:
            if not name:
                raise
            if not default:
                message = _UNUSABLE.format(name=name, cause=error.message)
                raise RpcError(error.kind, message, **error.details) from error
        model = await self.find(default)
        notes.append(f"The parent's model {name} is not available; using {model.name}.")
        return model

    async def listing(self) -> ModelList:
        default = self._unalias(self._settings.default_model)
        return await self._catalog.listing(self.credentials, self._settings.allowed_models, default)

    def chain(self, first: Model, spec: AgentSpec) -> "ModelChain":
        names = spec.fallback_models
        names = self._settings.fallback_models if names is None else names
        if names or spec.subagents:
            return ModelChain(first, names, self, self.credentials)
        # Most runs need no finder, which holds a whole environment.
        # A proxy's address is secret if it has a password, and the sandbox's proxy needs it.
        needed = self.credentials.keys() if spec.mcp_tools else CONNECTION_VARIABLES
        secret = needed - spec.env.keys()
        return ModelChain(
            first, (), None, _only((*secret, *(spec.pass_env or ())), self.credentials)
        )

    def _unalias(self, name: str | None) -> str | None:
        aliases = self._settings.model_aliases.items()
        return name and next((to for alias, to in aliases if alias.lower() == name.lower()), name)


class ModelChain:
    def __init__(
        self,
        first: Model,
        fallbacks: Sequence[str],
        finder: ModelFinder | None,
        credentials: Credentials,
    ) -> None:
        self.current = first
        self.credentials = credentials
        self._tried = {first.name}
        self._fallbacks = list(fallbacks)
        self._finder = finder

    async def resolve(self) -> "ModelChain":
        return self

    async def fall_back(self) -> bool:
        while self._finder and self._fallbacks:
            with contextlib.suppress(RpcError):
                model = await self._finder.find(self._fallbacks.pop(0))
                if model.name not in self._tried:
                    self._tried.add(model.name)
                    self.current = model
                    return True
        return False

    def switch_to(self, model: Model) -> None:
        self.current = model


class NoModel:
    """For an outside agent, which needs only its own secrets, `passEnv` and the proxy."""

    def __init__(self, spec: AgentSpec, credentials: Credentials) -> None:
        assert spec.runner
        self.credentials = _only(
            (*spec.runner.settings.secrets, *(spec.pass_env or ()), *CONNECTION_VARIABLES),
            credentials,
        )

    @property
    def current(self) -> Model:
        raise RuntimeError("An outside agent has its own model.")

    async def resolve(self) -> "NoModel":
        return self

    async def fall_back(self) -> bool:
        return False

    def switch_to(self, model: Model) -> None:
        raise RuntimeError("An outside agent has its own model.")


def _only(names: Iterable[str], credentials: Credentials) -> Credentials:
    return Credentials(with_companions(names, credentials))


async def first_model(
    finder: ModelFinder,
    request: Spawn,
    choices: Choices,
    usual: Callable[[], Awaitable[Model]],
    notes: list[str],
) -> Model:
    if not choices.model:
        return await usual()
    try:
        return await finder.find(choices.model)
    except RpcError:
        # Agent files travel between people who have different models.
        if choices.model == request.model:
            raise
    model = await usual()
    notes.append(f"The type's model {choices.model} is not available; using {model.name}.")
    return model
