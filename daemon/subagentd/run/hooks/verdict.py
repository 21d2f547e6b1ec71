"""What a hook's exit status and output mean. Pure."""

import json
import re
from typing import Any, Literal, NamedTuple

import msgspec

from subagentd.run.hooks.sandbox_hints import way_out
from subagentd.util.nesting import TOO_DEEP, nests_deeper
from subagentd.workspace.base import HookResult

_OBJECT_START = re.compile(r'^[ \t\ufeff]*(\{)\s*"', re.M)
_NO_REASON = "It gave no reason."
_SEARCHED_CHARS = 20_000


class _Specific(msgspec.Struct, rename="camel"):
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    additional_context: str | None = None
    mcp_output: Any = msgspec.field(default=None, name="updatedMCPToolOutput")


class _Output(msgspec.Struct, rename="camel"):
    goes_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "allow", "block", "deny"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


class Verdict(NamedTuple):
    """A reason is empty only if the hook did not decide so."""

    block: str = ""
    ask: str = ""
    stop: str = ""
    context: str = ""
    for_person: str = ""
    updated_input: dict[str, Any] | None = None
    mcp_output: str | None = None
    failure: str = ""
    """It follows the hook's name in a sentence."""
    is_missing: bool = False
    """The hook never came to a decision that can be read, so a guard must block."""


def missing(failure: str) -> Verdict:
    return Verdict(failure=failure, is_missing=True)


def verdict_of(result: HookResult, seconds: float, *, is_guard: bool = False) -> Verdict:
    verdict = _by_status(result, seconds)
    if not is_guard or verdict.block or verdict.stop or result.status is None:
        return verdict
    has_failed = result.status != 0
    said = f"{result.stderr}\n{result.stdout * has_failed}".strip()[-_SEARCHED_CHARS:]
    if advice := way_out(said, has_failed=has_failed):
        cause = f"ended with status {result.status} and has not judged. {said}"
        return missing(f"{verdict.failure if verdict.is_missing else cause}\n{advice}")
    return verdict


def _by_status(result: HookResult, seconds: float) -> Verdict:
    status, said = result.status, result.stderr.strip()
    if status is None:
        return missing(f"did not finish in {seconds:g} s.")
    if status == 0:
        return _read(result.stdout)
    if status == 2:
        return Verdict(block=said or _read(result.stdout).block or _NO_REASON)
    # The shell's statuses for a program that it could not run, and for one that a signal ended.
    if status in (126, 127):
        return missing(f"could not start. {said}")
    if status < 0 or 128 < status <= 128 + 64:
        return missing(f"was killed by signal {abs(status) % 128}.")
    printed = _read(result.stdout)
    return Verdict(block=printed.block, failure=f"ended with status {status}. {said}")


def _read(stdout: str) -> Verdict:
    """A start-up file or a package manager may have printed lines around the JSON."""
    if not (start := _OBJECT_START.search(stdout)):
        return Verdict()
    text = stdout[start.start(1) :]
    if nests_deeper(text):
        return missing(f"printed JSON that is {TOO_DEEP}.")
    try:
        # Scripts that build JSON with `echo` often leave a line break in a string.
        value, _ = json.JSONDecoder(strict=False).raw_decode(text)
        output = msgspec.json.decode(json.dumps(value), type=_Output)
    except (ValueError, msgspec.DecodeError) as error:
        if any(f'"{name}"' in text for name in ("decision", "continue", "hookSpecificOutput")):
            return missing(f"printed a decision that cannot be read: {error}.")
        return Verdict()
    specific = output.hook_specific_output or _Specific()
    decision, replaced = specific.permission_decision, specific.mcp_output
    reason = specific.permission_decision_reason or output.reason or _NO_REASON
    if replaced is not None and not isinstance(replaced, str):
        replaced = msgspec.json.encode(replaced).decode()
    return Verdict(
        block=reason * (decision in ("deny", "defer") or output.decision in ("block", "deny")),
        ask=reason * (decision == "ask"),
        stop=(output.stop_reason or reason) * (output.goes_on is False),
        context=specific.additional_context or "",
        for_person=output.system_message or "",
        updated_input=specific.updated_input,
        mcp_output=replaced,
    )
