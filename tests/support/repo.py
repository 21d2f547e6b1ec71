"""Real git repositories."""

import os
import subprocess

IDENTITY = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")


def git(repo, *args):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    # Else each commit starts another git, to find that there is nothing to pack.
    command = ["git", *IDENTITY, "-c", "maintenance.auto=false", *args]
    return subprocess.check_output(command, cwd=repo, env=env, text=True).strip()


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def make_repo(folder, files):
    folder.mkdir(parents=True)
    write_files(folder, files)
    # Without the sample hooks, which are most of the files of a new repository.
    git(folder, "init", "-q", "-b", "main", "--template=")
    (folder / ".git/hooks").mkdir()
    write_files(folder, {".git/info/exclude": ""})
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "first")
    return folder
