"""The MCP SDK's client as a host of the bridge, and the configs in the docs."""

import asyncio
import json
import re
import tomllib
from pathlib import Path

from mcp import Client, StdioServerParameters, types

PLAIN = ("subagent", "mcp")


def documented_configs():
    """By host, the text of its config and the bridge's entry in it."""
    page = (Path(__file__).parents[2] / "docs/editors.md").read_text()
    page = page.partition("## Delegating over MCP\n")[2]
    configs = {}
    for host, language, text in re.findall(r"(?ms)^\*\*(.+?)\*\*.*?```(json|toml)\n(.*?)```", page):
        [servers] = (json if language == "json" else tomllib).loads(text).values()
        configs[host] = text, servers["subagent"]
    return configs


def bridge(env, cwd, command=PLAIN, workspace=None, root=None, **options):
    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=root.as_uri())])

    program, *args = (word.replace("${workspaceFolder}", str(workspace)) for word in command)
    server = StdioServerParameters(command=program, args=args, env=env, cwd=cwd)
    return Client(server, list_roots_callback=root and roots, **options)


async def use(client, tool, *, fails=False, progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress)
    assert result.is_error == fails, result
    return result.content[0].text


def id_in(text):
    return re.search(r"\b[0-9a-f]{12}\b", text)[0]


async def description(client):
    return (await client.list_tools()).tools[0].description


class Heard(asyncio.Queue):
    async def __call__(self, step, total, message):
        self.put_nowait(message)

    async def until(self, text):
        while text not in (message := await self.get()):
            pass
        return message
