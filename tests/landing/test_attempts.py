"""One task several ways. The scripts are alike, so resumes make the attempts differ."""

from tests.git.support import branches
from tests.landing.support import CHECK, kinds, merge_all, work, writes
from tests.support.model import HANG, steps
from tests.support.repo import git

TASK = steps(*writes({"f": "1\n2\n"}))


async def compared(rpc, group="g"):
    return [record["name"] for record in (await rpc.call("groups.compare", group=group))["agents"]]


async def test_attempts_take_models_in_turn_and_only_one_lands(daemon, rpc, model, repo):
    daemon.write_config("models.json", model.config(models=[{"id": "mock"}, {"id": "other"}]))
    rpc = await daemon.restart()
    options = {"attempts": 3, "models": ["mock/mock", "mock/other"], "idempotencyKey": "once"}
    first = await rpc.spawn(TASK, name="t", **options)
    assert await rpc.spawn(TASK, name="t", **options) == first
    await rpc.call("groups.wait", group=(group := (await rpc.get(first))["group"]))
    records = (await rpc.all_agents())[::-1]
    assert [record["model"] for record in records] == ["mock/mock", "mock/other", "mock/mock"]
    assert [r["attempt"] for r in records] == [{"task": first, "number": n} for n in (1, 2, 3)]
    assert [record["landing"] for record in records] == [{"state": "unmerged"}] * 3
    assert branches(repo) == ["main", "subagent/t-1", "subagent/t-2", "subagent/t-3"]
    await work(rpc, "beside", {"other": ""}, group=group, model="mock/mock")
    results = await merge_all(rpc, group=group)
    assert [name for name, result in results.items() if "merged" in result] == ["beside"]
    assert f"subagent compare {group}" in results["t-2"]["stayedOut"]["message"]
    assert kinds(await merge_all(rpc, "t-2")) == {"t-2": "merge"}


async def test_a_refused_request_leaves_no_attempt(rpc, repo):
    for options in (
        {"attempts": 21},
        {"attempts": 2, "merge": True},
        {"attempts": 2, "caller": "model"},
        {"attempts": 2, "isolation": "off"},
        {"attempts": 1, "models": ["mock/mock"] * 2},
        {"models": ["mock/mock"]},
    ):
        error = await rpc.refused("agents.spawn", prompt=TASK, cwd=str(repo), **options)
        assert error.kind == "invalidParams", options
    models = ["mock/mock", "nowhere/none"]
    await rpc.refused("agents.spawn", prompt=TASK, cwd=str(repo), attempts=2, models=models)
    assert await rpc.all_agents() == [] and git(repo, "for-each-ref", "refs/subagent-bases") == ""


async def test_the_best_is_first_and_removal_keeps_what_is_unmerged(rpc, repo):
    await work(rpc, "red", {"a.test": "red"}, group="g", check=CHECK, checkAttempts=1)
    await work(rpc, "idle", {}, group="g", check=CHECK)
    await rpc.spawn(steps(HANG), name="running", group="g")
    await work(rpc, "unchecked", {"u": "1\n"}, group="g")
    await work(rpc, "large", {"l": "1\n2\n3\n"}, group="g", check=CHECK)
    await work(rpc, "small", {"s": "1\n2\n"}, group="g", check=CHECK)
    assert await compared(rpc) == ["small", "large", "unchecked", "running", "idle", "red"]
    git(repo, "merge", "subagent/small")
    git(repo, "branch", "subagent/successor", "subagent/large")
    report = await rpc.call("groups.remove", group="g")
    kept = {each["name"]: each["kind"] for each in report["kept"]}
    unmerged = dict.fromkeys(("red", "unchecked", "large"), "unmerged")
    assert len(report["removed"]) == 2 and kept == unmerged | {"running": "wrongState"}
    await rpc.call("groups.remove", group="g", force=True)
    assert await compared(rpc) == ["running"] and branches(repo) == ["main", "subagent/successor"]
