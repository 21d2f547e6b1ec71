"""Whatever was denied, left unanswered or announced is on the record."""

from subagent_protocol.notes import DENIED, EARLIER, NOTICE, tallied
from subagent_protocol.wire import now
from subagentd.policy.secrets import Known, Mask
from subagentd.run import notes
from tests.git.support import commit, write_files
from tests.support.model import call, steps
from tests.support.needs import require

SECRET = "s3cr3t-Value-9f8e7d6c"
DAY_MS = 86_400_000


def asks(command):
    return call("bash", command=command, needs="unsandboxed", why="To install.")


def test_a_flood_of_denials_is_counted_and_leaves_room_for_other_notes():
    flood = notes.with_all((), (f"{DENIED}call {number % 2500}" for number in range(5000)))
    kept = notes.with_note(flood, "Not on the branch: a.")
    assert [tallied(note) for note in kept] == [0] * 10 + [4990, 0]
    assert notes.with_note(kept, "Not on the branch: a.") == kept

    parents = notes.with_all((f"{DENIED}own",), notes.for_parent(kept, "kid", ()))
    assert sum(tallied(note) or 1 for note in parents if note.startswith(DENIED)) == 5001
    assert "Subagent: (kid) Not on the branch: a." in parents

    later = ()
    for _ in range(20):
        later = notes.as_earlier(later + kept)
    assert len(later) == len(kept) and sum(map(tallied, later)) == 20 * 5000 - 10


def test_a_note_that_has_no_room_is_counted_once_and_the_save_has_more_room():
    taker, kept = notes.NoteTaker(), ()
    for text in [*map(str, range(35)), "34", "34"]:
        kept, _ = taker.add(kept, text, "", is_late=False)
    assert (len(kept), tallied(kept[-1])) == (31, 5)
    assert taker.add(kept, "Dropped.", "", is_late=True) == ((*kept, "Dropped."), True)


def test_a_note_is_masked_before_it_is_cut_and_cannot_control_a_terminal():
    mask = Mask([Known(SECRET)])
    cut = notes.cleaned(f"{NOTICE}{'x' * 480} {SECRET}{'y' * 100_000}", mask)
    assert len(cut) == notes.QUOTING_CHARS and SECRET[:4] not in cut
    assert notes.cleaned(f"{NOTICE}a\x1b[2J\nb\u202e", mask) == rf"{NOTICE}a\x1b[2J\nb\u202e"


async def test_each_kind_is_noted_in_a_run_where_no_one_is_asked(rpc, repo):
    require("bwrap", "the sandbox stops a command")
    (repo / ".env").write_text(f"API_TOKEN={SECRET}\n")
    hook = {"matcher": "LS", "hooks": [{"type": "command", "command": "echo no-ls >&2; exit 2"}]}
    await rpc.call("settings.set", key="hooks", value={"PreToolUse": [hook]})
    await rpc.call("settings.set", key="permissions", value={"deny": ["Bash(touch:*)"]})
    script = steps(
        asks(f"install {SECRET}"),
        call("write", path=".git/config", content=""),
        call("bash", command="touch a"),
        call("bash", command="touch b"),
        call("ls"),
        call("bash", command="echo > /usr/blocked"),
        call("ask_parent", question="Which?"),
        call("notify_parent", message=f"main is broken {SECRET}"),
    )
    record = await rpc.run(script, unattended=True)
    wanted = ["install <hidden", "is protected", "touch a", "touch b", "no-ls", "/usr/blocked"]
    wanted += ["Which?", "main is broken <hidden"]
    assert record["status"] == "completed"
    assert [
        part for part, note in zip(wanted, record["notes"], strict=True) if part not in note
    ] == []


async def test_a_childs_denial_is_on_its_parents_record_and_outlasts_a_resume(daemon, rpc, repo):
    commit(repo, {".pi/agents/lead.md": "---\nallowed_subagents: all\n---\nLead."})
    await rpc.call("events.subscribe")
    script = steps(
        call("subagent", prompt=steps(asks("install-it"))), call("write", path="a", content="a")
    )
    agent = await rpc.spawn(script, type="lead", isolation="worktree")
    asked = (await rpc.event("approval_requested"))["data"]
    assert asked["deadline"] - now() > DAY_MS - 600_000
    await rpc.call(
        "approvals.respond", approvalId=asked["approvalId"], decision="deny", message="No."
    )
    [note] = (await rpc.wait(agent))["notes"]
    assert note == (
        f"Denied: ({asked['agentId']}) The user refused. "
        "It asked for (unsandboxed): install-it (they said: No.)"
    )
    assert "install-it" in (await rpc.tool_results(agent))[0]["content"]

    await rpc.call("agents.resume", id=agent, prompt="Again.")
    assert (await rpc.wait(agent))["notes"] == [EARLIER + note]
    await rpc.call("agents.merge", id=agent)
    await rpc.call("agents.resume", id=agent, prompt="Again.")
    assert "notes" not in await rpc.wait(agent)


async def test_a_resume_keeps_the_notes_of_a_result_until_that_is_read(rpc):
    await rpc.call("events.subscribe")
    agent = await rpc.spawn(steps(call("notify_parent", message="Look.")))
    await rpc.event("completed", agent)
    await rpc.call("agents.resume", id=agent, prompt="Again.")
    assert (await rpc.wait(agent))["notes"] == ["Earlier run: Notice: Look."]
    await rpc.call("agents.resume", id=agent, prompt="Again.")
    assert "notes" not in await rpc.wait(agent)


async def test_in_the_background_a_request_waits_a_day_even_if_the_daemon_is_away(daemon, rpc):
    async def waits(step, event, **options):
        agent = await rpc.spawn(steps(step), **options)
        return agent, round(((await rpc.event(event, agent))["data"]["deadline"] - now()) / 600_000)

    approval = asks("true"), "approval_requested"
    question = call("ask_parent", question="Which?"), "question_asked"
    await rpc.call("events.subscribe")
    approving, long = await waits(*approval)
    asking, as_long = await waits(*question)
    assert (long, as_long) == (144, 144)
    assert (await waits(*approval, foreground=True))[1] == 1
    assert (await waits(*question, caller="model"))[1] == 1
    await rpc.call("settings.set", key="approvalTimeoutSeconds", value=1800)
    assert (await waits(*approval, foreground=True))[1] == (await waits(*approval))[1] == 3
    following = await rpc.spawn("Next.", after=[approving])
    await rpc.call("queue.pause")
    queued = await rpc.spawn("Later.")
    await rpc.call("settings.set", key="recoverWithinMinutes", value=1e-9)

    await daemon.stop()
    await daemon.start()
    rpc = await daemon.connect()
    assert (await rpc.wait(queued))["reason"] == "stale"
    reasons = [(await rpc.get(each))["reason"] for each in (approving, asking, following)]
    assert reasons == ["approval", "question", "dependency"]
    assert "before anyone answered" in (await rpc.call("agents.abort", id=asking))["notes"][0]


async def test_an_include_that_is_dropped_and_an_estimate_are_noted(rpc, repo):
    (repo / "conf").symlink_to("elsewhere")
    commit(repo, {".gitignore": "*.local\n", ".worktreeinclude": "*.local\n"})
    (repo / "conf").unlink()
    write_files(repo, {"conf/a.local": "a"})
    script = steps({"text": "Some words. " * 20, "cut": True, "times": 1})
    noted = str((await rpc.run(script, isolation="worktree"))["notes"])
    assert ".worktreeinclude: conf/a.local" in noted and "is an estimate" in noted
