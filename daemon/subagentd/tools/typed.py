"""A tool made from a Struct and a function: its schema, its validation and its errors."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Annotated, Any, Generic, TypeVar, cast

import msgspec

from subagent_protocol.patches import APPLY_PATCH, patch_in, paths_in
from subagentd.policy.access import Approver, Denied, PrivatePath, note_denial
from subagentd.tools.base import ToolContext, ToolError, Traits
from subagentd.tools.output import valid
from subagentd.tools.similar_names import suggestion
from subagentd.workspace.base import ToolOutput, Workspace
from subagentd.workspace.local.workspace import LocalWorkspace

Count = Annotated[int, msgspec.Meta(ge=1)]
# The refusal of a hidden path explains it, so it costs no description in every request.
Why = str
MAX_WHY = 1000

_SCHEMA_NOISE = (
    "title",
    "additionalProperties",
    "minimum",
    "exclusiveMinimum",
    "minItems",
    "maximum",
    "maxLength",
)
_MAX_DETAIL = 500
_SUBJECTS = ("command", "url", "path", "file_path", "filePath")


class Arguments(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    @classmethod
    def mend(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Put right the common slips whose meaning is plain."""
        return {
            "path" if name in ("file_path", "filePath") else name: value
            for name, value in given.items()
            if value is not None and name != "description"
        }


A = TypeVar("A", bound=msgspec.Struct)
C = TypeVar("C")


class TypedTool(Generic[A, C]):
    """`C` is what its action works with: a ToolContext, or the workspace that it runs in."""

    def __init__(
        self,
        name: str,
        description: str,
        arguments: type[A],
        action: Callable[[A, C], Awaitable[ToolOutput]],
        traits: Traits,
    ) -> None:
        self.name = name
        self.description = description
        self.traits = traits
        self.parameters: dict[str, Any] = _schema_of(arguments)
        self._arguments = arguments
        self._action = action

    async def run(self, arguments: dict[str, Any], context: C) -> ToolOutput:
        try:
            act = partial(self._act, self._parse(arguments), context)
            # The shell is left out, since a command must never be repeated.
            if isinstance(context, LocalWorkspace) and context.access.rules and self.name != "bash":
                return await context.rule_guard.around(
                    partial(_described, self.name, arguments), act
                )
            return await act()
        except (ToolError, Denied, OSError, ValueError) as error:
            if isinstance(error, Denied) and not error.is_noted:
                await self._note(error, arguments, context)
            raise ToolError(valid(_problem(error))) from error

    async def _note(self, denial: Denied, given: dict[str, Any], context: C) -> None:
        if isinstance(context, LocalWorkspace | ToolContext):
            workspace = context.workspace if isinstance(context, ToolContext) else context
            why = str(denial).removeprefix("Not run. ")
            await note_denied_call(workspace, context.approver, why, self.name, given)

    async def _act(self, arguments: A, context: C) -> ToolOutput:
        try:
            return await self._action(arguments, context)
        except PrivatePath as private:
            if not (self.traits.parallel and isinstance(context, LocalWorkspace)):
                raise
            why = valid(getattr(arguments, "why", "")[:MAX_WHY])
            async with context.showing(private, f"{self.name} {private.path}", why) as wider:
                return await self._action(arguments, cast(C, wider))
        except (FileNotFoundError, NotADirectoryError) as error:
            path = getattr(arguments, "path", None)
            if path is None or not isinstance(context, LocalWorkspace):
                raise
            if advice := await asyncio.to_thread(suggestion, context.files, path):
                raise ToolError(f"{_problem(error)}\n{advice}") from error
            raise

    def _parse(self, given: dict[str, Any]) -> A:
        try:
            if issubclass(self._arguments, Arguments):
                given = self._arguments.mend(given)
            return msgspec.convert(given, self._arguments, strict=False)
        except msgspec.DecodeError as error:
            names = ", ".join(self.parameters["properties"])
            detail = str(error)[:_MAX_DETAIL]
            raise ToolError(f"Invalid arguments: {detail}. {self.name} takes: {names}.") from None


LocalTool = TypedTool[Any, LocalWorkspace]


async def note_denied_call(
    workspace: Workspace, approver: Approver, why: str, tool: str, given: dict[str, Any]
) -> None:
    await asyncio.to_thread(workspace.secrets.refresh)
    subject = next((given[name] for name in _SUBJECTS if given.get(name)), "")
    note_denial(approver, why, _described(tool, given, subject))


def _described(tool: str, given: dict[str, Any], subject: str) -> str:
    """An approval is for all of a patch, so each of its paths is named."""
    if tool == APPLY_PATCH:
        subject = ", ".join(paths_in(patch_in(given)))
    return f"{tool} {subject}" if subject else tool


def _problem(error: Exception) -> str:
    if isinstance(error, ToolError | Denied):
        return str(error)
    if isinstance(error, OSError):
        place = f": {error.filename}" if error.filename else ""
        return f"{error.strerror or error}{place}"[:_MAX_DETAIL]
    if isinstance(error, UnicodeEncodeError):
        return "An argument holds a lone surrogate, which is not valid Unicode."
    return f"Invalid arguments: {error}"[:_MAX_DETAIL]


@cache
def _schema_of(arguments: type) -> Any:
    schema = msgspec.json.schema(arguments)
    return _compact(schema, schema.pop("$defs"))


def _compact(node: Any, definitions: dict[str, Any]) -> Any:
    """Inline references, which many servers mishandle, and drop what only costs tokens."""
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]]
    if (options := node.get("anyOf")) and options[1:] == [{"type": "null"}]:
        node = options[0] | {"description": node.get("description", "")}
    if node.get("type") == "string":
        node = {key: value for key, value in node.items() if key != "pattern"}
    if "enum" in node:
        # Some servers refuse a property without a type.
        node = {"type": "string", **node}
    return {
        key: _compact(value, definitions)
        for key, value in node.items()
        if key not in _SCHEMA_NOISE and value not in ("", [])
    }
