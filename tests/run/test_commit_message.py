"""Reports as models write them become commit messages."""

import pytest
from msgspec import UNSET

from subagent_protocol.records import Status
from subagentd.run.commit_message import BODY_CHARS, SUBJECT_CHARS, from_report, of_run


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ("Parse years\nThey were days.", "Parse years\n\nThey were days."),
        ("## Summary\n\n**Parse years.**\n\n### Why\nDays.", "Parse years\n\nWhy\nDays."),
        ("**Summary:** Parse years", "Parse years"),
        ("Done! Parse years", "Parse years"),
        ("Done! Here is a summary of what I did:\n\n- Parse years", "Parse years"),
        ("Here's what I changed: Parse years", "Parse years"),
        ("---\n- `fix: parse years`", "fix: parse years"),
        ("Report errors in __init__ and **/*.py", "Report errors in __init__ and **/*.py"),
        ("[parser] Parse years", "[parser] Parse years"),
        ("\x1b[1mParse\x00 years\x1b[0m\r\n\r\nWhy\x07\ud800"[:-1], "Parse years\n\nWhy"),
        ("Rotate <hidden:0123abcd>", "Rotate [hidden]"),
        ("Use https://me:Zx81kQp0aa@example.com", "Use https://me:[hidden]@example.com"),
        ('{"years": 2}', None),
        ("```json\n[1]\n```", None),
        ("Done.", None),
        (None, None),
    ],
)
def test_the_first_line_of_prose_is_the_subject(report, message):
    assert from_report(report) == message


def test_a_long_first_line_loses_nothing():
    assert from_report("Parse years. Now " + "x " * 32).startswith("Parse years\n\nNow x")
    subject, _, body = from_report("word " * 30).partition("\n\n")
    assert len(subject) <= SUBJECT_CHARS and subject.endswith("word…") and body.count("word") == 30
    assert len(from_report("x" * 10**6)) < BODY_CHARS + 2 * SUBJECT_CHARS


def test_only_a_success_gives_a_summary():
    assert of_run(Status.ERROR, "Now I will look at the tests", UNSET) is None
    assert of_run(Status.COMPLETED, "[1]", [1]) is None
    assert of_run(Status.COMPLETED, "{}", {"n": 1, "summary": "Parse years"}) == "Parse years"
