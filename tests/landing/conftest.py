import pytest


@pytest.fixture
async def rpc(rpc):
    await rpc.allow_commands()
    await rpc.call("events.subscribe")
    return rpc
