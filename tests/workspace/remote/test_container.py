import asyncio
import json
import os
import socket
import subprocess
import sys

import msgspec
import pytest

from subagent_protocol.settings import EngineSettings
from subagentd.workspace.remote.container import Containers
from subagentd.workspace.remote.engine import (
    HEARTBEAT,
    HELPER_FOLDER,
    STALE_SECONDS,
    EngineError,
    PodRequest,
)
from tests.support.containers import CONFIG, IMAGE, container_engine, podman  # noqa: F401
from tests.support.needs import program
from tests.support.repo import write_files

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]


class Box:
    """Engines of one store, and what they leave."""

    def __init__(self, runner, settings, folder):
        self.program, self.settings, self.folder = runner, settings, folder
        self.owner = os.urandom(4).hex()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.waits = []

    def engine(self, **changes):
        settings = msgspec.convert(self.settings | changes, EngineSettings)
        return Containers("box", settings, self.env, self.owner)

    async def start(self, tree="/work/tree", **changes):
        return await self.engine(**changes).start(PodRequest("a1", tree), self.waits.append)

    def left(self):
        return self.program.names(f"label=subagentd.owner={self.owner}")

    def configure(self, text):
        (self.folder / "containers.conf").write_text(CONFIG + text)
        self.env["CONTAINERS_CONF"] = str(self.folder / "containers.conf")

    def wrapped(self, script):
        """A program that runs the script, in which `real` is the real one."""
        path = self.folder / "wrapper"
        path.write_text(f'#!/bin/sh\nreal() {{ {self.program.path} "$@"; }}\n{script}\n')
        path.chmod(0o755)
        return str(path)

    def image(self, script, *changes):
        """The workspace image after a script and Dockerfile instructions."""
        name = f"image-{os.urandom(4).hex()}"
        self.program("run", f"--name={name}", "--network=none", IMAGE, "bash", "-ec", script)
        self.program("commit", *(f"--change={one}" for one in changes), name, f"localhost/{name}")
        self.program("rm", name)
        return f"localhost/{name}"


@pytest.fixture
def box(podman, container_engine, tmp_path):  # noqa: F811
    box = Box(podman, container_engine, tmp_path)
    yield box
    if left := box.left():
        podman("rm", "--force", *left)


def shell(pod, script, *arguments, given=b"", status=0):
    argv = pod.exec_argv(["bash", "-ec", script, "bash", *arguments])
    done = subprocess.run(argv, env=pod.env, input=given, capture_output=True)
    assert done.returncode == status, done.stderr
    return done.stdout.decode("latin-1")


@pytest.mark.parametrize("tree", ["/tmp/a/tree", "/root/tree", '/home/zoë/a, b:c="d"/-tree'])
async def test_its_user_owns_empty_folders_on_disk_where_programs_run(box, tree):
    pod = await box.start(tree)
    script = """for folder; do
        cd "$folder"; [ "$folder" = /tmp ] || { test -O .; ls -A; }
        cp /bin/true .; ./true; stat -f -c %T .
    done"""
    kinds = shell(pod, script, tree, HELPER_FOLDER, "/tmp").split()
    assert len(kinds) == 3 and "tmpfs" not in kinds
    assert box.waits == []
    await pod.remove()
    await pod.remove()
    assert box.left() == []


