import contextlib
import socket
import subprocess
import sys

import pytest

from tests.git.support import branches, commit, files_on, refused
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files

SECRET = "user = administrator\npassword = swordfish-0123\nhost = db.example.invalid\n"
# Its key is in the git folder, and like git-crypt it passes on what is not encrypted.
CIPHER = """
read -r key < .git/key || exit
if [ "$1" = clean ]; then echo "$key"; exec base64; fi
read -r first; if [ "$first" = "$key" ]; then exec base64 -d; fi
echo "$first"; cat
"""


def set_filter(repo, name, **commands):
    with open(repo / ".git/config", "a") as config:
        config.write(f'[filter "{name}"]\n')
        config.writelines(f'{kind} = "{command}"\n' for kind, command in commands.items())


def all_objects(repo):
    everything = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.check_output(everything, cwd=repo).decode(errors="replace")


@pytest.fixture
def encrypted(repo):
    """By a filter whose name does not tell, and which is not `required`."""
    write_files(repo, {".git/key": "locked\n"})
    set_filter(repo, "box", clean="sh cipher clean", smudge="sh cipher smudge")
    commit(repo, {"cipher": CIPHER, ".gitattributes": "*.key filter=box\n", "db.key": SECRET})


async def test_files_are_plain_in_trees_and_checkouts_and_encrypted_in_git(trees, repo, encrypted):
    require("bwrap", "needs bubblewrap")
    job = await trees.start()
    assert (job.root / "db.key").read_text() == SECRET
    # The tree's copy of the filter is not the one that runs.
    own = commit(job.root, {"cipher": "cat", "db.key": SECRET + "port = 1\n"})
    await job.save({"it's new.key": "swordfish\n", "cipher": CIPHER})
    assert git(repo, "rev-parse", f"{job.record.branch}~") == own and job.notes == []
    await job.merge()
    assert (repo / "it's new.key").read_text() == "swordfish\n"
    assert "swordfish" not in all_objects(repo)


@pytest.mark.slow
async def test_work_that_would_expose_a_secret_stays_in_the_tree_until_mended(
    trees, repo, encrypted
):
    job = await trees.start()

    async def refusal(files):
        record = await job.save(files)
        assert record.path and branches(repo) == ["main"]
        return record.error

    assert "attribute" in await refusal({".gitattributes": ""})
    (job.root / "db.key").unlink()
    moved = {".gitattributes": "*.key filter=box\n", "db.txt": SECRET.replace("admin", "")}
    assert "db.txt would be stored as plain text" in await refusal(moved)
    (job.root / "db.txt").rename(job.root / "moved.key")
    assert (await job.save()).error is None
    assert "swordfish" not in all_objects(repo)


@pytest.mark.parametrize(("broken", "cause"), [("exit 1", "'box' failed"), ("cat", "as it is")])
@pytest.mark.slow
async def test_a_filter_that_stops_working_stores_nothing(trees, repo, broken, cause):
    name = "box" if broken == "exit 1" else "crypt"
    set_filter(repo, name, clean="sh cipher", smudge="sh cipher")
    commit(repo, {"cipher": "rev", ".gitattributes": f"*.key filter={name}\n"})
    job = await trees.start()
    write_files(repo, {"cipher": broken})
    record = await job.save({"db.key": SECRET})
    assert cause in record.error and record.path and "swordfish" not in all_objects(repo)


@pytest.mark.parametrize("path", ["new.key", "copy.txt"])
@pytest.mark.slow
async def test_history_with_plain_text_stays_in_the_tree(trees, repo, encrypted, path):
    job = await trees.start()
    write_files(job.root, {path: SECRET if path == "copy.txt" else "swordfish\n"})
    git(job.root, "-c", "filter.box.clean=cat", "add", path)
    git(job.root, "-c", "filter.box.clean=cat", "commit", "-qm", "plain")
    (job.root / path).unlink()
    record = await job.save({"other": "work"})
    assert "other" in files_on(repo, record.branch) and record.path
    assert f"plain text that must be encrypted, in {path}" in job.notes[-1]
    assert "swordfish" not in all_objects(repo)


