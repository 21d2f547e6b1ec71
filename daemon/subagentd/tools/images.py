"""Image files, for models that can see."""

import base64
import os

from subagent_protocol.file_content import MAX_IMAGE_BYTES, MAX_PIXELS_A_SIDE, has_usable_sides
from subagent_protocol.messages import Image, MediaType
from subagentd.tools.base import ToolError
from subagentd.workspace.base import TextWithImages


def read_image(descriptor: int, size: int, kind: MediaType) -> TextWithImages:
    """Blocks."""
    if size > MAX_IMAGE_BYTES:
        raise ToolError(f"The image is over {MAX_IMAGE_BYTES:,} bytes. Read a smaller copy of it.")
    data = os.pread(descriptor, size, 0)
    if not has_usable_sides(data):
        raise ToolError(f"The image is damaged, or over {MAX_PIXELS_A_SIDE} pixels a side.")
    return TextWithImages(
        f"[{kind}, {size:,} bytes]", (Image(kind, base64.b64encode(data).decode()),)
    )
