"""The reason that a run shows while it waits for several things."""

import asyncio
from itertools import permutations
from types import SimpleNamespace

import pytest

from subagent_protocol.records import Reason
from subagentd.run.waits import Waits


@pytest.mark.parametrize("reasons", list(permutations([Reason.APPROVAL, Reason.CHILDREN])))
async def test_an_approval_is_shown_ahead_of_children_whichever_came_first(reasons):
    shown = asyncio.Queue()
    slot = SimpleNamespace(release_for_wait=lambda **_: None)
    waits = Waits(SimpleNamespace(wait=shown.put_nowait), slot)
    ends = {reason: asyncio.Event() for reason in reasons}
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(waits.without_slot(each, ends[each].wait())) for each in reasons]
        assert [await shown.get(), await shown.get()] == [reasons[0], Reason.APPROVAL]
        ends[Reason.APPROVAL].set()
        assert await shown.get() == Reason.CHILDREN
        for task in tasks:
            task.cancel()
