"""Finding a project's .env files and the like, and the secrets in them. All of it blocks."""

import contextlib
import io
import os
import re
import stat
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice

from subagent_protocol.environment import secret_names
from subagentd.policy.secret_shapes import private_keys
from subagentd.policy.secret_values import names_a_secret, secrets_in
from subagentd.policy.secrets import Known, Mask
from subagentd.util.gil import GilYielder

MAX_FOLDERS = 300
_MAX_ENTRIES = 2000
_MAX_FILES = 200
_MAX_FILE_BYTES = 1 << 17
_MAX_SECRETS_PER_FILE = 500
_FRESH_SECONDS = 1.0
# A second change within one tick of the file system's clock leaves the times as they are.
_TICK_NS = 20_000_000
_NAME = re.compile(r"\.env(?:[._-].*|rc)?|.*\.env|\.dev\.vars.*|\.flaskenv|\.secrets|\.npmrc")
_KEY_NAME = re.compile(r".*\.(?:pem|key)|id_(?:rsa|ecdsa|ed25519)")
_SETTINGS_NAME = re.compile(
    r".*\.tfvars|\.pypirc|local\.settings\.json|\.?(?:secrets?|credentials)\.(?:toml|ya?ml|json|ini)"
)
_ANY_NAME = re.compile("|".join(each.pattern for each in (_NAME, _KEY_NAME, _SETTINGS_NAME)))
_SETTING = re.compile(
    r"""(?<![\w.-])([\w.-]++)["']?[ \t]*+[=:][ \t]*+"""
    r"""(?:"((?:[^"\\\n]|\\.)*+)"|'([^'\n]*+)'|([^\s"'{\[][^\s"]*+))"""
)
_UNLIKE_A_NAME = re.compile(r"(?=.*[A-Za-z])(?=.*[\d!@#$&*])\S{6,}")
_FOR_TESTS = re.compile(r"(?:^|[._-])(?:test|testing|ci)(?:\.env)?$")
_PATH = re.compile(r"[\w./@+-]+")
_SAMPLE = re.compile(r"example|sample|template|\.dist$|\.(?:[jt]s|py|md)$")
_SKIPPED = frozenset(
    {"node_modules", "venv", "__pycache__", "target", "vendor", "build", "dist", "site-packages"}
)
_SEARCHED_DOT_FOLDERS = (".devcontainer", ".docker", ".config", ".vercel", ".streamlit", ".dlt")

_Version = tuple[int, ...]


