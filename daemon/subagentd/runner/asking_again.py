"""What a model is told when its call was rejected or cut off, and how often."""

from collections import Counter

from subagent_protocol.errors import quote
from subagent_protocol.messages import AssistantMessage
from subagentd.providers.base import ProviderError

MOST_IN_A_ROW = 3

REJECTED = (
    "The server rejected your last reply, so none of its calls ran. Make the call again, with the "
    "name of one of your tools and JSON arguments that fit its schema. The error: {error}"
)
CUT_CALL = (
    "Your reply reached {limit} in the middle of a {tool} call, which did not run. Do that work in "
    "several smaller calls, one a reply: for a long file, write a first part and then add to it."
)
CUT_EARLY = (
    "Your reply reached {limit} before it was complete. Think more briefly, and split a long call "
    "into several smaller ones. If it was your final answer, give it again in full, but shorter."
)
WAS_REJECTED = "The server rejected a tool call, and the model was asked to make it again."
WAS_CUT = "A reply was cut off, and the model was asked to go on in smaller pieces."


class RejectedCalls:
    """Counts them by model, for one reply."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()

    def advice(self, model: str, error: ProviderError) -> str | None:
        """None if the model is not to be asked again."""
        if error.kind != "bad_call" or self.counts[model] == MOST_IN_A_ROW:
            return None
        self.counts[model] += 1
        return REJECTED.format(error=error)


def limit_of(reply: AssistantMessage) -> str:
    is_full = reply.stop_details and reply.stop_details.window_full
    return "the end of its context window" if is_full else "its output limit"


def advice_on_cut(reply: AssistantMessage) -> str | None:
    """None also for a final answer that the output limit cut, which is kept as it is."""
    if reply.stop_reason != "length" or not (details := reply.stop_details):
        return None
    if details.cut_call is not None:
        return CUT_CALL.format(limit=limit_of(reply), tool=quote(details.cut_call))
    # Some servers send nothing of a call until it is whole.
    if not reply.calls and (details.window_full or not reply.text.strip()):
        return CUT_EARLY.format(limit=limit_of(reply))
    return None
