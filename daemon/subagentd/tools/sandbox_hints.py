"""Telling from a command's output that the sandbox stopped it, and saying how to ask."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Iterator

from subagentd.policy.access import Access, Denied, PrivatePath
from subagentd.policy.call_rules import named
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.rule_guard import RuleAsks, RuleDenies

_OFFLINE = re.compile(
    r"Network is unreachable|not resolve (host|proxy)|failure in name resolution|EAI_AGAIN"
    r"|ENETUNREACH|ENOTFOUND|Name or service not known|failed to lookup address|dial (tcp|udp)"
)
_CONFINED = re.compile(
    r"[Rr]ead-only file system|EROFS|Device or resource busy|connect to the Docker daemon"
)
_MISSING = re.compile(
    r"[Nn]o such file or directory|ENOENT|Permission denied|: not found|an't open"
    r"|failed to read `"
)
_NO_MODULE = re.compile(r"No module named '?(\w+)")
_NO_PACKAGE = re.compile(r"Cannot find (?:module|package) '([^']+)'")
_UNSIGNED = re.compile(
    r"^error: (gpg failed to sign|Couldn't (load public key|get agent socket)|Load key )"
)
# How programs report a system's error, as opposed to how code and prose mention one.
_REPORT = re.compile(
    r"(: |\[Errno -?\d+\] )(Read-only file system|Network is unreachable|Permission denied"
    r"|No such file or directory|Temporary failure in name resolution|Name or service not known"
    r"|Could not resolve host)($|: | \(os error|['\")]+$)"
    r"|(EROFS|ENOENT): [a-z -]+, \w+ '|getaddrinfo (EAI_AGAIN|ENOTFOUND) \w"
    r"|: (read-only file system|no such file or directory)$|^Cannot connect to the Docker daemon"
    r"|^(E +)?ModuleNotFoundError: |^Error( \[\w+\])?: Cannot find (module|package) '"
    rf"|{_UNSIGNED.pattern}"
)
# A line of a search, a diff, a listing with numbers, or a comment.
_QUOTED = re.compile(r"\S+[:-]\d+[:-]|\d+[:-]|\s*\d+\t|[-+>]|\s*(#|//|[\"'])")
_HIDES_STATUS = re.compile(r"[|;\n]")
_SHOWS_TEXT = re.compile(r"(?:cat|head|tail|[ef]?grep|rg|sed|git (?:log|show|diff|grep))\b[^>]*")
_HARMLESS = re.compile(r"(?:(?:cd|echo|exit|false|true|sort|uniq|cut|wc|test)\b[^>]*)?")
_OWN_ERROR = re.compile(r"(\S*/)?(cat|head|tail|[ef]?grep|rg|sed|sort|bash|fatal|error|warning): ")
_STRING = re.compile(r"""'[^']*+'|"(?:[^"\\]|\\.)*+"|2>&1|2> ?/dev/null""")
_FOUND_IN_FILE = re.compile(r"[^\s:]*[./][^\s:]*:(?! \S)")
# As a traceback or a test runner shows it.
_SOURCE = re.compile(
    r"[>E]?\s*(?:\d+ \|\s*)?(?:assert\b|raise |if |return |expect\(|//|# ?[A-Za-z])"
)
_PATH = re.compile(
    r"""['"]((?:~|\.\.)?/[^'"\n]+)['"]|(?<![\w/.])((?:~|\.\.)?/[^\s'"`:,)\u2019]+)"""
)
_WORD = re.compile(r"[\w.@/-]+")
# In a .pth file, or quoted in the import hook that setuptools writes.
_EDITABLE = re.compile(r"^(/.*\S)|'(/[^'\n]+)'", re.MULTILINE)
_IN_GIT_FOLDER = re.compile(r"\.git/(?!config|hooks|info)\S*\.lock|\.git/objects|temporary file")
_LAST_CHARACTERS = 8000
_MAX_PATHS = 60
_MAX_EDITABLE_BYTES = 65_536


