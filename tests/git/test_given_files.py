"""Which of the checkout's ignored files a tree gets, and what becomes of them."""

import os
import shutil
import subprocess

import pytest

from subagentd.git.ignored_files import SMALL_ENTRIES
from subagentd.policy.tree_notes import TreeNotes
from subagentd.workspace.trees.relocation import relocate
from tests.git.support import commit, files_on, install
from tests.support.repo import git, make_repo, write_files

KEY = "sk-" + "a1B2" * 8
GIVEN = [
    *(
        "pkg/_version.py",
        "pkg/fast.cpython-311-x86_64-linux-gnu.so",
        "pkg/api_pb2.py",
        "Cargo.lock",
    ),
    *("next-env.d.ts", "config.h", "pkg/node_modules/a/index.js", "pkg/node_modules/a/ca.pem"),
    *("dist/secrets.js", "pkg/x.egg-info/PKG-INFO", "env/pyvenv.cfg", "lib/index.js"),
]
PRIVATE = [
    *(".env", ".env.local", "server.key", "local_settings.py", "secrets.py", "settings.local.js"),
    *("db.sqlite3", "notes.txt", "config.json", "prod.tfvars", "secrets/a.py", "lib/.env"),
    *("dist/.env", "dist/credentials.json", "env/pip.conf", ".terraform/terraform.tfstate"),
    *(
        ".direnv/profile.py",
        ".claude/hook.py",
        "pkg/__pycache__/a.py",
        "other/.git/a.py",
        "other/a.py",
    ),
]
GIVEN += ["lib/password.js", "lib/schema.json", "lib/deep/a.js", ".yarn/cache/a.zip", "go.work"]
GIVEN += [".bundle/config", ".deps/a.Po", "parser.py"]
PRIVATE += [".cache/huggingface/token", "dist/service-account.json", "tsconfig.tsbuildinfo"]
PRIVATE += [f"exports/{number}.json" for number in range(SMALL_ENTRIES + 1)]
WITH_SECRETS = {
    "db.py": 'PASSWORD = "tr0ub4dor"',
    "pkg/.bundle/config": "BUNDLE_GEMS__EXAMPLE__COM: a",
    "client.py": f"KEY = '{KEY}'\n",
    "dev_config.py": "DB_PASSWORD = 'hunter2-x9'\n",
}


def files_in(tree):
    found = (str(path.relative_to(tree)) for path in tree.rglob("*") if path.is_file())
    return {path for path in found if not path.startswith(".git/")}


async def test_what_tools_generate_is_given_and_what_is_private_is_not(trees, repo):
    commit(repo, {"pkg/a.py": ""})
    write_files(repo, {".git/info/exclude": "*\n!pkg/\n"})
    write_files(repo, dict.fromkeys(GIVEN + PRIVATE, "x\n") | WITH_SECRETS)
    write_files(repo, {"parser.py": 'TOKEN = "identifier"\n'})
    job = await trees.start()
    assert files_in(job.root) == {"README.md", "pkg/a.py", *GIVEN}
    assert (await job.save({"pkg/_version.py": "changed"})).branch is None and job.notes == []


async def test_a_secret_in_a_build_folder_comes_through_worktreeinclude(trees, repo):
    commit(repo, {".gitignore": "dist\nout\n", ".worktreeinclude": "a.env\n"})
    install(repo / "out")
    write_files(repo, {"out/far/far/down/c.env": "S"})
    write_files(repo, {f"{top}/{name}.env": "S" for top in ("dist", "out") for name in "ab"})
    job = await (await trees.plan()).open_for_person()
    found = {path: (job.root / path).read_text() for path in files_in(job.root) if ".env" in path}
    assert found == {
        "dist/a.env": "S",
        "out/a.env": "S",
        "out/b.env": "",
        "out/far/far/down/c.env": "",
    }


async def test_they_stay_out_also_where_the_tree_does_not_ignore_them(trees, repo):
    write_files(repo, {"node_modules/a/index.js": "", "node_modules/b/.git/HEAD": ""})
    job = await trees.start()
    assert (job.root / "node_modules/a/index.js").exists()
    commit(job.root, {"node_modules/new.js": "", "mine": ""})
    assert files_on(repo, (await job.save()).branch) == ["README.md", "mine"]


