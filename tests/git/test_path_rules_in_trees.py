"""Read and Edit rules, for an isolated agent."""

import json

from tests.git.support import commit, files_on, install
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

SETTINGS = {"permissions": {"deny": ["Read(*.key)", "Read(/private/**)", "Edit(*.lock)"]}}
SEARCH = 'grep -rs --exclude-dir=.git CANARY . "$SUBAGENTD_CHECKOUT/" "$OWN"; true'


async def outputs(rpc, repo, *calls):
    files = {"a.key": "CANARY", "private/plan": "CANARY", "a.lock": "old"}
    settings = {".claude/settings.json": json.dumps(SETTINGS), ".gitignore": "node_modules\n"}
    commit(repo, files | settings)
    record = await rpc.run(steps(*calls), isolation="worktree")
    assert record["status"] == "completed", record
    return record, [message["content"] for message in await rpc.tool_results(record["id"])]


async def test_a_rule_holds_at_every_path_of_a_tree_and_its_checkout(rpc, repo):
    require("bwrap", "needs bubblewrap")
    install(repo / "node_modules")
    write_files(repo, {"node_modules/left/b.key": "CANARY", "node_modules/left/b.lock": "old"})
    own = 'OWN=$(echo "${SUBAGENTD_CHECKOUT%/.checkouts/*}"/*/tree); test -e $OWN/README.md || exit'
    commands = (
        f"{own}; {SEARCH}",
        "git status --short; git stash -q; git reset -q --hard; git diff HEAD",
        "for f in a.lock node_modules/left/b.lock; do (echo x >$f) 2>&-; cat $f; done",
        "for f in node_modules/left/c.key new.lock; do echo CAN''ARY >$f; done; echo >work",
        "grep -rs CANARY node_modules; git add -A && git commit -qm work",
    )
    calls = [call("bash", command=command) for command in commands]
    calls += [
        call("read", path=f"{repo}/private/plan"),
        call("bash", command="ln -s $SUBAGENTD_CHECKOUT /tmp/checkout"),
        call("read", path="/tmp/checkout/private/plan"),
        call("find", pattern="{*.key,a.lock}", path="/tmp/checkout"),
    ]
    record, seen = await outputs(rpc, repo, *calls)
    assert seen[:5] == ["[No output.]"] * 2 + ["oldold"] + ["[No output.]"] * 2
    assert "Read(/private/**)" in seen[5] and "Read(/private/**)" in seen[7]
    assert seen[8].endswith("/a.lock") and ".key" not in seen[8]
    assert git(repo, "diff", "--name-only", "main", record["worktree"]["branch"]) == "work"
    assert "new.lock" in record["notes"][-1]


async def test_without_a_sandbox_a_change_to_a_denied_path_never_lands(rpc, repo):
    await rpc.call("settings.set", key="sandbox", value="off")
    command = "for f in a.lock work; do echo x >$f; done; f=a.key; rm $f; git commit -qam x"
    record, _ = await outputs(rpc, repo, call("bash", command=command))
    branch = record["worktree"]["branch"]
    assert git(repo, "log", "--format=", "--name-only", f"main..{branch}") == "work"
    assert "a.key" in files_on(repo, branch)
