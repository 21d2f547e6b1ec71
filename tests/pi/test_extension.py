import asyncio
import json
import os
import signal
from pathlib import Path

from tests.landing.support import program
from tests.pi.real_pi import Pi, Screen, install, launch
from tests.support import outside
from tests.support.model import HANG, call, steps
from tests.support.repo import write_files


def delegate(name, *script, **more):
    task = {"prompt": steps(*script), "description": "A task", "subagent_type": "general-purpose"}
    return call("Agent", **task | {"name": name} | more)


@outside.isolated
async def test_results_arrive_once_though_pi_is_closed_and_the_daemon_is_killed(
    idle_daemon, env, repo, model
):
    await install(env, repo, model)
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("queue.pause")
    pi = await Pi.open(env, repo)
    calls = [delegate("a", {"text": "Apples."}), delegate("b", {"text": "Pears."})]
    await pi.prompt(steps({"calls": calls}))
    assert "- Explore: " in json.dumps(model.requests[0]["tools"])
    assert any("2 active" in str(each.get("widgetLines")) for each in pi.seen)
    await pi.close()

    await rpc.call("queue.resume")
    assert [(await rpc.wait(name))["model"] for name in "ab"] == ["parent/mock"] * 2
    assert "The parent's own rule." in model.requests[-1]["messages"][0]["content"]
    await idle_daemon.restart()
    pi = await Pi.open(env, repo)
    await pi.settled()
    (notice,) = await pi.notices()
    assert (notice.count("Apples."), notice.count("Pears.")) == (1, 1)
    assert "2 subagents have ended" in str(model.requests[-1]["messages"][-1])

    fetch = call("get_subagent_result", agent_id="c", wait=True)
    await pi.prompt(steps(delegate("c", {"text": "Plums."}), fetch))
    assert pi.results[-1].endswith("Plums.")
    await pi.close()

    # Whatever was wrongly due would come before the last result, or along with it.
    pi = await Pi.open(env, repo)
    before = len(model.arrivals)
    await pi.prompt(steps(delegate("d", HANG | {"times": 1, "text": "Figs."})))
    await model.requested(before + 3)  # two of Pi's, and the one that hangs
    await idle_daemon.stop(signal.SIGKILL)  # Pi starts the next one
    await pi.settled()
    first, second = await pi.notices()
    assert first == notice
    assert second.startswith("A subagent has ended") and second.endswith("Figs.")
    await pi.close()


@outside.isolated
async def test_pi_starts_the_daemon_and_puts_approvals_and_questions_in_its_dialogs(
    idle_daemon, env, repo, model
):
    await install(env, repo, model)
    idle_daemon.write_config("subagents.json", {"permissions": {"ask": ["Bash"]}})
    pi = await Pi.open(env, repo)
    asks = call("ask_parent", question="Which\x1b[2J one?"), call("bash", command="echo hi\x1b[2J")
    pi.send(type="prompt", message=steps(delegate("a", *asks, run_in_background=False)))
    assert "Which\\x1b[2J one?" in (await pi.answer("input", "The second."))["title"]
    dialog = await pi.answer("select", "Decide later")
    assert "echo hi\\x1b[2J" in dialog["title"]
    pi.send(type="prompt", message="/agents")
    await pi.answer("select", "Answer")
    await pi.answer("select", "Deny")
    await pi.settled()
    assert "Denied: " in pi.results[-1]
    rpc = await idle_daemon.connect()
    assert "The second." in (await rpc.tool_results("a"))[0]["content"]

    strangers = await rpc.spawn(steps(HANG))
    steers = [call("steer_subagent", agent_id=each, message="Hurry.") for each in (strangers, "b")]
    await pi.prompt("We use tabs. " + steps(delegate("b", HANG, inherit_context=True), *steers))
    assert "has no agent" in pi.results[-2]
    assert "We use tabs." in (await rpc.transcript("b"))[0]["content"]
    pi.send(type="prompt", message="/agents")
    await pi.answer("select", "general-purpose b")
    await pi.answer("select", "Stop")
    await pi.settled()
    (notice,) = await pi.notices()
    assert "stopped" in notice
    heard = [entry["data"]["name"] for entry in await pi.entries("heard")]
    assert heard == ["created", "started", "completed", "created", "started", "steered", "failed"]

    await rpc.call("events.subscribe")
    again = delegate("", HANG, resume="a", run_in_background=False)
    pi.send(type="prompt", message=steps(again))
    await rpc.event("started")
    pi.send(type="abort")
    await pi.settled()
    assert {"status": "stopped", "run": 2}.items() <= (await rpc.get("a")).items()
    await pi.close()

    printing = await launch(env, repo, "-p", "Do " + steps(delegate("c", {"text": "Figs."})))
    assert (await printing.communicate())[0].strip() == b"DONE"
    assert model.requests[-1]["messages"][-1]["content"].endswith("Figs.")


