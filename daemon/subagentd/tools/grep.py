"""grep: lines by regex."""

import asyncio
import os
import re
from typing import Annotated

from msgspec import Meta

from subagentd.policy.env_files import is_env_file
from subagentd.tools.base import READS, ToolError
from subagentd.tools.globs import Glob
from subagentd.tools.output import MAX_BYTES, MAX_LINES, decode, head, shorten, with_note
from subagentd.tools.search import (
    Scope,
    require_bounded,
    run_search,
    worker_command,
    worker_failure,
)
from subagentd.tools.text_file import require_text
from subagentd.tools.typed import Arguments, Count, LocalTool, TypedTool, Why
from subagentd.workspace.local.workspace import LocalWorkspace

_LINE_CHARACTERS = 500
# So wide that a line cut by the searcher is always cut again by us, whatever its characters.
_SEARCHER_WIDTH = 4 * (_LINE_CHARACTERS + 1)
_MAX_CONTEXT = 500
# Parsed in less time than a thread takes to wake.
_QUICK_BYTES = 1024
_RECORD = re.compile(rb"([^\0]*+)\0(\d+)([:-])([^\n]*)\n")
_NO_MATCHES = "[No matches. Binary files and what .gitignore excludes were skipped.]"
_DESCRIPTION = (
    "Search files line by line for a regex. Returns path:line:text. "
    "Skips binary files and what .gitignore excludes."
)


class GrepArguments(Arguments):
    pattern: str
    path: str = "."
    glob: Annotated[str, Meta(description="Only such files, e.g. *.py")] = ""
    ignore_case: bool = False
    literal: Annotated[bool, Meta(description="Pattern is plain text")] = False
    context: Annotated[int, Meta(ge=0, description="Lines around each match")] = 0
    limit: Count = 100
    why: Why = ""

    def __post_init__(self) -> None:
        if "\n" in self.pattern or "\0" in self.pattern:
            raise ValueError("a pattern matches within one line, so cannot hold a newline or NUL")
        self.context = min(self.context, _MAX_CONTEXT)


def grep_tool() -> LocalTool:
    return TypedTool("grep", _DESCRIPTION, GrepArguments, _run, READS)


async def _run(arguments: GrepArguments, workspace: LocalWorkspace) -> str:
    scope, glob, rg = await asyncio.to_thread(_prepare, arguments, workspace)
    results = _Results(arguments, workspace, scope, glob, scope.argument if rg else scope.root)
    try:
        if rg:
            status = await run_search(
                workspace, scope, _rg(rg, arguments, scope, glob), results.add
            )
            # Status 2 without a message only means that some file was unreadable.
            if status in (0, 1) or (status == 2 and (results.text() or not results.unparsed)):
                return results.text() or _NO_MATCHES
            # Python's regexes have what rg's lack: look-around and backreferences.
            results = _Results(arguments, workspace, scope, glob, scope.root)
        if status := await run_search(workspace, scope, _worker(arguments, scope), results.add):
            raise worker_failure(results.unparsed, status)
    except _Enough as enough:
        return with_note(results.text(), str(enough))
    return results.text() or _NO_MATCHES


def _prepare(arguments: GrepArguments, workspace: LocalWorkspace) -> tuple[Scope, Glob, str | None]:
    scope = Scope.of(arguments.path, workspace, only_files=True)
    if not scope.is_folder:
        with open(workspace.files.open_file(scope.root)[0], "rb") as file:
            require_text(scope.root, file.read(1 << 16))
    else:
        with workspace.files.reaching(workspace.files.on_host(scope.root)) as reached:
            if not os.access(reached, os.R_OK):
                raise ToolError(f"Permission denied: {scope.root}")
    workspace.secrets.mask_for()
    # It reads either all the ignore files above a folder, or none.
    rg = workspace.which("rg") if scope.ignores_from in (None, scope.root) else None
    return scope, Glob(arguments.glob, scope.spellings), rg


