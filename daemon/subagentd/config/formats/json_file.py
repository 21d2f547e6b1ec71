"""Reading and updating the small files that people also edit by hand."""

import json
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from subagent_protocol.errors import quote
from subagent_protocol.settings import Diagnostic
from subagentd.util.files import open_folder, write_atomically
from subagentd.util.shortage import is_shortage
from subagentd.util.unicode import valid_text

MAX_CONFIG_BYTES = 1 << 20
SAVE_SECONDS = 0.05
_READING = os.O_RDONLY | os.O_NONBLOCK

# An unclosed string or comment matches too, so that no text is scanned twice.
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*(?s:.*?)\*/)|/\*(?s:.*)")
_TRAILING_COMMA = re.compile(rf"{_STRING}|[{{\[]\s*+,|(,)(?=\s*+[}}\]])")
_TO_NEXT_TOKEN = re.compile(r"[\s:,]*")


class BadFile(Exception):
    def __init__(self, path: Path | str, message: str, line: int | None = None) -> None:
        self.diagnostic = Diagnostic(valid_text(str(path)), message, line)
        super().__init__(str(self.diagnostic))


def read_small(path: Path | str, *, is_real: bool = False) -> bytes | None:
    """Blocks. None if there is no such file; a FIFO or a huge file is refused unread.

    In a path that `is_real`, a link that has appeared since it was resolved is not followed.
    """
    try:
        descriptor = _open_without_links(path) if is_real else os.open(path, _READING)
        try:
            data = _content(descriptor, path)
            # A save in place empties the file first, and that must not be taken for its content.
            if not data and abs(time.time() - os.fstat(descriptor).st_ctime) < SAVE_SECONDS:
                time.sleep(SAVE_SECONDS)
                data = _content(descriptor, path)
            return data
        finally:
            os.close(descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if is_shortage(error):  # a BadFile would be remembered until the file changes
            raise
        raise BadFile(path, f"cannot be read: {error.strerror}") from error


def _open_without_links(path: Path | str) -> int:
    parent, name = os.path.split(path)
    with open_folder(parent) as folder:
        return os.open(name, _READING | os.O_NOFOLLOW, dir_fd=folder)


def _content(descriptor: int, path: Path | str) -> bytes:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise BadFile(path, "is not a regular file")
    if status.st_size > MAX_CONFIG_BYTES:
        raise BadFile(path, "is larger than 1 MiB")
    return os.read(descriptor, status.st_size)


def decode(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or what a byte-order mark says."""
    return data.decode(json.detect_encoding(data), errors)


def read_object(path: Path, if_blank: str | None = None) -> dict[str, Any]:
    """Blocks. Comments and trailing commas are fine.

    A missing file is an empty object. So is a blank one, unless `if_blank` gives its fault.
    """
    return read_text_and_object(path, if_blank)[1]


def write_object(path: Path, value: dict[str, Any], new_mode: int = 0o666) -> None:
    """Blocks. A file with comments is edited in place, and keeps them all."""
    old, _ = read_text_and_object(path)
    if _blank(_COMMENT, old) == old:
        text = json.dumps(value, indent=2, ensure_ascii=False) + "\n"
    else:
        text = _edited(old.replace("\r\n", "\n"), value)
    if "\r\n" in old:
        text = text.replace("\n", "\r\n")
    try:
        write_atomically(path, text.encode(), new_mode)
    except OSError as error:
        raise BadFile(path, f"cannot be written: {error.strerror}") from error


def read_text_and_object(
    path: Path, if_blank: str | None = None, *, is_real: bool = False
) -> tuple[str, dict[str, Any]]:
    try:
        text = decode((data := read_small(path, is_real=is_real)) or b"")
        if if_blank and data is not None and not text.strip():
            raise BadFile(path, if_blank)
        plain = _blank(_TRAILING_COMMA, _blank(_COMMENT, text))
        value = json.loads(plain, object_pairs_hook=_without_conflicts) if plain.strip() else {}
        _dump(value).encode()  # refuses half a surrogate pair
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 1]
        # Only punctuation is shown: anything else could be part of a key.
        shown = f" (found {found!r})" if found.strip(" \t\r\n") and not found.isalnum() else ""
        raise BadFile(path, f"is not valid JSON: {error.msg}{shown}", error.lineno) from error
    except UnicodeError as error:
        raise BadFile(path, "is not valid UTF-8; save it as UTF-8") from error
    except (RecursionError, ValueError) as error:
        raise BadFile(path, f"is not usable JSON: {error}") from error
    if not isinstance(value, dict):
        raise BadFile(path, "must hold a JSON object")
    return text, value


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if content.setdefault(key, value) is not value and _dump(content[key]) != _dump(value):
            raise ValueError(f"{quote(key)} is given twice, with different values; keep one")
    return content


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Turns the pattern's group into spaces, so that lines and offsets stay as they were."""
    return pattern.sub(lambda m: re.sub(".", " ", m[0]) if m[1] else m[0], text)


def _members(plain: str) -> Iterator[tuple[str, Any, int, int]]:
    """Each top-level key and value of a valid object, and where the pair starts and ends."""
    decoder = json.JSONDecoder()
    values = _blank(_TRAILING_COMMA, plain)

    def next_token(position: int) -> int:
        gap = _TO_NEXT_TOKEN.match(values, position)
        return gap.end() if gap else position

    end = values.index("{") + 1
    while values[start := next_token(end)] != "}":
        key, end = decoder.raw_decode(values, start)
        value, end = decoder.raw_decode(values, next_token(end))
        yield key, value, start, end


def _edited(text: str, wanted: dict[str, Any]) -> str:
    """`text` with the members of `wanted`. Comments inside a changed member move above it."""
    if not _blank(_COMMENT, text).strip():
        text = "{\n}\n" + text
    plain = _blank(_COMMENT, text)

    def between(start: int, end: int) -> str:
        comma = plain.find(",", start, end)
        return text[start:end] if comma < 0 else text[start:comma] + text[comma + 1 : end]

    def member(key: str) -> str:
        return f"{_dump(key)}: {_dump(wanted[key])}"

    pieces, position, missing = [], 0, dict(wanted)
    for key, old, start, end in _members(plain):
        gap, written = between(position, start), text[start:end]
        position = end
        if key not in missing or _dump(old) != _dump(wanted[key]):
            gap += "".join(f"{found}\n  " for found in _COMMENT.findall(written) if found)
            written = member(key) if key in missing else ""
        missing.pop(key, None)
        pieces += [gap, written, "," if written and missing else ""]
    close = plain.rindex("}")
    gap = between(position, close)
    if missing:
        gap = gap.rstrip() + ",".join(f"\n  {member(key)}" for key in missing) + "\n"
    return "".join([*pieces, gap, text[close:]])
