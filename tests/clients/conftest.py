import asyncio
import json
from subprocess import DEVNULL, PIPE

import pytest

from subagent_client import Client
from tests.support.cli import Cli, finish


@pytest.fixture
async def cli(idle_daemon, env, repo):
    cli = Cli(env, repo)
    yield cli
    await cli.close()


@pytest.fixture
async def client(daemon, env, repo):
    async with Client(env=env, cwd=repo, start="never") as client:
        yield client


@pytest.fixture
async def shell(daemon, rpc, repo, model):
    """Runs a script. `scripts` says what the model does when a task holds certain words."""
    await rpc.call("settings.set", key="sandbox", value="off")
    answer = model.complete

    async def run(script, scripts, status=0):
        async def complete(api, body, *rest):
            for words, directive in scripts.items():
                body = body.replace(words.encode(), json.dumps(directive)[1:-1].encode(), 1)
            await answer(api, body, *rest)

        model.complete = complete
        process = await asyncio.create_subprocess_exec(
            "sh", "-ec", script, cwd=repo, env=daemon.env, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        )
        done = await finish(process)
        assert done.status == status, done.err
        return done

    return run
