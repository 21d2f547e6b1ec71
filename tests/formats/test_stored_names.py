"""The files in N-fields/ were encoded by the release of format N, with no field at its default.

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
FILES = sorted(Path(__file__).parent.glob("*-fields/*"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.name}")
def test_every_released_field_is_read_and_written_under_its_stored_name(file):
    codec, kind = STORED[file.name]
    stored = file.read_bytes()
    expected = codec.decode(stored)
    # In format 3, a tree's `pythonEnv` repeated some of its agent's `env`, which is read instead.
    for plan in filter(None, map(expected.get, ("plan", "tree", "hostTree"))):
        plan.pop("pythonEnv", None)
    assert codec.decode(codec.encode(codec.decode(stored, type=kind))) == expected
