import asyncio
import contextlib
import json
import time
from typing import NamedTuple

import pytest

from tests.bench.model_server import APIS, plain, read_request
from tests.support.model import ScriptedModel


class Seen(NamedTuple):
    target: str
    headers: dict
    body: dict


class Cloud(ScriptedModel):
    """The scripted model under any path, and a token endpoint that counts."""

    def __init__(self):
        super().__init__()
        self.seen, self.tokens, self.root = [], 0, ""

    async def serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(EOFError, asyncio.CancelledError):
            while True:
                _, target, headers, body = await read_request(reader)
                if target.startswith("/token"):
                    self.tokens += 1
                    token = {"access_token": f"token-{self.tokens}", "expires_in": 3600}
                    writer.write(plain(200, token | {"expires_on": 1 << 32, "resource": "r"}))
                    continue
                self.seen.append(Seen(target, headers, json.loads(body)))
                self.arrivals.append(time.time())
                end = target.replace(":streamRawPredict", "/messages").rpartition("/")[2]
                api = next(api for path, api in APIS.items() if path.endswith(end))
                named = json.dumps({"model": "claude"} | json.loads(body)).encode()
                await self.complete(api, named, reader, writer)


@pytest.fixture
async def cloud():
    async with Cloud() as server:
        server.root = server.url.removesuffix("/v1")
        yield server
