"""Matching text against a pattern that has been split at each `*`. Pure."""

from collections.abc import Sequence


def fits(pieces: Sequence[str], text: str) -> bool:
    """Whether it is these pieces with anything between them. It never backtracks."""
    if len(pieces) == 1:
        return text == pieces[0]
    if not text.startswith(pieces[0]):
        return False
    at = len(pieces[0])
    for piece in pieces[1:-1]:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.endswith(pieces[-1], at)
