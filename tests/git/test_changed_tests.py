from subagentd.git import changed_tests
from tests.git.support import commit

PROJECT = '[project]\nversion = "{}"\n[tool.pytest.ini_options]\naddopts = "{}"\n'


async def test_only_tests_and_check_files_that_lost_something_are_named(trees, repo):
    cut = ["test_a.py", "src/b.spec.ts", "Makefile", "ci/run.sh", "lib.py"]
    grown = ["tests/grown.py", "conftest.py"]
    settings = dict.fromkeys(["pyproject.toml", "lib/pyproject.toml"], PROJECT.format(1, ""))
    commit(repo, dict.fromkeys(cut + grown, "old\n") | settings | {"c_test.go": "c\n"})
    job = await trees.start()
    (job.root / "c_test.go").rename(job.root / "c.off")
    settings = {
        "pyproject.toml": PROJECT.format(1, "-k x"),
        "lib/pyproject.toml": PROJECT.format(2, ""),
    }
    added = dict.fromkeys([*grown, "test_new.py"], "old\nnew\n")
    await job.save(dict.fromkeys(cut, "new\n") | added | settings)

    def find(tree):
        return changed_tests.notes(tree.git, tree.state, "make && ./ci/run.sh")

    assert await trees.manager.with_tree(job.plan, job.record, "", find) == [
        "It changed or deleted from existing tests: c_test.go, src/b.spec.ts, test_a.py.",
        "It changed or deleted from the check's own files: Makefile, ci/run.sh, pyproject.toml.",
    ]
