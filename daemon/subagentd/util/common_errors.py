"""What several parts tell a caller, in the same words."""

from subagent_protocol.errors import ErrorKind, RpcError


def shutting_down() -> RpcError:
    return RpcError(ErrorKind.shuttingDown, "The daemon is shutting down. Start it again.")


def internal_fault(error: Exception | None = None) -> str:
    """For a bug, which the caller must log. The error's own text may hold a secret."""
    kind = "" if error is None else f" ({type(error).__name__})"
    return f"A fault in the daemon{kind}; its log has the details."