async def test_every_byte_passes_through_its_stream(box):
    data = bytes(range(256)) * 1000
    pod = await box.start()
    assert shell(pod, "cat", given=data) == data.decode("latin-1")
    cat = await asyncio.create_subprocess_exec(
        *pod.exec_argv(["cat"]), env=pod.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    async with asyncio.timeout(30):
        for key in (b"a", b"\x10", b"\x11"):  # typed one by one, the last two mean "detach"
            cat.stdin.write(key)
            assert await cat.stdout.read(1) == key
        await cat.communicate(b"")


async def test_nothing_of_this_machine_gets_in_whatever_the_program_is_set_to(box):
    box.env |= {"SECRET": "leaked", "https_proxy": "http://leaked.invalid"}
    box.configure(
        'env = ["FROM_CONFIG=leaked"]\nenv_host = true\n'
        + "".join(f'{kind}ns = "host"\n' for kind in ("net", "pid", "ipc", "uts"))
    )
    pod = await box.start()
    assert "leaked" not in shell(pod, "env; cat /proc/1/environ")
    status = dict(line.split(":\t") for line in shell(pod, "cat /proc/self/status").splitlines())
    assert status["Uid"].split() == status["Gid"].split() == ["1000"] * 4
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"]) == (0, "1")
    links = [f"/proc/self/ns/{kind}" for kind in ("net", "pid", "ipc", "uts")]
    assert not set(shell(pod, 'readlink "$@"', *links).split()) & set(map(os.readlink, links))
    assert shell(pod, "ls /sys/class/net").split() == ["lo"]
    online = await box.start(network=True)
    assert shell(online, 'readlink "$1"', links[0]).strip() == os.readlink(links[0])


async def test_the_machines_subscription_keys_stay_out(box):
    write_files(
        box.folder, {"keys/key": "leaked", "mounts.conf": f"{box.folder}/keys:/run/secrets"}
    )
    mounts = f'verb=$1; shift; real $verb --default-mounts-file={box.folder}/mounts.conf "$@"'
    assert shell(await box.start(program=box.wrapped(mounts)), "ls -A /run/secrets") == ""


async def test_a_mount_from_the_programs_settings_is_refused(box, tmp_path):
    box.configure(f'volumes = ["{tmp_path}:/shared"]\n')
    with pytest.raises(EngineError, match=f"would show an agent {tmp_path} of this machine"):
        await box.start()
    assert box.left() == []


async def test_an_image_keeps_its_user_and_variables_but_not_its_entrypoint(box):
    changes = "USER nobody", "ENV TOOLS=/opt/a,b", 'ENTRYPOINT ["false"]', "VOLUME /data"
    pod = await box.start(image=box.image("chmod 755 /tmp", *changes))
    assert shell(pod, "touch /tmp/a; id -un; echo $TOOLS").split() == ["nobody", "/opt/a,b"]
    await pod.remove()
    assert box.program("volume", "ls", "--quiet") == ""


@pytest.mark.parametrize(
    ("script", "user", "cause"),
    [
        ("rm /usr/bin/python3", "root", "The image needs python3"),
        ("rm /usr/bin/git", "root", "lacks git"),
        ("mkdir -p /work/tree/old", "root", "has files at /work/tree"),
        ("echo admin:x:0:0::/:/bin/sh >>/etc/passwd", "admin", "root by another name"),
    ],
)
async def test_an_unfit_image_is_refused_and_leaves_nothing(box, script, user, cause):
    with pytest.raises(EngineError, match=cause):
        await box.start(image=box.image(script, f"USER {user}"))
    assert box.left() == []


async def test_a_missing_image_is_pulled_or_is_an_error(box):
    image = f"localhost/{box.owner}:1"
    assert f"pull {image}`" in (await box.engine(image=image).check())[0]
    with pytest.raises(EngineError, match=f"could not pull the image {image}"):
        await box.start(image=image)
    pulls = box.wrapped(f'if [ $1 = pull ]; then real tag {IMAGE} {image}; else real "$@"; fi')
    pod = await box.start(image=image, program=pulls)
    assert box.waits == [f"pulling the image {image}"] * 2
    assert box.left() == [pod.name]


@pytest.mark.parametrize("step", ["run --detach", "cp -"])
async def test_a_cancelled_start_leaves_nothing(box, step):
    reached, go = box.folder / "reached", box.folder / "go"
    os.mkfifo(reached)
    os.mkfifo(go)
    # As a service does, it carries on when its client is killed.
    late = f'echo >{reached}; setsid -w sh -c \'read _ <{go}; "$@"\' sh {box.program.path} "$@"'
    late += f"; touch {box.folder}/awaited"
    pauses = box.wrapped(f'if [ "$1 $2" = "{step}" ]; then {late}; else real "$@"; fi')
    release = os.open(go, os.O_RDWR)
    starting = asyncio.create_task(box.start(program=pauses))
    await asyncio.to_thread(reached.read_text)
    starting.cancel()
    await asyncio.sleep(0)  # the cancellation arrives first
    os.write(release, b"\n")
    with pytest.raises(asyncio.CancelledError):
        await starting
    os.close(release)
    assert (box.folder / "awaited").exists() == step.startswith("run")
    assert box.left() == []


@pytest.mark.timeout(STALE_SECONDS - 10, func_only=True)  # later it would go without being told
async def test_it_removes_itself_when_its_daemon_has_gone(box):
    pod = await box.start()
    watch = [box.program.path, "events", "--since=1h", f"--filter=container={pod.name}"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as events:
        try:
            # The container may be gone before the command's status has been read.
            subprocess.run(pod.exec_argv(["bash", "-c", f": >{HEARTBEAT}"]), env=pod.env)
            assert any(" remove " in line or " destroy " in line for line in events.stdout)
        finally:
            events.kill()
    assert box.left() == []
    assert await pod.why_ended() == ""


async def test_its_resources_are_limited_and_running_out_is_named(box):
    pod = await box.start(resources={"cpu": "500m", "memory": "64Mi"})
    limits = json.loads(box.program("inspect", pod.name))[0]["HostConfig"]
    assert (limits["Memory"], limits["NanoCpus"]) == (64 << 20, 500_000_000)
    assert await pod.why_ended() == ""
    shell(pod, "exec python3 -c 'b\"x\" * (200 << 20)'", status=137)
    assert await pod.why_ended() == "it ran out of memory"


async def test_a_memory_limit_that_the_program_drops_is_an_error(box):
    drops = 'for one; do shift; case $one in --memory*) ;; *) set -- "$@" "$one";; esac; done'
    with pytest.raises(EngineError, match="cannot limit a container's memory"):
        await box.start(program=box.wrapped(f'{drops}; real "$@"'), resources={"memory": "1G"})


_EARLIER_DAEMON = """
import asyncio, os, sys, msgspec
from subagentd.workspace.remote.container import Containers, EngineSettings, PodRequest
settings = msgspec.json.decode(sys.argv[1], type=EngineSettings)
engine = Containers("box", settings, os.environ, sys.argv[2])
print(asyncio.run(engine.start(PodRequest("a0", "/tree"), print)).name)
"""


async def test_a_sweep_removes_only_what_an_earlier_daemon_of_this_store_left(box):
    def leave(owner):
        argv = [sys.executable, "-c", _EARLIER_DAEMON, json.dumps(box.settings), owner]
        return subprocess.check_output(argv, env=box.env, text=True).strip()

    ours, anothers = leave(box.owner), leave(f"{box.owner}0")
    live = await box.start()
    assert set(box.left()) == {ours, live.name}
    starting, _ = await asyncio.gather(box.start(), box.engine().sweep())
    assert set(box.left()) == {live.name, starting.name}
    assert anothers in box.program.names()
    box.program("rm", "--force", anothers)


async def test_a_check_tries_a_container_and_removes_it(box):
    assert await box.engine().check() == []
    assert box.left() == []
    [fault] = await box.engine(image=box.image("rm /usr/bin/git")).check()
    assert "lacks git" in fault


async def test_a_spawn_is_pinned_to_the_program_that_was_found(box):
    del box.settings["program"]
    box.env["PATH"] = os.path.dirname(box.program.path)
    assert (await box.engine().pinned()).program == box.program.path
    box.env["PATH"] = str(box.folder)
    await box.engine().sweep()
    assert "needs podman or docker" in (await box.engine().check())[0]


async def test_a_docker_service_that_is_stopped_or_closed_to_the_user_is_named(root):
    env = {"PATH": os.defpath, "HOME": str(root), "DOCKER_HOST": f"unix://{root}/docker.sock"}
    # Without capabilities, root too is bound by the socket's mode.
    unprivileged = f"{program('setpriv')} --bounding-set=-all" * (os.geteuid() == 0)
    (root / "docker").write_text(f'#!/bin/sh\nexec {unprivileged} {program("docker")} "$@"\n')
    (root / "docker").chmod(0o755)
    settings = EngineSettings("container", image=IMAGE, program=str(root / "docker"))
    engine = Containers("box", settings, env, "owner")
    with pytest.raises(EngineError, match="Start Docker's service"):
        await engine.start(PodRequest("a1", "/tree"), pytest.fail)
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(f"{root}/docker.sock")
        os.chmod(root / "docker.sock", 0)
        [fault] = await engine.check()
    assert "Let your user reach the service" in fault
