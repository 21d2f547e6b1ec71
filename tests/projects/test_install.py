"""`uv tool install` from a clone, by a user who is not root."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from subagent_protocol import __version__
from tests.support.model import call, steps
from tests.support.needs import require
from tests.support.repo import git

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
SOURCE = Path(__file__).parents[2]
# Each folder of the source, and where it is installed.
INSTALLED = {
    "protocol/subagent_protocol": "subagent_protocol",
    "daemon/subagentd": "subagentd",
    "clients/subagent_client": "subagent_client",
    "systemd": "subagent_client/systemd",
}


def files_in(folder):
    found = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in found if path.is_file()}


@pytest.fixture
def clone(user):
    """Of the working tree, so that what is not committed yet is tested too."""
    folder = user.home / "subagentd"
    for name in git(SOURCE, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (SOURCE / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SOURCE / name, folder / name)
    return folder


async def test_an_installed_tool_is_whole_works_without_its_clone_and_upgrades(user, uv, clone):
    require("bwrap", "needs bubblewrap")
    user.daemon.write_config("models.json", user.model.config())
    (user.home / "diary").write_text("private")
    await user.create({"a.txt": "needle\n"}, f"(cd {clone}; uv tool install -q .)")
    tool = user.home / ".local/share/uv/tools/subagentd"
    [packages] = tool.glob("lib/*/site-packages")
    assert {path for path in files_in(packages) if re.match(r"subagent\w+/", str(path))} == {
        installed / path
        for source, installed in INSTALLED.items()
        for path in files_in(clone / source)
    }
    moved = clone.rename(clone.with_name("moved"))

    assert "on main itself: Ran 3 tests" in await user.sh("subagent demo")

    # Without ripgrep on its PATH, an agent searches with the tool's own Python.
    (programs := user.home / "programs").mkdir()
    for path in Path("/usr/bin").iterdir():
        if path.name != "rg":
            (programs / path.name).symlink_to(path)
    script = steps(
        call("grep", pattern="needle"),
        call("find", pattern="*.txt"),
        call("bash", command=f"cat a.txt {user.home}/diary; echo x > {packages}/x.pth"),
    )
    subagent = f"PATH={programs} {user.home}/.local/bin/subagent"
    await user.sh(f"{subagent} run --name first --worktree {shlex.quote(script)}")
    rpc = await user.daemon.connect()
    found, listed, shell = (each["content"] for each in await rpc.tool_results("first"))
    assert (found.strip(), listed.strip()) == ("a.txt:1:needle", "a.txt")
    assert "needle" in shell and "private" not in shell and not (packages / "x.pth").exists()

    await user.sh("subagent daemon install --manager systemd")
    unit = (user.home / ".config/systemd/user/subagentd.service").read_text()
    [start] = re.findall(r"(?m)^ExecStart=(.*)", unit)
    assert await user.sh(f"{start} --version") == f"subagentd {__version__}\n"

    version_file = moved / "protocol/subagent_protocol/__init__.py"
    version_file.write_text(version_file.read_text().replace(__version__, "99.0"))
    await user.sh(f"cd {moved}; uv tool install -q --reinstall '.[bedrock]'")
    await user.sh(f"{tool}/bin/python -c 'import aws_bedrock_token_generator'")
    assert await user.sh(f"{start} --version") == "subagentd 99.0\n"
    assert "subagent daemon restart" in await user.sh("subagent list")
    await user.sh("subagent daemon restart")
    assert json.loads(await user.sh("subagent daemon status --json"))["version"] == "99.0"
    assert json.loads(await user.sh("subagent show first --json"))["status"] == "completed"
