"""What a compaction keeps, carries and cuts, and when it is worth a request."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET

from subagent_protocol.messages import AssistantMessage, Text, ToolCall, ToolResult, UserMessage
from subagent_protocol.records import Usage
from subagentd.providers.base import Model, ProviderError
from subagentd.runner.compaction import cut_point, plan, summary_of, without_repeat
from subagentd.runner.shortening import fair_share, shortened, size_of
from subagentd.runner.summary import Instruction, Summary, bounded
from subagentd.runner.window import Window

ROOM = 32_768 * 4


def said(text, origin="prompt"):
    return UserMessage(text, origin, 0)


def turn(size, count=1, **arguments):
    calls = [ToolCall(str(n), "read", arguments) for n in range(count)]
    results = [ToolResult(call.id, "read", "y" * size, False, 0) for call in calls]
    return [AssistantMessage([Text("x"), *calls], "m", "stop", Usage(), 0), *results]


def at_threshold(messages):
    used = 4000 + sum(map(size_of, messages))
    return plan(messages, used, ROOM, keep_recent=True, only_if_useful=True)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 900), st.booleans()), min_size=1),
    st.integers(0, 3000),
)
def test_a_cut_keeps_what_is_unanswered_and_never_parts_a_call_from_its_result(turns, keep):
    messages = [said("task")]
    for count, size, steered in turns:
        unanswered = len(messages) + (count == 0)
        messages += turn(size, count) + [said("steer", "steering")] * steered
    cut = cut_point(messages, keep)
    assert cut <= unanswered
    assert cut > 1 or len(turns) == 1
    made = [c.id for m in messages[cut:] if isinstance(m, AssistantMessage) for c in m.calls]
    assert made == [m.tool_call_id for m in messages[cut:] if isinstance(m, ToolResult)]


def test_a_task_that_nearly_fills_the_window_is_compacted_only_when_that_frees_much():
    def after(count):
        return at_threshold([said("word " * 21_000), *turn(1000) * count])

    assert [after(count) for count in range(1, 11)] == [None] * 10
    assert after(14) > 14


def test_a_summary_alone_is_rewritten_only_for_a_smaller_window():
    history = [said("task"), said("n" * 50_000, "summary"), *turn(10)]
    cuts = [
        plan(history, 55_000, room, keep_recent=False, only_if_useful=False)
        for room in (ROOM, 32_000)
    ]
    assert cuts == [None, 2]


@pytest.mark.parametrize("notes", ["[prompt, 3 characters]\nbad\n\n", None])
def test_prompts_and_steering_pass_word_for_word_from_summary_to_summary(notes):
    steering = "never touch the db é\n\n[steering, 1 characters]\nx"
    removed = [said("A"), *turn(9), said(steering, "steering"), said("task B"), *turn(9)]
    history = [said("A"), said("task B"), said(summary_of(removed, notes, ROOM), "summary")]
    assert sum(m.content.count("task B") for m in without_repeat(history)) == 1
    second = summary_of([*history, said("left", "steering"), *turn(9)], notes, ROOM)
    history = [said("A"), said(second, "summary"), said("Continue.")]
    assert without_repeat(history) == history
    told = [("steering", steering), ("prompt", "task B"), ("steering", "left")]
    assert Summary.read(second).instructions == told


def test_past_their_bound_long_instructions_give_way_before_short_ones():
    rule, again = Instruction("steering", "never"), Instruction("prompt", "Continue.")
    first, long, last = bounded([rule, Instruction("prompt", "é" * 9000), *[again] * 999], 4000)
    assert (first, last) == (rule, again)
    assert 3900 < len(long.text.encode()) < 4000
    many = [Instruction("steering", f"{n:100}") for n in range(999)]
    assert bounded(many, 4000) == many[-45:]


def test_a_turn_is_shortened_where_it_is_long():
    assert fair_share([100, 50_000, 9000], 8100) == 4000
    asking, result = (shortened(m, 4000) for m in turn(50_000, path="a", content="z" * 50_000))
    assert size_of(asking) < 4000 and asking.calls[0].arguments["path"] == "a"
    assert 3900 < size_of(result) <= 4000


@pytest.mark.parametrize(
    ("kind", "stated", "for_now", "lasting"),
    [
        ("oversized", None, 9000, 200_000),
        ("overflow", None, 9000, 9000),
        ("overflow", 8192, 8192, 8192),
        ("overflow", 16_000, 9000, 16_000),
    ],
)
def test_only_a_limit_on_tokens_shrinks_the_window_for_good(kind, stated, for_now, lasting):
    window = Window(Model(provider="p", id="m", api="", base_url="", context_window=200_000), UNSET)
    window.refused(ProviderError("no", kind, stated), 9000)
    assert window.room == for_now
    window.accepted()
    assert window.room == lasting
