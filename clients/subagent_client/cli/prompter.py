"""Prompting the person who watches a run for answers and approvals, also for its subagents."""

import asyncio
import os
import sys
import termios
from collections.abc import Callable
from typing import Self

from subagent_client import describe
from subagent_client.approval_choices import ChoiceName, choices
from subagent_client.cli.ci import in_ci
from subagent_client.client import Client
from subagent_client.display.screen import Screen
from subagent_client.errors import DaemonUnavailable, OutcomeUnknown
from subagent_client.pending import Request, answer_command, request_text
from subagent_client.printable import printable
from subagent_protocol import methods
from subagent_protocol.approvals import Approval, ApprovalAnswered, Respond
from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.events import Answered, Event
from subagent_protocol.records import Question

DAEMON_GONE = "The daemon went away, and may not have your answer."
KEYS: dict[ChoiceName, str] = {"once": "y", "agent": "a", "project": "p", "always": "always"}
ANSWERS: dict[str, ChoiceName] = {
    "yes": "once",
    **{word: name for name, key in KEYS.items() for word in (name, key)},
}


class Prompter:
    """Asks beside the event stream, because another client or the deadline may answer first.

    It asks one thing at a time, and meanwhile holds back what `show_event` would print over it.
    """

    def __init__(
        self, client: Client, screen: Screen, agent: str, show_event: Callable[[Event], None]
    ) -> None:
        self._client, self._screen, self._agent, self._show_event = (
            client,
            screen,
            agent,
            show_event,
        )
        self._interactive = sys.stdin.isatty() and sys.stderr.isatty()
        # By an approval's id, or for a question by the agent's. The first is on screen.
        self._open: dict[str, Request] = {}
        self._prompt_task: asyncio.Task[None] | None = None
        self._held: list[Event] = []
        self._prompting = ""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cancel_prompt()
        self._flush()

    def print_line(self, line: str) -> None:
        """Print a line without burying a question that is open."""
        if self._prompting:
            print(f"\n{printable(line)}\n{self._prompting}", end="", file=sys.stderr, flush=True)
        else:
            self._screen.print(line, "yellow")

    async def handle(self, event: Event) -> None:
        self._held.append(event)
        if not self._prompt_task:
            self._flush()
        if in_ci():  # the daemon answers for itself, and notes that
            return
        match data := event.typed():
            case Question():
                await self._resolve(self._agent)  # a restart may ask anew
                self._add(self._agent, data)
            case Approval():
                self._add(data.approval_id, data)
            case Answered():
                await self._resolve(self._agent)
            case ApprovalAnswered():
                whose = "" if event.id == self._agent else f"Subagent {event.id}: "
                await self._resolve(data.approval_id, whose + describe.verdict(data))

    def _add(self, key: str, request: Request) -> None:
        self._open[key] = request
        if not self._prompt_task:
            self._show(request)

    async def _resolve(self, key: str, verdict: str = "") -> None:
        on_screen = not self._interactive or key == next(iter(self._open), None)
        if not (self._open.pop(key, None) and on_screen):
            return
        await self._cancel_prompt()
        if verdict:
            self._screen.print(verdict, "yellow")
        self._flush()
        if self._interactive and self._open:
            self._show(next(iter(self._open.values())))

    def _show(self, request: Request) -> None:
        self._screen.print(request_text(request, self._agent), "yellow")
        if self._interactive:
            self._prompt_task = asyncio.create_task(self._ask(request))
        else:
            self._screen.print(f"Answer with: {answer_command(request, self._agent)}")

    def _flush(self) -> None:
        for event in self._held:
            self._show_event(event)
        self._held.clear()

    async def _cancel_prompt(self) -> None:
        if question := self._prompt_task:
            self._prompt_task = None
            question.cancel()
            await asyncio.wait([question])

    async def _ask(self, request: Request) -> None:
        while fault := await self._deliver(request, await self._read_answer(request)):
            self._screen.print(fault, "yellow")

    async def _read_answer(self, request: Request) -> str:
        with self._screen.paused():
            if isinstance(request, Question):
                self._prompting = "Your answer: "
            else:
                self._prompting = _menu(request)
            try:
                return (await prompt(self._prompting)).strip()
            finally:
                self._prompting = ""

    async def _deliver(self, request: Request, typed: str) -> str | None:
        """Why it has to be asked again, if so."""
        try:
            if isinstance(request, Question):
                await self._client.answer(self._agent, typed or "Choose for yourself.")
            elif response := _response(request, typed):
                await self._client.call(methods.APPROVALS_RESPOND, response)
            else:
                return "That is not one of the choices for this request."
        except OutcomeUnknown:
            return DAEMON_GONE
        except RpcError as error:
            if error.kind is ErrorKind.invalidParams:
                return error.message
            # Most often someone else was quicker.
            return DAEMON_GONE if error.kind is ErrorKind.shuttingDown else None
        except DaemonUnavailable:
            pass  # the event stream ends the command for the same reason
        return None


def _menu(approval: Approval) -> str:
    lines = [f"  {KEYS[name]:<8}{choice.label}" for name, choice in choices(approval).items()]
    if approval.prefix:
        lines.append("  For another prefix, type a=PREFIX or p=PREFIX.")
    return "\n".join(
        [describe.approval_question(approval), *lines, "Choose, [N]o, or say why not: "]
    )


def _response(approval: Approval, typed: str) -> Respond | None:
    word, has_prefix, prefix = (part.strip() for part in typed.partition("="))
    if not (name := ANSWERS.get(word.lower())):
        why_not = None if typed.lower() in ("", "n", "no") else typed
        return Respond(approval.approval_id, "deny", why_not)
    if has_prefix and not (prefix and name in ("agent", "project")):
        return None
    choice = choices(approval, prefix).get(name)
    return choice.response if choice else None


async def prompt(question: str) -> str:
    loop, stdin, typed = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    termios.tcflush(stdin, termios.TCIFLUSH)  # what was typed earlier is no answer to this
    print(question, end="", file=sys.stderr, flush=True)
    loop.add_reader(stdin, typed.set)
    try:
        await typed.wait()
    except asyncio.CancelledError:
        print(file=sys.stderr)
        raise
    finally:
        loop.remove_reader(stdin)
    return os.read(stdin, 4096).decode(errors="replace")
