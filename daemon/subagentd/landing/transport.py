"""Talking to a remote with the person's credentials."""

import os
import re

from subagentd.git.landing.remotes import RemoteBranch
from subagentd.landing.signing import SIGNER_KEYS
from subagentd.landing.unconfined import Unconfined, without_logins

TRANSFER_SECONDS = 1800
_PROGRAM_KEYS = (
    r"credential\.(.+\.)?helper|core\.(sshcommand|gitproxy)|lfs\.customtransfer\..+\.(path|args)"
    r"|remote\..+\.(receivepack|uploadpack)"
)
_PROGRAM_VARIABLES = ("GIT_SSH", "GIT_SSH_COMMAND", "GIT_PROXY_COMMAND")
_RELATIVE_PATH = re.compile(r"(?![/~]|[^/]*:).+")


class Transport:
    """Its methods raise ProgramFailed."""

    def __init__(self, programs: Unconfined, checkout: str) -> None:
        self._programs = programs
        urls = (v for k, v in programs.config.items() if re.fullmatch(r"remote\..+\.(push)?url", k))
        # Git does not run in the checkout, from where such a path is meant.
        self._settings = [
            f"url.{os.path.normpath(os.path.join(checkout, url))}.insteadOf={url}"
            for url in filter(_RELATIVE_PATH.fullmatch, urls)
        ]

    async def vet(self, remote: str) -> None:
        """A remote on this machine runs its own hooks, so it counts as a program."""
        commands = {name: name for name in ("ssh", "git-lfs", "git-lfs-authenticate")}
        for label, pushing in (("URL", False), ("push URL", True)):
            url = (await self._url(remote, pushing)).removeprefix("file://")
            commands |= {f"The {label} of {remote}": url} if url.startswith(("/", "~")) else {}
        signs = "push.gpgsign" in self._programs.config
        keys = f"{_PROGRAM_KEYS}|{SIGNER_KEYS}" if signs else _PROGRAM_KEYS
        await self._programs.vet(keys, _PROGRAM_VARIABLES, commands)

    async def public_url(self, remote: str, *, pushing: bool) -> str:
        return without_logins(await self._url(remote, pushing))

    async def tip(self, branch: RemoteBranch, *, pushing: bool) -> str | None:
        url = await self._url(branch.remote, pushing)
        place = branch.remote if url == await self._url(branch.remote, False) else url
        listing = await self._programs.git(
            "ls-remote", "--", place, branch.ref, settings=self._settings
        )
        rows = (line.partition("\t") for line in listing.split("\n"))
        return next((commit for commit, _, ref in rows if ref == branch.ref), None)

    async def fetch(self, branch: RemoteBranch) -> None:
        options = ("-q", "--no-tags", "--no-prune", "--no-recurse-submodules")
        await self._transfer(
            "fetch", *options, "--no-write-fetch-head", "--", branch.remote, branch.ref
        )

    async def push_lfs(self, remote: str, commit: str) -> None:
        await self._transfer("lfs", "push", "--", remote, commit)

    async def push(self, branch: RemoteBranch, commit: str, replacing: str | None = None) -> None:
        """It must fast-forward, unless the branch is at `replacing`."""
        options = ["-q", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]
        options += [f"--force-with-lease={branch.ref}:{replacing}"] if replacing else []
        await self._transfer("push", *options, "--", branch.remote, f"{commit}:{branch.ref}")

    async def _url(self, remote: str, pushing: bool) -> str:
        query = ("remote", "get-url", *["--push"] * pushing, "--", remote)
        return await self._programs.git(*query, settings=self._settings)

    async def _transfer(self, *arguments: str) -> None:
        await self._programs.git(*arguments, settings=self._settings, seconds=TRANSFER_SECONDS)
