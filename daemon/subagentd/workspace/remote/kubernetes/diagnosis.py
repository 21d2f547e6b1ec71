"""What the cluster's words mean: why a pod does not run, and whether waiting can mend that."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from subagentd.workspace.remote.kubernetes.manifest import CONTAINER
from subagentd.workspace.remote.kubernetes.objects import ContainerStatus, Event, Workload
from subagentd.workspace.remote.program import one_line

ROLE_ADVICE = "Ask for the Role in docs/kubernetes-role.yaml"
DELETED = "it was deleted"
NO_PYTHON = "its image has no python3 on the PATH"
_OUT_OF_REACH = re.compile(
    r"connection (to the server .* was )?(refused|reset|lost)|Unable to connect to the server"
    r"|timeout|timed out|deadline exceeded|\bEOF\b|no route to host|network is unreachable"
    r"|no such host|ServiceUnavailable|unable to handle the request|too ?many ?requests"
    r"|InternalError|Internal error|an error on the server|etcdserver|error dialing backend"
    r"|failed calling webhook|status unknown for quota|Operation cannot be fulfilled",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"x509|getting credentials|denied (the )?request|is invalid|\(BadRequest\)")
_BUSY_REGISTRY = re.compile(
    r"QPS exceeded|too ?many ?requests|timeout|deadline exceeded|connection reset|\bEOF\b"
    r"|Service Unavailable|Bad Gateway|Internal Server Error",
    re.IGNORECASE,
)
_LASTING_MISMATCH = re.compile(r"Insufficient |node affinity/selector|taint \{node-role\.")
_UNITS = {"": 1, "n": 1e-9, "u": 1e-6, "m": 1e-3}
_UNITS |= {unit: 1000**n for n, unit in enumerate("kMGTPE", 1)}
_UNITS |= {f"{unit}i": 1024**n for n, unit in enumerate("KMGTPE", 1)}


class Outlook(Enum):
    PASSING = auto()
    DOUBTFUL = auto()
    """Lasting, unless it passes soon."""
    LASTING = auto()


class Obstacle(Exception):
    def __init__(self, outlook: Outlook, reason: str) -> None:
        self.outlook, self.reason = outlook, _one_line(reason)
        super().__init__(self.reason)


class Ending(NamedTuple):
    reason: str
    is_own_fault: bool = False
    """Another pod would probably end in the same way."""


def of_complaint(said: str) -> Obstacle:
    """From kubectl, or from the controller that could not create the pod."""
    if quota := re.search(r"exceeded quota: .*", said):
        if _exceeds_whole_quota(quota[0]):
            advice = "Lower `resources`, or have the quota raised"
            return Obstacle(Outlook.LASTING, f"the pod can never fit ({quota[0]}). {advice}")
        return Obstacle(Outlook.PASSING, f"the namespace is full ({quota[0]})")
    if "failed quota" in said:
        return Obstacle(Outlook.LASTING, f"{said}. Set these in `resources` or `podTemplate`")
    if re.search(r"cannot \w+ resource", said):
        return Obstacle(Outlook.LASTING, f"a permission is missing ({said}). {ROLE_ADVICE}")
    if re.search(r'namespaces ".*" not found', said):
        return Obstacle(Outlook.LASTING, f"{said}. Create it, or set the engine's `namespace`")
    if re.search(r"context.* (not exist|not found|must exist)|cannot locate context", said):
        advice = "Set the engine's `context` to one from `kubectl config get-contexts`"
        return Obstacle(Outlook.LASTING, f"kubectl has no such context ({said}). {advice}")
    if "error looking up service account" in said:
        return Obstacle(Outlook.DOUBTFUL, said)
    if _OUT_OF_REACH.search(said) and not _REFUSED.search(said):
        return Obstacle(Outlook.PASSING, f"the cluster is out of reach ({said})")
    return Obstacle(Outlook.LASTING, said)


def _exceeds_whole_quota(said: str) -> bool:
    def amounts(part: str) -> dict[str, float]:
        listed = re.search(rf"{part}: (\S+)", said)
        found = re.findall(r"([^,=]+)=(\d+(?:\.\d+)?)(\w*)", listed[1] if listed else "")
        return {key: float(number) * _UNITS[unit] for key, number, unit in found if unit in _UNITS}

    requested = amounts("requested")
    # A quota of nothing is how a namespace is closed for a time.
    return any(0 < most < requested.get(key, 0) for key, most in amounts("limited").items())


def is_running(pod: Workload) -> bool:
    statuses = pod.status.container_statuses
    return any(each.name == CONTAINER and each.state.running for each in statuses)


def of_pending(pod: Workload | None, warnings: Sequence[Event]) -> Obstacle | None:
    """None while it is simply starting. `warnings` are its Job's and its own, the newest first."""
    if pod is None:
        if refusal := _message(warnings, "FailedCreate"):
            # Each try has another pod's name in it.
            found = of_complaint(re.sub(r'^.*?pods "[^"]*" is forbidden: ', "", refusal))
            if found.outlook is Outlook.PASSING:
                return found
            return Obstacle(found.outlook, f"the cluster refused the pod: {found.reason}")
        return None
    if unscheduled := pod.status.condition("PodScheduled", "False"):
        return _of_scheduling(unscheduled.message)
    for container in pod.status.init_container_statuses + pod.status.container_statuses:
        if obstacle := _of_container(container, warnings):
            return obstacle
    if said := _message(warnings, "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"):
        return Obstacle(Outlook.DOUBTFUL if "not found" in said else Outlook.PASSING, said)
    return None


