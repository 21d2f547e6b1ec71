import asyncio
import re
from pathlib import Path

from subagent_client.cli.main_group import COMMAND_MODULES
from tests.support.model import call, steps
from tests.support.repo import write_files


async def complete(cli, line, shell="bash"):
    words = f"subagent {line}".split(" ")
    position = words[-1] if shell == "fish" else str(len(words) - 1)
    env = {"COMP_WORDS": " ".join(words), "COMP_CWORD": position}
    done = await cli.ok(env=env | {"_SUBAGENT_COMPLETE": f"{shell}_complete"})
    assert not done.err
    return done.out.strip()


def test_the_manual_has_a_row_for_every_command():
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    table = page.partition("## Commands\n\n")[2].partition("\n\n")[0]
    first_cells = "".join(row.split("|")[1] for row in table.splitlines())
    assert set(COMMAND_MODULES) <= set(re.findall(r"`(\w+)", first_cells))


async def test_what_the_daemon_knows_completes_and_no_daemon_is_started(cli, idle_daemon, repo):
    assert await complete(cli, "run -t ") == ""
    assert await complete(cli, "merge --into m") == "plain,main"
    assert not idle_daemon.socket.exists()

    write_files(repo, {".pi/agents/odd.md": "---\nname: odd$(x)\ndescription: Odd.\n---\nHi.\n"})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    ask = call("bash", command="true", needs="unsandboxed", why="Because.")
    agent = await rpc.spawn(steps(ask), name="docs", group="team")
    spawn = {"prompt": "Hi", "cwd": str(repo), "name": "nightly"}
    await rpc.call("schedules.add", spawn=spawn, everySeconds=86_400)
    approval = (await rpc.event("approval_requested"))["data"]["approvalId"]
    agents, approvals, types, shown, group, limited, schedule = await asyncio.gather(
        complete(cli, "stop docs "),
        complete(cli, "approve ", "zsh"),
        complete(cli, "spawn -t o"),
        complete(cli, "types show ex", "fish"),
        complete(cli, "wait --group "),
        complete(cli, "group set t"),
        complete(cli, "schedule pause n"),
    )
    assert (group, limited, schedule) == ("plain,team", "plain,team", "plain,nightly")
    assert agents.split() == ["plain,docs", f"plain,{agent}"]
    assert approvals.split() == ["plain", approval, "true"]
    assert types == "plain,'odd$(x)'"
    assert "Explore" in shown and "Plan" not in shown
