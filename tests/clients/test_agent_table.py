"""The table of `list`, from records that are made here."""

import time

import pytest
from rich.cells import cell_len

from subagent_client.cli.agent_table import print_agents
from subagent_protocol.records import Diffstat, Landing, Retry, Usage, Worktree
from tests.top.test_layout import record

BUSY = record(
    "a-name-that-is-far-too-long-for-any-column",
    "interrupted",
    "crashLoop",
    description="漢字" * 60,
    type="general-purpose",
    notes=("Denied.",),
    turn_count=3,
    usage=Usage(cost_usd=12.345),
    worktree=Worktree(None, "b", "c", Diffstat(3, 1234, 56)),
    landing=Landing("conflict"),
)


@pytest.mark.parametrize("width", [72, 80, 100, 120, 200])
def test_cost_diffstat_merge_state_and_notes_show_at_any_width(capsys, width):
    print_agents([BUSY, record("plain", description="漢字" * 60)], width)
    out, err = capsys.readouterr()
    _, busy, plain = lines = out.splitlines()
    assert max(map(cell_len, lines)) <= width
    assert "$12.35  +1.2k -56  conflict" in busy
    assert ("a-name-that" in busy, "*" in busy, "*" in plain) == (True, True, False)
    assert "* has notes" in err


def test_agents_that_wait_for_one_provider_share_a_line_with_the_first_try(capsys):
    retries = Retry(9000, 0, "late"), Retry(5000, 0, "overloaded")
    print_agents([record("a", "waiting", "rateLimit", model="p/m", retry=r) for r in retries], 80)
    first = time.strftime("%T", time.localtime(5))
    assert capsys.readouterr().err == f"2 agents waiting for p, next try {first}: overloaded\n"


def test_a_wide_table_keeps_every_column(capsys):
    print_agents([record("plain")], 1000)
    out, err = capsys.readouterr()
    assert (
        " ".join(out.split()[:10]) == "ID NAME TYPE STATUS AGE COST DIFF MERGE PROJECT DESCRIPTION"
    )
    assert not err


def test_agents_that_wait_for_an_engine_share_a_line_with_its_reason(capsys):
    print_agents([record("a", "waiting", "engine", engine="k", engine_wait="it is\nfull")] * 2, 80)
    assert capsys.readouterr().err == "2 agents waiting for the engine k: it is full\n"
