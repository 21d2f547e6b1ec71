"""What the demo does with its daemon, and what it prints."""

import asyncio
import shlex
import sys
import textwrap
import time
from collections.abc import Sequence

from subagent_client import describe, describe_merges
from subagent_client.client import Client
from subagent_client.demo.project import TEST_COMMAND, Project
from subagent_client.demo.scripts import CLASHING_JOBS, JOBS, Job
from subagent_client.display.choose_screen import screen_for
from subagent_client.printable import one_line
from subagent_client.subscription import Subscription
from subagent_protocol import events, methods, params
from subagent_protocol.approvals import Approval, Respond
from subagent_protocol.merges import MergeCheck, Merged, MergeFix, StayedOut
from subagent_protocol.records import AgentRecord, Check, Status

COLOURS = ("cyan", "magenta", "yellow", "blue")
RAISE_AFTER_TOOLS = 2
LAST_EVENTS_SECONDS = 5
CHECK = shlex.join(TEST_COMMAND)


class Scenario:
    def __init__(self, client: Client, project: Project) -> None:
        self._client, self._project = client, project
        self._screen = screen_for(sys.stdout)
        self._say = self._screen.print
        self._records: dict[str | None, AgentRecord] = {}
        self._began = time.monotonic()
        self._tools = 0
        self._lacks_sandbox = False

    async def run(self) -> bool:
        """Returns whether everything worked."""
        with self._screen:
            self._say("Only the model is scripted.", "bold")
            self._say(
                "The daemon, its queue and the tools are real, and work in a scratch git\n"
                f"repository with a failing test. {len(JOBS)} agents share one slot at first.\n\n"
            )
            await self._run_agents(JOBS)
            for record in self._records.values():
                self._say(f"\n{record.name} ({record.type}): {record.description}", "bold")
                self._say(textwrap.indent(record.error or record.result or "", "  "))
            return await self._review() and await self._land() and await self._conclude()

    async def _run_agents(self, jobs: Sequence[Job], check: str | None = None) -> None:
        async with self._client.subscribe() as stream:
            for job in jobs:
                record = await self._client.spawn(
                    job.prompt, type=job.type, name=job.name, isolation=job.isolation, check=check
                )
                self._records[record.id] = record
            while not all(record.status.ended for record in self._records.values()):
                event = await anext(stream)
                self._show(event)
                if isinstance(approval := event.typed(), Approval):
                    self._line(event, "  no sandbox here, so the demo approves its own command")
                    self._lacks_sandbox = True
                    consent = Respond(approval.approval_id, "once")
                    await self._client.call(methods.APPROVALS_RESPOND, consent)
                if event.event == events.TOOL_END:
                    self._tools += 1
                    if self._tools == RAISE_AFTER_TOOLS:
                        await self._raise_limit()

    async def _raise_limit(self) -> None:
        self._say(f"\n$ subagent config set maxConcurrent {len(JOBS)}", "bold")
        request = params.SetSetting("maxConcurrent", len(JOBS))
        self._say(f"{(await self._client.call(methods.SETTINGS_SET, request)).message}\n\n")

    def _show(self, event: events.Event) -> None:
        match event.typed():
            case AgentRecord() as record:
                self._records[record.id] = record
                if event.event == events.STARTED and record.run == 1:
                    self._line(event, f"started: {record.description}")
                elif event.event in events.FINAL or (record.reason and not record.status.ended):
                    self._line(event, describe.status(record))
            case events.ToolStart() as start:
                self._line(event, f"→ {describe.tool_call(start.tool, start.arguments)}")
            case events.ToolEnd() as end:
                self._line(event, f"  {one_line(_summary(end.preview), 62)}", "dim")
            case Check(passed=bool()) as check:
                self._line(event, describe.check(check))
            case MergeCheck() as check:
                names = " and ".join(str(self._records[agent].name) for agent in check.ids)
                what = f"{check.into} with {names}" if names else f"{check.into} alone"
                self._say(f"{self._clock()}  checking {what}", "dim")
            case MergeFix():
                self._line(event, "resumed on top of main, with the check's output")
            case Merged() as merged:
                self._line(event, describe_merges.merged(merged), "bold")
            case StayedOut() as why:
                self._line(event, "stayed out", "bold")
                errors = [line for line in why.output.splitlines() if "cannot import" in line]
                for line in (why.message, *(error.partition(" (")[0] for error in errors)):
                    self._say(textwrap.indent(textwrap.fill(line, 72), " " * 7), "red")
        statuses = [record.status for record in self._records.values()]
        self._screen.status = ", ".join(f"{statuses.count(s)} {s}" for s in Status if s in statuses)

    def _line(self, event: events.Event, text: str, style: str = "") -> None:
        colour = COLOURS[list(self._records).index(event.id) % len(COLOURS)]
        name = self._records[event.id].name
        self._say(f"{self._clock()}  {name:8} {text}", f"{colour} {style}")

    def _clock(self) -> str:
        return f"{time.monotonic() - self._began:4.1f}s"

    async def _review(self) -> bool:
        fixer = await self._client.get(JOBS[0].name)
        diff = await self._client.call(methods.DIFF, params.AgentRef(id=fixer.id))
        if not diff.branch or not await self._project.is_untouched():
            self._say("\nThe fix is not on a branch of its own.", "red")
            return False
        self._say(
            f"\nThe checkout is untouched. The fix waits for review on {diff.branch}.", "bold"
        )
        self._say(f"\n$ subagent diff {fixer.name}", "bold")
        for line in diff.patch.splitlines()[2:]:
            self._say(line, {"+": "green", "-": "red"}.get(line[:1], ""))
        return True

    async def _land(self) -> bool:
        """Whether the queue kept the break out, and let the mended work in."""
        fixer, renamer, tester = (job.name for job in (JOBS[0], *CLASHING_JOBS))
        if await self._merge(fixer) != [fixer]:
            return False
        self._say("\nTwo more agents start. The work of each passes the tests alone.\n\n", "bold")
        await self._run_agents(CLASHING_JOBS, CHECK)
        if await self._merge(renamer, tester) != [renamer]:
            return False
        self._say("\nGit saw no conflict, but together they fail. main has stayed green.", "bold")
        return await self._merge(tester, fix=True) == [tester]

    async def _merge(self, *names: str, fix: bool = False) -> list[str | None]:
        """Returns the names of those that landed."""
        flags = ["--check", CHECK] + ["--fix"] * fix + ["--yes"] * self._lacks_sandbox
        self._say(f"\n$ {shlex.join(['subagent', 'merge', *names, *flags])}", "bold")

        if failed := [r.name for r in self._records.values() if not r.status.succeeded]:
            self._say(f"Not merged, as {failed[0]} did not succeed.", "red")
            return []
        async with self._client.subscribe() as stream:
            showing = asyncio.create_task(self._show_until_verdicts(stream, len(names)))
            try:
                results = await self._client.merge_all(
                    names, check=CHECK, fix=fix, approve_all=self._lacks_sandbox
                )
                # Work that the queue refuses at once has no event.
                await asyncio.wait([showing], timeout=LAST_EVENTS_SECONDS)
            finally:
                showing.cancel()
        return [result.name for result in results if result.merged]

    async def _show_until_verdicts(self, stream: Subscription, count: int) -> None:
        while count:
            self._show(event := await anext(stream))
            count -= event.event in (events.MERGED, events.MERGE_FAILED)

    async def _conclude(self) -> bool:
        tests = await self._project.run_tests()
        self._say(f"\nThe demo ran the tests on main itself: {_summary(tests.stdout)}", "bold")
        self._say('\nWith a model of your own: subagent run -t Explore "Where is auth handled?"')
        return tests.returncode == 0


def _summary(output: str) -> str:
    """On one line, without the rules and progress dots that unittest draws."""
    return " ".join(line for line in output.splitlines() if line.strip("=-.F "))
