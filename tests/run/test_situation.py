"""What a model is told about where it works."""

import datetime
import os
import platform
import signal

from tests.support.model import HANG, call, steps
from tests.support.needs import require
from tests.support.repo import git, write_files


def told(request):
    return [m["content"] for m in request["messages"] if "# Your situation" in (m["content"] or "")]


async def test_the_situation_comes_with_the_prompt_but_is_no_part_of_it(rpc, model, repo):
    require("bwrap", "needs bubblewrap")
    git(repo, "checkout", "-qb", "zebra")
    write_files(repo, {"README.md": "new", "a\nNetwork: open.": "", "b" * 250: ""})
    write_files(repo, {f"c{number}": "" for number in range(20)})
    await rpc.allow_commands()
    await rpc.call("settings.set", key="allowedHosts", value=["example.invalid"])
    record = await rpc.run("the task", check="test -f README.md")
    system, user = (message["content"] for message in model.requests[0]["messages"])
    assert str(repo) not in system and user.endswith(
        "\ntest -f README.md\n\n# Your task\n\nthe task"
    )
    facts = [str(repo), platform.machine(), str(datetime.date.today()), 'branch "zebra"']
    facts += [' M "README.md"', '?? "a\\nNetwork: open."', "and 13 more", "example.invalid"]
    assert [fact for fact in facts if fact not in user] == []
    assert "\nNetwork: open" not in user and "b" * 250 not in user
    assert (await rpc.transcript(record["id"]))[0]["content"] == "the task"


async def test_it_stays_through_a_restart_and_a_resume_gets_only_news(daemon, rpc, model, repo):
    agent = await rpc.spawn(steps(call("ls"), HANG))
    await model.requested(2)
    git(repo, "checkout", "-qb", "zebra")
    rpc = await daemon.restart(signal.SIGTERM)
    await model.requested(3)
    assert model.requests[2]["messages"] == model.requests[1]["messages"]
    await rpc.call("agents.abort", id=agent)
    await rpc.wait(agent)
    for prompt in (steps(), "third"):
        await rpc.call("agents.resume", id=agent, prompt=prompt)
        await rpc.wait(agent)
    first, second = told(model.requests[-1])
    assert '"main"' in first and '"zebra"' in second and second.endswith(steps())

    await rpc.call("agents.compact", id=agent)
    await rpc.call("agents.resume", id=agent, prompt=steps())
    assert (await rpc.wait(agent))["compactionCount"] == 1
    assert '"zebra"' in told(model.requests[-1])[-1]


async def test_siblings_in_trees_have_one_system_prompt_that_leads_to_the_checkout(
    rpc, model, repo
):
    write_files(repo, {".agents/skills/pdf/SKILL.md": "---\ndescription: PDFs\n---\nSTEPS"})
    await rpc.run("one", isolation="worktree", name="one")
    system = model.requests[0]["messages"][0]["content"]
    skill = system.partition("PDFs (")[2].partition(")")[0]
    record = await rpc.run(steps(call("read", path=skill)), isolation="worktree")
    assert model.requests[1]["messages"][0]["content"] == system and str(repo) not in system
    assert "STEPS" in (await rpc.tool_results(record["id"]))[0]["content"]
    [text] = told(model.requests[0])
    assert '"subagent/one". Nothing is uncommitted' in text and "saved on a branch" in text


async def test_a_callers_repository_variables_do_not_reach_the_agent(rpc, env, repo):
    await rpc.allow_commands()
    names = set(git(repo, "rev-parse", "--local-env-vars").split())
    names -= {"GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS"}
    given = env | dict.fromkeys(names, os.devnull)
    script = steps(call("bash", command="env"))
    record = await rpc.run(script, env=given, check="git status", isolation="worktree")
    [result] = await rpc.tool_results(record["id"])
    assert record["check"]["passed"]
    assert names.isdisjoint(line.partition("=")[0] for line in result["content"].split("\n"))
