"""The content of a file that a person gives: an image, or text."""

import codecs
import re

from subagent_protocol.messages import MediaType

# The strictest provider takes 5 MB of base64, and 8,000 pixels a side.
MAX_IMAGE_BYTES = 3_750_000
MAX_PIXELS_A_SIDE = 8000
_SIGNATURE = re.compile(
    rb"(\x89PNG\r\n\x1a\n)|(\xff\xd8\xff)|(GIF8[79]a.{0,20}\0)|(RIFF....WEBP)", re.S
)
_TYPES: tuple[MediaType, ...] = ("image/png", "image/jpeg", "image/gif", "image/webp")


def media_type(start: bytes) -> MediaType | None:
    found = _SIGNATURE.match(start)
    return _TYPES[found.lastindex - 1] if found and found.lastindex else None


def has_usable_sides(image: bytes) -> bool:
    # Only a PNG, such as a screenshot of a whole page, is commonly both this large and this light.
    sides = int.from_bytes(image[16:20]), int.from_bytes(image[20:24])
    return media_type(image) != "image/png" or 0 < min(sides) <= max(sides) <= MAX_PIXELS_A_SIDE


def as_text(data: bytes, errors: str = "replace") -> str | None:
    """None if it is binary. A few stray bytes, as in a log or a diff, leave it text."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", errors)
    return None if "\0" in text or text.count("\ufffd") > len(text) / 3 else text


def fenced(text: str) -> str:
    """In a Markdown fence longer than any of its own, text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    body = text.removesuffix("\n")
    return f"{fence}\n{body}\n{fence}"
