"""Commands end, print and are ended in the same way everywhere."""

from tests.support.model import call
from tests.workspace.contract.places import bash, fails, gives, read, write

SLEEPERS = "grep -alsx 'sleep.98765.' /proc/[0-9]*/cmdline | wc -l"
UNTIL = "until [ -e {} ]; do sleep 0.01; done".format


async def test_statuses_output_timeouts_and_background_jobs(place):
    await place.start()
    record = await place.play(
        gives(bash("echo out; echo err >&2; cat; printf '\\377'"), "out\nerr\n\ufffd"),
        gives(bash("true"), "[No output.]"),
        fails(bash("echo before; exit 3"), "before…Exit status 3.…"),
        fails(bash("no-such-program"), "…command not found…Exit status 127.…"),
        fails(bash("kill -TERM $$"), "…Killed by signal 15.…"),
        fails(bash("echo \0"), "…NUL…"),
        gives(bash(f"echo {'x' * 140_000} | wc -c"), "140001"),
        gives(bash("cd /; export LEFT=1; yes | head -1"), "y"),
        gives(bash("echo $PWD ${LEFT-none} $PAGER"), f"{place.repo} none cat"),
        gives(bash("seq 200000"), "…\n200000\n…This is the end of 1288895 bytes…All of it is in…"),
        gives(bash("wc -l < $(ls $TMPDIR/output-*)"), "200000"),
        fails(
            bash(
                "echo kept | tee partial; (setsid sleep 98765 &); trap '' TERM; sleep 98765",
                timeout=1,
            ),
            "kept…Timed out after 1 s…",
        ),
        gives(bash(SLEEPERS), "0"),
        gives(read("partial"), "kept"),
        gives(bash(f"{{ {UNTIL('go')}; cat go > seen; touch /tmp/done; sleep 98765; }} &")),
        gives(write("go", "by the job\n")),
        fails(bash("sleep 60", timeout=0.1)),
        gives(bash(f"{UNTIL('/tmp/done')}; until [ $({SLEEPERS}) = 1 ]; do :; done")),
        gives(call("grep", pattern="job", glob="seen"), "seen:1:by the job"),
    )
    assert place.changed(record) == {"partial", "go", "seen"}
    await place.go_on("agents.resume", record["id"], gives(bash(SLEEPERS), "0"))


async def test_a_stop_ends_the_command_and_keeps_its_output_and_changes(place):
    rpc = await place.start()
    agent = await place.spawn(bash("echo so far | tee partial; touch /tmp/up; sleep 98765"))
    await place.until_tmp_has(agent, "up")
    await rpc.call("agents.abort", id=agent)
    record = await rpc.wait(agent)
    [result] = await rpc.tool_results(agent)
    assert result["isError"] and "so far" in result["content"]
    assert place.on_branch(record, "partial") == "so far"
