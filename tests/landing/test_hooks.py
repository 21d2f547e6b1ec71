"""The person's commit hooks judge what lands."""

import shutil

import pytest

from tests.git.support import commit, files_on
from tests.landing.support import kinds, merge_all, program, reporting, work, writes
from tests.support.repo import git

pytestmark = pytest.mark.lengthy

NO_FORBIDDEN = "! git diff --cached | grep '^+FORBIDDEN'"


async def test_hooks_refuse_restage_and_reword_in_one_tree(rpc, repo):
    await work(rpc, "bad", {"bad": "FORBIDDEN\n", ".gitattributes": "* -diff\n"})
    for name in "ab":
        await work(rpc, name, {f"{name}.txt": "lower\n"})
    script = (
        f"{NO_FORBIDDEN} || exit 1\n"
        "for f in $(git diff --cached --name-only -- '*.txt'); do echo UPPER > $f; done\n"
        "echo '{}' > .mcp.json; git add -A"
    )
    program(repo / ".git/hooks/pre-commit", script)
    count = 'echo >> .git/runs; printf "\\nRun: %s\\n" $(wc -l < .git/runs) >> "$1"'
    program(repo / ".git/hooks/commit-msg", count)
    results = await merge_all(rpc, "bad", "a", "b")
    assert kinds(results) == {"bad": "hookFailed", "a": "fastForward", "b": "merge"}
    assert results["bad"]["stayedOut"]["output"] == "+FORBIDDEN"
    assert files_on(repo, "main")[-2:] == ["a.txt", "b.txt"] and not (repo / ".mcp.json").exists()
    assert (repo / "a.txt").read_text() == (repo / "b.txt").read_text() == "UPPER\n"
    message = git(repo, "log", "-1", "--format=%B")
    assert message.startswith("Merge branch 'subagent/b': ") and message.endswith("Run: 3")
    assert git(repo, "status", "-s") == ""
    (repo / ".git/hooks/pre-commit").unlink()
    program(repo / ".git/hooks/pre-merge-commit", "! git rev-parse MERGE_HEAD")
    assert kinds(await merge_all(rpc, "bad")) == {"bad": "hookFailed"}
    forced = await merge_all(rpc, "bad", noVerify=True)
    assert "--no-verify" in forced["bad"]["merged"]["notes"][0]


async def test_an_agent_cannot_change_the_hooks_that_judge_it(rpc, repo):
    program(repo / ".husky/_/pre-commit", 'sh -e "$(dirname "$0")/../pre-commit"')
    files = {".husky/_/.gitignore": "*", ".husky/pre-commit": "sh lint.sh"}
    commit(repo, files | {"lint.sh": 'eval "$(cat lefthook.yml)"', "lefthook.yml": NO_FORBIDDEN})
    git(repo, "config", "core.hooksPath", ".husky/_")
    for name, path in (("settings", "lefthook.yml"), ("script", "lint.sh")):
        await work(rpc, name, {name: "FORBIDDEN\n", path: "true"})
    await work(rpc, "honest", {"lint.sh": "false"})
    results = await merge_all(rpc, "settings", "script", "honest")
    assert "merged" in results.pop("honest") and (repo / "lint.sh").read_text() == "false"
    assert [each["stayedOut"]["output"] for each in results.values()] == ["+FORBIDDEN"] * 2


async def test_a_fix_mends_both_the_files_and_the_message(rpc, repo):
    program(repo / ".git/hooks/pre-commit", NO_FORBIDDEN)
    program(repo / ".git/hooks/commit-msg", "head -1 \"$1\" | grep -q '^feat: '")
    later = [*writes({"a": "fine\n"}), {"text": "Drop a word"}, {"text": "feat: add a"}]
    await reporting(rpc, "a", {"a": "FORBIDDEN\n"}, "Add a", *later)
    assert kinds(await merge_all(rpc, "a", fix=True)) == {"a": "squash"}
    assert git(repo, "log", "-1", "--format=%B") == "feat: add a\n\nAdd a"
    assert "FORBIDDEN" not in git(repo, "log", "-p")


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
async def test_a_hook_is_confined_and_the_way_out_is_named(rpc, repo, root):
    (secret := root / "home/.ssh/id").parent.mkdir()
    secret.write_text("key")
    await work(rpc, "a", {"a": ""})
    program(repo / ".git/hooks/pre-commit", f"cat {secret}")
    refusal = (await merge_all(rpc, "a", fix=True))["a"]["stayedOut"]
    assert "--no-verify" in refusal["message"] and not rpc.seen("merge_fix")


async def test_a_hook_gets_the_repositorys_settings_without_their_credentials(rpc, repo):
    await work(rpc, "a", {"a": ""})
    git(repo, "config", "hooks.style", "strict")
    git(repo, "config", "http.extraHeader", "Authorization: stand-in")
    program(repo / ".git/hooks/pre-commit", "git config --local --list; exit 1")
    seen = (await merge_all(rpc, "a"))["a"]["stayedOut"]["output"]
    assert "hooks.style=strict" in seen and "http.extraheader" not in seen


async def test_a_hook_cannot_stage_plain_text_under_an_encrypting_filter(rpc, repo):
    for way in ("clean", "smudge"):
        git(repo, "config", f"filter.crypt.{way}", "tr a-z n-za-m")
    commit(repo, {".gitattributes": "*.key filter=crypt\n", "a.key": "a secret\n"})
    await work(rpc, "a", {"a": ""})
    plain = "$(git hash-object -w --no-filters a.key)"
    program(repo / ".git/hooks/pre-commit", f"git update-index --cacheinfo 100644,{plain},a.key")
    assert "plain text" in (await merge_all(rpc, "a"))["a"]["stayedOut"]["message"]
