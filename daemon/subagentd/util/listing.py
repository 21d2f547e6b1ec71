"""Naming several paths in one sentence."""

from collections.abc import Iterable

from subagentd.util.unicode import valid_text


def listed(paths: Iterable[str], limit: int = 10) -> str:
    names = sorted({valid_text(path) for path in paths})
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
