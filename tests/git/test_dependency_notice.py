import json
import shutil
import subprocess

import pytest

from subagentd.git.dependency_notice import dependency_notice
from subagentd.git.tree_plan import TreePlan
from tests.git.support import commit
from tests.support.model import call, steps
from tests.support.repo import write_files

NODE = {"package.json": '{"devDependencies": {"left": "1"}}'}
NPM = NODE | {"package-lock.json": "one\ntwo\n"}
PYTHON = {"pyproject.toml": '[project]\ndependencies = ["Left.Pad>=1"]'}
UV = PYTHON | {"uv.lock": ""}
CARGO = {"Cargo.lock": '[[package]]\nsource = "registry+x"\n'}
POETRY = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install"
VENDOR = "mkdir -p .cargo && cargo vendor --locked --respect-source-config >> .cargo/config.toml"
MODULES = {"node_modules/left/index.js": ""}


def under(folder, files):
    return {f"{folder}/{name}": text for name, text in files.items()}


@pytest.fixture
def notice(root):
    """Of a tree and a checkout that have the same files, but for those `in_checkout`."""

    def look(files, in_checkout=None, cwd="", **env):
        write_files(tree := root / "tree", files)
        write_files(root / "checkout", files | (in_checkout or {}))
        places = {"root": str(tree), "cwd": str(tree / cwd), "origin": str(root / "checkout")}
        unused = dict.fromkeys(("agent_id", "label", "base", "head", "git_dir"), "")
        plan = TreePlan(**places, **unused, env={})
        return dependency_notice(plan, {"HOME": str(root / "home"), "PATH": ""} | env)

    return look


def setup_in(notice):
    return json.loads(notice.partition('"worktreeSetup": ')[2])


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (UV, "uv sync --frozen"),
        (PYTHON, "python3 -m venv .venv && .venv/bin/pip install -e ."),
        ({"poetry.lock": "", "poetry.toml": "virtualenvs.in-project = true"}, POETRY),
        (NPM, "npm ci"),
        (NODE, "npm install"),
        ({"pnpm-lock.yaml": "", "pnpm-workspace.yaml": ""}, "pnpm install --frozen-lockfile"),
        (NODE | {"yarn.lock": "# yarn lockfile v1\n"}, "yarn install --frozen-lockfile"),
        (NODE | {"yarn.lock": "# new\n\n__metadata:\n"}, "yarn install --immutable"),
        (NODE | {"bun.lock": ""}, "bun install --frozen-lockfile"),
        (CARGO, VENDOR),
        ({"composer.json": '{"require": {"a/b": "1"}}'}, "composer install"),
        (NPM | under("packages/a", NODE), "npm ci"),
        (
            under("api", UV) | under("apps/web", NPM),
            "(cd ./api && uv sync --frozen) && (cd ./apps/web && npm ci)",
        ),
    ],
)
def test_dependencies_that_are_not_installed_get_their_command(notice, files, command):
    told = notice(files)
    assert "not installed" in told and setup_in(told) == command


@pytest.mark.parametrize(
    ("files", "lockfile", "command"),
    [
        (NPM | MODULES, "package-lock.json", "npm ci"),
        ({"go.sum": "a"}, "go.sum", "go mod vendor"),
        (
            CARGO | {".cargo/config.toml": "source.vendored-sources.directory = 0"},
            "Cargo.lock",
            "cargo vendor --locked",
        ),
        (
            NPM | MODULES | {"a/b/poetry.lock": ""},
            "a/b/poetry.lock",
            f"(cd ./a/b && {POETRY})",
        ),
    ],
)
def test_a_lockfile_that_differs_is_named(notice, files, lockfile, command):
    told = notice(files, {lockfile: "newer"})
    assert told.startswith(f"{lockfile} differs") and setup_in(told) == command


@pytest.mark.parametrize(
    ("files", "env"),
    [
        (NPM | MODULES, {}),
        (NPM | {".pnp.cjs": ""}, {}),
        ({"package.json": '{"scripts": {}}', "pyproject.toml": "[tool.ruff]"}, {}),
        ({"package.json": "[", "pyproject.toml": "project = 1", "composer.json": b"\xff"}, {}),
        (UV | {".venv/pyvenv.cfg": ""}, {}),
        (UV, {"VIRTUAL_ENV": "/elsewhere"}),
        (PYTHON, {"CONDA_PREFIX": "/elsewhere"}),
        (PYTHON | {"poetry.lock": ""}, {}),
        ({"go.sum": "a", "Gemfile.lock": "a", "Cargo.lock": "[[package]]\n"}, {}),
        ({"composer.json": '{"require": {"php": "8"}}'}, {}),
        (CARGO | {".cargo/config.toml": 'source.own.directory = "crates"'}, {}),
        (under("examples/one", NPM), {}),
        (NPM | MODULES | under("tool", UV), {}),
    ],
)
def test_a_project_that_lacks_nothing_gets_no_notice(notice, files, env):
    assert notice(files, **env) is None


def test_packages_outside_the_project_count(notice, root):
    site = "usr/lib/python3.11/site-packages/left_pad-1.dist-info/METADATA"
    write_files(root, {"usr/bin/python3": "", site: "", "home/.cargo/registry/index/a": ""})
    (root / "usr/bin/python3").chmod(0o755)
    assert notice(PYTHON | CARGO, PATH=str(root / "usr/bin")) is None
    shutil.rmtree(root / "usr/lib")
    assert "pyproject.toml" in notice(PYTHON | CARGO, PATH=str(root / "usr/bin"))


def test_line_ends_are_no_difference(notice):
    assert notice(NPM | MODULES, {"package-lock.json": "one\r\ntwo\r\n"}) is None


def test_an_empty_folder_counts_only_as_an_overlay_of_the_checkouts(notice, root):
    (root / "tree/node_modules").mkdir(parents=True)
    assert "not installed" in notice(NPM)
    assert notice(NPM, MODULES) is None


def test_the_agents_folder_is_looked_at_however_deep_and_its_name_stays_text(notice, root):
    folder = "tests/a/-b/it's $(here)"
    command = setup_in(notice(under(folder, NPM), cwd=folder)).replace("npm ci", "pwd")
    ran_in = subprocess.check_output(command, shell=True, cwd=root / "tree", text=True)
    assert ran_in == f"{root}/tree/{folder}\n"


async def test_person_and_agent_are_told_unless_a_setup_is_set(rpc, repo, model):
    commit(repo, {"go.sum": "old"})
    commit(repo, {"go.sum": "new"})
    look = steps(call("ls"))
    [note] = (await rpc.run(look, isolation="worktree", base="HEAD~"))["notes"]
    assert note.startswith("go.sum differs") and setup_in(note) == "go mod vendor"
    assert "go.sum differs" in json.dumps(model.requests[0])

    await rpc.allow_commands()
    await rpc.call("settings.set", key="worktreeSetup", value="true")
    record = await rpc.run(look, isolation="worktree", base="HEAD~")
    assert record["status"] == "completed" and not record.get("notes")
