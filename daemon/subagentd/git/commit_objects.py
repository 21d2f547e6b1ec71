"""Reading commits, and writing them again with a part changed. It blocks."""

import os
import re
from typing import NamedTuple

from subagentd.git.command import Git


class Commit(NamedTuple):
    tree: str
    parents: tuple[str, ...]
    author: str
    committer: str
    encoding: str | None
    message: str

    def saying(self, message: str) -> "Commit":
        return self._replace(message=message.replace("\0", "").strip() + "\n", encoding=None)


def read(git: Git, commit: str) -> Commit:
    header, _, message = git.attempt("cat-file", "commit", commit, allowed=(0,))[1].partition(
        "\n\n"
    )
    fields = dict(re.findall(r"^(\w+) (.*)", header, re.M))
    parents = tuple(re.findall(r"^parent (\w+)", header, re.M))
    people = fields["author"], fields["committer"]
    return Commit(fields["tree"], parents, *people, fields.get("encoding"), message)


def write(git: Git, commit: Commit) -> str:
    lines = [f"tree {commit.tree}", *(f"parent {parent}" for parent in commit.parents)]
    lines += f"author {commit.author}", f"committer {commit.committer}"
    lines += [f"encoding {commit.encoding}"] if commit.encoding else []
    text = os.fsencode("\n".join([*lines, "", commit.message]))
    return git("hash-object", "-w", "-t", "commit", "--stdin", stdin=text)


def new_in(git: Git, onto: str, tip: str) -> dict[str, Commit]:
    """Parents first. What the agent took in from a remote's branch is published, and not its."""
    known = ("--not", onto, "--exclude=*/subagent[/-]*", "--remotes")
    found = git("rev-list", "--topo-order", "--reverse", tip, *known).split()
    return {commit: read(git, commit) for commit in found}


def identity_variables(role: str, line: str) -> dict[str, str]:
    """For the role AUTHOR or COMMITTER, from that line of a commit."""
    name, _, rest = line.partition("<")
    email, _, date = rest.partition(">")
    values = {"NAME": name.strip(), "EMAIL": email, "DATE": f"@{date.strip()}"}
    return {f"GIT_{role}_{part}": value for part, value in values.items()}