def suspect_lines(command: str, output: str, *, failed: bool) -> list[str]:
    """Those that may tell of the sandbox. After a success, only a program's own report counts."""
    if not failed and not _HIDES_STATUS.search(command):
        return []
    lines = output[-_LAST_CHARACTERS:].splitlines()
    if failed:
        signs = (_OFFLINE, _CONFINED, _MISSING, _NO_MODULE, _NO_PACKAGE, _UNSIGNED)
        lines = [line for line in lines if any(sign.search(line) for sign in signs)]
    else:
        lines = [line for line in lines if _REPORT.search(line) and not _QUOTED.match(line)]
        lines = [line for line in lines if line not in command]
    return _without_quotations(lines, command) if lines else []


def _without_quotations(lines: list[str], command: str) -> list[str]:
    parts = [part.strip() for part in re.split(r"[;&|\n]", _STRING.sub("", command))]
    if any(map(_SHOWS_TEXT.fullmatch, parts)):
        if all(_SHOWS_TEXT.fullmatch(part) or _HARMLESS.fullmatch(part) for part in parts):
            return list(filter(_OWN_ERROR.match, lines))
        # `head` and `tail` after a pipe pass on a program's own words.
        if any(re.match(r"[ef]?grep|rg|git ", part) for part in filter(_SHOWS_TEXT.match, parts)):
            lines = [line for line in lines if not _is_search_result(line)]
    return [line for line in lines if not _SOURCE.match(line)]


def _is_search_result(line: str) -> bool:
    return bool(_QUOTED.match(line) or _FOUND_IN_FILE.match(line))


def hint(lines: list[str], files: FileView, access: Access, *, has_network: bool) -> str:
    """Blocks. Empty if the sandbox was not the cause."""
    if not has_network and any(map(_OFFLINE.search, lines)):
        return 'The sandbox has no network. To ask for it, repeat with needs: "network" and why.'
    if access.can_write and any(map(_UNSIGNED.search, lines)):
        return (
            "The sandbox hides the user's signing keys. To ask to sign with them, repeat with "
            'needs: "unsandboxed" and why.'
        )
    if ruled := _first_ruled(lines, files):
        return f"In the sandbox, {ruled}"
    if confined := list(filter(_CONFINED.search, lines)):
        if not access.can_write:
            return "This agent is read-only: the sandbox lets it write only in $TMPDIR."
        if not files.reading.tree_notes and any(map(_IN_GIT_FOLDER.search, confined)):
            return 'The sandbox keeps .git read-only. To ask, repeat with needs: "commit" and why.'
        return (
            'The sandbox may have blocked this. To ask, repeat with needs: "unsandboxed" and why.'
        )
    denial = _first_hidden(lines, files)
    if isinstance(denial, PrivatePath):
        return (
            f"The sandbox hides {denial.path}. To ask to read it, repeat with "
            "readPath set to it or its folder, and why."
        )
    return f"In the sandbox, {denial}" if denial else ""


def settings_hint(lines: list[str], files: FileView, access: Access) -> str:
    """As `hint`, for a command of the user's, which cannot ask."""
    if not access.network and any(map(_OFFLINE.search, lines)):
        return "The sandbox has no network. The setting `allowedHosts` lets a host in."
    if any(map(_UNSIGNED.search, lines)):
        return "The sandbox hides the user's signing keys, so this command cannot sign."
    if ruled := _first_ruled(lines, files):
        how = "hides {}" if ruled.rule.tool == "Read" else "keeps {} read-only"
        return (
            f"The sandbox {how.format(ruled.path)} because of the {named(ruled.rule)}. "
            "No setting beats a deny rule: narrow it or remove it."
        )
    denial = _first_hidden(lines, files)
    if denial:
        hidden = denial.path if isinstance(denial, PrivatePath) else "a credential that this reads"
        return f"The sandbox hides {hidden}. To show it, list it in the setting `readablePaths`."
    if access.can_write and any(map(_CONFINED.search, lines)):
        return "The sandbox may have blocked this. The setting `writablePaths` opens a folder."
    return ""


