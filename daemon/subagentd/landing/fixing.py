"""Sending work that stayed out back to its author."""

from subagent_protocol.errors import ErrorKind
from subagent_protocol.params import Resume
from subagentd.git.landing import proposals
from subagentd.git.landing import target as targets
from subagentd.git.landing.target import Target
from subagentd.git.refusal import Mendable, refusal
from subagentd.git.trees import Tree
from subagentd.landing.orders import Candidate
from subagentd.run.state import RunState
from subagentd.util.listing import listed

MAX_FIXES = 2
_LISTED_FILES = 100


def can_be_asked(state: RunState) -> bool:
    runner, is_spent = state.record.runner, state.progress.spent.reached(state.spec.caps)
    return not (is_spent or (runner and "resume" in runner.lacks))


async def prepare(
    candidate: Candidate, target: Target, fault: Mendable, base: str | None
) -> Resume:
    """Puts the agent's branch on top of `base`, or else of the target. Raises RpcError."""

    def put_on_top(tree: Tree) -> list[str]:
        if why := tree.why_kept():
            raise refusal(f"The agent cannot mend its work while {tree.plan.root} stays: {why}")
        onto = base or targets.tip(target, tree.plan)
        return proposals.put_on_top(tree.checkout(), tree.store, tree.state, onto)

    conflicts = await candidate.with_tree(put_on_top)
    parts = [f"Your work could not land on {target.name}, whose latest commits you now have."]
    if conflicts:
        parts.append(
            f"They conflict with your changes in {listed(conflicts, _LISTED_FILES)}. The conflict "
            "markers are committed, so `git status` does not show them. Edit the files so that "
            "both sides keep their purpose, and leave no marker."
        )
    if fault.kind is not ErrorKind.conflict or not conflicts:
        parts.append(f"{fault.message} Mend the cause, not the check.")
    if output := fault.details["output"]:
        parts.append(f"The output ends:\n{output}")
    caller, order = candidate.entry.caller, candidate.entry.order
    return Resume(
        id=candidate.state.record.id,
        prompt="\n\n".join(parts),
        approve_all=candidate.options.approve_all,
        unattended=order.unattended or bool(candidate.state.spec.unattended),
        stop_on_disconnect=order.stop_on_disconnect,
        env=None if caller is None else dict(caller),
    )
