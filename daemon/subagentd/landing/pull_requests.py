"""Opening and updating pull requests through `gh`."""

import re
from typing import Self

import msgspec

from subagentd.landing.orders import Candidate
from subagentd.landing.unconfined import ProgramFailed, Unconfined
from subagentd.run import commit_message

_TITLE_CHARS = 256
_REPORT_CHARS = 25_000


class _Listed(msgspec.Struct, rename="camel"):
    url: str
    head_repository_owner: dict[str, str] | None = None
    is_cross_repository: bool = False


class PullRequests:
    """Those into one branch of one repository. Its methods raise ProgramFailed."""

    def __init__(self, programs: Unconfined, gh: str, repository: str, base: str) -> None:
        self._programs = programs
        self._gh = gh
        self._options = [f"--repo={repository}", f"--base={base}"]

    @classmethod
    async def of(cls, programs: Unconfined, repository: str, base: str) -> Self:
        await programs.vet("", ["GH_CONFIG_DIR"], {"gh": "gh"})
        if not (gh := await programs.which("gh")):
            raise ProgramFailed("It takes `gh`, and there is none on your PATH outside a project.")
        return cls(programs, gh, repository, base)

    async def find(self, branch: str, fork_owner: str | None) -> str | None:
        """The URL of the open one. Anybody's fork can have a branch of that name."""
        fields = "--json=url,isCrossRepository,headRepositoryOwner"
        answer = await self._run("list", *self._options, f"--head={branch}", "--state=open", fields)
        try:
            listed = msgspec.json.decode(answer.encode(errors="replace"), type=list[_Listed])
        except msgspec.DecodeError as error:
            raise ProgramFailed(f"`gh pr list` gave an unknown answer: {error}.") from None
        for each in listed:
            owner = (each.head_repository_owner or {}).get("login", "").casefold()
            if owner == fork_owner.casefold() if fork_owner else not each.is_cross_repository:
                return each.url
        return None

    async def put(self, branch: str, fork_owner: str | None, title: str, body: str) -> str:
        """Returns its URL. One that is open keeps its title, which a person may have changed."""
        if url := await self.find(branch, fork_owner):
            await self._run("edit", "--body-file=-", "--", url, given=body)
            return url
        head = f"{fork_owner}:{branch}" if fork_owner else branch
        options = (f"--head={head}", f"--title={title[:_TITLE_CHARS]}", "--body-file=-")
        printed = await self._run("create", *self._options, *options, given=body)
        if not (urls := re.findall(r"https?://\S+", commit_message.printable(printed))):
            raise ProgramFailed("`gh pr create` printed no URL.")
        return str(urls[-1])

    async def _run(self, verb: str, *arguments: str, given: str = "") -> str:
        argv = [self._gh, "pr", verb, *arguments]
        return await self._programs.run(f"gh pr {verb}", argv, {}, given.encode())


def owner_in(url: str) -> str:
    return ["", *re.split("[/:]", url.rstrip("/"))][-2]


def title_and_body(candidate: Candidate, checks: list[str], commit: str) -> tuple[str, str]:
    record, message = candidate.state.record, candidate.entry.order.message or ""
    report = commit_message.printable(record.result or "")[:_REPORT_CHARS]
    parts = [report] if record.status.succeeded else [f"The run ended as {record.status}.", report]
    if commit_message.from_report(record.result) != message:
        parts.insert(0, commit_message.body_of(message)[:_REPORT_CHARS])
    if checks:
        parts.append(f"**The check passed** on {commit}:")
        parts += (re.sub("(?m)^", "    ", check[:2000]) for check in checks)
    else:
        parts.append("**Nothing was checked.**")
    title = commit_message.printable(commit_message.subject_of(message))
    return title, commit_message.printable("\n\n".join(filter(None, parts))) + "\n"
