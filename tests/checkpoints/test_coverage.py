"""What checkpoints hold, what they leave out, and when they go."""

import resource
import shutil
import sys

import pytest

from tests.checkpoints.conftest import bash, state_of
from tests.support.model import call, steps
from tests.support.repo import git, make_repo, write_files

LARGE = b"x" * (10 << 20 | 1)


def stored(daemon):
    return sum(path.stat().st_size for path in daemon.home.glob("state/checkpoints/*"))


async def test_what_is_left_out_is_noted(rpc, work, repo):
    files = {".gitignore": "*.bin\ndist/\nvendor/\n", "big.bin": LARGE, "big.untracked": LARGE}
    write_files(repo, files | {"node_modules/a/b": "", "dist/x": "", "__pycache__/x": ""})
    write_files(repo, {"build/own.sh": "not ignored", "vendor/kept": "tracked"})
    git(repo, "add", "-f", "vendor")
    agent = await work(bash("rm -r big.* node_modules dist __pycache__ build vendor"))
    [left_out, lost] = (await rpc.get(agent))["notes"]
    assert left_out.endswith("too large or out of reach: big.bin.")
    assert lost.endswith("cannot bring it back: big.bin, dist, node_modules.")
    undone = await rpc.call("agents.undo", id=agent)
    assert undone["files"] == ["big.untracked", "build/own.sh", "vendor/kept"]
    assert undone["leftOut"] == ["big.bin", "dist", "node_modules"]


@pytest.mark.parametrize("moved", ["out", "big.bin", "lib"])
async def test_the_only_copy_of_what_was_moved_is_not_deleted(rpc, work, repo, moved):
    await rpc.call("settings.set", key="sandbox", value="off")
    write_files(repo, {".gitignore": "out/\n*.bin\n", "out/results": "x", "big.bin": LARGE})
    make_repo(repo / "lib", {"a": "a"})
    agent = await work(bash(f"mv {moved} old.bin"))
    after = state_of(repo)
    assert "the only copy" in (await rpc.refused("agents.undo", id=agent)).message
    assert state_of(repo) == after


async def test_a_source_folder_with_a_build_in_it_is_covered(rpc, work, repo):
    write_files(repo, {"app/CMakeCache.txt": "", "app/main.c": "mine"})
    await rpc.call("agents.undo", id=await work(bash("rm app/main.c")))
    assert (repo / "app/main.c").read_text() == "mine"


async def test_versions_that_the_person_replaced_do_not_pile_up(daemon, rpc, work, repo):
    for number in range(8):
        write_files(repo, {"data": bytes([number]) * (12 << 20)})
        agent = await work(bash("true"))
    await rpc.call("agents.diff", id=agent)
    assert stored(daemon) < 60 << 20


async def test_a_file_that_grew_too_large_is_put_back(rpc, work, repo):
    write_files(repo, {".gitignore": "*.db\n", "a.db": "small"})
    agent = await work(bash("head -c 11M /dev/zero > a.db"))
    await rpc.call("agents.undo", id=agent)
    assert (repo / "a.db").read_text() == "small"


async def test_a_file_tool_is_covered_wherever_it_writes(rpc, work, root, repo):
    await rpc.call("settings.set", key="writablePaths", value=[str(root / "extra")])
    write_files(root, {"extra/a": "old", "repo/node_modules/a": "old"})
    changes = [{"oldText": "old", "newText": "new"}]
    paths = [root / "extra/a", repo / "node_modules/a"]
    agent = await work(*(call("edit", path=str(path), edits=changes) for path in paths))
    assert (await rpc.call("agents.diff", id=agent))["diffstat"]["files"] == 2
    await rpc.call("agents.undo", id=agent)
    assert [path.read_text() for path in paths] == ["old", "old"]


async def test_a_check_is_covered(rpc, work):
    agent = await work(check="touch by-the-check")
    assert (await rpc.call("agents.undo", id=agent))["files"] == ["by-the-check"]


async def test_a_run_that_only_reads_has_none(daemon, rpc, work):
    agent = await work(call("read", path="README.md"), call("grep", pattern="h"))
    assert (await rpc.call("agents.diff", id=agent))["patch"] == ""
    assert (await rpc.call("agents.undo", id=agent))["count"] == 0
    assert not (daemon.home / "state/checkpoints").exists()


async def test_more_changes_than_the_kernel_can_list_are_all_found(rpc, work, repo):
    before = state_of(repo)
    agent = await work(bash("seq 9000 | xargs touch; seq 9000 | xargs rm; echo x > README.md"))
    await rpc.call("agents.undo", id=agent)
    assert state_of(repo) == before


async def test_folders_that_are_moved_or_made_anew_stay_watched(rpc, work, repo):
    write_files(repo, {"a/b/f": "f", "c/g": "g"})
    before = state_of(repo)
    moves = bash("mv a z; rm -r c; mkdir c"), bash("echo 1 > z/b/f; echo 2 > c/g")
    agent = await work(*moves)
    assert "+1\n" in (await rpc.call("agents.diff", id=agent))["patch"]
    await rpc.call("agents.undo", id=agent)
    assert state_of(repo) == before


async def test_a_project_that_is_replaced_between_runs_is_looked_at_anew(rpc, work, root):
    write_files(root, {"above/project/f": "first"})
    await work(bash("true"), cwd=str(root / "above/project"))
    shutil.move(root / "above", root / "aside")
    write_files(root, {"above/project/f": "second"})
    agent = await work(bash("rm f"), cwd=str(root / "above/project"))
    await rpc.call("agents.undo", id=agent)
    assert (root / "above/project/f").read_text() == "second"


async def test_no_command_runs_without_its_checkpoint(daemon, rpc, repo):
    (daemon.home / "state/checkpoints").touch()
    record = await rpc.run(steps(bash("rm README.md"), call("write", path="new", content="")))
    results = [result["content"] for result in await rpc.tool_results(record["id"])]
    assert ["checkpoint could not be saved" in text for text in results] == [True, True]
    assert ((repo / "README.md").exists(), (repo / "new").exists()) == (True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_a_checkpoint_that_fails_after_a_command_is_noted(daemon, rpc, work):
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (2 << 20, -1))
    agent = await work(bash("ulimit -Sf unlimited; head -c 3M /dev/urandom > f"))
    assert "undo may miss some changes" in str((await rpc.get(agent)).get("notes"))


async def test_they_go_with_their_agents(daemon, rpc, work, repo):
    large = await work(bash("head -c 3M /dev/urandom > f"), bash("rm f"))
    small = await work(bash("touch g"))
    assert stored(daemon) > 3 << 20
    await rpc.call("agents.remove", id=large)
    assert 0 < stored(daemon) < 1 << 20
    assert (await rpc.call("agents.undo", id=small))["files"] == ["g"]
    await rpc.call("daemon.gc", days=0)
    assert stored(daemon) == 0


async def test_damaged_checkpoints_stop_one_command_and_not_all(daemon, rpc, work, repo):
    await work(bash("touch a"))
    await daemon.stop()
    [file] = daemon.home.glob("state/checkpoints/*.db")
    file.write_bytes(b"damage" * 1000)
    await daemon.start()
    rpc = await daemon.connect()
    record = await rpc.run(steps(bash("touch b"), bash("touch c")))
    assert (await rpc.call("agents.undo", id=record["id"]))["files"] == ["c"]
    assert not (repo / "b").exists()
