"""A session's config options: the agent's type, its model and how much it thinks."""

import asyncio
import contextlib
from typing import Any, get_args

from acp import RequestError, schema
from msgspec.structs import replace

from subagent_client.acp.choices import Choices, ChoicesFile
from subagent_client.acp.errors import invalid
from subagent_client.client import Client
from subagent_client.printable import one_line
from subagent_protocol import methods, params
from subagent_protocol.errors import RpcError, quote, suggest
from subagent_protocol.models import ListModels
from subagent_protocol.records import AgentRecord
from subagent_protocol.wire import ThinkingLevel

DEFAULT_TYPE = "general-purpose"
DEFAULT = "default"
MODEL_LIST_SECONDS = 3
_CATEGORIES = {"type": "mode", "model": "model", "thinking": "thought_level"}


class Options:
    def __init__(self, client: Client, session_id: str, cwd: str) -> None:
        self.chosen = Choices(DEFAULT_TYPE)
        self.is_known = False
        """Until a session has begun or been restored, `chosen` is only a guess."""
        self._client, self._cwd, self._file = client, cwd, ChoicesFile(session_id)
        self._types: dict[str, str] = {}
        self._models: list[str] = []
        self._agents_model: str | None = None

    async def begin(self) -> None:
        await self._refresh()
        if DEFAULT_TYPE not in self._types:
            self.chosen = Choices(next(iter(self._types), DEFAULT_TYPE))
        await self._file.write(self.chosen)
        self.is_known = True

    async def restore(self, record: AgentRecord | None) -> bool:
        """Whether anything says what type the session has. A guess might give it more rights."""
        await self._refresh()
        saved = await self._file.read()
        self.chosen = saved or self.chosen
        if record:
            self.chosen = replace(self.chosen, type=record.type)
        self._agents_model = record.model if record else None
        self.is_known |= bool(saved or record)
        return bool(saved or record)

    async def _refresh(self) -> None:
        await self._list_types()
        # A provider that is down must not hold the session up. A prompt reports what is wrong.
        with contextlib.suppress(RpcError, TimeoutError):
            await asyncio.wait_for(self._list_models(), MODEL_LIST_SECONDS)

    async def require_type(self) -> None:
        """The daemon would use the fallback type, which may write."""
        await self._list_types()
        if self.chosen.type not in self._types:
            raise invalid(f"The agent type {quote(self.chosen.type)} has gone. Choose another.")

    async def began(self, record: AgentRecord) -> None:
        """From now on the agent remembers its model, also one that another client gives it."""
        self._agents_model = record.model
        with contextlib.suppress(RequestError):  # the run has begun, so its prompt must not fail
            await self._save(replace(self.chosen, type=record.type, model=None))

    async def choose(self, option: str, value: Any) -> None:
        if option not in _CATEGORIES:
            raise invalid(f"There is no option {quote(option)}.{suggest(option, _CATEGORIES)}")
        if option == "model" and value not in self._offered(option):
            await self._list_models()  # its provider may have been slow, or lacked a key
        if value not in (offered := self._offered(option)):
            name = "agent type" if option == "type" else option
            raise invalid(f"There is no {name} {quote(str(value))}.{suggest(str(value), offered)}")
        is_unset = option != "type" and value in (DEFAULT, self._agents_model)
        await self._save(replace(self.chosen, **{option: None if is_unset else value}))

    def modes(self) -> schema.SessionModeState:
        modes = [
            schema.SessionMode(id=name, name=one_line(name), description=description)
            for name, description in self._offered("type").items()
        ]
        return schema.SessionModeState(current_mode_id=self.chosen.type, available_modes=modes)

    def listed(self) -> list[Any]:
        return [
            schema.SessionConfigOptionSelect(
                type="select",
                id=option,
                name=option.capitalize(),
                category=category,
                current_value=self._current(option),
                options=[
                    schema.SessionConfigSelectOption(
                        value=value, name=one_line(value), description=description or None
                    )
                    for value, description in self._offered(option).items()
                ],
            )
            for option, category in _CATEGORIES.items()
        ]

    def _current(self, option: str) -> str:
        otherwise = self._agents_model if option == "model" else None
        return getattr(self.chosen, option) or otherwise or DEFAULT

    def _offered(self, option: str) -> dict[str, str]:
        """Values with their descriptions. The current one may have gone from the daemon's lists."""
        if option == "type":
            offered = dict(self._types)
        else:
            values = self._models if option == "model" else get_args(ThinkingLevel)
            # An agent keeps what it has been given, so there is no way back to the default.
            offered = dict.fromkeys(values if self._agents_model else (DEFAULT, *values), "")
        offered.setdefault(self._current(option), "")
        return offered

    async def _list_types(self) -> None:
        listed = await self._client.call(methods.TYPES_LIST, params.InProject(self._cwd))
        self._types = {k.name: one_line(k.description) for k in listed.types if k.enabled}

    async def _list_models(self) -> None:
        request = ListModels(self._cwd, self._client.environment())
        listed = await self._client.call(methods.MODELS_LIST, request)
        self._models = [model.name for model in listed.models]

    async def _save(self, choices: Choices) -> None:
        if choices != self.chosen:
            await self._file.write(choices)
            self.chosen = choices
