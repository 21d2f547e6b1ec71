"""What a run asks and then waits for: a person's approval, or the answer to a question."""

import asyncio
import os
from typing import Literal, NamedTuple

from subagent_protocol.approvals import Approval, ApprovalAnswered, Asked, Grant
from subagent_protocol.delegation import report
from subagent_protocol.events import Answered
from subagent_protocol.notes import DENIED, UNANSWERED
from subagent_protocol.records import Question, Reason
from subagent_protocol.wire import now
from subagentd.policy import prefixes
from subagentd.policy.access import Denied, Grants
from subagentd.policy.grants import Need, covers, grant_for
from subagentd.run.mailbox import Mailbox
from subagentd.run.state import RunState
from subagentd.run.waits import Waits
from subagentd.store.trust import TrustStore
from subagentd.util.wall_clock import WallTimer

PRIVATE = "This is on your machine or a private network, where services often ask for no password."
DO_WITHOUT = " Do without it, or say what you need."
CHOOSE = "Choose for yourself, and say in your report what you assumed."
NO_ANSWER = f"No one answered in time. {CHOOSE}"
NO_ONE = "No one is asked in this run"
BEYOND_YES = "--yes opens no hidden path or private address"
NOT_FOR_RULES = "--yes does not answer for a rule or a hook that asks"
_WHY_NOT = {"deadline": "No one answered in time", "end": "It was given up before anyone answered"}


class _EarlierAnswer(NamedTuple):
    """To a request of an earlier daemon. It is for the same call, when that is made again."""

    need: Need
    turn: int
    answer: ApprovalAnswered


