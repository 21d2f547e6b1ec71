"""Reviewing and landing work, on an input and one 100 times as large.

The large ones are a change to 2,000 of 10,000 files and to a file of 200,000 lines, 100 MB from a
command, 200 comments, and a group of 100 branches. The columns are those of `wide_store`.
"""

import asyncio
from functools import partial

from tests.bench.features.wide_store import command, rows_of, table
from tests.support.model import call, steps
from tests.support.repo import git, write_files

CHANGE = "for f in d0/*/*; do echo new >>$f; done; sed -i '0~50s/$/ # seen/' long.py"


async def changed(rpc, **options):
    record = await rpc.run(steps(call("bash", command=CHANGE)), **options)
    assert record["status"] == "completed", record
    return record["id"]


async def reading_jobs(daemon, rpc, scale, agent):
    for method in ("agents.diff", "agents.maskedDiff", "agents.changes", "agents.report"):
        yield method, rpc.call(method, id=agent)
    yield "subagent diff", command(daemon, "diff", agent)
    comment = partial(rpc.call, "comments.add", id=agent, text="word " * 40 * scale)
    for _ in range(2 * scale - 1):
        await comment()
    yield "comments.add", comment(path="long.py", line=5, lineText=f"v{1999 * scale - 1} = 0")
    yield "comments.list", rpc.call("comments.list", id=agent)
    yield "comments.remove", rpc.call("comments.remove", id=agent, numbers=[1])
    yield "comments.send", rpc.call("comments.send", id=agent)
    await rpc.wait(agent)


async def in_place_jobs(daemon, rpc, scale):
    agent = await changed(rpc)
    async for label, job in reading_jobs(daemon, rpc, scale, agent):
        yield f"in place: {label}", job
    yield "agents.undo", rpc.call("agents.undo", id=agent, doubtful="undo")
    assert not git(daemon.repo, "status", "--porcelain")
    yield "agents.undo, redo", rpc.call("agents.undo", id=agent, redo=True)
    for path in (paths := [daemon.repo / "long.py", *daemon.repo.glob("d0/*/*")]):
        path.write_text(f"# mine\n{path.read_text()}")
    yield "subagent undo, around later edits", command(daemon, "undo", "--force", agent)
    assert git(daemon.repo, "diff", "--numstat").count("1\t0\t") == len(paths)
    git(daemon.repo, "checkout", "-q", ".")


async def worktree_jobs(daemon, rpc, scale):
    agent = await changed(rpc, isolation="worktree")
    async for label, job in reading_jobs(daemon, rpc, scale, agent):
        yield f"tree: {label}", job
    yield "subagent exec, first", command(daemon, "exec", agent, "true")
    flood = f"yes | head -c {scale}M"
    yield "subagent exec, much output", command(daemon, "exec", agent, "--", "sh", "-c", flood)
    yield "agents.open", rpc.call("agents.open", id=agent)
    yield "agents.open, again", rpc.call("agents.open", id=agent)
    yield "agents.merge, checked", rpc.call("agents.merge", id=agent, check="true")


async def group_jobs(daemon, rpc, scale):
    async def branches(group):
        scripts = [steps(call("write", path=f"{group}{n}", content="x\n")) for n in range(scale)]
        runs = (rpc.run(script, isolation="worktree", group=group) for script in scripts)
        return [record["id"] for record in await asyncio.gather(*runs)]

    group = {"group": "all", "cwd": str(daemon.repo)}
    yield "making the branches", (making := asyncio.create_task(branches("all")))
    agents = making.result()
    yield "groups.compare", rpc.call("groups.compare", **group)
    git(daemon.repo, "commit", "--allow-empty", "-qm", "later")
    yield "subagent compare, after a commit", command(daemon, "compare", "all")
    yield "inbox.list", rpc.call("inbox.list")
    git(daemon.repo, "commit", "--allow-empty", "-qm", "later")
    yield "inbox.list, after a commit", rpc.call("inbox.list")
    yield "merges.add", rpc.call("merges.add", **group, check="true")
    assert len([*daemon.repo.glob("all*")]) == scale
    yield "merges.wait", rpc.call("merges.wait", id=agents[0])
    yield "groups.remove", rpc.call("groups.remove", **group)


async def survey(stage, scale):
    daemon, rpc = await stage.start(maxTokens=0)
    files = {f"d{n % 5}/p{n // 100}/m{n}.py": f"value = {n}\n" * 20 for n in range(100 * scale)}
    files["long.py"] = "".join(f"v{n} = 0\n" for n in range(2000 * scale))
    write_files(daemon.repo, files)
    await asyncio.sleep(1)  # as in a real checkout, git can then trust its index
    for words in (("add", "."), ("commit", "-qm", "files"), ("gc", "-q")):
        git(daemon.repo, *words)
    rows = await rows_of(daemon, rpc, scale, in_place_jobs, worktree_jobs)
    return rows | await rows_of(*await stage.start(), scale, group_jobs)


async def measure(stage):
    for figure in table(await survey(stage, 1), await survey(stage, 100)):
        yield figure
