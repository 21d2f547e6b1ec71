"""Which variables are secret, which tie git to a repository, and which this Python needs."""

import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping

_SECRET_NAME = re.compile(
    r"(^|_)(KEYS?|AUTH|PASS|PAT|CREDS|DSN|COOKIE|JWT|BEARER|WEBHOOK|AUTHORIZATION)(_|\d*$)"
    r"|(API|ACCESS|PRIVATE|SECRET)KEY|TOKEN(?!IZER|S)|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL"
    r"|_PWD?$|(^|_)(SALT|PEPPER)$|CONNECTION_?STRING"
    r"|_CUSTOM_HEADERS$|^OPENAI_(ORG|PROJECT)_ID$|^IDENTITY_HEADER$",
    re.I,
)
_SECRET_VALUE = re.compile(
    r"://[^/@\s:]*:[^/@\s]+@|^(sk-|gsk_|xai-|AIza|gh[pousr]_|github_pat_|glpat-|xox.-|hf_)[\w-]{16}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY|://[^/@\s:]*:(?!\d+/)[^@\s,]{1,256}@"
    r"|[?&;](?i:pwd|\w{,20}(password|secret|token|api_?key))=[^&;\s]"
)
_HARMLESS_NAME = re.compile(r"GIT_CONFIG_KEY_\d+")
_GIT_SET = re.compile(r"GIT_CONFIG_(COUNT|(KEY|VALUE)_\d+)")
_AWS_SET = re.compile(r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)")
_SECRET_GIT_SETTING = re.compile(r"(extraheader|pass|password|token)=.|://[^/@\s]{20,}@", re.I)

# Git sets these for its hooks. Like git, we let settings (GIT_CONFIG_*) pass between repositories.
_REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
    *("GIT_CONFIG", "GIT_GRAFT_FILE", "GIT_SHALLOW_FILE", "GIT_NAMESPACE", "GIT_REFLOG_ACTION"),
    *("GIT_NO_REPLACE_OBJECTS", "GIT_REPLACE_REF_BASE", "GIT_PREFIX", "GIT_INTERNAL_SUPER_PREFIX"),
)


def is_secret(name: str, value: str) -> bool:
    by_name = _SECRET_NAME.search(name) and not _HARMLESS_NAME.fullmatch(name)
    return bool(by_name or _SECRET_VALUE.search(value))


def secret_names(env: Mapping[str, str]) -> set[str]:
    names = {name for name, value in env.items() if is_secret(name, value)}
    for key, value in _git_pairs(env):
        if _SECRET_GIT_SETTING.search(f"{env[key]}={env[value]}"):
            names.add(value)
    return names


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    return without(env, secret_names(env))


def without_repository(env: Mapping[str, str]) -> dict[str, str]:
    """Less what ties git to the caller's repository, whatever folder it runs in."""
    return without(env, _REPOSITORY_VARIABLES)


def without(env: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Git refuses to run with a gap in its numbered settings, so the rest of them move up."""
    kept = {name: value for name, value in env.items() if name not in names}
    pairs = _git_pairs(env)
    whole = [(key, value) for key, value in pairs if key in kept and value in kept]
    if len(whole) < len(pairs):
        kept = {name: value for name, value in kept.items() if not _GIT_SET.fullmatch(name)}
        for number, (key, value) in enumerate(whole):
            kept[f"GIT_CONFIG_KEY_{number}"] = env[key]
            kept[f"GIT_CONFIG_VALUE_{number}"] = env[value]
            kept["GIT_CONFIG_COUNT"] = str(number + 1)
    return kept


def with_companions(names: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """The named variables, and the rest of any set in which one is of no use alone."""
    given = {name: env[name] for name in names if name in env}
    for group in (_GIT_SET, _AWS_SET):
        if any(map(group.fullmatch, given)):
            given |= {name: value for name, value in env.items() if group.fullmatch(name)}
    return given


def _git_pairs(env: Mapping[str, str]) -> list[tuple[str, str]]:
    count = env.get("GIT_CONFIG_COUNT", "")
    numbers = range(min(int(count), len(env)) if count.isdecimal() and len(count) < 9 else 0)
    pairs = ((f"GIT_CONFIG_KEY_{number}", f"GIT_CONFIG_VALUE_{number}") for number in numbers)
    return [(key, value) for key, value in pairs if key in env and value in env]


def needed_by_python(env: Mapping[str, str]) -> dict[str, str]:
    """A Python that was moved, or comes from `module load`, finds libpython only through this.

    Folders outside its installation are left out, since an agent may be able to write there.
    """
    inside = os.path.join(os.path.realpath(sys.base_prefix), "")
    folders = filter(os.path.isabs, env.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    own = [folder for folder in map(os.path.realpath, folders) if folder.startswith(inside)]
    return {"LD_LIBRARY_PATH": os.pathsep.join(own)} if own else {}
