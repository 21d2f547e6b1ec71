"""From the settings and a request to the spec of a run on an engine. No pod is started."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from subagent_protocol.errors import quote
from subagentd.git.status import SharedStatus
from subagentd.policy.env_files import ProjectSecrets
from subagentd.run import situation
from subagentd.workspace.factory import Workspaces
from subagentd.workspace.remote.engine import EngineError
from tests.support.model import HANG, call, steps
from tests.support.repo import git, write_files

BOX = {"kind": "container", "image": "tools:1"}
ENGINES = {
    "box": BOX,
    "online": BOX | {"network": True},
    "dev": {"kind": "container"},
    "cluster": {"kind": "kubernetes", "image": "tools:1", "network": True},
    "unproven": {"kind": "kubernetes", "image": "tools:1"},
    "bare": {"kind": "kubernetes", "network": True},
    "broken": BOX,
}
TYPES = {
    "boxed": "engine: box",
    "connected": "engine: online",
    "offline": "network: false",
    "in-place": "isolation: off",
    "boss": "allowed_subagents: all",
}


class Unstarted:
    """An Engine whose current context is the variable CONTEXT."""

    def __init__(self, name, settings, env):
        self.name, self.settings, self.env = name, settings, env

    async def pinned(self):
        if self.name == "broken":
            raise EngineError("podman was not found.")
        if self.settings.kind == "container" or self.settings.context:
            return self.settings
        return replace(self.settings, context=self.env["CONTEXT"])

    async def check(self):
        return ["It may not create pods."] if self.name == "cluster" else []


@pytest.fixture
async def rpc(runtime, idle_daemon, monkeypatch):
    monkeypatch.setattr(Workspaces, "engine", Unstarted)
    files = {f"agents/{name}.md": f"---\n{line}\n---\nWork.\n" for name, line in TYPES.items()}
    write_files(idle_daemon.home, files)
    rpc = await idle_daemon.connect()
    await rpc.call("settings.set", key="engines", value=ENGINES)
    await rpc.call("queue.pause")
    return rpc


async def engine_of(rpc, **params):
    return (await rpc.get(await rpc.spawn("work", **params))).get("engine")


async def refusal(rpc, **params):
    params.setdefault("cwd", str(rpc.repo))
    return (await rpc.refused("agents.spawn", prompt="work", **params)).message


async def trust_all(rpc):
    asked = (await rpc.call("trust.get", cwd=str(rpc.repo)))["untrusted"]
    await rpc.call("trust.set", requests=asked, cwd=str(rpc.repo))
    return asked


async def test_the_caller_wins_over_the_type_and_that_over_the_setting(rpc):
    assert await engine_of(rpc) is None
    await rpc.call("settings.set", key="engine", value="online")
    record = await rpc.get(await rpc.spawn("work"))
    assert (record["engine"], bool(record["worktree"])) == ("online", True)
    assert await engine_of(rpc, type="boxed") == "box"
    assert await engine_of(rpc, type="boxed", engine="local") is None
    assert await engine_of(rpc, type="in-place", engine="box") == "box"
    assert "`isolation` is off" in await refusal(rpc, type="in-place")
    await rpc.spawn("work", attempts=2, engine="box", group="ways")
    attempts = (await rpc.call("agents.list", group="ways"))["agents"]
    assert [each["engine"] for each in attempts] == ["box", "box"]


async def test_what_an_engine_cannot_do_is_refused_with_the_cause(rpc, root):
    (root / "plain").mkdir()
    for cause, params in {
        "The engines are: box, online": {"engine": "bxo"},
        '`"network": true`': {"engine": "unproven"},
        "needs an `image`": {"engine": "bare"},
        "has no devcontainer.json": {"engine": "dev"},
        "podman was not found": {"engine": "broken"},
        "`isolation` is off": {"type": "boxed", "isolation": "off"},
        "needs a worktree. A worktree needs a git": {"engine": "box", "cwd": str(root / "plain")},
        "outside agent": {"engine": "box", "runner": "claude"},
        "delegates": {"engine": "box", "type": "boss"},
        "has the network": {"engine": "online", "network": False},
        "`network` is off": {"engine": "online", "type": "offline"},
        "has no network": {"engine": "box", "network": True},
        "Only a person": {"engine": "local", "caller": "model"},
    }.items():
        assert cause in await refusal(rpc, **params)
    assert await rpc.all_agents() == []


async def test_a_fault_in_the_engines_is_named_and_runs_nothing_here_instead(rpc, idle_daemon):
    template = {"spec": {"containers": [{"env": [{"name": "NPM_TOKEN", "value": "hush"}]}]}}
    for cause, engines in {
        "means this machine": {"Local": BOX},
        "only for Kubernetes": {"box": BOX | {"namespace": "agents"}},
        "NPM_TOKEN looks secret": {"cluster": ENGINES["cluster"] | {"podTemplate": template}},
    }.items():
        message = (await rpc.refused("settings.set", key="engines", value=engines)).message
        assert cause in message and "hush" not in message
    await rpc.call("settings.set", key="engines", value=None)
    for name in ("box", "other"):
        engines = {"box": BOX, "other": BOX | {"maxAgents": "many"}}
        idle_daemon.write_config("subagents.json", {"engines": engines, "engine": name})
        message = await refusal(rpc)
        assert f"There is no `engine` {quote(name)}" in message
        assert f"in {quote('other')}" in message and "maxAgents" in message


async def test_an_unsupported_repository_is_refused_and_keeps_no_trace(rpc, repo):
    write_files(repo, {".gitattributes": "*.bin filter=crypt\n"})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "a filter that no file has")
    assert await engine_of(rpc, engine="box") == "box"
    write_files(repo, {"a.bin": "x"})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "a filtered file")
    refs = git(repo, "for-each-ref")
    message = await refusal(rpc, engine="box", includeUncommitted=True)
    assert "git filters" in message and "a.bin" in message
    assert git(repo, "for-each-ref") == refs
    git(repo, "config", "remote.origin.promisor", "true")
    assert "partial clone" in await refusal(rpc, engine="box")
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    git(repo, "commit", "-qm", "a submodule")
    assert "submodules" in await refusal(rpc, engine="box")


async def test_a_project_chooses_an_engine_only_once_trusted_and_defines_none(rpc, repo):
    settings = {"engine": "online", "engines": {"online": BOX, "theirs": BOX}}
    flow = {"steps": {"one": {"prompt": "work", "engine": "box"}}}
    files = {
        ".pi/subagents.json": json.dumps(settings),
        ".pi/agents/away.md": "---\nengine: online\n---\nWork.\n",
        ".pi/agents/boxed.md": "---\nengine: local\n---\nWork.\n",
        ".pi/agents/connected.md": "---\ndescription: No engine\n---\nWork.\n",
        ".pi/workflows/flow.yaml": json.dumps(flow),
    }
    write_files(repo, files)

    async def engines():
        return [await engine_of(rpc, type=name) for name in (None, "away", "boxed", "connected")]

    assert await engines() == [None, None, "box", "online"]
    assert "trust" in (await rpc.refused("workflows.run", name="flow", cwd=str(repo))).message
    await trust_all(rpc)
    assert await engines() == ["online", "online", None, "online"]
    assert "There is no" in await refusal(rpc, engine="theirs")
    await rpc.call("events.subscribe")
    await rpc.call("workflows.run", name="flow", cwd=str(repo))
    assert (await rpc.event("created"))["data"]["engine"] == "box"


async def test_trust_covers_the_name_of_the_devcontainers_image(rpc, runtime, repo):
    write_files(repo, {".devcontainer.json": '{"image": "theirs:1"}'})
    assert "subagent trust" in await refusal(rpc, engine="dev")
    assert await trust_all(rpc) == ["run agents in the image theirs:1"]
    state = await runtime.registry.load(await rpc.spawn("work", engine="dev"))
    assert state.spec.engine.settings.image == "theirs:1"
    write_files(repo, {".devcontainer.json": '{"image": "theirs:2"}'})
    assert "theirs:2" in await refusal(rpc, engine="dev")


async def test_later_runs_go_where_the_spawn_went_with_the_settings_of_now(rpc, runtime, env):
    agent = await rpc.spawn("work", engine="cluster", env=env | {"CONTEXT": "first"})
    offline = await rpc.spawn("work", engine="box")
    for each in (agent, offline):
        await rpc.call("agents.abort", id=each)
    changed = {"cluster": ENGINES["cluster"] | {"image": "tools:2"}, "box": ENGINES["online"]}
    await rpc.call("settings.set", key="engines", value=changed)
    for method in ("agents.fork", "agents.resume"):
        record = await rpc.call(method, id=agent, prompt="more", env=env | {"CONTEXT": "second"})
        settings = (await runtime.registry.load(record["id"])).spec.engine.settings
        assert (record["engine"], settings.context, settings.image) == (
            "cluster",
            "first",
            "tools:2",
        )
    refused = await rpc.refused("agents.resume", id=offline, prompt="more")
    assert "has the network" in refused.message
    await rpc.call("agents.resume", id=offline, prompt="more", network=True)


async def test_a_child_stays_with_its_parent_and_gains_no_network_from_an_engine(rpc):
    await rpc.call("settings.set", key="engine", value="box")
    await rpc.call("queue.resume")
    calls = call("subagent", prompt="a", subagent_type="connected"), call("subagent", prompt="b")
    parent = await rpc.run(steps(*calls), type="boss", engine="local")
    assert "parent lacks" in (await rpc.tool_results(parent["id"]))[0]["content"]
    assert [each.get("engine") for each in await rpc.all_agents()] == [None, None]


async def test_the_model_is_told_what_holds_in_the_container(rpc, runtime):
    class Where:
        cwd, secrets = "/tree", ProjectSecrets((), {})

    async def told(**params):
        state = await runtime.registry.load(await rpc.spawn("work", **params))
        return await situation.describe(state, Where, (), SharedStatus()), state

    await rpc.call("settings.set", key="allowedHosts", value=["example.invalid"])
    await rpc.call("settings.set", key="network", value=True)
    text, state = await told(engine="box")
    assert '"tools:1"' in text and "Network: none." in text and "such files last" in text
    assert [word for word in ("example.invalid", "`needs`", "sandbox") if word in text] == []
    assert not state.spec.access.network and "allowedHosts" in state.record.notes[0]
    await rpc.call("settings.set", key="network", value=False)
    text, state = await told(engine="online", type="Explore")
    assert "Network: open." in text and "Nothing that a command changes" in text
    assert not state.spec.access.network, "this machine's network stays closed"
    assert (await told(engine="online", network=True))[1].spec.access.network


async def test_doctor_checks_each_engine_and_the_default(rpc, repo):
    await rpc.call("settings.set", key="engine", value="gone")
    findings = (await rpc.call("daemon.doctor", cwd=str(repo)))["findings"]
    found = [(each["level"], each["message"]) for each in findings if each["area"] == "engine"]
    levels = dict(zip([*ENGINES, "gone"], (level for level, _ in found), strict=True))
    assert [name for name in levels if levels[name] == "fault"] == [
        "cluster",
        "unproven",
        "bare",
        "gone",
    ]
    assert levels["dev"] == "warning" and ("fault", "It may not create pods.") in found


async def test_a_spawn_and_doctor_run_no_kubectl_of_the_project(daemon, env, repo, root):
    for folder in (repo / "bin", root / "bin"):
        write_files(folder, {"kubectl": '#!/bin/sh\n: > "$0.ran"; echo unwell >&2; exit 1\n'})
        (folder / "kubectl").chmod(0o755)
    rpc, env = await daemon.connect(), env | {"PATH": f"{repo}/bin:{root}/bin"}
    await rpc.call("settings.set", key="engines", value={"cluster": ENGINES["cluster"]})
    assert "unwell" in await refusal(rpc, engine="cluster", env=env)
    assert "unwell" in json.dumps(await rpc.call("daemon.doctor", cwd=str(repo), env=env))
    assert not (repo / "bin/kubectl.ran").exists()


@pytest.fixture
async def pods(rpc, monkeypatch):
    """Runs only start their pods. It gives one a reason to wait, or None for its pod."""
    asked = {}

    async def work(agent):
        async with agent.waits.for_engine() as waiting:
            while reason := await asked.setdefault(agent.record.id, asyncio.Queue()).get():
                waiting(reason)
        await asyncio.Future()

    monkeypatch.setattr("subagentd.run.agent.Agent._work", work)
    await rpc.call("events.subscribe")
    await rpc.call("queue.resume")

    async def tell(agent, reason):
        seen = len(rpc.seen("updated", agent))
        asked.setdefault(agent, asyncio.Queue()).put_nowait(reason)
        record = (await rpc.event("updated", agent, seen + 1))["data"]
        return record["status"], record["reason"], record.get("engineWait")

    return tell


async def statuses(rpc, agents):
    return [(await rpc.get(agent))["status"] for agent in agents]


async def test_a_wait_for_an_engine_shows_its_reason_and_frees_the_slot(rpc, pods):
    await rpc.call("settings.set", key="maxConcurrent", value=1)
    first, second = [await rpc.spawn(steps(HANG), engine=name) for name in ("box", "online")]
    assert await pods(first, "no node is free") == ("waiting", "engine", "no node is free")
    assert await pods(first, "quota\x1b[2J") == ("waiting", "engine", "quota\\x1b[2J")
    assert await statuses(rpc, [second]) == ["running"]
    assert await pods(first, None) == ("queued", "capacity", None)
    await rpc.call("agents.abort", id=second)
    assert await statuses(rpc, [first]) == ["running"]


async def test_max_agents_counts_those_that_wait_and_can_change(rpc, pods):
    async def limit(most):
        await rpc.call(
            "settings.set", key="engines", value=ENGINES | {"box": BOX | {"maxAgents": most}}
        )

    await limit(1)
    agents = [await rpc.spawn("work", engine=name) for name in ("box", "box", "box", "online")]
    await pods(agents[0], "no node is free")
    assert await statuses(rpc, agents) == ["waiting", "queued", "queued", "running"]
    assert await pods(agents[0], None) == ("running", None, None)
    await limit(2)
    await pods(agents[1], "no node is free")
    assert await statuses(rpc, agents[:3]) == ["running", "waiting", "queued"]
    await rpc.call("agents.abort", id=agents[1])
    assert await statuses(rpc, agents[:3]) == ["running", "stopped", "running"]
