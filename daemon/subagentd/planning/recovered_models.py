"""Finding the model of a run whose caller's keys went with the last daemon."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from subagent_protocol.errors import RpcError
from subagent_protocol.records import AgentRecord, Reason, Status
from subagent_protocol.settings import Settings
from subagentd.planning.credentials import CredentialSources, without_other_accounts
from subagentd.planning.models import NoModel
from subagentd.providers.provider import MissingKey
from subagentd.run.context import Credentials, KeyAwaited, Models
from subagentd.run.outcome import CannotGoOn, Outcome
from subagentd.run.spec import AgentSpec
from subagentd.util.wall_clock import Moment

KEY_GRACE_SECONDS = 5.0
MAX_OFFERS = 100


class KeyOffers:
    """The environments that clients have handed over again. Only recovered runs hold on to it."""

    def __init__(self) -> None:
        self.envs: list[Mapping[str, str]] = []
        self.deadline = Moment.after(KEY_GRACE_SECONDS)
        self.arrived = asyncio.Event()

    def add(self, env: Mapping[str, str]) -> None:
        if env not in self.envs:
            self.envs = [env, *self.envs][:MAX_OFFERS]
            self.arrived.set()
            self.arrived = asyncio.Event()

    async def wait_for_more(self, known: list[Mapping[str, str]], deadline: Moment) -> None:
        """Only for a few seconds, since a key may also be saved meanwhile."""
        if self.envs is known:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(deadline.next_look):
                    await self.arrived.wait()


class RecoveredModels:
    def __init__(
        self,
        sources: CredentialSources,
        settings: Callable[[], Settings],
        record: AgentRecord,
        spec: AgentSpec,
        offers: KeyOffers,
        waits_until: Moment | None = None,
    ) -> None:
        """`waits_until` is for a run that would wait that long for a provider."""
        self._sources = sources
        self._settings = settings
        self._record = record
        self._spec = spec
        self._offers = offers
        self._waits_until = waits_until or offers.deadline
        # A run that waits for its provider needs no key until its next try.
        next_try = Moment(record.retry.at / 1000 if record.retry else 0)
        self._callers_chance = max(offers.deadline, next_try, key=lambda each: each.seconds_left)
        self._found: Models | None = None

    async def resolve(self) -> Models:
        return await self._resolve_by(self._offers.deadline)

    async def _resolve_by(self, deadline: Moment) -> Models:
        while not self._found:
            known, is_over = self._offers.envs, not deadline.seconds_left
            may_wait = bool(self._waits_until.seconds_left)
            is_last_try = not self._callers_chance.seconds_left or (is_over and not may_wait)
            try:
                self._found = await self._with_any_offer(is_last_try)
            except MissingKey as error:
                if is_over:
                    cause = f"The daemon restarted, and the run's key went with it. {error}"
                    outcome = Outcome(Status.INTERRUPTED, Reason.NO_KEY, cause)
                    if may_wait:
                        arrival = partial(self._resolve_by, self._waits_until)
                        raise KeyAwaited(outcome, arrival) from None
                    raise CannotGoOn(outcome) from None
                await self._offers.wait_for_more(known, deadline)
            except RpcError as error:
                cause = f"The run could not go on after a restart. {error}"
                raise CannotGoOn(Outcome(Status.ERROR, Reason.PROVIDER, cause)) from None
        return self._found

    async def _with_any_offer(self, is_last_try: bool) -> Models:
        """The one that is most like the run's own environment is most likely its caller's."""
        stored, passed = self._spec.stored_variables, self._spec.pass_env or ()
        for env in sorted(self._offers.envs, key=lambda env: len(stored.items() - env.items())):
            credentials = self._sources.restored(stored, env, passed)
            if is_last_try or all(name in credentials for name in passed):
                with contextlib.suppress(MissingKey):
                    return await self._find(credentials)
        if passed and not is_last_try:
            raise MissingKey(self._record.model, "Its caller may yet hand over its variables.")
        # The daemon's key may be another account's, so the caller first gets its chance.
        is_callers = (self._record.key_variable or self._spec.account_variables) and not is_last_try
        return await self._find(
            Credentials(stored) if is_callers else self._sources.restored(stored, passed=passed)
        )

    async def _find(self, credentials: Credentials) -> Models:
        spec = self._spec
        if not spec.runner:
            for name, without_login in (spec.proxies or {}).items():
                if credentials[name] == without_login:
                    raise MissingKey(self._record.model, f"Resume it with the login in {name}.")
            self._require(self._sources.irreplaceable(self._record, spec), credentials)
            finder = self._sources.finder(
                self._settings(), without_other_accounts(credentials, spec)
            )
            return finder.chain(await finder.find(self._record.model), spec)
        self._require(spec.runner.settings.secrets, credentials)
        return NoModel(spec, credentials)

    def _require(self, names: Iterable[str], credentials: Credentials) -> None:
        if missing := [name for name in names if name not in credentials]:
            raise MissingKey(self._record.model, f"Resume it with {', '.join(missing)} set.")
