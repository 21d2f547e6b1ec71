"""Pushing what has landed, and opening pull requests."""

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.merges import Merged
from subagentd.git.landing.proposals import Proposal
from subagentd.git.landing.target import Target
from subagentd.landing.orders import Candidate


async def push(candidate: Candidate, target: Target, commit: str) -> None:
    """Raises RpcError."""
    raise RpcError(ErrorKind.notPublished, "This daemon cannot push.")


async def open_pull_request(
    candidate: Candidate, target: Target, proposal: Proposal, checks: list[str]
) -> Merged:
    """`checks` have passed on the proposal. Raises RpcError."""
    raise RpcError(ErrorKind.notPublished, "This daemon cannot open a pull request.")