def _of_scheduling(said: str) -> Obstacle:
    found, _, preemption = said.partition(" preemption: ")
    reasons = re.sub(r"no new claims to deallocate,?", "", found).strip(" .,")
    # The scheduler says so of a node that would not do even if it were empty.
    is_hopeless = re.search(r"0/(\d+) nodes are available: \1 Preemption is not help", preemption)
    if is_hopeless and all(map(_LASTING_MISMATCH.search, reasons.split(", "))):
        advice = "Lower `resources`, or change `podTemplate`"
        return Obstacle(Outlook.DOUBTFUL, f"the pod fits no node ({reasons}). {advice}")
    if re.search(r"persistentvolumeclaim .* not found", reasons):
        return Obstacle(Outlook.DOUBTFUL, reasons)
    return Obstacle(Outlook.PASSING, f"the cluster has no room ({reasons})")


def _of_container(container: ContainerStatus, warnings: Sequence[Event]) -> Obstacle | None:
    waiting = container.state.waiting
    if waiting is None or waiting.reason in ("", "ContainerCreating", "PodInitializing"):
        return None
    said = waiting.message or waiting.reason
    if "Image" not in waiting.reason:
        return Obstacle(Outlook.DOUBTFUL, f"container {container.name} cannot start: {said}")
    if waiting.reason == "ImagePullBackOff":
        causes = (e.message for e in warnings if e.message.startswith("Failed to pull"))
        if not (said := next(causes, "")):
            return Obstacle(Outlook.DOUBTFUL, f"the image {container.image} cannot be pulled")
    if _BUSY_REGISTRY.search(said.replace(container.image, "")):
        return Obstacle(Outlook.PASSING, f"the registry is busy ({said})")
    return Obstacle(
        Outlook.LASTING,
        f"the image {container.image} cannot be pulled ({_one_line(said)}). "
        "Check its name, and `imagePullSecrets` in `podTemplate`",
    )


def ending_of(pod: Workload) -> Ending | None:
    """None if it has not ended."""
    status = pod.status
    if status.reason == "Evicted":
        return _evicted(status.message)
    if disruption := status.condition("DisruptionTarget", "True"):
        return _evicted(disruption.message)
    # A sidecar is stopped because the pod ends, so its status says less.
    earlier = status.init_container_statuses if status.phase == "Failed" else []
    for container in status.container_statuses + earlier:
        if (end := container.state.terminated) is None:
            continue
        if end.reason == "OOMKilled":
            return Ending("it ran out of memory", True)
        if end.reason in ("StartError", "ContainerCannotRun"):
            return _not_started(end.message)
        if end.exit_code and not pod.metadata.deletion_timestamp:
            return _exited(container.name, end.exit_code)
    if pod.metadata.deletion_timestamp:
        return Ending(DELETED)
    if status.phase == "Failed":
        return Ending(_one_line(f"its node gave it up ({status.message or status.reason})"))
    if status.phase == "Succeeded":
        return Ending("its own process ended", True)
    return None


def ending_in(events: Sequence[Event]) -> Ending:
    """Of a pod that is gone, from its Job's events and its own."""
    if said := _message(events, "Evicted", "Preempted", "TaintManagerEviction"):
        return _evicted(said)
    if "executable file" in (said := _message(events, "Failed")):
        return _not_started(said)
    failure = _message(events, "PodFailurePolicy")
    exited = re.search(r"Container (\S+) .* exit code (\d+)", failure)
    was_stopped = any(e.reason == "Killing" and e.message.endswith(CONTAINER) for e in events)
    if exited and not was_stopped:
        return _exited(exited[1], int(exited[2]))
    if _message(events, "Completed") and not was_stopped:
        return Ending("its own process ended", True)
    return Ending(DELETED)


def _evicted(said: str) -> Ending:
    return Ending(_one_line(f"it was evicted ({said.strip(' .')})"))


def _not_started(said: str) -> Ending:
    if re.search(r'"python3": executable file not found|`python3` not found', said):
        return Ending(NO_PYTHON, True)
    return Ending(_one_line(f"its process could not be started ({said})"), True)


def _exited(container: str, status: int) -> Ending:
    hint = ", as when it runs out of memory" if status == 137 else ""
    return Ending(f"its container {container} ended with status {status}{hint}", True)


def _message(events: Sequence[Event], *reasons: str) -> str:
    return next((event.message for event in events if event.reason in reasons), "")


def _one_line(said: str) -> str:
    line = one_line(said).rstrip(".")
    return line if len(line) <= 900 else f"{line[:450]} ... {line[-450:]}"