@outside.isolated
async def test_a_model_gains_no_access_by_its_arguments_or_by_a_program_in_the_project(
    idle_daemon, env, repo, root, model
):
    await install(env, repo, model)
    program(repo / "subagent", f"touch {root}/ran")
    kind = "---\ndescription: d\nisolation: worktree\n---\nWork."
    write_files(Path(env["HOME"]), {".pi/agent/agents/apart.md": kind})
    pi = await Pi.open(env | {"PATH": f".{os.pathsep}{env['PATH']}"}, repo)
    writing = call("write", path="new", content="x")
    wishes = {"isolation": "off", "run_in_background": False}
    await pi.prompt(steps(delegate("a", writing, subagent_type="apart", **wishes)))
    await pi.close()
    assert not (root / "ran").exists()
    assert not (repo / "new").exists()
    assert "Its changes are on the branch" in pi.results[-1]


@outside.isolated
async def test_pi_catches_up_with_a_daemon_that_was_stopped_or_gave_up_a_run(
    idle_daemon, env, repo, model
):
    await install(env, repo, model)
    settings = {"permissions": {"ask": ["Bash"]}, "recoverWithinMinutes": 0}
    idle_daemon.write_config("subagents.json", settings)
    await idle_daemon.start()
    stopping = await asyncio.create_subprocess_exec("subagent", "daemon", "stop", env=env)
    assert await stopping.wait() == 0
    pi = await Pi.open(env, repo)
    await pi.prompt(steps(call("get_subagent_result", agent_id="a")))
    assert "daemon is not running" in pi.results[-1]

    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("queue.pause")
    await pi.prompt(steps(delegate("a", call("bash", command="true"))))
    await rpc.call("queue.resume")
    await pi.answer("select", "Decide later")
    await idle_daemon.stop(signal.SIGKILL)
    await pi.settled()
    assert "interrupted" in (await pi.notices())[0]
    assert "- Explore: " in json.dumps(model.requests[-1]["tools"])
    pi.send(type="prompt", message="/agents")
    menu = await pi.next(type="extension_ui_request", method="select")
    assert not any("Answer" in option for option in menu["options"])
    await pi.close()


@outside.isolated
async def test_typing_answers_no_dialog_and_a_long_request_can_be_read_whole(
    idle_daemon, env, repo, model
):
    await install(env, repo, model)
    idle_daemon.write_config("subagents.json", {"permissions": {"ask": ["Bash"]}})
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("queue.pause")
    long = "echo " + "word " * 500 + "; touch LAST"
    script = call("bash", command="touch typed"), call("bash", command=long)
    screen = Screen(env, repo)
    await screen.open("Do " + steps(delegate("a", *script)))
    await screen.shows("DONE")
    await screen.press("Draft")
    await screen.shows("Draft")
    await rpc.call("queue.resume")
    await screen.shows("waiting (approval)")
    await screen.press("ed")
    assert "Allow once" not in await screen.shows("Drafted")

    await screen.press("C-u")
    await screen.shows("Allow once")
    await screen.press(*"just", "Down", "Enter")
    shown = await screen.shows("more lines")
    assert (repo / "typed").exists()  # one step down, where "j" would have made it two
    assert "Allow once" in shown and "touch LAST" in shown
    assert all(line.lstrip().startswith("│") for line in shown.splitlines() if "word" in line)