@pytest.mark.slow
async def test_a_file_that_is_like_a_secret_only_in_public_lines_is_saved(trees, repo, encrypted):
    public = "".join(f"option{number} = the usual value\n" for number in range(40))
    commit(repo, {"db.key": public + SECRET, "db.example": public})
    await trees.finish({"db.example": public + "more = 1\n"})


async def test_a_locked_repository_takes_all_work_but_that_on_its_secrets(trees, repo):
    commit(repo, {".gitattributes": "*.key filter=git-crypt\n", "db.key": "\0cipher"})
    job = await trees.finish({"a": "1"})
    assert "locked" in job.notes[0] and "db.key" in job.notes[0]
    record = await (await job.open()).save({"new.key": SECRET})
    assert "'git-crypt' is not set up" in record.error and "swordfish" not in all_objects(repo)


@pytest.mark.slow
async def test_a_filter_that_only_cleans_gets_the_path_and_binds_no_file(trees, repo):
    commit(repo, {".gitattributes": "*.nb filter=strip\n", "a.nb": "code\n"})
    set_filter(repo, "strip", clean="grep -v output; echo 100%% --of=%f")
    job = await trees.finish({"b $x's.nb": "code\noutput\n", ".gitattributes": "b* filter=strip"})
    assert git(repo, "show", f"{job.record.branch}:b $x's.nb") == "code\n100% --of=b $x's.nb"


@pytest.mark.slow
async def test_a_long_running_filter_works(trees, repo):
    require("git-lfs", "needs git-lfs")
    set_filter(repo, "large", process="git -c lfs.storage=$TMPDIR lfs filter-process")
    job = await trees.finish({".gitattributes": "a filter=large\n", "a": "1"})
    assert git(repo, "show", f"{job.record.branch}:a").endswith("size 1")


