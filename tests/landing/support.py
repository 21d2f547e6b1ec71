"""Agents with work to land, and a check that counts its runs."""

from tests.support.model import call, steps

# It fails if any file named *.test says "red", or if `api` and a `*.uses` file disagree.
CHECK = (
    '! grep -qs red ./*.test && for f in ./*.uses; do [ ! -e "$f" ] || cmp api "$f" || exit; done'
)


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
