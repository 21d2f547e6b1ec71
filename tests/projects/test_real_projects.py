"""Agents in trees pass the test runs of real projects, with no set-up and no network."""

import json
from hashlib import sha256

import pytest
from aiohttp import web

from tests.support.model import call
from tests.support.packages import tarball
from tests.support.repo import write_files

pytestmark = pytest.mark.slow
both_ways = pytest.mark.parametrize("sandbox", ["default", "off"])

# In each project the answer is 41, and the tests want 42.
UV_PROJECT = {
    "pyproject.toml": """
[project]
name = "app"
version = "1.0"
requires-python = ">=3.11"
scripts = { answer = "app:main" }

[dependency-groups]
dev = ["pytest"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
""",
    ".gitignore": ".venv\n__pycache__\n",
    "src/app/__init__.py": "ANSWER = 41\n\ndef main():\n    print('answer', ANSWER)\n",
    "tests/test_app.py": "import app\n\ndef test_answer():\n    assert app.ANSWER == 42\n",
}
PNPM_WORKSPACE = {
    "package.json": '{"private": true, "scripts": {"test": "pnpm -r test"}}',
    "pnpm-workspace.yaml": "packages:\n  - packages/*\n",
    ".gitignore": "node_modules\n",
    "packages/core/package.json": '{"name": "core", "version": "1.0.0"}',
    "packages/core/index.js": "exports.answer = 41;\n",
    "packages/app/package.json": json.dumps(
        {
            "name": "app",
            "scripts": {"test": "uvu tests"},
            "dependencies": {"core": "workspace:*"},
            "devDependencies": {"uvu": "0.5.6"},
        }
    ),
    "packages/app/tests/answer.js": """
const { test } = require("uvu");
test("answer", () => require("uvu/assert").is(require("core").answer, 42));
test.run();
""",
}
MANIFEST = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
CRATE = {
    "Cargo.toml": MANIFEST.format("app") + '[dependencies]\ndemo = "1"\n',
    ".gitignore": "/target\n",
    "src/main.rs": """
const ANSWER: u32 = 41;
fn main() { println!("answer {}", demo::same(ANSWER)); }
#[test]
fn answer() { assert_eq!(demo::same(ANSWER), 42); }
""",
}


def grow(folder):
    """A small folder is copied, where a real project's would be an overlay."""
    return f"truncate -s 20M {folder}/.filler"


def is_overlay(folder, sandbox):
    return f"{'!' if sandbox == 'off' else ''} mountpoint {folder}"


def passed(output):
    return output.rstrip().endswith("status 0")


async def mend(user, path, runs, then=()):
    """Each of `runs` must fail with its words before an edit of `path`, and pass after it.

    Returns the outputs of all commands.
    """
    before = user.files()
    # In any folder, Python misses an edit that keeps the size and falls in the same second.
    edit = call("edit", path=path, edits=[{"oldText": "41", "newText": "41 + 1"}])
    agent = await user.spawn(*runs, call("read", path=path), edit, *runs, *then)
    record, outputs = await user.finish(agent)
    for words, output in zip(runs.values(), outputs, strict=False):
        assert words in output and not passed(output), output
    assert len(outputs) == 2 * len(runs) + len(then)
    for output in outputs[len(runs) :]:
        assert passed(output), output
    assert not record.get("notes")
    assert await user.changed_on_branch(record) == [path]
    assert user.files() == before
    return outputs


@both_ways
async def test_a_uv_project(user, uv, sandbox):
    # The run leaves bytecode of the old source. Without its cache, uv can build nothing offline.
    await user.create(UV_PROJECT, "uv sync; uv run pytest || true; uv cache clean")
    await user.start_daemon(sandbox)
    runs = dict.fromkeys((".venv/bin/pytest", "uv run pytest"), "assert 41 == 42")
    scripts = (".venv/bin/answer", "uv run answer")
    outputs = await mend(
        user, "src/app/__init__.py", runs, (is_overlay(".venv", sandbox), *scripts)
    )
    assert all("answer 42" in output for output in outputs[-2:])
    assert "Building" not in "".join(outputs)


