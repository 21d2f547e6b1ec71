"""The dashboard's inbox, against the real daemon."""

import pytest

from tests.inbox.keyless import lose_key
from tests.landing.support import work
from tests.support.model import call, steps
from tests.top.test_dashboard import HOSTILE, SPELLED


async def test_it_opens_on_the_inbox_and_its_keys_empty_it(top, rpc, repo):
    await rpc.allow_commands()
    await rpc.call("events.subscribe")
    await work(rpc, "coder", {"made": "x"})
    script = steps(call("ask_parent", question=HOSTILE), {"text": "All done."})
    await rpc.spawn(script, name="asker")
    await rpc.event("question_asked")
    async with top(table=False) as app:
        await app.shows("question", "asker", SPELLED)
        await app.shows("unmerged", "coder")
        app.type("c")
        await app.shows("stays until it is answered")
        app.type("s", *"blue", "enter")
        await app.shows("unread", "asker")

        await rpc.spawn(steps({"status": 400}), name="broken")
        await app.shows("failed", "broken")
        app.type("home", "c")
        await app.shows("1 of 2")
        app.type("m", "y")
        await app.shows("coder: ", "main")
        await app.shows("1 of 1")
        assert (repo / "made").read_text() == "x"
        app.type("enter")
        await app.shows("→ ask_parent")
        app.type("escape")
        await app.shows("Nothing needs you.")
        app.type("i")
        await app.shows("broken", "error")
        await rpc.spawn(steps({"text": "More."}))
        await app.shows("i inbox 1")
        assert "STATUS" in app.text


@pytest.mark.slow
async def test_enter_on_a_lost_key_names_the_command(top, daemon, model):
    await lose_key(daemon, model)
    async with top(table=False) as app:
        await app.shows("key", "THE_KEY")
        assert "enter open" not in app.text
        app.type("enter")
        await app.shows("For this one, run: subagent auth set mock")