class Requests:
    """At most one is open. Calls that ask side by side take turns."""

    def __init__(
        self, state: RunState, waits: Waits, trust: TrustStore, parent_mailbox: Mailbox | None
    ) -> None:
        self._state = state
        self._waits = waits
        self._trust = trust
        self._parent_mailbox = parent_mailbox
        self._answered: asyncio.Event | None = None
        self._asking = asyncio.Lock()
        self._expired: ApprovalAnswered | None = None
        self._earlier: _EarlierAnswer | None = None

    @property
    def approval(self) -> Approval | None:
        progress = self._state.progress
        return None if progress.approval_answer else progress.approval

    @property
    def question(self) -> Question | None:
        return self._state.record.question

    @property
    def waiting_for(self) -> Reason | None:
        return Reason.APPROVAL if self.approval else Reason.QUESTION if self.question else None

    async def approve(self, permission: Asked, command: str, why: str) -> None:
        await self._approve(Need(permission, command), why)

    async def approve_host(self, host: str, command: str, why: str) -> None:
        need = Need.for_host(host, command)
        await self._approve(need, f"{PRIVATE} {why}".strip() if need.is_private else why)

    async def approve_path(self, path: str, command: str, why: str) -> None:
        await self._approve(Need("path", command, path=path), why)

    async def approve_fetch(self, url: str, host: str, *, is_private: bool) -> None:
        await self._approve(Need("network", url, host, is_private=is_private), PRIVATE * is_private)

    async def approve_rule(self, rule_or_reason: str, call: str) -> None:
        await self._approve(Need("rule", call), rule_or_reason)

    def note(self, text: str, once: str) -> None:
        self._state.note(text, once)

    def grants(self) -> Grants:
        return grants_of(self._state, self._trust)

    async def ask(self, text: str) -> str:
        state = self._state
        if state.progress.question_answer is None:  # else it was answered before a restart
            if state.spec.unattended:
                state.note(f"{UNANSWERED}{NO_ONE}. The question: {text}")
                return f"{NO_ONE}. {CHOOSE}"
            state.ask_question(Question(text, now() + state.spec.question_seconds * 1000))
            if self._parent_mailbox:
                self._parent_mailbox.add_report(state.record.id, report(state.record))
            await self.wait_for_answer(Reason.QUESTION)
        assert state.progress.question_answer is not None
        return state.progress.question_answer

    async def wait_for_answer(self, reason: Reason) -> None:
        """To the latest request, which an earlier daemon may have made."""
        await self._waits.without_slot(reason, self._answer_or_deadline())

    def answer_approval(self, answer: ApprovalAnswered) -> None:
        if not (approval := self.approval):
            return
        grant = grant_for(Need.of(approval), answer.prefix)
        if answer.decision == "agent":
            self._state.add_grant(grant)
        elif answer.decision == "project":
            self._trust.add_grant(self._state.record.project, grant)
        elif answer.by == "deadline":
            self._expired = answer
        if answer.decision == "deny":
            self._note_answer(Need.of(approval), answer)
        self._state.answer_approval(answer)
        self._wake()

    def release_if_granted(self) -> None:
        if (approval := self.approval) and self._is_granted(Need.of(approval)):
            self.answer_approval(ApprovalAnswered(approval.approval_id, "once", "grant"))

    def answer_question(self, answer: Answered) -> None:
        if question := self.question:
            self._state.answer_question(answer, answer.answer or NO_ANSWER)
            if answer.by in _WHY_NOT:
                note = f"{UNANSWERED}{_WHY_NOT[answer.by]}. The question: {question.text}"
                self._state.note(note)
            self._wake()

    def close(self, by: Literal["deadline", "end"]) -> None:
        """No answer will come to the one that is open."""
        if approval := self.approval:
            self.answer_approval(ApprovalAnswered(approval.approval_id, "deny", by))
        self.answer_question(Answered(None, by))

    def take_earlier_answer(self) -> str | None:
        """To an approval that an earlier daemon asked for. Returns a denial of the only call."""
        progress = self._state.progress
        asked, answer = progress.approval, progress.approval_answer
        if not asked or not answer:
            return None
        self._state.clear_approval()
        if answer.decision == "deny" and len(progress.started_calls) == 1:
            return _denial(answer)
        self._earlier = _EarlierAnswer(Need.of(asked), progress.turns, answer)
        return None

    def _is_granted(self, need: Need) -> bool:
        return any(covers(grant, need) for grant in _all_grants(self._state, self._trust))

    async def _approve(self, need: Need, why: str) -> None:
        if not (answer := self._answer_from_before_restart(need)):
            if self._is_granted(need):
                return
            if self._state.progress.approve_all:
                self._refuse_if_beyond_yes(need, why)
                return
            if self._state.spec.unattended:
                self._state.note(_note_on(need, NO_ONE))
                raise Denied(f"Not run. {NO_ONE}.{DO_WITHOUT}", is_noted=True)
            answer = await self._ask_in_turn(need, why)
        if answer and answer.decision == "deny":
            raise Denied(_denial(answer), is_noted=True)
        await self._state.stored()

    def _answer_from_before_restart(self, need: Need) -> ApprovalAnswered | None:
        progress, earlier = self._state.progress, self._earlier
        if earlier and (earlier.need, earlier.turn) == (need, progress.turns):
            self._earlier = None
            return earlier.answer
        # worktreeSetup asks again before the earlier answer has been taken.
        asked, answer = progress.approval, progress.approval_answer
        if asked and answer and not self._asking.locked() and Need.of(asked) == need:
            self._state.clear_approval()
            return answer
        return None

    def _refuse_if_beyond_yes(self, need: Need, why: str) -> None:
        """At once, because no one may be there to ask."""
        if need.permission == "rule":
            limit, said = NOT_FOR_RULES, f"{why} {NO_ONE}"
        elif need.path or need.is_private:
            limit, said = BEYOND_YES, f"{NO_ONE}, and {BEYOND_YES}"
        else:
            return
        self._state.note(_note_on(need, f"{limit}. To be asked, leave it out"))
        raise Denied(f"Not run. {said}.{DO_WITHOUT}", is_noted=True)

    def _note_answer(self, need: Need, answer: ApprovalAnswered) -> None:
        why_not = _WHY_NOT.get(answer.by, "The user refused")
        said = f" (they said: {answer.message})" if answer.message else ""
        self._state.note(_note_on(need, why_not) + said)

    async def _ask_in_turn(self, need: Need, why: str) -> ApprovalAnswered | None:
        """None if a grant has come to cover it meanwhile."""
        state, expired = self._state, self._expired
        async with self._asking:
            if self._is_granted(need):
                return None
            if self._expired and self._expired is not expired:
                # No one is there, so do not wait as long again.
                self._note_answer(need, self._expired)
                return self._expired
            state.request_approval(self._new_approval(need, why))
            try:
                await self.wait_for_answer(Reason.APPROVAL)
            except asyncio.CancelledError:
                if not state.is_stopping:  # only this call was given up
                    self.close("end")
                    state.clear_approval()
                raise
            answer = state.progress.approval_answer
            assert answer
            state.clear_approval()
            return answer

    def _new_approval(self, need: Need, why: str) -> Approval:
        agent, deadline = self._state.record.id, now() + self._state.spec.approval_seconds * 1000
        approval_id = f"{agent}-{os.urandom(2).hex()}"
        approval = Approval(
            approval_id, agent, need.permission, need.command, why, deadline, need.host, need.path
        )
        if approval.takes_prefix:
            approval.prefix = prefixes.offer(need.command)
        return approval

    async def _answer_or_deadline(self) -> None:
        if request := self.approval or self.question:
            self._answered = asyncio.Event()
            timer = WallTimer(request.deadline, lambda: self.close("deadline"))
            try:
                await self._answered.wait()
            finally:
                timer.cancel()

    def _wake(self) -> None:
        if self._answered:
            self._answered.set()


def grants_of(state: RunState, trust: TrustStore) -> Grants:
    grants = _all_grants(state, trust)
    return Grants(
        tuple(grant.host for grant in grants if grant.host and grant.permission == "host"),
        tuple(grant.path for grant in grants if grant.path),
    )


def _all_grants(state: RunState, trust: TrustStore) -> list[Grant]:
    return [*state.progress.grants, *trust.grants(state.record.project)]


def _note_on(need: Need, why_not: str) -> str:
    asked = " ".join(filter(None, (need.permission, need.host, need.path)))
    return f"{DENIED}{why_not}. It asked for ({asked}): {need.command}"


def _denial(answer: ApprovalAnswered) -> str:
    who = "No one answered in time" if answer.by == "deadline" else "The user refused"
    said = f" They said: {answer.message}" if answer.message else ""
    return f"Not run. {who}.{DO_WITHOUT}{said}"