def is_env_file(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return bool(_ANY_NAME.fullmatch(name)) and not _SAMPLE.search(name)


def named_in(command: str, cwd: str) -> list[str]:
    """The files of that kind that a command seems to name."""
    words = dict.fromkeys(filter(is_env_file, _PATH.findall(command[:_MAX_FILE_BYTES])))
    return [os.path.join(cwd, word) for word in islice(words, _MAX_FILES)]


def read_secrets(path: str) -> frozenset[Known]:
    """Nothing for a file that cannot be read, since a tool cannot show it either."""
    if not (text := _start_of(path)):
        return frozenset()
    name = os.path.basename(path).lower()
    if _KEY_NAME.fullmatch(name):
        found = _in_key_file(text)
    else:
        parse = _settings if _SETTINGS_NAME.fullmatch(name) else _variables
        found = _in_variables(parse(text), are_fixtures=bool(_FOR_TESTS.search(name)))
    return frozenset(islice(found, _MAX_SECRETS_PER_FILE))


def has_secret(path: str) -> bool:
    """For a source file: one that is known by its look, or by the name that it is given."""
    text = _start_of(path)
    if "\0" in text:
        return False
    is_settings = re.search("config|setting|local|env|key|token|auth", os.path.basename(path), re.I)
    values = ((name, "".join(values[:2])) for name, *values in _SETTING.findall(text))
    return _mask(frozenset()).hide(text) != text or any(
        # Elsewhere, code has constants such as TOKEN = "identifier".
        (is_settings or _UNLIKE_A_NAME.fullmatch(value))
        and names_a_secret(name)
        and any(secrets_in(name, value))
        for name, value in values
    )


def _start_of(path: str) -> str:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            return (file.read(_MAX_FILE_BYTES) or b"").decode("utf-8-sig", "replace")
    except OSError:
        return ""


def _in_key_file(text: str) -> Iterator[Known]:
    if len(text.split()) == 1:  # as Rails' master.key
        yield from secrets_in("", text)
    # So that a line is known also when it is shown alone.
    yield from (Known(text[start:end]) for start, end in private_keys(text) if end - start >= 16)


def _in_variables(variables: Iterable[tuple[str, str]], *, are_fixtures: bool) -> Iterator[Known]:
    pairs = list(variables)
    # Such as a password that is also the database's name, or one that tests spell out.
    ordinary = {value for name, value in pairs if are_fixtures or not names_a_secret(name)}
    yielder = GilYielder()
    for name, value in pairs:
        yielder.let_the_loop_run()
        yield from secrets_in(name, value, ordinary=ordinary)


def _variables(text: str) -> Iterator[tuple[str, str]]:
    # Imported late, as a daemon may never meet such a file.
    from dotenv.parser import parse_stream

    yielder = GilYielder()
    for binding in parse_stream(io.StringIO(text)):
        yielder.let_the_loop_run()
        name, written = binding.key or "", binding.original.string
        if name and binding.value:
            yield name, binding.value
        # The file also shows a value with its escapes, in a comment, or in a line with a fault.
        if not binding.value or binding.value not in written:
            name, _, value = written.strip().lstrip("# ").removeprefix("export ").partition("=")
            if len(name.split()) == 1:
                yield name.strip(), value.strip().strip("\"'")


def _settings(text: str) -> Iterator[tuple[str, str]]:
    """Values as they are spelt, in INI, TOML, HCL, YAML or JSON, also if the file has a fault."""
    for name, *values in _SETTING.findall(text):
        yield name, "".join(values)


def _of_passed(variables: Mapping[str, str]) -> Iterator[Known]:
    secret = secret_names(variables)
    for name, value in variables.items():
        # Git's other settings come along with one that is secret.
        if name in secret or not name.startswith("GIT_CONFIG_"):
            yield from secrets_in(name, value, is_passed=True)


class EnvFiles:
    """Those near the top of one folder. Only what has changed is looked at again."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._folders: dict[str, tuple[_Version, list[str], list[str]]] = {}
        self._files: dict[str, tuple[_Version, frozenset[Known]]] = {}
        self._secrets: frozenset[Known] = frozenset()
        self._looked_at = float("-inf")

    def secrets(self, as_of: float) -> frozenset[Known]:
        """No older than that time of the monotonic clock."""
        with self._lock:
            if self._looked_at < as_of:
                self._looked_at = time.monotonic()
                self._files = {path: self._file(path) for path in islice(self._walk(), _MAX_FILES)}
                self._secrets = frozenset().union(*(each for _, each in self._files.values()))
            return self._secrets

    def _file(self, path: str) -> tuple[_Version, frozenset[Known]]:
        version, old = _version(path), self._files.get(path)
        return old if old and version and old[0] == version else (version, read_secrets(path))

    def _walk(self) -> Iterator[str]:
        before, self._folders = self._folders, {}
        waiting, yielder = deque([self._root]), GilYielder()
        while waiting and len(self._folders) < MAX_FOLDERS:
            yielder.let_the_loop_run()
            version = _version(folder := waiting.popleft())
            entry = before.get(folder)
            if not (entry and version and entry[0] == version):
                entry = version, *_list(folder)
            self._folders[folder] = entry
            waiting += entry[1]
            yield from entry[2]


def _version(path: str) -> _Version:
    """Empty if it cannot be relied on."""
    try:
        status = os.stat(path)
    except OSError:
        return ()
    is_settled = abs(time.time_ns() - status.st_ctime_ns) > _TICK_NS
    return (status.st_ino, status.st_size, status.st_ctime_ns) if is_settled else ()


def _list(folder: str) -> tuple[list[str], list[str]]:
    folders, files = [], {f"{folder}/.env"} if os.path.isfile(f"{folder}/.env") else set()
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in islice(entries, _MAX_ENTRIES):
            name = entry.name
            if not entry.is_dir(follow_symlinks=False):
                if is_env_file(name):
                    files.add(entry.path)
            elif name in _SEARCHED_DOT_FOLDERS or not (name[0] == "." or name in _SKIPPED):
                folders.append(entry.path)
    return sorted(folders), sorted(files)


_env_files = lru_cache(64)(EnvFiles)
_mask = lru_cache(64)(Mask)


class ProjectSecrets:
    """What one run must not show. A value stays hidden after it has left its file."""

    def __init__(self, roots: Iterable[str], passed: Mapping[str, str]) -> None:
        self._roots = tuple(dict.fromkeys(roots))
        self._known = frozenset(_of_passed(passed))
        self._lock = threading.Lock()
        self._looked_at: float | None = None
        self.mask = _mask(self._known)

    @property
    def has_looked(self) -> bool:
        return self._looked_at is not None

    def refresh(self, paths: Iterable[str] = ()) -> Mask:
        """After something that may have changed the files. `paths` may be at any depth."""
        self._look(0)
        return self.mask_for(*paths)

    def mask_for(self, *paths: str) -> Mask:
        """For showing what is in these files."""
        if self._looked_at is None:
            self._look(0)
        elif time.monotonic() - self._looked_at > _FRESH_SECONDS:
            self._look(_FRESH_SECONDS)
        for path in filter(is_env_file, paths):
            self._learn(read_secrets(path))
        return self.mask

    def _look(self, max_age: float) -> None:
        now = time.monotonic()
        for root in self._roots:
            self._learn(_env_files(root).secrets(now - max_age))
        self._looked_at = now

    def _learn(self, secrets: frozenset[Known]) -> None:
        with self._lock:
            if not secrets <= self._known:
                self._known |= secrets
                self.mask = _mask(self._known)
