"""Why work stays out, as the merge queue tells it."""

from collections.abc import Sequence

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.util.unicode import valid_text

MAX_FILES = 1000


class Mendable(RpcError):
    """The fault lies in the work, so its author can be asked to mend it."""

    def __init__(
        self, kind: ErrorKind, message: str, files: Sequence[str] = (), output: str = ""
    ) -> None:
        super().__init__(kind, valid_text(message), files=_shown(files), output=output)


def refusal(problem: str, advice: str = "", files: Sequence[str] = ()) -> RpcError:
    """For what only the person can mend."""
    message = valid_text(f"{problem}. Nothing was changed. {advice}".rstrip())
    return RpcError(ErrorKind.conflict, message, files=_shown(files))


def _shown(files: Sequence[str]) -> list[str]:
    return [valid_text(path) for path in files[:MAX_FILES]]
