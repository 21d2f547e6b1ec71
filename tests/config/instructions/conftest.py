import pytest

from subagent_protocol.places import Places
from subagentd.config.agent_types.definition import AgentType
from subagentd.config.instructions.prompt_context import ContextLoader
from subagentd.config.rules.definitions import Rule
from subagentd.policy.env_files import ProjectSecrets
from subagentd.policy.instruction_guard import InstructionGuard


@pytest.fixture
def put(root):
    def put(name, content="", link=None):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if link:
            path.symlink_to(root / link)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put


@pytest.fixture
def load(root):
    (root / "p").mkdir()
    usual = {"HOME": str(root / "home"), "SUBAGENTD_HOME": str(root / "sd")}
    usual_loader = ContextLoader(Places.from_env(usual))

    def load(cwd="p", project="p", name="t", env=None, denied=(), **fields):
        loader = ContextLoader(Places.from_env(usual | env)) if env else usual_loader
        env, cwd, project = usual | (env or {}), str(root / cwd), str(root / project)
        rules = [Rule("deny", "Read", pattern, "settings", project) for pattern in denied]
        secrets = ProjectSecrets([project], {})
        guard = InstructionGuard(
            loader.places, env, root=project, cwd=cwd, env=env, rules=rules, secrets=secrets
        )
        return loader.load(AgentType(name=name, **fields), cwd, project, guard)

    return load
