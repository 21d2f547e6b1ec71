"""An agent whose key went with the last daemon."""

from tests.runner.test_provider_waits import limit, parked


async def lose_key(daemon, model):
    daemon.write_config("models.json", model.config(apiKey="$THE_KEY"))
    rpc = await daemon.restart()
    await rpc.call("events.subscribe")
    model.script.append(limit(4))
    await parked(rpc, await rpc.spawn("hi", env=daemon.env | {"THE_KEY": "first-key"}))
    rpc = await daemon.restart()
    await rpc.call("events.subscribe")
    count = 0
    while not (await rpc.call("inbox.list"))["items"]:
        await rpc.event("updated", count=(count := count + 1))
