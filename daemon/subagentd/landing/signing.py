"""Signing commits with the person's key, as their git would."""

import asyncio
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.git.command import Git
from subagentd.git.commit_objects import Commit, identity_variables
from subagentd.landing.orders import Candidate
from subagentd.landing.unconfined import ProgramFailed, Unconfined, unconfined

SIGNER_KEYS = r"gpg\.(.+\.)?(program|defaultkeycommand)"


async def signed(candidate: Candidate, git: Git, commits: Mapping[str, Commit]) -> str:
    """Of commits with their parents first, the last one's signed copy. Raises RpcError."""
    env = candidate.plan.env
    # Without user.signingKey the committer chooses the key, so an agent must not choose that.
    committer = {
        f"GIT_COMMITTER_{part.upper()}": env.get(f"GIT_COMMITTER_{part.upper()}")
        or git.config.get(f"committer.{part}")
        or git.identity[f"user.{part}"]
        for part in ("name", "email")
    }
    copies: dict[str, str] = {}
    try:
        async with unconfined(candidate) as programs:
            signers = {name: name for name in ("gpg", "gpgsm", "ssh-keygen")}
            await programs.vet(SIGNER_KEYS, ["GNUPGHOME"], signers)
            settings = await asyncio.to_thread(_without_pinentry, programs)
            for oid, commit in commits.items():
                parents = (word for p in commit.parents for word in ("-p", copies.get(p, p)))
                people = identity_variables("AUTHOR", commit.author)
                people |= identity_variables("COMMITTER", commit.committer) | committer
                copies[oid] = last = await programs.git(
                    *("commit-tree", "-S", commit.tree, *parents),
                    settings=[*settings, f"i18n.commitEncoding={commit.encoding or 'UTF-8'}"],
                    variables=people,
                    given=os.fsencode(commit.message),
                )
    except ProgramFailed as error:
        message = (
            f"It could not be signed, as commit.gpgSign asks. {error}\n"
            "Nothing can ask for a passphrase here, so a key must be unlocked in its agent."
        )
        raise RpcError(ErrorKind.git, message) from None
    return last


def _without_pinentry(programs: Unconfined) -> list[str]:
    """gpg-agent would ask on the terminal or the display where it was started."""
    config = programs.config
    program = config.get("gpg.openpgp.program") or config.get("gpg.program") or "gpg"
    if os.path.basename(program) not in ("gpg", "gpg2") or program.startswith("~"):
        return []
    wrapper = Path(programs.folder, "gpg")
    command = f'exec {shlex.quote(program)} --batch --no-tty --pinentry-mode=error "$@"'
    wrapper.write_bytes(os.fsencode(f"#!/bin/sh\n{command}\n"))
    wrapper.chmod(0o700)
    return [f"gpg.openpgp.program={wrapper}"]