async def test_a_large_folder_is_not_copied_until_a_person_opens_the_tree(trees, repo):
    commit(repo, {".gitignore": "node_modules\n"})
    install(repo / "node_modules")
    job = await trees.start()
    assert os.listdir(job.root / "node_modules") == []
    await job.save({"a": ""})
    await job.open_for_person()
    assert len(os.listdir(job.root / "node_modules")) > SMALL_ENTRIES
    assert TreeNotes(job.root).layers() == []
    await job.merge()
    await job.remove()


async def test_copies_lead_into_the_tree(trees, repo, root):
    commit(repo, {".gitignore": ".venv\nnode_modules\n", "lib/a": ""})
    recorded = {
        ".venv/bin/tool": "#!{0}/.venv/bin/python\n{1}-other /x{1}",
        ".venv/lib/python3/site-packages/a.pth": "{0}/src\n",
        "node_modules/.bin/tool": 'NODE_PATH="{0}/node_modules:{0}"',
        "node_modules/a/routes.js": "'{1}'",
    }
    write_files(repo, {path: text.format(repo, repo) for path, text in recorded.items()})
    links = {"near": "../lib", "absolute": repo / "lib", "outside": "../../user"}
    for name, target in links.items():
        (repo / "node_modules" / name).symlink_to(target)
    job = await (await trees.plan()).open_for_person()
    for path, text in recorded.items():
        assert (job.root / path).read_text() == text.format(job.root, repo)
        assert (repo / path).read_text() == text.format(repo, repo)
    found = [(job.root / "node_modules" / name).resolve() for name in links]
    assert found == [job.root / "lib", job.root / "lib", root / "user"]


@pytest.mark.parametrize("is_large", [False, True])
async def test_a_reused_trees_sources_are_newer_than_what_was_built_since(trees, repo, is_large):
    commit(repo, {".gitignore": "build\n", "a.c": ""} | {f"z/{n}": "" for n in range(300)})
    await (await trees.start()).save()
    install(repo / "build") if is_large else None
    write_files(repo, {"build/a.o": "from another source"})
    job = await trees.start()
    assert (job.root / "a.c").stat().st_mtime_ns > (repo / "build/a.o").stat().st_mtime_ns
    assert git(job.root, "status", "--porcelain") == ""


async def test_a_home_that_is_a_repository_gives_nothing(trees, repo):
    commit(repo, {".gitignore": ".cache\n"})
    write_files(repo, {".cache/browser/cookies": ""})
    trees.env["HOME"] = str(repo)
    job = await trees.start()
    assert not (job.root / ".cache").exists() and not job.plan.one_path


async def test_a_submodules_own_ignored_files_are_given_too(trees, repo, root):
    make_repo(root / "lib", {".gitignore": "node_modules\n_version.py\n"})
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(root / "lib"))
    commit(repo, {})
    install(repo / "lib/node_modules")
    write_files(repo, {"lib/_version.py": "1"})
    job = await trees.start()
    assert [layer.path for layer in TreeNotes(job.root).layers()] == ["lib/node_modules"]
    assert (job.root / "lib/_version.py").exists()
    assert (await job.save()).branch is None and job.notes == []


@pytest.mark.parametrize("commits", [False, True])
async def test_work_beside_what_was_given_and_what_is_no_longer_ignored_lands(trees, repo, commits):
    commit(repo, {".gitignore": "/bin/app\n__pycache__\nCargo.lock\n"})
    write_files(repo, {"bin/app": "", "build/__pycache__/a.pyc": "", "Cargo.lock": ""})
    job = await trees.start()
    assert (job.root / "bin/app").exists()
    work = {".gitignore": "/bin/app\n", "bin/release.sh": "", "build/util.py": ""}
    (commit if commits else write_files)(job.root, work)
    assert files_on(repo, (await job.save()).branch) == sorted([*work, "Cargo.lock", "README.md"])


def test_a_script_still_runs_when_the_trees_path_has_a_space(root):
    checkout, notes = root / "checkout", TreeNotes(root / "my state/a/tree")
    write_files(notes.tree, {"venv/bin/tool": f"#!{checkout}/venv/bin/echo ran\n"})
    (notes.tree / "venv/bin/tool").chmod(0o755)
    (notes.tree / "venv/bin/echo").symlink_to(shutil.which("echo"))
    notes.tree.with_name("origin").symlink_to(checkout)
    notes.note_given(["venv"])
    relocate(notes)
    assert subprocess.check_output([notes.tree / "venv/bin/tool"]).startswith(b"ran ")
