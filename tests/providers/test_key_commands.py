import asyncio
import os

import psutil
import pytest

from subagent_protocol.errors import RpcError
from subagentd.providers.catalog import ModelCatalog
from subagentd.providers.key_command import KeyCommand
from tests.bench.model_server import plain
from tests.providers.support import Chat, user
from tests.support.model import steps

PATH = {"PATH": os.environ["PATH"]}


def counting(root):
    return f"!echo >> {root}/runs; echo secret-$(grep -c '' {root}/runs)"


def keys_sent(model):
    return [headers["authorization"].removeprefix("Bearer ") for headers in model.headers]


async def test_a_command_runs_again_only_after_a_401_or_a_reload(
    root, keys, client, model, resolver
):
    await resolver(model.config(apiKey=counting(root)))
    catalog = ModelCatalog(root, keys, client)
    await catalog.reload()
    found = await asyncio.gather(*[catalog.resolve(None, PATH | {"PWD": n}) for n in "abc"])
    assert {each.api_key for each in found} == {"secret-1"}

    talk = Chat(client.open(found[0], "", (), None))
    talk.add(user(steps({"status": 401, "body": "secret-1 and secret-2 are old"})))
    error = await talk.error()
    assert "401 to the key from the command in" in error
    assert error.endswith("<hidden> and <hidden> are old")
    assert keys_sent(model) == ["secret-1", "secret-2"]
    assert (await catalog.resolve(None, PATH)).api_key == "secret-2"
    await catalog.reload()
    assert (await catalog.resolve(None, PATH)).api_key == "secret-3"


@pytest.mark.parametrize("refusal", [{"status": 401}, {"status": 403, "body": "Token has expired"}])
async def test_agents_whose_key_expires_share_one_new_key(resolver, client, root, model, refusal):
    config = model.config(apiKey=counting(root))
    resolve = await resolver(config)
    talks = [Chat(client.open(await resolve(**PATH), "", (), None)) for _ in range(4)]
    for talk in talks:
        talk.add(user("hi"))
    model.script.extend([refusal | {"sleep_ms": 50}] * 3)
    answers = await asyncio.gather(*[talk.turn() for talk in talks[:3]])
    assert [answer.text for answer in [*answers, await talks[3].turn()]] == ["DONE"] * 4
    assert keys_sent(model) == ["secret-1"] * 3 + ["secret-2"] * 4
    assert (root / "runs").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("status", "then", "said"),
    [(401, "echo one", "HTTP 401"), (401, "exit 3", "status 3"), (403, "echo two", "HTTP 403")],
)
async def test_a_request_is_not_repeated_in_vain(chat, root, model, status, then, said):
    command = f"!if [ -e {root}/ran ]; then {then}; else : > {root}/ran; echo one; fi"
    assert said in await (await chat({"status": status}, apiKey=command)).error()
    assert keys_sent(model) == ["one"]


async def test_a_list_of_models_is_asked_for_again_with_a_new_key(resolver, root, model):
    answers = [plain(401, {}), plain(200, {"data": [{"id": "listed"}]})]
    model.control = lambda *_: answers.pop(0)
    resolve = await resolver(model.config(apiKey=counting(root), models=[]))
    found = await resolve(**PATH)
    assert (found.id, found.api_key) == ("listed", "secret-2")


async def test_callers_with_other_variables_do_not_share_a_key():
    command = KeyCommand(r"printf '\357\273\277%s\r\n' $PROFILE", "here")
    assert [(await command.key({"PROFILE": name})).value for name in "ab"] == ["a", "b"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("true", "printed nothing"),
        ("echo hunter2; echo user", "more than one line"),
        ("yes hunter2", "printed more than"),
        (r"printf 'hunter2\033'", "control"),
        ("no-such-program", "status 127"),
        ("echo \0", "could not be started"),
    ],
)
async def test_a_failed_command_is_explained_without_its_output(command, said):
    with pytest.raises(RpcError, match=said) as caught:
        await KeyCommand(command, "here").key(PATH)
    assert "hunter2" not in caught.value.message


async def test_a_command_that_hangs_is_ended(root):
    command = KeyCommand(f"echo $$ > {root}/pid; exec sleep 60", "here", seconds=0.5)
    with pytest.raises(RpcError, match=r"did not finish in 0\.5 s"):
        await command.key(PATH)
    assert not psutil.pid_exists(int((root / "pid").read_text()))
