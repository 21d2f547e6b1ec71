"""The Kubernetes engine, on a real cluster."""

import asyncio
import json
import os
import shlex
import subprocess
from pathlib import Path

import msgspec
import pytest
import yaml

from subagent_protocol.settings import EngineSettings
from subagentd.workspace.remote.engine import (
    HEARTBEAT,
    HELPER_FOLDER,
    STALE_SECONDS,
    EngineError,
    PodRequest,
)
from subagentd.workspace.remote.kubernetes import Kubernetes
from subagentd.workspace.remote.kubernetes.engine import PERMISSIONS
from subagentd.workspace.remote.kubernetes.kubectl import MAX_PROCESSES
from tests.support.cluster import IMAGE, SECONDS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS)]

ROLE = yaml.safe_load((Path(__file__).parents[3] / "docs/kubernetes-role.yaml").read_text())
REQUEST = PodRequest("Agent_1", "/work/tree")
NOWHERE = "https://127.0.0.1:1"
"""In the cluster's own network."""


def engine(namespace, /, owner="store", daemon="today", patience=1, **changes):
    fields = {key: value for key, value in (namespace.settings | changes).items() if value}
    settings = msgspec.convert(fields, EngineSettings)
    env = {"PATH": os.environ["PATH"], "SOME_API_KEY": "secret"}
    return Kubernetes("pods", settings, env, owner, daemon=daemon, patience=patience)


def workspace(**fields):
    return {"spec": {"containers": [{"name": "workspace", **fields}]}}


async def start(engine, request=REQUEST):
    return await engine.start(request, lambda _: None)


async def start_until(engine, words):
    """The task of a start that is now waiting, for a reason with those words."""
    reasons = asyncio.Queue()
    task = asyncio.create_task(engine.start(REQUEST, reasons.put_nowait))
    task.add_done_callback(lambda _: reasons.put_nowait(None))
    while (reason := await reasons.get()) is not None:
        if words in reason:
            return task
    pytest.fail(f"It did not wait, and gave {task.result()}")


