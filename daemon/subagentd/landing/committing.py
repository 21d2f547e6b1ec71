"""Making proposals into commits that the person would have made."""

from subagent_protocol.records import AgentRecord
from subagentd.git.landing.proposals import Proposal
from subagentd.landing.orders import Candidate
from subagentd.landing.trials import Trials


def message_for(record: AgentRecord) -> str:
    return record.description


class Committer:
    """It serves one round."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials

    async def commit(self, candidate: Candidate, proposal: Proposal) -> Proposal:
        """Raises RpcError."""
        return proposal

    async def aclose(self) -> None:
        pass