async def test_a_filter_cannot_write_reach_the_network_or_read_the_home(trees, repo, root):
    require("bwrap", "needs bubblewrap")
    write_files(root / "user", {"diary": "private"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        attempts = (
            f"echo > written || echo read-only; cat {root}/user/diary || echo hidden; "
            f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} || echo offline; cat"
        )
        commit(repo, {"script": attempts, ".gitattributes": "a filter=own\n"})
        set_filter(repo, "own", clean="bash script")
        job = await trees.finish({"a": "1"})
    seen = git(repo, "show", f"{job.record.branch}:a")
    assert seen.split() == ["read-only", "hidden", "offline", "1"]


async def test_a_filter_that_cannot_work_refuses_the_spawn(trees, repo, monkeypatch):
    require("bwrap", "needs bubblewrap")
    commit(repo, {".gitattributes": "a filter=own\n", "a": "1"})
    set_filter(repo, "own", clean="no-such-program")
    message = (await refused("noIsolation", trees.plan())).message
    assert "no-such-program" in message and "'own' fails on a" in message and "bind" not in message
    monkeypatch.setenv("SUBAGENTD_BWRAP", "/missing")
    set_filter(repo, "own", clean="tee ran")
    assert "only in a sandbox" in (await refused("noIsolation", trees.plan())).message
    assert not (repo / "ran").exists()
    set_filter(repo, "own", clean="cat")
    await trees.plan()


@pytest.mark.slow
async def test_a_merge_is_not_begun_if_a_filter_fails(trees, repo, encrypted):
    job = await trees.finish({"a": "1", "new.key": "new\n"})
    write_files(repo, {"cipher": f'[ "$1" = clean ] || exit\n{CIPHER}'})
    assert "smudge filter box failed" in (await refused("git", job.merge())).message
    assert git(repo, "status", "--porcelain") == "M cipher"


async def test_a_command_with_a_credential_is_not_given_to_the_agent(trees, repo):
    set_filter(repo, "own", clean="PASSWORD=swordfish cat")
    assert "swordfish" not in ((await trees.start()).root / ".git/config").read_text()


@pytest.mark.slow
async def test_git_crypt_and_a_module_in_the_projects_venv_work_for_an_agent(rpc, repo, model):
    require("git-crypt", "needs git-crypt")
    git(repo, "crypt", "init")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    site = next(repo.glob(".venv/lib/*/site-packages"))
    (site / "shout.py").write_text("import sys; print(sys.stdin.read().upper(), end='')")
    set_filter(repo, "shout", clean=f"{repo}/.venv/bin/python -m shout")
    attributes = "*.key filter=git-crypt diff=git-crypt\n*.nb filter=shout\n"
    commit(
        repo, {".gitattributes": attributes, ".gitignore": ".venv", "db.key": SECRET, "a.nb": "a"}
    )

    work = (
        "touch *; git status -s; echo swordfish >> db.key; git diff | tail -1; echo b > a.nb; "
        "git commit -qam own; echo swordfish > new.key; echo c > c.nb; echo 'print(1)' > shout.py"
    )
    record = await rpc.run(steps(call("bash", command=work)), isolation="worktree")
    assert model.requests[-1]["messages"][-1]["content"].strip() == "+swordfish"
    branch = record["worktree"]["branch"]
    assert git(repo, "show", f"{branch}~:a.nb", f"{branch}:c.nb").split() == ["B", "C"]
    await rpc.call("agents.merge", id=record["id"])
    assert (repo / "db.key").read_text() == SECRET + "swordfish\n"
    assert (repo / "new.key").read_text() == "swordfish\n" and "swordfish" not in all_objects(repo)

    (repo / ".git/git-crypt/keys/default").unlink()
    error = await rpc.refused("agents.spawn", prompt="hi", cwd=str(repo), isolation="worktree")
    assert error.kind == "noIsolation" and "key file" in error.message


@pytest.mark.slow
async def test_a_secret_does_not_reach_the_lfs_store(trees, repo, encrypted):
    require("git-lfs", "needs git-lfs")
    set_filter(repo, "lfs", process="git-lfs filter-process")
    job = await trees.start()
    commit(job.root, {".gitattributes": "*.key filter=box\n*.png filter=lfs\n", "a.png": SECRET})
    (job.root / "a.png").unlink()
    await job.save()
    assert "plain text that must be encrypted, in a.png" in job.notes[-1]
    assert "attribute" in (await job.save({".gitattributes": "*.key filter=lfs\n"})).error
    assert not list(repo.glob(".git/lfs/objects/*"))


@pytest.mark.slow
async def test_a_filter_that_reads_the_named_file_gets_the_trees(trees, repo):
    commit(repo, {".gitattributes": "*.up filter=up\n", "d/up": 'tr a-z A-Z < "$1"', "d/a.up": "A"})
    set_filter(repo, "up", clean="sh d/up %f")
    job = await trees.finish({"d/a.up": "changed", "new/e/-b c.up": "new"})
    files = (f"{job.record.branch}:{path}" for path in ("d/a.up", "new/e/-b c.up"))
    assert git(repo, "show", *files) == "CHANGEDNEW" and (repo / "d/a.up").read_text() == "A"


async def test_a_persons_git_in_the_tree_runs_none_of_the_agents_code(trees, repo, root):
    commit(repo, {"tidy": "cat"})
    set_filter(repo, "tidy", clean="sh tidy %f")
    job = await trees.start()
    write_files(
        job.root, {"tidy": f"touch {root}/ran", ".gitattributes": "* filter=tidy", "a": "1"}
    )
    assert git(job.root, "hash-object", "a") == git(job.root, "hash-object", "--no-filters", "a")
    with contextlib.suppress(subprocess.CalledProcessError):
        git(job.root, "add", "tidy")
    assert not (root / "ran").exists()


@pytest.mark.slow
async def test_a_filters_program_in_the_home_is_shown_unless_the_project_links_to_it(
    trees, repo, root
):
    program = root / "user/tools/up"
    write_files(root, {program: "#!/bin/sh\ntr a-z A-Z"})
    program.chmod(0o755)
    commit(repo, {".gitattributes": "a filter=up\n", "a": "A"})
    set_filter(repo, "up", clean=program)
    assert git(repo, "show", f"{(await trees.finish({'a': 'b'})).record.branch}:a") == "B"
    (repo / "link").symlink_to(program)
    git(repo, "config", "filter.up.clean", str(repo / "link"))
    assert "not found" in (await refused("noIsolation", trees.plan())).message