async def test_uv_still_rebuilds_an_install_whose_build_files_differ(user, uv):
    await user.create(UV_PROJECT, "sed -i '/^dev/d' pyproject.toml; uv lock")
    await user.sh("sed -i 's/{ answer/{ other/' pyproject.toml; uv sync")
    await user.start_daemon("default")
    _, [output] = await user.finish(await user.spawn("uv run --offline answer"))
    assert "answer 41" in output, output


@both_ways
async def test_a_pnpm_workspace(user, pnpm, sandbox):
    await user.create(PNPM_WORKSPACE, f"pnpm install; {grow('node_modules')}")
    await user.start_daemon(sandbox)
    runs = ("cd packages/app && node_modules/.bin/uvu tests", "pnpm test")
    outputs = await mend(
        user,
        "packages/core/index.js",
        dict.fromkeys(runs, "--41"),
        [is_overlay("node_modules", sandbox)],
    )
    assert all("Passed:    1" in output for output in outputs[2:4])


@pytest.fixture
async def crates(user, cargo):
    """A registry on loopback, in place of cargo's usual one."""
    source = {"Cargo.toml": MANIFEST.format("demo"), "src/lib.rs": "pub fn same(n: u32) -> u32 {n}"}
    crate = tarball({f"demo-1.0.0/{name}": text for name, text in source.items()})
    entry = {"name": "demo", "vers": "1.0.0", "deps": [], "features": {}}
    (folder := user.root / "crates").mkdir()
    (app := web.Application()).router.add_static("/", folder)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    files = {
        "config.json": json.dumps({"dl": f"{url}/dl"}),
        "de/mo/demo": json.dumps(entry | {"cksum": sha256(crate).hexdigest()}),
        "dl/demo/1.0.0/download": crate,
    }
    write_files(folder, files)
    config = f'source.crates-io.replace-with = "own"\nsource.own.registry = "sparse+{url}/"\n'
    write_files(user.home, {".cargo/config.toml": config})
    yield
    await runner.cleanup()


@both_ways
async def test_a_cargo_crate(user, crates, sandbox):
    await user.create(CRATE, f"cargo test --no-run; {grow('target')}")
    await user.start_daemon(sandbox)
    outputs = await mend(
        user, "src/main.rs", {"cargo test": "left: 41"}, [is_overlay("target", sandbox)]
    )
    assert "1 passed" in outputs[1]
    assert "Compiling demo" not in "".join(outputs)


def build_with(answer):
    return f"sed -i 's/= [0-9]*;/= {answer};/' src/main.rs; cargo run -q | grep 'answer {answer}'"


@both_ways
async def test_the_checkouts_build_of_another_source_is_not_fresh(user, crates, sandbox):
    await user.create(CRATE, f"cargo build; {grow('target')}")
    await user.start_daemon(sandbox)
    # Leaves a tree of old files, for the next agent to take over.
    await user.finish(await user.spawn("true"))
    await user.sh(build_with(77))
    _, [output] = await user.finish(await user.spawn("cargo run"))
    assert "answer 41" in output, output


@both_ways
@pytest.mark.parametrize("first", ["true", "cargo run"])
async def test_nor_is_one_that_it_makes_during_the_run(user, crates, sandbox, first):
    await user.create(CRATE, f"cargo build; {grow('target')}")
    await user.start_daemon(sandbox)
    await user.rpc.call("events.subscribe")
    agent = await user.spawn(first, call("ask_parent", question="Built?"), "cargo run")
    await user.rpc.event("question_asked", agent)
    await user.sh(build_with(77))
    await user.rpc.call("agents.answer", id=agent, answer="Yes")
    _, [_, output] = await user.finish(agent)
    assert "answer 41" in output, output


async def test_the_line_in_the_notice_mends_a_crate_that_was_never_fetched(user, crates):
    await user.create(CRATE, "cargo fetch")
    await user.sh("rm -r ~/.cargo/registry")
    await user.start_daemon("default")
    record, [output] = await user.finish(await user.spawn("CARGO_NET_RETRY=0 cargo run"))
    assert not passed(output)
    command = json.loads(record["notes"][0].partition('"worktreeSetup": ')[2])
    await user.rpc.call("settings.set", key="worktreeSetup", value=command)
    record, [output] = await user.finish(await user.spawn("cargo run"))
    assert "answer 41" in output and not record["worktree"]["branch"], output
