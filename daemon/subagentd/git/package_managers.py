"""How each ecosystem declares, locks and installs a project's dependencies. All of it blocks."""

import glob
import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Env = Mapping[str, str]


@dataclass(frozen=True)
class Ecosystem:
    lockfiles: Mapping[str, str]
    """Each with the command that installs what it pins. The first that a folder has counts."""
    manifests: Mapping[str, str]
    """Each with the command for a project that has no lockfile."""
    installs_in: tuple[str, ...] = ()
    needs_install: Callable[[Path, Env], bool] = lambda folder, env: False
    """Whether the project has dependencies, and they cannot be kept anywhere else."""


def install_command(ecosystem: Ecosystem, file: Path) -> str:
    # Yarn 2 renamed the flag, and added this section to the lockfile.
    if file.name == "yarn.lock" and b"\n__metadata:" in file.read_bytes():
        return "yarn install --immutable"
    if file.name == "Cargo.lock" and "vendored-sources" in _read(
        file.parent / ".cargo/config.toml"
    ):
        return "cargo vendor --locked"
    return ecosystem.lockfiles.get(file.name) or ecosystem.manifests[file.name]


def _read(file: Path) -> str:
    """Only a regular file: an agent may have left a pipe, or a link to a device."""
    return file.read_text("utf-8-sig") if file.is_file() else ""


def _node_needs_install(folder: Path, env: Env) -> bool:
    manifest = json.loads(_read(folder / "package.json") or "{}")
    keys = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")
    return any(map(manifest.get, keys)) or (folder / "pnpm-workspace.yaml").exists()


def _composer_needs_install(folder: Path, env: Env) -> bool:
    manifest = json.loads(_read(folder / "composer.json") or "{}")
    if "COMPOSER_VENDOR_DIR" in env or "vendor-dir" in manifest.get("config", ()):
        return False
    # A name with no vendor is PHP itself, or an extension.
    return any("/" in name for key in ("require", "require-dev") for name in manifest.get(key, ()))


def _cargo_needs_install(folder: Path, env: Env) -> bool:
    home = Path(env.get("CARGO_HOME") or f"{env.get('HOME', '')}/.cargo")
    if (home / "registry").exists() or (home / "git").exists():
        return False
    settings = _read(home / "config.toml") + _read(folder / ".cargo/config.toml")
    is_vendored = re.search(r"(directory|local-registry) *=", settings)
    return not is_vendored and "\nsource = " in _read(folder / "Cargo.lock")


def _mix_needs_install(folder: Path, env: Env) -> bool:
    return "MIX_DEPS_PATH" not in env and "deps_path" not in _read(folder / "mix.exs")


def _python_needs_install(folder: Path, env: Env) -> bool:
    if any(map(env.get, ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT"))):
        return False
    import tomllib  # late, as few daemons need it

    manifest = tomllib.loads(_read(folder / "pyproject.toml"))
    tool = manifest.get("tool", {})
    if (folder / "poetry.lock").exists() or "poetry" in tool:
        settings = tomllib.loads(_read(folder / "poetry.toml"))
        return settings.get("virtualenvs", {}).get("in-project") is True
    if (folder / "Pipfile").exists() or "envs" in tool.get("hatch", {}):
        return False
    wanted = [
        *manifest.get("project", {}).get("dependencies", ()),
        *(each for group in manifest.get("dependency-groups", {}).values() for each in group),
        *_read(folder / "requirements.txt").splitlines(),
    ]
    names = [found[0] for each in wanted if (found := re.match(r"\w[\w.-]*", str(each)))]
    if (folder / "uv.lock").exists():
        return bool(names) or "workspace" in tool.get("uv", {})
    return bool(names) and not _python_may_have(names, env)


def _python_may_have(names: list[str], env: Env) -> bool:
    """Whether the Python on the PATH has any of them. Nothing is executed."""
    if not (python := shutil.which("python3", path=env.get("PATH", ""))):
        return False
    if Path(python).parent.name == "shims":  # only its version manager knows which one runs
        return True
    from importlib.metadata import distributions  # late, as few daemons need it

    prefix = Path(python).parents[1]
    prefixes = (prefix, prefix / "local", f"{env.get('HOME', '')}/.local")
    patterns = (f"{glob.escape(str(each))}/lib*/python3*/*-packages" for each in prefixes)
    sites = [site for pattern in patterns for site in glob.glob(pattern)]
    sites += filter(os.path.isabs, env.get("PYTHONPATH", "").split(os.pathsep))
    return any(True for name in names for _ in distributions(name=name, path=sites))


_IN_NEW_VENV = "python3 -m venv .venv && .venv/bin/pip install"
# It prints the settings that make cargo use the folder.
_CARGO_VENDOR = (
    "mkdir -p .cargo && cargo vendor --locked --respect-source-config >> .cargo/config.toml"
)

# Each command installs into the tree, as what a setup adds to a cache in the home ends with it.
ECOSYSTEMS = (
    Ecosystem(
        {
            "uv.lock": "uv sync --frozen",
            "poetry.lock": "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install",
            "pdm.lock": "pdm sync",
            "Pipfile.lock": "PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev",
            "pixi.lock": "pixi install --frozen",
            "requirements.txt": f"{_IN_NEW_VENV} -r requirements.txt",
        },
        {"pyproject.toml": f"{_IN_NEW_VENV} -e ."},
        (".venv", "venv", "env", ".env", ".pixi", ".direnv", ".tox", ".nox", "__pypackages__"),
        _python_needs_install,
    ),
    Ecosystem(
        {
            "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
            "yarn.lock": "yarn install --frozen-lockfile",
            **dict.fromkeys(("bun.lock", "bun.lockb"), "bun install --frozen-lockfile"),
            **dict.fromkeys(("npm-shrinkwrap.json", "package-lock.json"), "npm ci"),
            "deno.lock": "deno install --frozen",
        },
        {"pnpm-workspace.yaml": "pnpm install", "package.json": "npm install"},
        ("node_modules", ".pnp.cjs", ".pnp.js"),
        _node_needs_install,
    ),
    Ecosystem({"Cargo.lock": _CARGO_VENDOR}, {}, ("vendor",), _cargo_needs_install),
    Ecosystem({"go.sum": "go mod vendor"}, {}),
    Ecosystem(
        {"Gemfile.lock": "bundle config set --local path vendor/bundle && bundle install"}, {}
    ),
    Ecosystem(
        {"composer.lock": "composer install"},
        {"composer.json": "composer install"},
        ("vendor",),
        _composer_needs_install,
    ),
    Ecosystem({"mix.lock": "mix deps.get"}, {}, ("deps",), _mix_needs_install),
)
