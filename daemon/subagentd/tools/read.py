"""read: a window of a text file, or an image."""

import asyncio
import os
from codecs import BOM_UTF8
from typing import Annotated, NamedTuple

from msgspec import Meta

from subagent_protocol.file_content import media_type
from subagentd.policy.secrets import CONTEXT_CHARS
from subagentd.tools import file_versions
from subagentd.tools.base import READS, ToolError
from subagentd.tools.file_changes import MAX_LOADED_BYTES
from subagentd.tools.images import read_image
from subagentd.tools.output import MAX_BYTES, MAX_LINES, decode, head, with_note
from subagentd.tools.text_file import BLOCK_BYTES, is_utf8, require_text
from subagentd.tools.typed import Arguments, Count, LocalTool, TypedTool, Why
from subagentd.util.gil import GilYielder
from subagentd.workspace.base import ToolOutput
from subagentd.workspace.local.workspace import LocalWorkspace

_MAX_SKIPPED_BYTES = 1 << 30
_NOT_UTF8 = (
    "This file is not UTF-8 text: \ufffd stands for bytes that cannot be shown. You can edit "
    "its ASCII parts. For the rest, use bash (file, iconv)."
)


class ReadArguments(Arguments):
    path: str
    offset: Annotated[int, Meta(ge=0, description="First line, from 1")] = 1
    limit: Annotated[Count, Meta(description="Number of lines")] = MAX_LINES
    why: Why = ""


class _Window(NamedTuple):
    text: str
    note: str = ""
    next_line: int | None = None
    """None if it reaches the end of the file."""


class _Seen(NamedTuple):
    names: tuple[str, ...] = ()
    version: str = ""
    next_line: int | None = None


def read_tool() -> LocalTool:
    description = "Read a text file, up to 2000 lines or 50 KB at a time, or an image."
    return TypedTool("read", description, ReadArguments, _run, READS)


async def _run(arguments: ReadArguments, workspace: LocalWorkspace) -> ToolOutput:
    first, files = max(arguments.offset, 1), workspace.files
    try:
        output, seen = await asyncio.to_thread(_read, arguments, first, workspace)
    except FileNotFoundError:
        location = files.on_host(await asyncio.to_thread(files.resolve, arguments.path))
        workspace.seen.read(files.names(arguments.path, location)[0], file_versions.MISSING)
        raise
    for name in seen.names:
        workspace.seen.read(name, seen.version, first, seen.next_line)
    return output


def _read(
    arguments: ReadArguments, first: int, workspace: LocalWorkspace
) -> tuple[ToolOutput, _Seen]:
    descriptor, status, location = workspace.files.open_file(arguments.path)
    size = status.st_size
    try:
        version = file_versions.of_large_file(status) if size > BLOCK_BYTES else None
        if version and workspace.files.original(location) != location:
            # A copy's status is new in each call.
            version = file_versions.by_content(os.pread(descriptor, MAX_LOADED_BYTES, 0))
        start = os.read(descriptor, BLOCK_BYTES)
        if kind := media_type(start):
            return read_image(descriptor, size, kind), _Seen()
        require_text(arguments.path, start)
        is_whole = len(start) == size
        data = _skip_lines(descriptor, start.removeprefix(BOM_UTF8), first - 1)
        while not is_whole and len(data) <= MAX_BYTES + CONTEXT_CHARS:
            more = os.read(descriptor, BLOCK_BYTES)
            data += more
            is_whole = not more
    finally:
        os.close(descriptor)
    text = decode(data)
    shown, note, next_line = _window(text, first, arguments.limit, None if is_whole else size)
    is_garbled = "\ufffd" in text and (b"\0" in data or not is_utf8(data, is_whole=is_whole))
    if is_garbled or (first > 1 and not is_utf8(start, is_whole=False)):
        note = f"{_NOT_UTF8} {note}".rstrip()
    names = workspace.files.names(arguments.path, location)
    shown = workspace.secrets.mask_for(*names).hide(
        text[: len(shown) + CONTEXT_CHARS], end=len(shown)
    )
    seen = _Seen(names, version or file_versions.by_content(start), next_line)
    return with_note(shown, note) if note else shown, seen


def _window(text: str, first: int, limit: int, size: int | None) -> _Window:
    """`size` is the file's, if `text` stops short of its end."""
    if not text:
        return _Window("", "The file is empty.")
    shown = head(text, min(limit, MAX_LINES))
    if len(shown) == len(text):
        return _Window(text)
    if not shown.endswith("\n"):
        note = (
            f"Line {first} is cut at 50 KB. For its rest, use bash: sed -n {first}p FILE | "
            f"tail -c +{len(shown.encode()) + 1}. For later lines, use offset={first + 1}."
        )
        return _Window(shown, note, first)
    last = first + shown.count("\n") - 1
    lines = first + text.count("\n") - text.endswith("\n")
    whole = lines if size is None else f"a file of {size} bytes"
    note = f"Lines {first}-{last} of {whole}. Continue with offset={last + 1}."
    return _Window(shown, note, last + 1)


def _skip_lines(descriptor: int, block: bytes, count: int) -> bytes:
    """The start of what follows the first `count` lines, of which `block` was read already."""
    if not count:
        return block
    passed, in_line, yielder = 0, False, GilYielder()
    for _ in range(_MAX_SKIPPED_BYTES // BLOCK_BYTES):
        yielder.let_the_loop_run()
        if not block:
            total = passed + in_line
            raise ToolError(f"offset {count + 1} is past the end: the file has {total} lines.")
        newlines = block.count(b"\n")
        if passed + newlines >= count and (rest := block.split(b"\n", count - passed)[-1]):
            return rest
        passed += newlines
        in_line = not block.endswith(b"\n")
        block = os.read(descriptor, BLOCK_BYTES)
    raise ToolError("That offset is more than 1 GiB into the file. Use bash (tail, sed).")
