"""Files that go with a prompt."""

import asyncio
from base64 import b64encode

import pytest

from subagent_protocol.attachments import Attachment, fault_of
from tests.support.model import contents
from tests.support.repo import write_files

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + (1).to_bytes(4) * 2
SHOT = [{"name": "shot.png", "data": b64encode(PNG).decode()}]
APIS = ("openai-completions", "openai-responses", "anthropic-messages")


@pytest.fixture
async def rpc(idle_daemon, model):
    models = [{"id": "mock", "input": ["text", "image"]}, {"id": "blind", "input": ["text"]}]
    providers = {api: model.config(api=api, models=models)["providers"]["mock"] for api in APIS}
    idle_daemon.write_config("models.json", {"providers": providers})
    idle_daemon.write_config("subagents.json", {"defaultModel": f"{APIS[0]}/mock"})
    await idle_daemon.start()
    return await idle_daemon.connect()


@pytest.mark.parametrize(
    ("start", "size", "count", "cause"),
    [
        (b"%PDF\0", 0, 1, "neither UTF-8 text nor"),
        (b"", 0, 1, "is empty"),
        (b"", 1_000_001, 1, "text of over"),
        (PNG, 3_750_000, 1, "image of over"),
        (PNG[:16] + bytes(8), 0, 1, "damaged"),
        (PNG, 3_500_000, 3, "in all"),
        (b"a", 0, 21, "At most 20"),
    ],
)
def test_what_cannot_be_attached_is_refused_with_the_cause(start, size, count, cause):
    assert cause in fault_of([Attachment("f", start + b"x" * size)] * count)


async def test_the_client_reads_files_from_anywhere_and_an_image_from_stdin(cli, rpc, root, model):
    write_files(root, {"home/shot.png": PNG, "home/log": "é\r\n```\r\n".encode("utf-16")})
    files = ("--attach", root / "home/shot.png", "--attach", root / "home/log")
    attached, piped, binary = await asyncio.gather(
        cli("spawn", "-n", "files", *files, "Why?"),
        cli("spawn", "-n", "piped", stdin=PNG),
        cli("spawn", stdin=b"\x1f\x8b\x08\0\0"),
    )
    assert (attached.status, piped.status, binary.status, "binary" in binary.err) == (0, 0, 2, True)
    first, second = (await rpc.transcript("files"))[0], (await rpc.transcript("piped"))[0]
    text = 'Why?\n\nAttached image 1: "shot.png"\n\nAttached file "log":\n````\né\n```\n````'
    assert first["content"] == text
    assert (
        first["images"] == second["images"] == [{"mediaType": "image/png", "data": SHOT[0]["data"]}]
    )


async def test_an_image_reaches_every_api_and_outlasts_a_restart_a_compaction_and_a_fork(
    rpc, idle_daemon, model, repo
):
    await rpc.call("queue.pause")
    agents = [await rpc.spawn("Look.", attach=SHOT, model=f"{api}/mock") for api in APIS]
    rpc = await idle_daemon.restart()
    await rpc.call("queue.resume")
    assert [(await rpc.wait(agent))["status"] for agent in agents] == ["completed"] * 3
    assert [body.count(b64encode(PNG)) for body in model.bodies] == [1, 1, 1]

    await rpc.call("agents.compact", id=agents[0])
    await rpc.call("agents.resume", id=agents[0], prompt="And this.", attach=SHOT)
    assert (await rpc.wait(agents[0]))["compactionCount"] == 1
    assert model.bodies[-1].count(b64encode(PNG)) == 2
    await rpc.wait((await rpc.call("agents.fork", id=agents[1], prompt="Again."))["id"])
    assert model.bodies[-1].count(b64encode(PNG)) == 1

    blind = {"prompt": "Look.", "model": f"{APIS[0]}/blind"}
    refusal = await rpc.refused("agents.spawn", cwd=str(repo), attach=SHOT, **blind)
    assert "not known to take images" in refusal.message
    await rpc.call("agents.resume", id=agents[2], **blind)
    await rpc.wait(agents[2])
    assert "Image left out" in contents(model.requests[-1])[0]
