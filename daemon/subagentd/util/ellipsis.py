"""Cutting a text short, with a mark where it was cut."""


def cut_after(text: str, limit: int) -> str:
    """The mark comes on top of `limit` characters."""
    return text if len(text) <= limit else text[:limit] + "…"


def cut_to_fit(text: str, limit: int) -> str:
    """The mark is one of the `limit` characters."""
    return text if len(text) <= limit else text[: limit - 1] + "…"
