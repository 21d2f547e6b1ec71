import pytest

from subagent_protocol.messages import ToolResult, UserMessage
from subagentd.providers.base import ProviderError


def user(text):
    return UserMessage(text, "prompt", 0)


def result(call_id, text="ok"):
    return ToolResult(call_id, "read", text, False, 0)


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def fragment(arguments="", name=None, index=0, **fields):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "function": function, **fields}])


DONE = "data: [DONE]\n\n"


def stream(*events, finish="stop", **step):
    return {"raw": [*events, {"choices": [{"finish_reason": finish}]}, DONE], **step}


class Chat:
    """A conversation, and the sink for its answers."""

    def __init__(self, conversation):
        self.conversation, self.add = conversation, conversation.add
        self.deltas, self.retries, self.waste = [], [], []

    def delta(self, kind, text):
        self.deltas.append((kind, text))

    def retrying(self, retry):
        self.retries.append(retry)

    def wasted(self, usage, *, is_estimate):
        self.waste.append(usage)

    async def turn(self):
        """Ask, and add the answer and a result for each of its calls."""
        message = await self.conversation.complete(self)
        self.add(message)
        for call in message.calls:
            self.add(result(call.id))
        return message

    async def error(self):
        with pytest.raises(ProviderError) as caught:
            await self.turn()
        return str(caught.value)
