"""Files that go with a prompt. The client reads them, so they may lie anywhere."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from subagent_protocol import file_content
from subagent_protocol.errors import quote
from subagent_protocol.wire import Params

MAX_FILES = 20
MAX_TEXT_BYTES = 1_000_000
# In base64, this leaves a frame room for the rest of the request.
MAX_TOTAL_BYTES = 10_000_000


class Attachment(Params):
    """`data` is a PNG, JPEG, GIF or WebP image, or text, in base64. The model is told `name`."""

    name: Annotated[str, Meta(pattern=r"\S", max_length=4096)]
    data: bytes


def fault_of(files: Sequence[Attachment]) -> str | None:
    if len(files) > MAX_FILES:
        return f"At most {MAX_FILES} files can be attached."
    for file in files:
        if fault := _fault_of_content(file.data):
            return f"{quote(file.name, 200)} cannot be attached: it {fault}."
    if sum(len(file.data) for file in files) > MAX_TOTAL_BYTES:
        return f"The attachments are over {MAX_TOTAL_BYTES:,} bytes in all."
    return None


def _fault_of_content(data: bytes) -> str | None:
    if file_content.media_type(data):
        if len(data) > file_content.MAX_IMAGE_BYTES:
            return f"is an image of over {file_content.MAX_IMAGE_BYTES:,} bytes"
        if not file_content.has_usable_sides(data):
            return f"is damaged, or over {file_content.MAX_PIXELS_A_SIDE} pixels a side"
        return None
    if file_content.as_text(data[:MAX_TEXT_BYTES]) is None:
        return "is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image"
    if len(data) > MAX_TEXT_BYTES:
        return f"is text of over {MAX_TEXT_BYTES:,} bytes"
    return None if data else "is empty"
