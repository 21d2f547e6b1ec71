import json
import signal

import pytest

from subagentd.config.workflows.definition import Step
from subagentd.workflows.step_requests import spawn_for
from tests.support.cli import Cli
from tests.support.model import HANG, call, contents, steps
from tests.support.repo import git

LIST = {"type": "array"}


def answers(value):
    return steps({"text": json.dumps(value)})


def save(folder, name="w.yaml", **workflow):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(json.dumps(workflow, indent=1))


@pytest.fixture
def own(daemon):
    return daemon.home / "workflows"


@pytest.fixture
async def cli(daemon, env, repo):
    cli = Cli(env, repo)
    yield cli
    await cli.close()


async def start(rpc, name="w", **params):
    return (await rpc.call("workflows.run", name=name, cwd=str(rpc.repo), **params))["id"]


async def ended(rpc, run):
    await rpc.call("groups.wait", group=run)
    return await rpc.call("workflows.get", id=run)


def statuses(run):
    return [run["status"], *(step["status"] for step in run["steps"])]


@pytest.mark.parametrize(
    ("template", "prompt"),
    [
        ("{item}", " /deploy now"),
        ("/{name}", " /deploy"),
        ("/review {item}", "/review /deploy now"),
    ],
)
def test_a_value_cannot_call_a_saved_prompt(template, prompt):
    step = Step(name="a", params={"prompt": template})
    assert spawn_for(step, "/", {"item": "/deploy now", "name": "deploy"}).prompt == prompt


async def test_steps_fan_out_and_in_and_the_group_is_done_only_at_the_end(rpc, own, model):
    found = [{"file": "$(touch x) {{area}}"}, {"file": "b"}]
    save(
        own,
        inputs={"area": None},
        steps={
            "sum": {"after": ["fix"], "prompt": "Sum up {area}."},
            "find": {"prompt": answers(found), "outputSchema": LIST},
            "fix": {"each": "find", "prompt": "Mend {item.file}."},
        },
    )
    await rpc.call("events.subscribe")
    run = await ended(rpc, await start(rpc, inputs={"AREA": "{item}"}, idempotencyKey="k"))
    assert statuses(run) == ["completed"] * 4
    _, *fixes, last = map(contents, model.requests)
    assert sorted(fixes) == [["Mend $(touch x) {area}."], ["Mend b."]]
    assert ("".join(last).count("DONE"), "Sum up {item}." in "".join(last)) == (2, True)
    [done] = rpc.seen("group_done")
    assert (done["data"]["succeeded"], done["data"]["maxCostUsd"]) == (4, 10)
    assert (len(rpc.seen("workflow_step")), rpc.seen("workflow_done")[0]["data"]) == (6, run)
    assert await start(rpc, inputs={"area": "x"}, idempotencyKey="k") == run["id"]

    await rpc.call("daemon.gc", days=0)  # its results are unread
    assert (await rpc.call("workflows.runs"))["runs"] == [run]
    await rpc.call("groups.remove", group=run["id"])
    await rpc.call("daemon.gc", days=0)
    assert (await rpc.call("workflows.runs"))["runs"] == []


