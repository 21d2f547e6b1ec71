"""The `@path` imports in a Markdown text. Pure."""

import functools
import re
from collections.abc import Iterator

# An @ in the middle of a word is an address or a version, and one in quotes is only mentioned.
_IMPORT = re.compile(r"(?<![^\s(\[*])@((?:\\ |[^\s`\"<>\\])+)")
_MAY_HOLD_CODE = re.compile(r"`|~~~|<!--|    |\t")
_CLOSING = ".,;:!?)]*'\u3002\uff0c\uff09"
_PARSED_RULES = ("code", "fence", "blockquote", "list", "heading", "html_block")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)


def imports_in(text: str) -> tuple[str, ...]:
    """As they are written. Only the disk can tell a file from a handle or a package."""
    return _imports_in_prose(text) if "@" in text and _IMPORT.search(text) else ()


def is_only_imports(text: str) -> bool:
    return text.startswith("@") and not _IMPORT.sub("", text).strip()


@functools.lru_cache(64)
def _imports_in_prose(text: str) -> tuple[str, ...]:
    parts = _prose(text) if _MAY_HOLD_CODE.search(text) else [text]
    words = (word for part in parts for word in _IMPORT.findall(part))
    paths = (word.partition("#")[0].partition("](")[0].rstrip(_CLOSING) for word in words)
    return tuple(dict.fromkeys(path.replace("\\ ", " ") for path in paths if path))


def _prose(text: str) -> Iterator[str]:
    # Imported late, as a daemon may never meet such a file.
    from markdown_it import MarkdownIt

    # Without emphasis and escapes, which would take `@pkg/__init__.py` apart.
    parser = MarkdownIt("zero", {"html": True}).enable([*_PARSED_RULES, "backticks", "html_inline"])
    for block in parser.parse(text):
        inline = block.children or []
        if block.type == "html_block":  # such as instructions between <important> tags
            inline = parser.parseInline(_COMMENT.sub("", block.content))[0].children or []
        yield from (token.content for token in inline if token.type == "text")
