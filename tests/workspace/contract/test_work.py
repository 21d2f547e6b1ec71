"""The agent's own git, and all that a person does with its work afterwards."""

from pathlib import Path

from tests.support.repo import git, write_files
from tests.workspace.contract.places import bash, gives, write

LOG = "git log --format=%s"


async def test_its_git_has_the_history_and_its_commits_reach_the_branch(place):
    place.commit({"a": "a\n"})
    write_files(place.repo, {"a": "uncommitted\n", "untracked": "u\n"})
    await place.start()
    record = await place.play(
        gives(bash(f"cat a untracked; {LOG} | tail -2"), "uncommitted\nu\nmore\nfirst"),
        gives(write("b", "b\n")),
        gives(bash("git add b && git commit -qm 'Add b' && git log -1 --format=%an"), "test"),
        gives(bash("git switch -qc side HEAD~ && echo c > c && git add c && git commit -qm C")),
        gives(write("README.md", "stashed\n")),
        gives(bash("git stash -q && git rebase -q @{-1} && git switch -q - && cat R*"), "hello"),
        gives(bash(f"git merge -q side && git stash pop -q && {LOG} -2"), "C\nAdd b"),
        gives(bash("git status -s -- README.md b c; git fsck --no-dangling"), " M README.md"),
        includeUncommitted=True,
    )
    log = git(place.repo, "log", "--topo-order", "--format=%s", record["worktree"]["branch"])
    assert "\nC\nAdd b\n" in log
    assert place.on_branch(record, "README.md") == "stashed"
    assert git(place.repo, "branch", "-l", "side") == git(place.repo, "stash", "list") == ""


async def test_diff_fork_undo_open_resume_exec_and_merge(place):
    place.commit({".gitignore": "deps/\n"})
    rpc = await place.start(worktreeSetup="mkdir -p deps && echo dep > deps/x")
    record = await place.play(gives(bash("echo 1 > one")), gives(bash("echo 2 > two")))
    agent = record["id"]
    assert "+++ b/two\n@@ -0,0 +1 @@\n+2" in (await rpc.call("agents.diff", id=agent))["patch"]

    await place.go_on("agents.fork", agent, gives(bash("ls"), "README.md\ndeps\none"), turn=1)
    assert (await rpc.call("agents.undo", id=agent, turn=1))["files"] == ["two"]
    (Path((await rpc.call("agents.open", id=agent))["path"]) / "mine").write_text("person\n")
    seen = gives(bash("cat deps/x mine; ls"), "dep\nperson\nREADME.md\ndeps\nmine\none")
    await place.go_on("agents.resume", agent, seen)

    status, output, _ = await place.exec(agent, "cat deps/x one | tee executed; exit 4")
    assert (status, output) == (4, "dep\n1\n")

    refusal = await rpc.refused("agents.merge", id=agent, check="cat deps/x; test ! -e one")
    assert (refusal.kind, refusal.data["output"]) == ("checkFailed", "dep")
    assert not (place.repo / "one").exists()
    await rpc.call("agents.merge", id=agent, check="touch litter; test -e deps/x -a -e one")
    landed = {path.name for path in place.repo.iterdir()} - {".git", ".gitignore", "README.md"}
    assert landed == {"one", "mine", "executed"}
