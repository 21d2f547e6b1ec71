"""Finding what the last daemon left behind. It blocks."""

import contextlib
from collections.abc import Collection

from subagentd.git import processes
from subagentd.git.landing import moving
from subagentd.git.reuse_pool import ReusePool
from subagentd.git.tree_plan import TreePlan
from subagentd.git.tree_state import TreeLayout, TreeState, TreeStore
from subagentd.git.visits import Visits


def take_over(
    store: TreeStore, reuse_pool: ReusePool, unfinished: Collection[str]
) -> tuple[list[TreePlan], list[TreeState]]:
    """Ends its processes and moves. Returns its plans, and the trees that no run will go on in."""
    processes.take_over(store.token_link)
    for layout in reuse_pool.leftovers():
        reuse_pool.delete(layout)
    moving.settle_all(store)
    strays = (each for each in store.agents_with_trees() if each not in unfinished)
    # Without its stored state we cannot tell where a tree's work belongs, so it stays.
    return store.noted_plans(), [state for state in map(store.read, strays) if state]


def was_changed_by_hand(layout: TreeLayout, is_held: bool) -> bool:
    visits = Visits(layout)
    with contextlib.suppress(OSError):
        if not is_held:
            visits.notice_changes()
    return visits.was_touched()
