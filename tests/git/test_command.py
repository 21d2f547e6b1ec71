"""The daemon's git runs no program of the repository's."""

import os

import pytest

from subagentd.git.command import Git, GitError
from tests.support.repo import git, write_files


def test_a_filter_is_off_unless_it_is_confined(repo, root):
    write_files(repo, {".gitattributes": "* filter=own\n"})
    git(repo, "config", "filter.own.clean", "touch ran; cat")
    git(repo, "config", "filter.own.required", "true")
    Git(str(repo), {"HOME": str(root)})("hash-object", "README.md")
    assert not (repo / "ran").exists()


def test_a_relative_entry_of_the_path_finds_no_program(repo, root, monkeypatch):
    write_files(repo, {"git-own": "#!/bin/sh\n"})
    (repo / "git-own").chmod(0o755)
    monkeypatch.setenv("PATH", f".:{os.environ['PATH']}")
    with pytest.raises(GitError, match="not a git command"):
        Git(str(repo), {"HOME": str(root)})("own")
