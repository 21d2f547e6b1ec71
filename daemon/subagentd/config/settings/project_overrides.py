"""A project's settings over the user's. Until it is trusted, it can only make them stricter."""

import json
from collections.abc import Callable, Container
from fnmatch import fnmatch
from typing import Any, NamedTuple

from subagentd.config.rules.rule_set import KEYS as RULE_KEYS
from subagentd.config.settings.resource_limits import memory_limit_mb


def _always(projects: Any, users: Any) -> bool:
    return True


def _lower(projects: float, users: float) -> bool:
    return projects > 0 and (users == 0 or projects <= users)


def _fewer_models(projects: list[str], users: list[str]) -> bool:
    """An empty list allows all. A pattern is narrower if one of the user's matches it as text."""
    simple = [pattern.lower() for pattern in users if not set("?[") & set(pattern)]
    fits = (one in users or any(fnmatch(one.lower(), p) for p in simple) for one in projects)
    return not users or (bool(projects) and all(fits))


def _subset(projects: list[str], users: list[str]) -> bool:
    return set(projects) <= set(users)


# Whether the project's value gives nothing beyond the user's. Any other setting needs trust.
_IS_STRICTER: dict[str, Callable[[Any, Any], bool]] = {
    "maxConcurrent": _always,  # the user's value bounds it in any case
    "defaultMaxTurns": _lower,
    "graceTurns": _lower,
    "approvalTimeoutSeconds": _always,
    "questionTimeoutSeconds": _always,
    "maxDepth": _lower,
    "maxTreeSize": _lower,
    "maxCostUsd": _lower,
    "maxTokens": _lower,
    "maxSeconds": _lower,
    "compactAt": _lower,
    "checkAttempts": _always,  # the budget bounds these two
    "fix": _always,
    "merge": lambda projects, _: not projects,
    "maxMemoryMb": lambda *both: _lower(*map(memory_limit_mb, both)),
    "maxProcesses": _lower,
    "maxScratchMb": _lower,
    "allowedModels": _fewer_models,
    "sandbox": lambda projects, _: projects == "on",
    "network": lambda projects, _: not projects,
    "allowedHosts": _subset,
    "localPorts": _subset,
    "readablePaths": _subset,
    "writablePaths": _subset,
    "passEnv": _subset,
}

DAEMON_WIDE = frozenset(
    {"maxDailyCostUsd", "recoverWithinMinutes", "retentionDays", "notify", "runners", "engines"}
)


class MergedSettings(NamedTuple):
    values: dict[str, Any]
    requests: list[str]
    """All that the project asks for beyond the user's settings, granted or not."""


def trust_request(key: str, value: Any) -> str:
    return f"set {key} to {json.dumps(value, ensure_ascii=False, sort_keys=True)}"


def _added(users: dict[str, Any], projects: dict[str, Any]) -> dict[str, Any]:
    lists = [key for key in users if isinstance(users[key], list)]
    both = [key for key in lists if isinstance(projects.get(key), list)]
    return projects | users | {key: users[key] + projects[key] for key in both}


def merge_settings(
    user: dict[str, Any], project: dict[str, Any], granted: Container[str]
) -> MergedSettings:
    """`user` has every setting; `project` has those in its file."""
    values, requests = dict(user), []
    for key, projects in project.items():
        if key in DAEMON_WIDE:
            continue
        if key in RULE_KEYS:  # each entry is trusted by itself, and none replaces the user's
            values[key] = _added(user[key], projects)
            continue
        # Grace turns stretch nothing if the user sets no turn limit.
        users = 0 if key == "graceTurns" and not user["defaultMaxTurns"] else user[key]
        if projects != users and not (key in _IS_STRICTER and _IS_STRICTER[key](projects, users)):
            requests.append(trust_request(key, projects))
            if requests[-1] not in granted:
                continue
        values[key] = projects
    values["maxConcurrent"] = min(values["maxConcurrent"], user["maxConcurrent"])
    return MergedSettings(values, requests)
