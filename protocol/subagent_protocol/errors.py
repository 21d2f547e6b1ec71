"""Errors as they cross the socket: a stable code, a kind, and a message that says what to do."""

import difflib
from collections.abc import Iterable
from enum import IntEnum
from typing import Any


class ErrorKind(IntEnum):
    """The member's name is `data.kind`; its value is the code."""

    parseError = -32700
    invalidRequest = -32600
    methodNotFound = -32601
    invalidParams = -32602
    internal = -32603
    limitExceeded = 1001
    protocolVersion = 1002
    shuttingDown = 1003
    storage = 1004
    notFound = 1010
    ambiguous = 1011
    wrongState = 1012
    badCursor = 1013
    cursorTooOld = 1014
    wrongStore = 1015
    badFolder = 1020
    unknownType = 1021
    noModel = 1030
    unknownModel = 1031
    badConfig = 1040
    noIsolation = 1050
    git = 1051
    conflict = 1052
    unmerged = 1053
    checkFailed = 1054
    redTarget = 1055
    hookFailed = 1056
    notPublished = 1057


class RpcError(Exception):
    def __init__(self, kind: ErrorKind, message: str, **details: Any) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.details = details

    @property
    def data(self) -> dict[str, Any]:
        return {"kind": self.kind.name, **self.details}


def quote(text: str, limit: int = 80) -> str:
    """Echo a caller's value in a message, however long or odd it is."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the closest known word, with a leading space, or nothing."""
    by_lower = {word.lower(): word for word in known}
    close = difflib.get_close_matches(wrong[:200].lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""