def run(pod, script, given="", check=True):
    argv = pod.exec_argv(["bash", "-ec", script])
    done = subprocess.run(argv, env=pod.env, input=given, capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stderr
    return done.stdout


def set_quota(namespace, hard):
    namespace.kubectl("create", "quota", "quota", f"--hard={hard}")
    namespace.kubectl("wait", "quota/quota", "--for=jsonpath={.status.used}")


async def test_a_restricted_pod_has_its_folders_and_nothing_of_ours(namespace):
    tree = "/tmp/a b/$(HOME):é/tree"
    resources = {"cpu": 0.01, "memory": "200Mi"}
    pod = await start(engine(namespace, resources=resources), PodRequest("Agent_1", tree))

    assert run(pod, "id -u; cat", given="over the stream") == "1000\nover the stream"
    for folder in map(shlex.quote, (tree, HELPER_FOLDER)):
        assert run(pod, f"ls -A {folder}; touch {folder}/file /tmp/file") == ""
    assert run(pod, "test -e /var/run/secrets || echo no token") == "no token\n"
    assert "secret" not in run(pod, "env")
    [found] = namespace.pods()
    assert found["metadata"]["name"] == pod.name
    assert found["spec"]["enableServiceLinks"] is False
    assert found["spec"]["containers"][0]["resources"] == {
        "requests": {"cpu": "10m", "memory": "200Mi"},
        "limits": {"memory": "200Mi"},
    }
    await pod.remove()
    namespace.wait_until_empty()
    await pod.remove()


async def test_a_tree_may_lie_in_a_home_that_the_image_keeps_closed(namespace):
    pod = await start(engine(namespace), PodRequest("a", "/root/.local/tree"))
    assert run(pod, "cd /root/.local/tree; touch file; ls") == "file\n"
    assert len(namespace.get("jobs")) == 1


async def test_a_template_adds_to_the_pod_and_its_sidecar_does_not_keep_it_alive(namespace):
    namespace.kubectl("create", "configmap", "extra", "--from-literal=file=mounted")
    template = workspace(volumeMounts=[{"name": "extra", "mountPath": "/extra"}])
    template["metadata"] = {"labels": {"team": "ours"}}
    template["spec"]["containers"] += [{"name": "db", "image": IMAGE, "command": ["sleep", "inf"]}]
    template["spec"] |= {
        "nodeSelector": {"kubernetes.io/hostname": "node"},
        "securityContext": {"runAsUser": 1234},
        "volumes": [{"name": "extra", "configMap": {"name": "extra"}}],
    }
    pod = await start(engine(namespace, podTemplate=template))

    assert run(pod, "id -u; cat /extra/file") == "1234\nmounted"
    [found] = namespace.pods()
    assert found["metadata"]["labels"]["team"] == "ours"
    assert "running" in found["status"]["initContainerStatuses"][0]["state"]
    run(pod, f": >{HEARTBEAT}", check=False)
    namespace.wait_until_empty()
    assert await pod.why_ended() == "its own process ended"


async def test_a_pod_with_no_heartbeat_removes_itself(namespace, tmp_path):
    program = tmp_path / "kubectl"
    hurry = f"sed 's/still < {STALE_SECONDS}/still < 10/'"
    program.write_text(f'#!/bin/sh\n{hurry} | {namespace.program} "$@"\n')
    program.chmod(0o755)
    pod = await start(engine(namespace, program=str(program)))
    namespace.wait_until_empty()
    assert await pod.why_ended() == "its own process ended"


SETTINGS_THAT_CANNOT_WORK = {
    "no image": ({"image": None}, "has no `image`"),
    "missing image": ({"image": "localhost/missing:1"}, "localhost/missing:1 cannot be pulled"),
    "no python": ({"image": "localhost/pause:1"}, "has no python3"),
    "context": ({"context": "other"}, "no such context.*other"),
    "namespace": ({"namespace": "other"}, 'namespaces "other" not found. Create it'),
    "program": ({"program": "/no/kubectl"}, "/no/kubectl, which was not found"),
    "too big": ({"resources": {"cpu": "4000"}}, "fits no node.*Insufficient cpu"),
    "selector": ({"podTemplate": {"spec": {"nodeSelector": {"a": "b"}}}}, "fits no node"),
    "admission": ({"podTemplate": {"spec": {"hostIPC": True}}}, "refused.*violates PodSecurity"),
    "typo": ({"podTemplate": {"spec": {"nodeSelecter": {}}}}, "unknown field.*nodeSelecter"),
    "account": ({"podTemplate": {"spec": {"serviceAccountName": "x"}}}, '"x" not found'),
    "secret": (
        {"podTemplate": workspace(envFrom=[{"secretRef": {"name": "x"}}])},
        'secret "x" not found',
    ),
    "init": (
        {
            "podTemplate": {
                "spec": {
                    "initContainers": [{"name": "first", "image": IMAGE, "command": ["false"]}]
                }
            }
        },
        "container first ended with status 1",
    ),
}


@pytest.mark.parametrize("case", SETTINGS_THAT_CANNOT_WORK)
async def test_what_waiting_cannot_mend_is_an_error_and_leaves_no_pod(namespace, case):
    changes, message = SETTINGS_THAT_CANNOT_WORK[case]
    with pytest.raises(EngineError, match=f"^Engine pods.*{message}"):
        await start(engine(namespace, **changes))
    namespace.wait_until_empty()


async def test_an_image_without_git_is_an_error(namespace):
    template = workspace(volumeMounts=[{"name": "x", "mountPath": "/usr/bin/git", "subPath": "x"}])
    template["spec"]["volumes"] = [{"name": "x", "configMap": {"name": "x"}}]
    namespace.kubectl("create", "configmap", "x", "--from-literal=x=")
    with pytest.raises(EngineError, match="has no git"):
        await start(engine(namespace, podTemplate=template))


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"nodeSelector": {}}, "takes `metadata` and `spec`, not `nodeSelector`"),
        ({"spec": []}, "`spec` must be an object"),
        ({"spec": {"volumes": ["x"]}}, "`volumes` must be a list of objects"),
        ({"spec": {"restartPolicy": "OnFailure"}}, "cannot set spec `restartPolicy`"),
        ({"spec": {"automountServiceAccountToken": True}}, "cannot set spec `automount"),
        ({"metadata": {"labels": {"subagentd/owner": "x"}}}, "cannot set .* `subagentd/owner`"),
        ({"spec": {"volumes": [{"name": "subagentd-tree", "nfs": {}}]}}, "must be an emptyDir"),
        (workspace(command=["sleep"]), "cannot set .* `command`"),
        (workspace(volumeMounts=[{"mountPath": "/work/tree/x"}]), "cannot mount .* /work/tree/x"),
        (workspace(volumeMounts=[{"mountPath": "/tmp/"}]), "cannot mount a volume at /tmp"),
    ],
)
async def test_a_template_cannot_break_the_mechanism(namespace, template, message):
    with pytest.raises(EngineError, match=message):
        await start(engine(namespace, podTemplate=template))
    if "/work/tree" not in message:
        with pytest.raises(EngineError, match=message):
            await engine(namespace, podTemplate=template).pinned()


@pytest.mark.parametrize("hard", ["pods=1", "count/jobs.batch=1"])
async def test_a_quota_is_a_wait(namespace, hard):
    set_quota(namespace, hard)
    first = await start(engine(namespace))
    second = await start_until(engine(namespace), "the namespace is full (exceeded quota")
    await first.remove()
    assert run(await second, "echo started") == "started\n"


