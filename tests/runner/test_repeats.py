from subagent_protocol.messages import Image, ToolCall, ToolResult
from subagentd.run.progress import Repeats
from subagentd.runner.repeats import REMEMBERED, FinishedCall, after_turn
from subagentd.runner.waiting_calls import has_waited
from tests.support.model import call, steps


def ran(command, output="", waited=False, images=(), **more):
    """A command that fails if it starts with "!"."""
    made = ToolCall("id", "bash", {"command": command.lstrip("!"), **more})
    result = ToolResult("id", "bash", output, command[0] == "!", 0, images)
    return FinishedCall(made, result, True, waited)


def counts(*turns):
    repeats, found = Repeats(), []
    for turn in turns:
        repeats, loop = after_turn(repeats, turn if isinstance(turn, list) else [turn])
        found.append(loop.turns)
    assert max(map(len, (repeats.seen, repeats.changes, repeats.failures))) <= REMEMBERED
    return found


def test_a_cycle_counts_whatever_its_length_and_the_order_within_a_turn():
    a, b = ran("a"), ran("b")
    assert counts(a, a, a) == counts([a, b], [b, a], [a, a, b]) == [1, 2, 3]
    assert counts(a, b, a, b, a, b) == [1, 1, 1, 2, 2, 3]
    assert counts(*[ran(f"step {n}") for n in range(20)] * 10)[-1] == 10


def test_anything_new_starts_the_count_again():
    assert max(counts(*(t for n in range(50) for t in (ran("test"), ran(f"edit {n}"))))) == 1
    assert max(counts(*(ran("status", f"{n} of 90 steps") for n in range(12)))) == 1
    assert counts(*(ran("shot", images=(Image("image/png", data),)) for data in "ab")) == [1, 1]


def test_times_and_labels_are_nothing_new():
    outputs = [
        f"{'.' * 9000}\n" * 40 + "\n" * 30 + f"10:00:{n:02} ok in {n}.5s" for n in (8, 9, 10)
    ]
    assert counts(*(ran("test", output, why=output[-5:]) for output in outputs)) == [1, 2, 3]


def test_polling_with_a_real_wait_is_no_loop():
    assert max(counts(*[ran("sleep 5", waited=True), ran("!curl x")] * 12)) == 1
    assert max(counts(*[ran("!sleep 5; test -e done", waited=True)] * 12)) == 0


async def test_a_wait_is_a_whole_word_of_a_command_or_a_tool_and_takes_time():
    async def waits(name="bash", seconds=5, **arguments):
        return await has_waited(ToolCall("id", name, arguments), seconds)

    for command in (
        "make & wait",
        "until test -e done; do /bin/sleep 1; done",
        "timeout 60 sh -c 'sleep 5; ls'",
        "timeout 5 tail -f log",
        "kubectl -n a wait pod/b",
    ):
        assert await waits(command=command), command
        assert not await waits(command=command, seconds=0.1)
    for command in (
        "timeout 60 python3 t.py",
        "pytest tests/test_watcher.py -k wait # sleep 5",
        "node -e 'await f()'",
        "echo 'a; sleep 5'; make",
    ):
        assert not await waits(command=command, why="wait"), command
    assert await waits("mcp__browser__waitFor") and await waits("get_subagent_result", wait=True)
    assert not await waits("get_subagent_result", wait=False)
    assert not await waits("mcp__watch__stopwatch", pattern="await sleep")


def test_a_failure_counts_once_a_turn_until_a_new_change_or_its_own_success():
    def turn(n, *commands):
        return [ran(command, f"output {n}") for command in commands]

    assert counts(
        turn(0, *["!test"] * 10),
        *(turn(n, "true", "pwd", "!test") for n in (1, 2, 3)),
        turn(4, "new", "!test"),
        *(turn(n, "test", "!test") for n in (5, 6, 7)),
    ) == [1, 1, 2, 3, 1, 1, 1, 1]


async def test_a_call_that_keeps_succeeding_gets_a_nudge_and_then_ends_the_run(rpc, model):
    await rpc.allow_commands()
    record = await rpc.run(steps(*[call("bash", command="seq 2100; date +%T.%N")] * 20))
    assert (record["status"], record["reason"], record["turnCount"]) == ("aborted", "loop", 10)
    assert [b"the same result" in body for body in model.bodies].index(True) == 4
    warned, stopped = record["notes"]
    assert "warned" in warned and record["error"] in stopped