async def test_a_faulty_or_untrusted_workflow_costs_nothing(rpc, own, repo, model):
    folder, here = repo / ".pi/workflows", {"cwd": str(repo)}
    folder.mkdir(parents=True)
    (folder / "Bad.YML").write_text(
        "steps:\n  ok: {prompt: x}\n  a:\n    prompt: x\n    type: Explor\n"
        "  b:\n    prompt: x\n    model: nowhere/none\n"
        "  c:\n    prompt: x\n    outputSchema: {type: list}\n  d:\n    prompt: x\n    cwd: ..\n"
    )
    refusal = await rpc.refused("workflows.run", name="bad", **here)
    assert [each["line"] for each in refusal.data["diagnostics"]] == [5, 8, 11, 14]

    wide = {"check": "true", "network": True, "approveAll": True, "merge": True, "env": {"A": "1"}}
    step = {"prompt": "{area}", "maxTokens": 1000, "maxCostUsd": 0, **wide}
    save(own, steps={"a": {"prompt": "mine"}})
    save(folder, inputs={"area": None}, maxCostUsd=11, steps={"a": step})
    asked = (await rpc.call("trust.get", **here))["untrusted"]
    assert 'let the step a of the workflow w set check to "true"' in asked
    assert (len(asked), asked[-1]) == (len(wide) + 3, "replace your workflow w")
    await rpc.call("trust.set", requests=asked[1:], **here)
    assert "set maxCostUsd to 11" in (await rpc.refused("workflows.run", name="w", **here)).message
    await rpc.call("trust.set", requests=asked, **here)
    assert "needs area=VALUE" in (await rpc.refused("workflows.run", name="w", **here)).message
    (own.parent / "agents").mkdir(exist_ok=True)
    (own.parent / "agents/t.md").write_text(
        "---\nmaxCostUsd: 1\nlocked: [thinking]\n---\nBe brief."
    )
    loosens = {"maxCostUsd": 2, "thinking": "high", "isolation": "off", "noCheck": True}
    save(folder, steps={"a": {"prompt": "x", "type": "t", "check": "false", **loosens}})
    assert len((await rpc.call("trust.get", **here))["untrusted"]) == len(loosens) + 1
    assert "subagent trust" in (await rpc.refused("workflows.run", name="w", **here)).message
    assert (
        "needs a check"
        in (await rpc.refused("workflows.run", name="fix-until-green", **here)).message
    )
    assert (model.requests, await rpc.all_agents()) == ([], [])


async def test_a_run_outlives_a_crash_and_its_file_and_can_be_stopped_and_retried(
    daemon, rpc, own, model
):
    save(
        own,
        steps={
            "a": {"prompt": answers([1, 2]), "outputSchema": LIST},
            "b": {"each": "a", "prompt": "{item} " + steps(HANG | {"times": 2})},
            "c": {"after": "b", "prompt": "last"},
        },
    )
    run = await start(rpc)
    await model.requested(3)
    (own / "w.yaml").unlink()
    rpc = await daemon.restart(signal.SIGKILL)
    await model.requested(5)
    await rpc.call("groups.abort", group=run)
    assert statuses(await ended(rpc, run)) == ["stopped", "completed", "stopped", "skipped"]
    await rpc.call("workflows.retry", id="w", cwd=str(rpc.repo))
    assert statuses(await ended(rpc, run)) == ["completed"] * 4
    assert [agent["run"] for agent in await rpc.all_agents()] == [1, 2, 2, 1]


async def test_a_key_is_not_stored_and_later_steps_get_it_when_it_is_offered_again(
    daemon, rpc, own, model
):
    daemon.write_config("models.json", model.config(apiKey="$THE_KEY"))
    save(
        own, steps={"a": {"prompt": steps(HANG | {"times": 1})}, "b": {"after": "a", "prompt": "x"}}
    )
    run = await start(rpc, env=daemon.env | {"THE_KEY": "first-key"})
    await model.requested(1)
    rpc = await daemon.restart(signal.SIGTERM)
    assert not any(b"first-key" in file.read_bytes() for file in daemon.home.glob("subagentd.db*"))
    await rpc.call("auth.offer", env=daemon.env | {"THE_KEY": "second-key"})
    assert (await ended(rpc, run))["status"] == "completed"
    assert (model.headers[-1]["authorization"], len(rpc.seen("group_done"))) == (
        "Bearer second-key",
        1,
    )


@pytest.mark.slow
async def test_a_step_fails_if_no_one_offers_its_key_again(daemon, rpc, own, model):
    keyed = model.config(apiKey="$THE_KEY")["providers"]["mock"]
    daemon.write_config(
        "models.json", {"providers": model.config()["providers"] | {"keyed": keyed}}
    )
    first = {"prompt": steps(HANG | {"times": 1}), "model": "mock/mock"}
    save(own, steps={"a": first, "b": {"after": "a", "prompt": "x", "model": "keyed/mock"}})
    run = await start(rpc, env=daemon.env | {"THE_KEY": "first-key"})
    await model.requested(1)
    done = await ended(await daemon.restart(signal.SIGTERM), run)
    assert statuses(done) == ["failed", "completed", "failed"]
    assert "THE_KEY" in done["steps"][1]["error"]


async def test_no_step_starts_after_a_long_absence(daemon, rpc, own, model):
    await rpc.call("settings.set", key="recoverWithinMinutes", value=0)
    await rpc.call("queue.pause")
    save(own, steps={"a": {"prompt": "x"}})
    run = await start(rpc)
    rpc = await daemon.restart()
    assert (await ended(rpc, run))["steps"][0]["error"].startswith("The daemon was away")