def engine_hint(lines: list[str], engine: str, *, has_network: bool) -> str:
    """As `settings_hint`, for a command that ran in a container."""
    if any(map(_OFFLINE.search, lines)):
        offline = f"The engine {engine} has no network. Its setting `network` gives it one."
        return "" if has_network else offline
    if any(sign.search(line) for line in lines for sign in (_MISSING, _NO_MODULE, _NO_PACKAGE)):
        return (
            f"It ran on the engine {engine}, which has only its image, the files that git does "
            "not ignore, and what worktreeSetup installs."
        )
    return ""


def _first_ruled(lines: list[str], files: FileView) -> RuleDenies | None:
    for sign in (_MISSING, _CONFINED) if files.reading.path_rules else ():
        for path in itertools.islice(dict.fromkeys(_paths_in(lines, sign)), _MAX_PATHS):
            # A wide pattern matches the message's own words too.
            if "/" not in path and not os.path.lexists(f"{files.reading.cwd}/{path}"):
                continue
            with contextlib.suppress(OSError, ValueError, Denied):
                for rule in files.rules_for(path, writes=sign is _CONFINED, by_program=True):
                    if rule.effect == "deny" and not path.startswith(("/proc/", "/dev/")):
                        return RuleDenies(rule, path)
    return None


def _first_hidden(lines: list[str], files: FileView) -> Denied | None:
    paths = dict.fromkeys(
        itertools.chain(_editable_sources(lines, files), _paths_in(lines, _MISSING))
    )
    for path in itertools.islice(paths, _MAX_PATHS):
        try:
            files.resolve(path)
        except PrivatePath as private:
            if os.path.exists(private.path):
                return private
        except (RuleAsks, RuleDenies):  # `_first_ruled` has those that the sandbox hides
            continue
        except Denied as denial:
            # Whether a credential exists is not for an agent to learn.
            if not path.startswith(("/proc/", "/run/")):
                return denial
        except (OSError, ValueError):
            continue
    return None


def _paths_in(lines: list[str], sign: re.Pattern[str]) -> Iterator[str]:
    missing = list(filter(sign.search, lines))
    for line in missing:
        for quoted, bare in _PATH.findall(line):
            # A pattern that matched nothing stands for its folder.
            yield re.sub(r"/[^/]*[*?].*", "", quoted or bare)
    for name in _NO_PACKAGE.findall("\n".join(lines)):
        yield os.path.join("node_modules", name)
    # Any word may name a link in the working folder.
    words = (word for line in missing for word in _WORD.findall(sign.sub("", line)))
    yield from (word for word in words if word[0] != "/" and word.strip("./"))


def _editable_sources(lines: list[str], files: FileView) -> Iterator[str]:
    """The folders from which the project's venv would import a module that was not found."""
    modules = set(_NO_MODULE.findall("\n".join(lines)))
    for text in _editable_installs(files) if modules else ():
        for path in map("".join, _EDITABLE.findall(text)):
            inside = (f"{path}/{name}{ending}" for name in modules for ending in ("", ".py"))
            if os.path.basename(path) in modules:
                yield os.path.dirname(path)
            elif any(map(os.path.exists, inside)):
                yield path


def _editable_installs(files: FileView) -> Iterator[str]:
    for venv, name in itertools.product(files.reading.venvs, ("*.pth", "__editable__*.py")):
        for path in glob.glob(f"{glob.escape(venv)}/lib/*/site-packages/{name}"):
            with (
                contextlib.suppress(OSError, Denied),
                open(files.open_file(path).descriptor, "rb") as file,
            ):
                yield os.fsdecode(file.read(_MAX_EDITABLE_BYTES))
