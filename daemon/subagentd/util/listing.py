"""Naming several paths or other things in one sentence."""

from collections.abc import Iterable, Sequence

from subagentd.util.unicode import valid_text


def listed(paths: Iterable[str], limit: int = 10) -> str:
    return first_few(sorted({valid_text(path) for path in paths}), limit)


def first_few(names: Sequence[str], limit: int = 10) -> str:
    """In their own order, and then how many more there are."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
