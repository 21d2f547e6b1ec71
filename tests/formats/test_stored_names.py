"""The files in 3-fields/ were encoded by the release of format 3, with no field at its default.

A decoder drops a name that it does not know, so a renamed field would lose its value silently.
"""

from pathlib import Path

import pytest
from msgspec import json, msgpack

from subagentd.admission.groups import GroupTotals
from subagentd.git.tree_state import TreeState
from subagentd.run.progress import Progress
from subagentd.run.spec import AgentSpec

STORED = {
    "progress.json": (json, Progress),
    "spec.json": (json, AgentSpec),
    "tally.json": (json, GroupTotals),
    "ledger.msgpack": (msgpack, TreeState),
}


@pytest.mark.parametrize("name", STORED)
def test_every_field_of_format_3_is_read_and_written_under_its_stored_name(name):
    codec, kind = STORED[name]
    stored = (Path(__file__).parent / "3-fields" / name).read_bytes()
    expected = codec.decode(stored)
    # A tree's `pythonEnv` repeated some of its agent's `env`, which is read in its place.
    for plan in filter(None, map(expected.get, ("plan", "tree", "hostTree"))):
        del plan["pythonEnv"]
    assert codec.decode(codec.encode(codec.decode(stored, type=kind))) == expected