async def test_a_request_above_the_whole_quota_is_an_error(namespace):
    set_quota(namespace, "requests.memory=900Mi")
    with pytest.raises(EngineError, match=r"can never fit.*requests\.memory=1Gi"):
        await start(engine(namespace, resources={"memory": "1Gi"}))
    with pytest.raises(EngineError, match=r"must specify requests\.memory.*Set these"):
        await start(engine(namespace))


async def test_a_full_cluster_is_a_wait_that_outlives_its_pod_and_can_be_cancelled(namespace):
    # A resource of its own, so that other tests still find room.
    seat = f"example.com/{namespace.name}"
    capacity = json.dumps({"status": {"capacity": {seat: "1"}, "allocatable": {seat: "1"}}})
    namespace.kubectl("patch", "node/node", "--subresource=status", "--patch", capacity)
    pods = engine(namespace, patience=60, podTemplate=workspace(resources={"limits": {seat: "1"}}))
    first = await start(pods)

    cancelled = await start_until(pods, "the cluster has no room (0/1 nodes")
    cancelled.cancel()
    await asyncio.wait([cancelled])
    assert len(namespace.get("jobs")) == 1

    second = await start_until(pods, "the cluster has no room")
    namespace.kubectl("delete", "pods", "--field-selector=status.phase=Pending", "--wait=false")
    await first.remove()
    assert run(await second, "echo started") == "started\n"


async def test_a_pod_that_fits_no_node_waits_while_an_autoscaler_adds_one(namespace):
    label = f"example.com/{namespace.name}"
    pods = engine(namespace, patience=3, podTemplate={"spec": {"nodeSelector": {label: "new"}}})
    task = await start_until(pods, "fits no node")
    [pod] = namespace.pods()
    about = {"kind": "Pod", "name": pod["metadata"]["name"], "namespace": namespace.name}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "scaling"}}
    namespace.create({**event, "involvedObject": about, "reason": "TriggeredScaleUp"})
    # One that began later has run out of patience.
    with pytest.raises(EngineError, match="fits no node"):
        await start(pods)
    namespace.kubectl("label", "node/node", f"{label}=new")
    assert run(await task, "echo started") == "started\n"


async def test_a_quota_of_nothing_is_a_wait(namespace):
    set_quota(namespace, "pods=0")
    task = await start_until(engine(namespace), "the namespace is full")
    namespace.kubectl("delete", "quota/quota")
    assert run(await task, "echo started") == "started\n"


async def test_a_start_that_is_cancelled_while_it_creates_leaves_no_pod(namespace, tmp_path):
    os.mkfifo(began := tmp_path / "began")
    program = tmp_path / "kubectl"
    # Like a request on its way, the creation goes on whatever becomes of its sender.
    late = f'echo >{began}; sleep 1; {namespace.program} "$@" <{tmp_path}/job; echo >{began}'
    program.write_text(
        f'#!/bin/sh\n[ "$4" = create ] || exec {namespace.program} "$@"\n'
        f"cat >{tmp_path}/job; setsid -w sh -c '{late}' sh \"$@\"\n"
    )
    program.chmod(0o755)
    task = asyncio.create_task(start(engine(namespace, program=str(program))))
    await asyncio.to_thread(began.read_text)
    task.cancel()
    await asyncio.to_thread(began.read_text)
    await asyncio.wait([task])
    assert task.cancelled()
    assert namespace.get("jobs") == []


async def test_a_cluster_out_of_reach_is_a_wait_and_a_removal_is_made_up_for(namespace):
    pods = engine(namespace, program=namespace.write_program("flaky"))
    first = await start(pods)
    namespace.write_program("flaky", server=NOWHERE)
    assert await first.why_ended() == ""
    await first.remove()
    await pods.sweep()
    [problem] = await pods.check()
    assert "out of reach" in problem

    second = await start_until(pods, "the cluster is out of reach")
    namespace.write_program("flaky")
    await (await second).remove()
    namespace.wait_until_empty()


async def test_many_starts_share_few_processes(namespace, tmp_path):
    program, log = tmp_path / "kubectl", tmp_path / "log"
    program.write_text(
        f'#!/bin/sh\necho "+ $5 $6" >>{log}; {namespace.program} "$@"; s=$?\n'
        f"echo - >>{log}; exit $s\n"
    )
    program.chmod(0o755)
    pods = engine(namespace, program=str(program))
    started = await asyncio.gather(*(start(pods) for _ in range(8)))

    assert len({pod.name for pod in started}) == 8
    # Starts go in waves, which need not overlap. These certainly ask together.
    assert await asyncio.gather(*(pod.why_ended() for pod in started)) == [""] * 8
    running, most = 0, 0
    for line in (lines := log.read_text().splitlines()):
        running += line.startswith("+") - (line == "-")
        most = max(most, running)
    assert most <= MAX_PROCESSES
    assert max(line.count("subagent-") for line in lines) == 8


