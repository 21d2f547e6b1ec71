"""A server's result as bounded text and images. It runs in the host."""

import base64
import json
import tempfile

import mcp.types as sdk

from subagent_protocol.file_content import media_type
from subagent_protocol.messages import Image
from subagentd.tools.base import ToolError
from subagentd.tools.images import read_image
from subagentd.tools.mcp.messages import Launch, Reply
from subagentd.tools.output import MAX_BYTES, head, valid, with_note, without_cut_word

MAX_IMAGES = 4
MAX_TEXT_CHARS = 20 * MAX_BYTES


def reply_for(call: int, result: sdk.CallToolResult, launch: Launch) -> Reply:
    images: list[Image] = []
    parts = [_part(block, images) for block in result.content]
    has_text = any(isinstance(block, sdk.TextContent) for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    text = launch.hide_secrets("\n".join(parts), is_error=result.is_error)
    shown = head(valid(text[: MAX_BYTES + 1]))
    if len(shown) < len(text):
        shown = without_cut_word(valid(text[: MAX_BYTES + 1]), len(shown))
        shown = with_note(shown, f"Cut: the reply has {len(text):,} characters. Ask for less.")
    is_error = result.is_error or len(text) > MAX_TEXT_CHARS
    return Reply(call, shown or "[No output.]", is_error, tuple(images))


def _part(block: sdk.ContentBlock, images: list[Image]) -> str:
    match block:
        case sdk.TextContent():
            return block.text
        case sdk.ImageContent():
            return _picture(block.data, images)
        case sdk.EmbeddedResource(resource=sdk.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
        case sdk.EmbeddedResource(resource=sdk.BlobResourceContents() as resource):
            return f"[{resource.uri}]\n{_picture(resource.blob, images)}"
        case sdk.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[Content of the type {block.type} is left out.]"


def _picture(encoded: str, images: list[Image]) -> str:
    """The bytes say what it is, since a provider refuses a request over one wrong label."""
    if len(images) == MAX_IMAGES:
        return f"[Left out: a reply can have {MAX_IMAGES} images.]"
    try:
        data = base64.b64decode(encoded)
        if not (kind := media_type(data)):
            return f"[Left out: {len(data):,} bytes that are not PNG, JPEG, GIF or WebP.]"
        with tempfile.TemporaryFile(buffering=0) as file:
            picture = read_image(file.fileno(), file.write(data), kind)
    except (ValueError, ToolError) as error:
        return f"[An image is left out: {error}]"
    images += picture.images
    return picture.text
