"""Failures as ACP errors. Editors show the `message`, so the cause goes there."""

import contextlib
from collections.abc import Iterator

from acp import RequestError

from subagent_client.errors import DaemonUnavailable
from subagent_client.printable import printable
from subagent_protocol.errors import ErrorKind, RpcError, quote

INVALID_PARAMS = -32602
INTERNAL = -32603
NOT_FOUND = -32002
LOGIN_NEEDED = -32000
_CODES = {
    ErrorKind.noModel: LOGIN_NEEDED,
    ErrorKind.notFound: NOT_FOUND,
    ErrorKind.invalidParams: INVALID_PARAMS,
    ErrorKind.badFolder: INVALID_PARAMS,
}


def invalid(message: str) -> RequestError:
    return RequestError(INVALID_PARAMS, message)


def not_open(session_id: str) -> RequestError:
    return RequestError(NOT_FOUND, f"The session {quote(session_id)} is not open. Load it.")


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except RpcError as error:
        code = _CODES.get(error.kind, INTERNAL)
        raise RequestError(code, printable(error.message), {"kind": error.kind.name}) from error
    except DaemonUnavailable as error:
        raise RequestError(INTERNAL, printable(str(error))) from error