@outside.isolated
async def test_a_model_cannot_use_the_access_that_a_person_gave_to_a_later_run(
    idle_daemon, env, repo, model
):
    await install(env, repo, model)
    pi = await Pi.open(env, repo)
    again = delegate("", {"text": "Again."}, resume="a", run_in_background=False)
    await pi.prompt(steps(delegate("a", run_in_background=False), again))
    await pi.close()
    pi = await Pi.open(env, repo)
    await pi.prompt(steps(again))
    assert pi.results[-1].endswith("Again.")

    rpc = await idle_daemon.connect()
    await rpc.call("agents.resume", id="a", prompt=steps(HANG), approveAll=True, network=True)
    await pi.prompt(steps(call("steer_subagent", agent_id="a", message="Hurry.")))
    assert "it is theirs" in pi.results[-1]
    await rpc.call("agents.abort", id="a")
    await pi.settled()
    pi.send(type="prompt", message="/agents")
    await pi.answer("select", "general-purpose a")
    await pi.answer("select", "Resume")
    await pi.answer("input", "Go on. " + steps({"text": "On."}))
    await pi.settled()
    await pi.prompt(steps(again))
    assert "it is theirs" in pi.results[-1]
    await pi.close()


@outside.isolated
async def test_hundreds_of_results_come_in_one_short_message_to_their_own_session(
    idle_daemon, env, repo, model
):
    await install(env, repo, model)
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("queue.pause")
    pi = await Pi.open(env, repo)
    await pi.prompt(steps({"calls": [delegate("", {"chunks": 400})] * 200}))
    pi.send(type="get_state")
    first = (await pi.next(command="get_state"))["data"]["sessionFile"]
    pi.send(type="new_session")
    await pi.next(command="new_session")
    await rpc.call("queue.resume")
    agents = [await rpc.wait(agent["id"]) for agent in await rpc.all_agents()]
    assert len(agents) == 200 and len(agents[0]["result"]) > 1000
    await pi.prompt("Hello")
    assert await pi.notices() == []

    pi.send(type="switch_session", sessionPath=first)
    await pi.settled()
    (notice,) = await pi.notices()
    assert all(notice.count(f"Agent {agent['id']} ") == 1 for agent in agents)
    assert len(notice) < 60_000 and "get_subagent_result" in notice
    await pi.close()


@outside.isolated
async def test_a_spawn_whose_reply_is_lost_starts_one_agent_and_succeeds(
    idle_daemon, env, repo, root, model
):
    await install(env, repo, model)
    await idle_daemon.start()
    rpc = await idle_daemon.connect()
    await rpc.call("events.subscribe")
    spawns = 0

    async def relay(pis_reader, pis_writer):
        nonlocal spawns
        reader, writer = await idle_daemon.open()

        async def replies():
            while data := await reader.read(1 << 16):
                pis_writer.write(data)

        replying = asyncio.create_task(replies())
        while data := await pis_reader.read(1 << 16):
            writer.write(data)
            if b'"agents.spawn"' in data and (spawns := spawns + 1) == 1:
                replying.cancel()
                await rpc.event("created")
                break
        writer.close()
        pis_writer.close()

    (root / "relay").mkdir()
    async with await asyncio.start_unix_server(relay, root / "relay/daemon.sock"):
        pi = await Pi.open(env | {"SUBAGENTD_HOME": str(root / "relay")}, repo)
        await pi.prompt(steps(delegate("", {"text": "Figs."}, run_in_background=False)))
        await pi.close()
    assert pi.results[-1].endswith("Figs.")
    assert (spawns, len(await rpc.all_agents())) == (2, 1)
