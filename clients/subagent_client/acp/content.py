"""Between ACP's content blocks and the daemon's plain text."""

from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from acp import schema

from subagent_client.acp.errors import invalid
from subagent_client.printable import printable
from subagent_protocol.file_content import fenced


def text_block(text: str) -> schema.TextContentBlock:
    """An editor may be in a terminal."""
    return schema.TextContentBlock(type="text", text=printable(text))


def prompt_text(blocks: Sequence[object]) -> str:
    """A file is named where it was mentioned, and its text follows the person's words."""
    words, attached = "", []
    for block in blocks:
        match block:
            case schema.TextContentBlock(text=part):
                pass
            case schema.ResourceContentBlock(uri=uri):
                part = _place(uri)
            case schema.EmbeddedResourceContentBlock(
                resource=schema.TextResourceContents() as file
            ):
                part = _place(file.uri)
                attached.append(f"{part}, as the editor has it:\n{fenced(file.text)}")
            case _:
                raise invalid(
                    "A prompt can hold text, links and text files, but no images, audio or binary"
                    " files. Nothing was sent. Give an image's path, and the agent can read it."
                )
        touching = words[-1:].strip() and part[:1].strip()
        words += f" {part}" if touching else part
    if not words.strip():
        raise invalid("The prompt is empty.")
    return "\n\n".join([words, *attached])


def _place(uri: str) -> str:
    """A local file as the path that tools take, with its lines if the editor gave them."""
    if not uri.startswith(("file:///", "file://localhost/")):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f" ({parts.fragment})" if parts.fragment else "")
