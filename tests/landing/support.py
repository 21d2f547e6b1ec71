"""Agents with work to land, and a check that counts its runs."""

from tests.support.model import call, steps
from tests.support.repo import git

# It fails if any file named *.test says "red", or if `api` and a `*.uses` file disagree.
CHECK = (
    '! grep -qs red ./*.test && for f in ./*.uses; do [ ! -e "$f" ] || cmp api "$f" || exit; done'
)
URL = "https://example.invalid/o/r/pull/1"
# With the file `crash`, it opens the pull request and then fails.
GH = f"""cd "$(dirname "$0")"; printf '%s\\n' "$@" > "$2.arguments"
case $2 in
list) if [ -e opened ]; then echo '[{{"url": "{URL}"}}]'; else echo '[]'; fi;;
create) cat > body; echo >> opened; [ ! -e crash ] && echo {URL};;
edit) cat > body;;
esac"""


def writes(files):
    return [call("write", path=path, content=content) for path, content in files.items()]


async def work(rpc, name, files, **options):
    """The record of an isolated agent that has written these files."""
    prompt = steps(*writes(files))
    return await rpc.run(prompt, isolation="worktree", name=name, description=name, **options)


async def merge_all(rpc, *ids, **options):
    """Each result by its agent's name."""
    report = await rpc.call("merges.add", ids=ids, cwd=str(rpc.repo), **options)
    return {result["name"]: result for result in report["results"]}


async def stay_out(rpc, name, file, into, **options):
    """The agent's `file` conflicts with a new branch, which then loses its own."""
    git(rpc.repo, "switch", "-qc", into)
    (rpc.repo / file).write_text("theirs")
    git(rpc.repo, "add", file)
    git(rpc.repo, "commit", "-qm", "Theirs")
    git(rpc.repo, "switch", "-q", "-")
    assert kinds(await merge_all(rpc, name, into=into, **options)) == {name: "conflict"}
    git(rpc.repo, "branch", "-f", into, f"{into}~")


def add_origin(repo, root):
    git(root, "init", "-q", "--bare", "remote.git")
    git(repo, "remote", "add", "origin", "../remote.git")
    git(repo, "push", "-qu", "origin", "main")
    return root / "remote.git"


def kinds(results):
    """How each landed, or why it stayed out."""
    return {
        name: result["merged"]["how"] if "merged" in result else result["stayedOut"]["kind"]
        for name, result in results.items()
    }


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


async def reporting(rpc, name, files, report, *later):
    """As `work`, with a report. `later` is the script of its next runs."""
    prompt = steps(*writes(files), {"text": report}, *later)
    return await rpc.run(prompt, isolation="worktree", name=name, description=name)
