"""Runs hooks in a sandbox like the agent's, where none of the agent's processes can reach them."""

import asyncio
import contextlib
import shlex
import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from subagentd.config.rules.definitions import Hook, Rule
from subagentd.policy import hook_scripts
from subagentd.policy.access import Denied
from subagentd.policy.hook_rules import rules_binding
from subagentd.policy.path_context import PathContext
from subagentd.workspace.base import HookResult, PermittedHook
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.job import Sink
from subagentd.workspace.local.program_finder import ProgramFinder
from subagentd.workspace.local.program_host import Confined
from subagentd.workspace.local.sandboxes import SandboxMode
from subagentd.workspace.local.tree_access import CHECKOUT_VARIABLE
from subagentd.workspace.recorder import NO_RECORDER, ChangeRecorder

MAX_OUTPUT_BYTES = 4 << 20
_TRAILING_SECONDS = 1
# A job has a socket for stdin and stdout, and a pipe for stderr. /dev/stdin cannot be opened on a
# socket, so `cat` stands between. The decision takes the pipe, which is read whole at the exit.
_PLUMBING = (
    'exec 3>&1 1>&2 2> >(exec >&3 2>&3; command -p cat); exec 3>&-; cd "$CLAUDE_PROJECT_DIR" '
    '|| exit 126; command -p cat | "$@"'
)


class HookHost:
    def __init__(
        self,
        context: PathContext,
        files: FileView,
        finder: ProgramFinder,
        confine: Callable[[PathContext], Confined],
        recorder: ChangeRecorder,
        passed: Mapping[str, str],
        agent_has_jobs: Callable[[], bool],
    ) -> None:
        self._context = context
        self._files = files
        self._finder = finder
        self._confine = confine
        self._recorder = recorder
        self._passed = passed
        self._agent_has_jobs = agent_has_jobs
        self._rules: dict[Hook, tuple[Rule, ...]] = {}
        # Hooks that are bound by the same rules share a sandbox.
        self._confined: dict[tuple[Rule, ...], Confined] = {}

    async def permit(self, hook: Hook) -> PermittedHook:
        command, rules, shown = await asyncio.to_thread(self._plan, hook)
        if not (confined := self._confined.get(rules)):
            access = self._context.access
            access = replace(access, readable=(*access.readable, *shown), rules=rules or UNSET)
            confined = self._confined[rules] = self._confine(self._context._replace(access=access))
        mode = await confined.permissions.permit(hook.command, None, "")
        argv = await self._finder.shell_argv(command)
        return partial(self._run, confined, hook, argv, mode)

    async def close(self) -> None:
        async with contextlib.AsyncExitStack() as stack:
            for confined in self._confined.values():
                stack.push_async_callback(confined.jobs.close)

    def _plan(self, hook: Hook) -> tuple[str, tuple[Rule, ...], list[str]]:
        """Blocks. The command, its rules, and what the run's hooks need of the hidden home."""
        policy, checkout = self._files.reading, self._context.isolated_from
        project = checkout or policy.root
        if (rules := self._rules.get(hook)) is None:
            cwd = policy.path_rules.usual_name(policy.cwd) if policy.path_rules else project
            rules = rules_binding(hook, self._context.access.rules or (), project, cwd, policy.home)
            self._rules[hook] = rules
        command = hook.command
        if checkout and (alias := policy.alias):
            alias = alias if shlex.quote(alias) == alias else f"${{{CHECKOUT_VARIABLE}}}"
            command = hook_scripts.from_checkout(hook, checkout, alias, policy.home)
        shown = [
            hook_scripts.with_its_folder(script.path, policy.home)
            for each in (() if rules in self._confined else self._context.hooks)
            for script in hook_scripts.scripts_in(each.command, project, policy.home)
            if policy.is_private(script.path)
        ]
        return command, rules, shown

    async def _run(
        self,
        confined: Confined,
        hook: Hook,
        argv: Sequence[str],
        mode: SandboxMode | None,
        given: bytes,
    ) -> HookResult:
        stdout, stderr = bytearray(), bytearray()
        env = {**self._passed, "CLAUDE_PROJECT_DIR": confined.files.in_shell(self._context.root)}
        argv = [argv[0], "-c", _PLUMBING, "hook", *argv]
        keep = keeping(stdout)
        recorder = NO_RECORDER if mode and not mode.writes else self._recorder
        if not mode and self._context.isolated_from:
            await confined.tree.at_own_path()  # first, or checkpoints take the copies for its work
        status: int | None = None
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(False)
            # What a formatter changes follows from the call that it was told of.
            about = f"{hook.command}\n{given.decode()}"
            await recorder.begin(about)
            sending = asyncio.create_task(_send(ours, given))
            receiving = asyncio.create_task(_receive(ours, stderr))
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(hook.seconds):
                        status = await confined.jobs.run(argv, keep, mode, env, theirs.fileno())
                theirs.close()
                await asyncio.wait([receiving], timeout=_TRAILING_SECONDS)
            finally:
                jobs_remain = self._agent_has_jobs() or not receiving.done()
                sending.cancel()
                receiving.cancel()
                await recorder.end(about, jobs_remain=jobs_remain)
                await asyncio.wait([sending, receiving])
        if breach := confined.jobs.take_breach():
            raise Denied(breach)
        return HookResult(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def keeping(kept: bytearray) -> Sink:
    async def keep(chunk: bytes) -> None:
        kept.extend(chunk)
        if len(kept) > MAX_OUTPUT_BYTES:
            raise Denied(f"It printed more than {MAX_OUTPUT_BYTES >> 20} MiB.")

    return keep


async def _send(channel: socket.socket, given: bytes) -> None:
    with contextlib.suppress(OSError):  # a hook need not read its input
        await asyncio.get_running_loop().sock_sendall(channel, given)
        channel.shutdown(socket.SHUT_WR)


async def _receive(channel: socket.socket, kept: bytearray) -> None:
    with contextlib.suppress(OSError):
        while chunk := await asyncio.get_running_loop().sock_recv(channel, 1 << 16):
            kept.extend(chunk[: MAX_OUTPUT_BYTES - len(kept)])
            await asyncio.sleep(0)  # an endless writer must not hold the loop
