"""A key that a command prints. It is kept in memory only."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.config.keys import header_safe
from subagentd.policy.programs import without_projects
from subagentd.util.child_process import ChildFailed, output_of

KEEP_SECONDS = 300
_FAILURE_SECONDS = 1  # so that a burst of spawns shares one failure
_MAX_BYTES = 16 << 10
# The rest of a caller's environment may choose the account, so it gets a key of its own.
_SHELL_STATE = frozenset({"PWD", "OLDPWD", "SHLVL", "_"})
_Caller = frozenset[tuple[str, str]]


class CommandKey:
    """What the command last printed, for all the runs that began with one key."""

    def __init__(self, value: str, newer: Callable[[float], Awaitable["CommandKey"]]) -> None:
        self.value, self.made_at, self._newer = value, time.monotonic(), newer

    async def renew(self, refused_made_at: float) -> None:
        """A late refusal of an old key gets its successor, and runs nothing. Raises RpcError."""
        if self.made_at == refused_made_at:
            newer = await self._newer(refused_made_at)
            self.value, self.made_at = newer.value, newer.made_at


class KeyCommand:
    def __init__(self, command: str, where: str, seconds: float = 30) -> None:
        self._argv: tuple[str, ...] = ("/bin/sh", "-c", command)
        self._seconds = seconds
        self.source = f"the command in {where}"
        self._subject = f"The command in {where}"
        self._lock = asyncio.Lock()
        self._outcomes: dict[_Caller, tuple[float, CommandKey | RpcError]] = {}

    async def key(self, env: Mapping[str, str]) -> CommandKey:
        caller = frozenset(item for item in env.items() if item[0] not in _SHELL_STATE)
        return await self._made_after(caller, -math.inf)

    async def _made_after(self, caller: _Caller, moment: float) -> CommandKey:
        async with self._lock:
            now = time.monotonic()
            self._outcomes = {who: kept for who, kept in self._outcomes.items() if kept[0] > now}
            _, outcome = self._outcomes.get(caller, (0, None))
            if outcome is None or (isinstance(outcome, CommandKey) and outcome.made_at <= moment):
                try:
                    value = await self._run(dict(caller))
                    outcome = CommandKey(value, partial(self._made_after, caller))
                    self._outcomes[caller] = time.monotonic() + KEEP_SECONDS, outcome
                except RpcError as error:
                    outcome = error
                    self._outcomes[caller] = time.monotonic() + _FAILURE_SECONDS, outcome
        if isinstance(outcome, RpcError):
            raise outcome
        return outcome

    async def _run(self, env: Mapping[str, str]) -> str:
        env = await asyncio.to_thread(self._environment, env)
        try:
            output = await output_of(self._argv, env, seconds=self._seconds, limit=_MAX_BYTES)
        except ChildFailed as error:
            raise RpcError(ErrorKind.badConfig, self._explain(error, env)) from None
        key = output.decode("utf-8-sig", "replace").strip()
        if not key or "\n" in key:
            how = ChildFailed("printed more than one line" if key else "printed nothing")
            raise RpcError(ErrorKind.badConfig, self._explain(how, env))
        return header_safe(key, f"The output of {self.source}")

    def _environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Blocks."""
        return without_projects(env)

    def _explain(self, failure: ChildFailed, env: Mapping[str, str]) -> str:
        return f"{self._subject} {failure}. Run it by hand to see why."
