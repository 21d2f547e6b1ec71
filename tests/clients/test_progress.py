import io
import time

import msgspec

from subagent_client.cli.progress import Progress
from subagent_client.display.screen import Screen
from subagent_protocol import events
from subagent_protocol.records import Retry
from tests.top.test_layout import record


def delta(offset, text):
    return events.DELTA, events.Delta("text", offset, text)


def said(text):
    return events.MESSAGE, events.Said("model", text)


def show_event(*told, result):
    progress = Progress(Screen(shown := io.StringIO()), echo=True)
    for name, data in told:
        progress.handle(events.Event(time=0, event=name, id="a", data=msgspec.to_builtins(data)))
    return progress.finish(result), shown.getvalue()


def test_text_is_printed_once_however_it_was_split():
    text = "one\n\ntwo \x1b[2J\nthree"
    for cut in range(len(text)):
        told = delta(0, text[:cut]), delta(cut, text[cut:]), said(text)
        assert show_event(*told, result=text) == (True, "one\n\ntwo \\x1b[2J\nthree\n")


def test_the_whole_message_fills_in_for_missed_deltas():
    told = delta(0, "a\n"), delta(4, "c\n"), said("a\nb\nc\n")
    assert show_event(*told, result="a\nb\nc\n") == (True, "a\nb\nc\n")


def test_a_retry_drops_the_unfinished_line():
    retry = events.RETRYING, events.Retrying(1, 500, "cut")
    _, shown = show_event(delta(0, "lost"), retry, delta(0, "kept"), said("kept"), result="kept")
    assert "lost" not in shown
    assert shown.endswith("cut\nkept\n")


def test_a_wait_for_the_provider_is_told_once_for_each_next_try():
    def parked(at):
        retry = Retry(at, 0, "HTTP 429\x1b")
        return events.UPDATED, record("a", "waiting", "rateLimit", retry=retry)

    joined = events.RETRYING, events.Retrying(0, 2000, "HTTP 429\x1b")
    told = delta(0, "lost"), joined, parked(5000), parked(5000)
    _, shown = show_event(*told, parked(9000), result="")
    times = (time.strftime("%T", time.localtime(at)) for at in (2, 5, 9))
    assert shown.splitlines() == [
        f"Waiting for the provider, next try {at}: HTTP 429\\x1b" for at in times
    ]


def test_the_failure_that_begins_a_wait_is_not_told_twice():
    failed = events.RETRYING, events.Retrying(1, 2000, "HTTP 429", waits=True)
    parked = events.UPDATED, record("a", "waiting", "rateLimit", retry=Retry(0, 0, "HTTP 429"))
    [line] = show_event(failed, parked, result="")[1].splitlines()
    assert line.startswith("Waiting for the provider")


def test_text_that_was_cut_off_is_completed_from_the_result():
    assert show_event(delta(0, "a\nb"), result="a\nbc") == (True, "a\nbc\n")


def test_a_result_that_was_never_streamed_is_left_to_the_caller():
    assert show_event(said("looking"), result="other") == (False, "looking\n")