def _rg(program: str, arguments: GrepArguments, scope: Scope, glob: Glob) -> list[str]:
    argv = [
        program,
        *("--no-config", "--no-messages", "--no-ignore-messages", "--no-mmap", "--crlf"),
        *("--hidden", "--glob=!.git", "--no-ignore-dot", "--sort=path"),
        *("--null", "--with-filename", "--line-number", "--no-heading", "--color=never"),
        *(f"--context={arguments.context}", "--no-context-separator"),
        *(f"--max-columns={_SEARCHER_WIDTH}", "--max-columns-preview"),
    ]
    if not scope.in_repository:
        argv.append("--no-require-git")
    if scope.ignores_from:
        argv.append("--no-ignore-parent")
    if arguments.ignore_case:
        argv.append("--ignore-case")
    if arguments.literal:
        argv.append("--fixed-strings")
    # --glob would override .gitignore. A file type does not, but sees only names, so it merely
    # saves work, and the results are filtered again.
    if names := glob.plain_names():
        argv += [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]
    return [*argv, "--regexp", arguments.pattern, "--", scope.argument]


def _worker(arguments: GrepArguments, scope: Scope) -> list[str]:
    return worker_command(
        scope,
        "grep",
        glob=arguments.glob,
        spellings=scope.spellings,
        pattern=arguments.pattern,
        literal=arguments.literal,
        ignore_case=arguments.ignore_case,
        context=arguments.context,
        width=_SEARCHER_WIDTH,
    )


def _has_env_file(records: bytes) -> bool:
    return any(is_env_file(decode(line.partition(b"\0")[0])) for line in records.split(b"\n"))


class _Enough(Exception):
    """Ends the search early. The message tells the model how to get the rest."""


class _Results:
    """Collects the records that rg and the worker both print: path, NUL, number, mark, text."""

    def __init__(
        self,
        arguments: GrepArguments,
        workspace: LocalWorkspace,
        scope: Scope,
        glob: Glob,
        prefix: str,
    ) -> None:
        """`prefix` is the root as the searcher prints it."""
        self._prefix = os.fsencode(prefix)
        self.unparsed = b""
        self._arguments = arguments
        self._workspace = workspace
        self._scope = scope
        self._glob = glob
        self._path = b""
        self._shown_path: str | None = None
        self._lines: list[str] = []
        self._bytes = 0
        self._matches = 0
        # The last line of the current file that is context to a counted match.
        self._context_end = 0

    def text(self) -> str:
        return head("".join(self._lines)).removesuffix("\n")

    async def add(self, chunk: bytes) -> None:
        data = self.unparsed + chunk
        if len(data) <= _QUICK_BYTES and not _has_env_file(data):
            self._parse(data)
        else:
            await asyncio.to_thread(self._parse, data)
        require_bounded(len(self.unparsed))

    def _parse(self, data: bytes) -> None:
        done = 0
        while record := _RECORD.match(data, done):
            done = record.end()
            path, number, mark, line = record.groups()
            if path != self._path:
                self._enter(path)
            if self._shown_path is not None:
                self._add_line(int(number), mark.decode(), line)
        self.unparsed = data[done:]

    def _enter(self, path: bytes) -> None:
        self._path, self._context_end = path, 0
        # rg's remarks on binary files are lines with no NUL, and so end up before a path.
        remarks_end = path.rfind(b"\n" + self._prefix) + 1
        relative = os.fsdecode(path[remarks_end:].removeprefix(self._prefix)).lstrip("/")
        absolute = os.path.join(self._scope.root, relative) if relative else self._scope.root
        wanted = not self._scope.is_folder or self._glob.matches(relative)
        wanted = wanted and not self._scope.rules.hides(absolute)
        if denied := self._scope.denied:
            wanted = wanted and not denied.matches(absolute, is_folder=False)
        self._shown_path = self._scope.show(relative) if wanted else None
        if wanted and is_env_file(absolute):
            self._workspace.secrets.mask_for(self._workspace.files.on_host(absolute))

    def _add_line(self, number: int, mark: str, line: bytes) -> None:
        limit = self._arguments.limit
        if mark == ":":
            if self._matches == limit:
                raise _Enough(f"Stopped at {limit} matches. Raise limit, or narrow the search.")
            self._matches += 1
            self._context_end = number + self._arguments.context
        elif self._matches == limit and number > self._context_end:
            return
        text = decode(line.removesuffix(b"\r"))
        text = shorten(self._workspace.secrets.mask.hide(text), _LINE_CHARACTERS)
        self._lines.append(f"{self._shown_path}{mark}{number}{mark}{text}\n")
        self._bytes += len(self._lines[-1].encode())
        if self._bytes > MAX_BYTES or len(self._lines) > MAX_LINES:
            raise _Enough("The output is cut. For the rest, narrow the pattern, path or glob.")
