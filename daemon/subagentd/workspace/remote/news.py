"""What became of a pod or its changes. The person hears at once, and the model with a result."""

from collections.abc import Mapping

from subagentd.policy.access import Approver
from subagentd.util.listing import listed
from subagentd.util.unicode import valid_text

_MOST = 10


class News:
    def __init__(self, approver: Approver) -> None:
        self._approver = approver
        self._unread: list[str] = []

    def tell(self, text: str) -> None:
        self.tell_person(text := valid_text(text))
        self.tell_model(text)

    def tell_person(self, text: str) -> None:
        self._approver.note(text, text)

    def tell_model(self, text: str) -> None:
        if text not in self._unread:
            self._unread = [*self._unread[-_MOST:], text]

    def tell_of_paths(self, start: str, whys: Mapping[str, str]) -> None:
        by_cause: dict[str, list[str]] = {}
        for path, why in whys.items():
            by_cause.setdefault(why[:200], []).append(path)
        for why, paths in list(by_cause.items())[:_MOST]:
            self.tell(f"{start} {listed(paths)}: {why}.")

    def added_to(self, result: str) -> str:
        unread, self._unread = self._unread, []
        if not unread:
            return result
        return "\n".join([result.rstrip("\n"), *(f"[{each}]" for each in unread)])