async def test_a_pod_says_why_it_ended(namespace):
    pods = engine(namespace, resources={"memory": "64Mi"})
    alive, deleted, evicted, starved = await asyncio.gather(*(start(pods) for _ in range(4)))

    namespace.kubectl("delete", "pod", deleted.name, "--wait=false")
    assert await deleted.why_ended() == "it was deleted"

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted.name}}
    path = f"/api/v1/namespaces/{namespace.name}/pods/{evicted.name}/eviction"
    keep = '{"metadata": {"finalizers": ["example.com/keep"]}}'
    namespace.kubectl("patch", "pod", evicted.name, "--patch", keep)
    namespace.kubectl("create", "--raw", path, "-f", "-", given=json.dumps(eviction))
    assert (await evicted.why_ended()).startswith("it was evicted (Eviction API")
    namespace.kubectl("patch", "pod", evicted.name, "--patch", '{"metadata":{"finalizers":null}}')

    # With cgroup v1 the kernel kills the largest process only, so each must be a small one.
    run(starved, "for _ in $(seq 400); do sleep 99 & done; wait", check=False)
    namespace.kubectl("wait", "--for=delete", f"pod/{starved.name}", "--timeout=60s")
    assert "out of memory" in await starved.why_ended()
    assert await deleted.why_ended() == "it was deleted"
    assert await alive.why_ended() == ""


async def test_a_sweep_removes_only_what_an_earlier_daemon_of_this_store_left(namespace):
    _, others, ours = await asyncio.gather(
        start(engine(namespace, daemon="yesterday")),
        start(engine(namespace, owner="other", daemon="yesterday")),
        start(engine(namespace)),
    )
    await engine(namespace).sweep()
    left = {job["metadata"]["name"] for job in namespace.get("jobs")}
    assert left == {pod.name.rpartition("-")[0] for pod in (others, ours)}


async def test_pinning_names_the_context_and_its_namespace(namespace):
    pinned = await engine(namespace, namespace=None).pinned()
    assert (pinned.context, pinned.namespace, pinned.image) == ("test", namespace.name, IMAGE)
    assert (await engine(namespace, namespace="chosen").pinned()).namespace == "chosen"
    with pytest.raises(EngineError, match="no such context"):
        await engine(namespace, context="other").pinned()


async def test_a_check_tries_a_real_pod_and_leaves_none(namespace):
    assert await engine(namespace).check() == []
    [problem] = await engine(namespace, image="localhost/pause:1").check()
    assert "has no python3" in problem
    namespace.wait_until_empty()


def grants():
    return [(r["resources"][0], verb) for r in ROLE["rules"] for verb in r["verbs"]]


def program_with_role(namespace, without=None):
    rules = [
        {**rule, "verbs": verbs}
        for rule in ROLE["rules"]
        if (verbs := [verb for verb in rule["verbs"] if (rule["resources"][0], verb) != without])
    ]
    namespace.create({**ROLE, "rules": rules})
    namespace.kubectl("create", "rolebinding", "least", "--role=subagentd", "--user=least")
    return namespace.write_program("least", user="least")


async def use_everything(namespace, program):
    pods = engine(namespace, program=program, podTemplate={"metadata": {"labels": {"a": "b"}}})
    pod = await start(pods)
    assert run(pod, "echo ran") == "ran\n"
    await pod.remove()
    assert namespace.get("jobs") == [], "not removed"
    assert await pod.why_ended() == "it was deleted", "not explained"
    await start(pods)
    await engine(namespace, program=program, daemon="tomorrow").sweep()
    assert namespace.get("jobs") == []


async def test_the_role_suffices(namespace):
    program = program_with_role(namespace)
    await use_everything(namespace, program)
    assert await engine(namespace, program=program).check() == []
    checked = [(r.removesuffix(".batch"), v) for r, verbs in PERMISSIONS.items() for v in verbs]
    assert checked == grants()


@pytest.mark.parametrize(("resource", "verb"), grants())
async def test_each_verb_of_the_role_is_needed(namespace, resource, verb):
    program = program_with_role(namespace, without=(resource, verb))
    [problem] = await engine(namespace, program=program).check()
    assert f"you may not {verb} {resource}" in problem
    symptoms = f'permission is missing.*cannot {verb} resource "{resource}"'
    symptoms += {"delete": "|not removed"}.get(verb, "|not explained" * (resource == "events"))
    with pytest.raises((EngineError, AssertionError), match=symptoms):
        await use_everything(namespace, program)
