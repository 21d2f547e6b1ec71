"""The Job that holds an agent's pod: the defaults, then `podTemplate`, then what must be so."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from msgspec import UNSET

from subagent_protocol.settings import EngineSettings
from subagentd.workspace.remote.engine import HELPER_FOLDER, KEEP_ALIVE

CONTAINER = "workspace"
_USER = 1000
_RESTRICTED = {
    "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
}

_Object = dict[str, Any]


class BadSettings(Exception):
    pass


def job_manifest(
    name: str, labels: Mapping[str, str], settings: EngineSettings, tree: str, hidden: Iterable[str]
) -> _Object:
    """An empty volume covers each of the image's `hidden` folders. Raises BadSettings."""
    if not settings.image:
        raise BadSettings("it has no `image`. Name one that has bash, git and python3")
    template = settings.pod_template or {}
    if unknown := sorted(set(template) - {"metadata", "spec"}):
        raise BadSettings(f"podTemplate takes `metadata` and `spec`, not `{unknown[0]}`")
    folders = {"/tmp": "tmp", HELPER_FOLDER: "helper", tree: "tree"}
    folders |= {folder: f"above-tree-{n}" for n, folder in enumerate(hidden)}
    volumes = {folder: f"subagentd-{folders[folder]}" for folder in sorted(folders)}

    spec = _object(template, "spec")
    containers = _objects(spec, "containers")
    given = next((each for each in containers if each.get("name") == CONTAINER), {})
    # An ordinary container beside ours would keep the Job alive once ours has ended.
    sidecars = [{**each, "restartPolicy": "Always"} for each in containers if each is not given]
    earlier = [_merged(_RESTRICTED, each) for each in _objects(spec, "initContainers") + sidecars]
    spec = _merged(_default_spec(), {**spec, "containers": None, "initContainers": None})
    spec = _with_fixed(
        spec,
        "spec",
        restartPolicy="Never",
        automountServiceAccountToken=False,
        enableServiceLinks=False,
    )
    spec["containers"] = [_container(given, settings, tree, volumes)]
    spec["initContainers"] = earlier
    spec["volumes"] = _volumes(_objects(spec, "volumes"), list(volumes.values()))

    metadata = _object(template, "metadata")
    pod_labels = _with_fixed(_object(metadata, "labels"), "metadata.labels", **labels)
    # Its event names the exit status, and outlives the pod.
    on_failure = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": pod_labels},
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": 0,
            "podFailurePolicy": {"rules": [on_failure]},
            "template": {"metadata": {**metadata, "labels": pod_labels}, "spec": spec},
        },
    }


def _default_spec() -> _Object:
    return {
        "terminationGracePeriodSeconds": 2,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _container(
    given: _Object, settings: EngineSettings, tree: str, volumes: Mapping[str, str]
) -> _Object:
    cpu, memory = settings.resources.cpu, settings.resources.memory
    # A limit on CPU would slow a build while the node is idle.
    limits = {"memory": memory} if memory else {}
    requests = limits if cpu is UNSET else {**limits, "cpu": str(cpu)}
    defaults = {**_RESTRICTED, "resources": {"requests": requests, "limits": limits}}
    container = _with_fixed(
        _merged(defaults, given),
        f"the {CONTAINER} container's",
        name=CONTAINER,
        image=settings.image,
        command=["python3", "-ISc", KEEP_ALIVE],
        args=[],
        workingDir="/",
        restartPolicy=None,
    )
    mounts = _objects(container, "volumeMounts")
    for mount in mounts:
        path = PurePosixPath("/", str(mount.get("mountPath")))
        if str(path) in volumes or any(map(path.is_relative_to, (tree, HELPER_FOLDER))):
            raise BadSettings(f"podTemplate cannot mount a volume at {path}, which the agent needs")
    ours = [{"name": name, "mountPath": folder} for folder, name in volumes.items()]
    return {**container, "volumeMounts": ours + mounts}


def _volumes(given: list[_Object], ours: list[str]) -> list[_Object]:
    """The template may give one of ours a size or a medium."""
    for volume in given:
        if volume.get("name") in ours and set(volume) != {"name", "emptyDir"}:
            raise BadSettings(f"podTemplate's volume {volume['name']} must be an emptyDir")
    named = [volume.get("name") for volume in given]
    return given + [{"name": name, "emptyDir": {}} for name in ours if name not in named]


def _merged(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> _Object:
    """As in a JSON merge patch, null takes a default away."""
    merged = dict(defaults)
    for key, value in given.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value)
        else:
            merged[key] = value
    return merged


def _with_fixed(given: _Object, where: str, /, **fixed: object) -> _Object:
    for key, value in fixed.items():
        if given.get(key, value) != value:
            raise BadSettings(f"podTemplate cannot set {where} `{key}`")
    return _merged(given, fixed)


def _object(parent: _Object, key: str) -> _Object:
    if not isinstance(value := parent.get(key, {}), dict):
        raise BadSettings(f"podTemplate's `{key}` must be an object")
    return value


def _objects(parent: _Object, key: str) -> list[_Object]:
    value = parent.get(key, [])
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        raise BadSettings(f"podTemplate's `{key}` must be a list of objects")
    return value
