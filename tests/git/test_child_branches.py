"""An isolated parent and the branches of its isolated children."""

from tests.git.support import branches, commit, files_on
from tests.support.model import call, steps
from tests.support.repo import git, write_files

LEAD = "---\nallowed_subagents: '*'\n---\nLead.\n"


async def test_a_parent_merges_its_childs_branch_and_it_lands_once(rpc, repo):
    write_files(repo, {".pi/agents/lead.md": LEAD})
    await rpc.allow_commands()
    child = call(
        "subagent", prompt=steps(call("write", path="kid", content="")), isolation="worktree"
    )
    others = "git branch --format='%(refname:short)' --no-merged"
    script = steps(child, call("bash", command=f"{others}; git merge -q $({others})"))
    record = await rpc.run(script, type="lead", isolation="worktree", name="lead")
    report, branch = (result["content"] for result in await rpc.tool_results(record["id"]))
    assert f"on the branch {branch.strip()}." in report
    assert set(branches(repo)) == {"main", "subagent/lead", branch.strip()}
    await rpc.call("agents.merge", id=record["id"])
    assert git(repo, "log", "--format=%s", "--", "kid").count("\n") == 0 and (repo / "kid").exists()


async def test_a_resumed_childs_branch_moves_unless_the_parent_has_moved_it(trees, repo):
    parent = await trees.start("lead")
    commit(parent.root, {"own": ""})
    child = await trees.plan("kid", cwd=parent.root)

    async def work(name):
        saved = await (await child.open()).save({name: ""})
        await trees.manager.show_branch(parent.plan, saved.branch, child.notes.append)

    for name in ("first", "second"):
        await work(name)
        git(parent.root, "merge", "-q", "subagent/kid")
    git(parent.root, "branch", "-f", "subagent/kid", "main")
    await work("third")
    assert "did not get the new subagent/kid" in child.notes[-1]
    await parent.save()
    assert files_on(repo, "subagent/lead") == ["README.md", "first", "own", "second"]
    assert branches(repo) == ["main", "subagent/kid", "subagent/lead"]
