"""Rows and scrolling, from records that are made here."""

import time

import pytest
from rich.cells import cell_len

from subagent_client.top.pager import Pager, paragraphs
from subagent_client.top.row_order import RowOrder
from subagent_client.top.state import DashboardState
from subagent_client.top.table import Table
from subagent_client.top.totals import totals
from subagent_protocol import events
from subagent_protocol.records import AgentRecord, Check, Question, Reason, Retry, Status, Usage


def record(name, status="running", reason=None, **fields):
    blank = dict.fromkeys(["result", "error", "started_at", "completed_at"])
    blank |= dict.fromkeys(["turn_count", "tool_uses", "compaction_count", "created_at"], 0)
    blank |= dict.fromkeys(["type", "description", "cwd", "project", "model"], "x")
    fields = blank | {"usage": Usage(), "run": 1} | fields
    return AgentRecord(
        id=name, name=name, status=Status(status), reason=reason and Reason(reason), **fields
    )


def state_of(*records):
    state = DashboardState()
    state.load(records, [], 10)
    return state


def lines(state, width=120):
    table = Table(order := RowOrder(state.agents), width)
    return ["".join(text for text, _ in table.row(row)) for row in order.rows]


def test_trees_and_groups_stay_together_and_say_what_they_wait_for():
    state = state_of(
        record("old", "completed", result="Fine.", check=Check("make", True)),
        record("style", "completed", group="review"),
        record("bugs", group="review"),
        record("speed", "queued", "capacity", group="review"),
        record("fix", "queued", "dependency", after=("style", "bugs", "speed")),
        record("lead", "waiting", "children"),
        record("api", "waiting", "children", parent_id="lead"),
        record("ui", parent_id="lead"),
        record("db", "waiting", "question", parent_id="api", question=Question("Which port?", 0)),
        record("orphan", "queued", "capacity", parent_id="removed"),
    )
    assert [" ".join(line[:80].split()) for line in lines(state)] == [
        "lead waiting waits for api, ui",
        "├ api waiting waits for db",
        "│ └ db waiting asks: Which port?",
        "└ ui running working",
        "review 1 running, 1 queued, 1 done",
        "├ bugs running working",
        "├ speed queued 1 waits for a slot",
        "└ style completed",
        "orphan queued 2 waits for a slot",
        "fix queued after bugs, speed",
        "old completed check passed: Fine.",
    ]


@pytest.mark.parametrize("width", [80, 124, 250])
def test_a_row_fills_the_width_whatever_is_in_it(width):
    odd = "漢字\n\x1b[2J" * 99
    big = {"turn_count": 120, "max_turns": 1000, "usage": Usage(999_999, cost_usd=1234.5)}
    full = {"context_tokens": 50, "context_window": 200, "started_at": 1, "completed_at": 60_001}
    [line] = lines(state_of(record(odd, "error", error=odd, description=odd, **big, **full)), width)
    assert (cell_len(line), line.isprintable()) == (width, True)
    assert line.split()[-6:] == ["120/1000", "0", "1.0M", "25%", "$1234", "60s"]


@pytest.mark.parametrize(("dollars", "shown"), [(None, "?"), (0, "$0.00"), (0.001, "<$0.01")])
def test_an_unknown_cost_a_free_one_and_a_small_one_differ(dollars, shown):
    [line] = lines(state_of(record("a", turn_count=1, usage=Usage(cost_usd=dollars))))
    assert line.split()[-2] == shown


def test_the_total_stays_in_view_and_owns_up_to_unknown_prices():
    def top_line(*costs):
        spenders = (record(str(c), turn_count=1, usage=Usage(cost_usd=c)) for c in costs)
        order = RowOrder(state_of(*spenders, record("new", "error")).agents)
        queue = events.QueueState(running=0, queued=0, limit=4, paused=False)
        line = "".join(text for text, _ in totals(queue, order, 50))
        assert len(line) == 50
        return line

    assert top_line(1.25, 2).endswith(" spent $3.25")
    assert top_line(1.25, None).endswith(" spent $1.25+?")
    assert top_line(None).endswith(" spent ?")
    assert "spent" not in top_line()


def test_a_wait_for_the_provider_shows_its_next_try_and_cause():
    [line] = lines(state_of(record("a", "waiting", "rateLimit", retry=Retry(5000, 0, "busy"))))
    assert f"next try {time.strftime('%T', time.localtime(5))}: busy" in line


def test_a_record_with_notes_is_marked():
    noted, plain = lines(
        state_of(record("a", "interrupted", notes=("Denied.",)), record("b", "error"))
    )
    assert (noted.split()[1], plain.split()[1]) == ("interrupted*", "error")


def test_a_resume_from_before_the_list_gives_the_place_in_line_and_this_runs_turns():
    again = {"run": 2, "turn_count": 7, "max_turns": 5}
    state = state_of(record("a", "queued", **again), record("b", "queued"))
    assert lines(state)[0].split()[-6] == "7"
    stale = record("a", "queued", "paused", **again)
    state.apply(events.Event(seq=9, time=0, event=events.RESUMED, id="a", data=stale))
    assert " ".join(lines(state)[1].split()).startswith("a queued 2 waits for a slot 0/5")


def test_a_check_is_shown_while_it_runs():
    state = state_of(record("a"))
    for name, shown in [(events.CHECK_STARTED, True), (events.CHECKED, False)]:
        state.apply(events.Event(seq=11, time=0, event=name, id="a", data=Check("make test")))
        assert ("check: make test" in lines(state)[0]) == shown


def test_a_pager_follows_the_end_until_it_is_scrolled_away_from_there():
    pager = Pager(paragraphs("aaa bbb ccc\nd\ne"), follow=True)

    def seen():
        return [line[0][0].strip() for line in pager.view(4, 2)]

    assert seen() == ["d", "e"]
    pager.move(-2)
    pager.content += paragraphs("f")
    assert seen() == ["bbb", "ccc"]
    pager.move(99)
    assert seen() == ["e", "f"]
    pager.content += paragraphs("g")
    assert seen() == ["f", "g"]
    pager.jump(to_end=False)
    assert seen() == ["aaa", "bbb"]