async def test_one_budget_and_a_bound_on_items_hold_until_a_retry_raises_them(rpc, own, model):
    spends = steps({"text": "[1, 2]", "input_tokens": 5000})
    listing = {"prompt": spends, "outputSchema": LIST}
    save(own, maxItems=1, steps={"a": listing, "b": {"each": "a", "prompt": "{item}"}})
    run = await start(rpc, maxTokens=5000)
    assert "gave 2 items" in (await ended(rpc, run))["steps"][1]["error"]
    assert "maxTokens" in (await rpc.refused("workflows.retry", id=run, maxItems=2)).message
    await rpc.call("workflows.retry", id=run, maxItems=2, maxTokens=5002, maxConcurrent=1)
    assert "reached its maxTokens" in (await ended(rpc, run))["steps"][1]["error"]
    await rpc.call("workflows.retry", id=run, maxTokens=0)
    assert ((await ended(rpc, run))["status"], len(model.requests)) == ("completed", 3)


async def test_a_later_step_starts_from_what_landed_and_a_retry_only_merges_again(rpc, own, repo):
    writes = steps(call("write", path="new.txt", content="landed"))
    reads = {"after": "a", "isolation": "worktree", "prompt": steps(call("read", path="new.txt"))}
    save(own, steps={"a": {"prompt": writes, "merge": True}, "b": reads})
    (repo / "new.txt").write_text("in the way")
    run = await start(rpc)
    assert statuses(await ended(rpc, run)) == ["failed", "failed", "skipped"]
    (repo / "new.txt").unlink()
    git(repo, "switch", "-c", "other")
    await rpc.call("workflows.retry", id=run)
    assert "no longer checked out" in (await ended(rpc, run))["steps"][0]["error"]
    git(repo, "switch", "-")
    await rpc.call("workflows.retry", id=run)
    assert (await ended(rpc, run))["status"] == "completed"
    reader, writer = await rpc.all_agents()
    assert ("landed" in str(await rpc.tool_results(reader["id"])), writer["run"]) == (True, 1)


async def test_the_examples_run(rpc, cli, repo):
    await rpc.allow_commands()
    # The model's script for the second step arrives inside the first one's answer.
    mends = steps(call("write", path="mended", content="x")).replace("@", "\\u0040")
    found = json.dumps([{"file": "a.py", "problem": mends}]).replace("\\\\u0040", "\\u0040")
    await cli.ok("workflow", "run", "review-then-fix", f"area={steps({'text': found})}")
    assert git(repo, "ls-files", "mended").strip() == "mended"

    hint = steps({"text": "Too early."}, call("write", path="green", content="x"))
    run = await start(rpc, "fix-until-green", inputs={"hint": hint}, check="test -f green")
    [agent] = (await ended(rpc, run))["steps"][0]["agents"]
    assert ((await rpc.get(agent))["check"]["attempts"], (repo / "green").exists()) == (2, True)


async def test_a_schedule_runs_a_workflow_whose_failure_a_wait_reports(rpc, own, cli):
    listing = {"prompt": answers([{}]) + "{area}", "outputSchema": LIST}
    save(own, inputs={"area": None}, steps={"a": listing, "b": {"each": "a", "prompt": "{item.f}"}})
    await rpc.call("events.subscribe", events=["schedule_due"])
    await cli.ok("schedule", "add", "--at", "+1s", "--workflow", "w", "area=x")
    waited = await cli("wait", "--group", (await rpc.event("schedule_due"))["data"]["lastRun"])
    assert (waited.status, "An item has nothing for {item.f}" in waited.err) == (1, True)


async def test_a_new_dollar_cap_keeps_the_default_cap_on_unpriced_tokens(rpc, own):
    huge = {"prompt": steps({"text": "done", "input_tokens": 10**9}), "maxTokens": 0}
    save(own, steps={"a": huge, "b": {"after": "a", "prompt": "hi"}})
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    first = await rpc.spawn(steps(HANG))
    run = await start(rpc)
    await rpc.call("groups.set", group=run, cwd=str(rpc.repo), maxCostUsd=50)
    await rpc.call("agents.abort", id=first)
    assert "reached its maxTokens" in (await ended(rpc, run))["steps"][1]["error"]
