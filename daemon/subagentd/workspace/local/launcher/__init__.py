"""The process that starts every sandboxed command. It imports only the standard library."""

from subagentd.util.bundle import bundle


def read_source() -> bytes:
    """Blocks."""
    names = ("system", "confinement", "mounting", "covering", "main")
    return bundle(*(f"{__name__}.{name}" for name in names))
