"""The variables with which a run starts its agents, before and after a restart."""

from collections.abc import Mapping, Sequence

from subagentd.planning.credentials import CredentialSources
from subagentd.planning.recovered_models import KeyOffers
from subagentd.workflows.stored_run import StoredCaller


class Caller:
    def __init__(
        self, sources: CredentialSources, stored: StoredCaller, env: Mapping[str, str] | None
    ) -> None:
        """`env` is None if it went with the last daemon."""
        self._sources = sources
        self._stored = stored
        self._env = env
        self._offers = KeyOffers()

    def offer(self, env: Mapping[str, str]) -> None:
        if self._env is None and self._stored.secrets:
            self._offers.add(env)

    async def variables(self, passed: Sequence[str]) -> dict[str, str]:
        """A client that waits for the run gets a moment to hand its secrets over again."""
        stored, wanted, offers = self._stored.variables, self._stored.secrets, self._offers
        if self._env is not None or stored is None:
            return dict(self._sources.of_caller(self._env))
        while wanted:
            known = offers.envs
            for env in sorted(known, key=lambda env: len(stored.items() - env.items())):
                restored = self._sources.restored(stored, env, passed)
                if all(name in restored for name in wanted):
                    return dict(restored)
            if not offers.deadline.seconds_left:
                break
            await offers.wait_for_more(known, offers.deadline)
        return dict(self._sources.restored(stored, passed=passed))
