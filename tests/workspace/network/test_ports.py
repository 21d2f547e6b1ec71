"""Ports between the host's loopback and a real sandbox's."""

import asyncio
import socket

import pytest

from subagentd.workspace.local.network import listening, relay
from subagentd.workspace.local.network.openings import NetworkOptions
from tests.support.model import call, steps
from tests.support.processes import own_descriptors
from tests.workspace.fixtures import connect, fails, free_port, python, sh


def greeter(port, address="127.0.0.1"):
    """Greets one client, and stops listening."""
    family = "AF_INET6" if ":" in address else "AF_INET"
    server = f"socket.create_server(({address!r}, {port}), family=socket.{family})"
    return python(f"import socket; s = {server}; s.accept()[0].sendall(b'hello')")


async def greeting(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        return await reader.read()
    finally:
        writer.close()


async def test_only_the_local_ports_are_let_in(sandboxed, server):
    reach = connect("AF_INET", ("127.0.0.1", server.port))
    assert "ConnectionRefused" in await fails(await sandboxed.open(local_ports=(80,)), reach)
    workspace = await sandboxed.open(local_ports=(server.port,))
    ask = f"exec 3<>/dev/tcp/localhost/{server.port}; printf 'GET /\\r\\n\\r\\n' >&3; cat <&3"
    assert (await sh(workspace, ask)).endswith("page")


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "127.0.0.2"])
async def test_a_port_is_forwarded_for_as_long_as_it_is_listened_on(sandboxed, address):
    told, port = asyncio.Queue(), free_port()
    options = NetworkOptions(on_ports=told.put_nowait, keeps_port_numbers=True)
    workspace = await sandboxed.open(options=options)
    await sh(workspace, f"{greeter(port, address)} &")
    [forwarded] = await told.get()
    assert forwarded.sandbox == forwarded.host == port
    assert await greeting(port) == b"hello"
    assert await told.get() == ()
    with pytest.raises(ConnectionRefusedError):
        await greeting(port)


async def test_a_taken_port_gets_another_number(sandboxed, server):
    told = asyncio.Queue()
    options = NetworkOptions(on_ports=told.put_nowait, keeps_port_numbers=True)
    await sh(await sandboxed.open(options=options), f"{greeter(server.port)} &")
    [forwarded] = await told.get()
    assert forwarded.sandbox == server.port != forwarded.host
    assert await greeting(forwarded.host) == b"hello"


async def test_an_agents_port_is_on_the_record_and_leaves_its_number_free(rpc, sandboxed):
    await rpc.call("events.subscribe")
    port = free_port()
    agent = await rpc.spawn(steps(call("bash", command=greeter(port))))
    count = 1
    while not (ports := (await rpc.event("updated", agent, count))["data"].get("ports")):
        count += 1
    assert (await rpc.get(agent))["ports"] == ports
    assert ports[0]["sandbox"] == port
    socket.create_server(("127.0.0.1", port)).close()
    assert await greeting(ports[0]["host"]) == b"hello"
    assert "ports" not in await rpc.wait(agent)


async def test_short_commands_are_not_watched_and_leave_no_socket(sandboxed, monkeypatch):
    looks = []
    monkeypatch.setattr(listening, "_listening", lambda pid: looks.append(pid) or {})
    before = own_descriptors()
    workspace = await sandboxed.open(options=NetworkOptions(on_ports=print), local_ports=(80,))
    await sh(workspace, "true")
    looks.clear()
    await asyncio.sleep(0.4)
    assert not looks
    await workspace.close()
    assert own_descriptors() == before


async def test_connections_past_the_limit_wait_their_turn(monkeypatch):
    monkeypatch.setattr(relay, "MAX_CONNECTIONS", 2)

    async def serve(client):
        await client.send(b"x")
        await client.reader.read()

    listener = relay.Listener(await relay.listen(relay.host_socket, ["127.0.0.1"], 0), serve)
    clients = [await asyncio.open_connection("127.0.0.1", listener.port) for _ in range(3)]
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(clients[2][0].read(1), 0.1)
    clients[0][1].close()
    assert await clients[2][0].read(1) == b"x"
    await listener.close()
    for _, writer in clients:
        writer.close()
