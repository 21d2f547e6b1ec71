"""What a call overwrote or deleted, which a client needs for a diff and the call does not say."""

import asyncio
from collections.abc import Iterator, Mapping

from subagent_protocol.messages import ReplacedFile
from subagentd.tools.file_changes import Draft, Original
from subagentd.tools.text_file import is_utf8
from subagentd.workspace.base import TextWithReplaced, ToolOutput

MAX_KEPT_BYTES = 256 << 10


async def with_replaced(text: str, drafts: Mapping[str, Draft]) -> ToolOutput:
    """`drafts` are by the path that the call gave."""
    originals = {path: draft.original for path, draft in drafts.items() if draft.original}
    if not originals:
        return text
    return TextWithReplaced(text, await asyncio.to_thread(lambda: tuple(_kept(originals))))


def _kept(originals: Mapping[str, Original]) -> Iterator[ReplacedFile]:
    room = MAX_KEPT_BYTES
    for path, original in originals.items():
        content = original.content
        if len(content) > room or b"\0" in content or not is_utf8(content):
            yield ReplacedFile(path, None)
        else:
            room -= len(content)
            yield ReplacedFile(path, original.mask.hide(content.decode()))
