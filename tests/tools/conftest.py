import pytest

from subagentd.tools.base import ToolError
from subagentd.workspace.base import TextWithReplaced
from tests.workspace.fixtures import *  # noqa: F403


def checked(text):
    assert len(text.encode()) <= 50 * 1024
    assert text.count("\n") <= 2004
    assert "\0" not in text
    return text


@pytest.fixture
def call(workspace):
    """Runs a tool, and checks the bounds that hold for every result."""

    async def call(tool, **arguments):
        output = await workspace.call_tool(tool, arguments)
        return checked(output.text if isinstance(output, TextWithReplaced) else output)

    return call


@pytest.fixture
def refusal(call):
    async def refusal(tool, **arguments):
        with pytest.raises(ToolError) as caught:
            await call(tool, **arguments)
        return checked(str(caught.value))

    return refusal
