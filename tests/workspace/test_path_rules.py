"""Read and Edit rules, as the file tools and the shell meet them."""

import os

import pytest

from subagentd.config.rules.definitions import Rule
from subagentd.policy import covers, denied_paths
from subagentd.policy.access import Grants
from subagentd.policy.path_rules import PathRules
from subagentd.policy.rules import Rules
from subagentd.run.workspace import sandbox_hint
from subagentd.workspace.hosted_process import Program
from tests.support.repo import git, make_repo, write_files
from tests.workspace.fixtures import fails, refused, sh, use
from tests.workspace.stand_ins import use_bubblewrap

FILES = {
    ".env": "CANARY",
    "private/plan": "CANARY",
    "a/b/key.PEM": "CANARY",
    "conf/db/login": "CANARY",
    "lock": "old",
    "vendor/lib/code": "old",
    "open": "CANARY-free",
}
DENIED = (
    *("Read(**/.env*)", "Read(./private/**)", "Read(*.pem)", "Read(/conf/db/login)"),
    *("Edit(/lock)", "Edit(vendor/**)"),
)
SHOW_ALL = "grep -rs --exclude-dir=.git CANARY .; true"


def rules(folder, *texts, effect="deny"):
    parts = (text.removesuffix(")").partition("(") for text in texts)
    source = f"{folder}/.claude/settings.json"
    return tuple(Rule(effect, tool, path or None, source, str(folder)) for tool, _, path in parts)


def script(workspace, text):
    """A command that names no path itself."""
    write_files(workspace.files.scratch(), {"script": text})
    return 'bash "$TMPDIR/script"'


async def run(workspace, text):
    return await sh(workspace, script(workspace, f"{text}\ntrue"))


@pytest.mark.parametrize("in_sandbox", [True, False])
async def test_the_file_tools_refuse_and_leave_out_what_is_denied(sandboxed, folder, in_sandbox):
    write_files(folder, FILES)
    (folder / "link").symlink_to("private/plan")
    (folder / "late.pem").symlink_to("nothing")
    notes, sandboxed.person.granted = sandboxed.person.notes, Grants(paths=(str(folder),))
    workspace = await sandboxed.open(
        sandboxed=in_sandbox,
        readable_paths=(f"{folder}/private",),
        rules=rules(folder, *DENIED) + rules(folder, "Read(**)", "Edit(**)", effect="allow"),
    )
    said = await refused(workspace, "read", path="link", why="to see")
    assert f"Read(./private/**) in {folder}/.claude/settings.json" in said
    assert "Read(./private/**)" in notes[0]
    for tool, more in {"ls": {}, "grep": {"pattern": "."}, "find": {"pattern": "*"}}.items():
        assert "denies" in await refused(workspace, tool, path="private", **more)
    for path in (".env", "new/.ENV.local", "late.pem", "lock", "vendor/new", "link"):
        assert "denies" in await refused(workspace, "write", path=path, content="")
    assert "denies" in await refused(workspace, "edit", path="lock", oldText="old", newText="new")
    assert "old" in await use(workspace, "read", path="lock")
    assert await use(workspace, "grep", pattern="CANARY") == "open:1:CANARY-free"
    assert await use(workspace, "ls", path="a/b") == "[The folder is empty.]"
    assert await use(workspace, "find", pattern="{*.PEM,plan,private,lock}") == "lock"
    assert not sandboxed.person.asked


async def test_an_ask_rule_asks_for_each_call(machine, folder):
    write_files(folder, {"notes/a": "hit", "b": "hit"})
    asking = rules(folder, "Read(notes/**)", "Edit", effect="ask")
    workspace = await machine.open(sandboxed=False, rules=asking + rules(folder, "Edit(c)"))
    assert await refused(workspace, "read", path="notes/a") == "The user said no."
    assert await refused(workspace, "write", path="new", content="") == "The user said no."
    assert await use(workspace, "grep", pattern="hit") == "b:1:hit"
    assert len(machine.person.asked) == 2 and not (folder / "new").exists()
    machine.person.agrees = True
    assert "denies" in await refused(workspace, "write", path="c", content="")
    assert await use(workspace, "grep", pattern="hit", path="notes") == "notes/a:1:hit"
    await use(workspace, "write", path="notes/a", content="new")
    calls = [command for _, command, _ in machine.person.asked[2:]]
    assert calls == ["grep notes", "write notes/a", "write notes/a"]


@pytest.mark.parametrize("launcher", ["shared", "own"])
async def test_the_shell_can_neither_read_nor_change_nor_move_them(
    sandboxed, root, folder, launcher
):
    if launcher == "own":
        await use_bubblewrap(sandboxed, root, 'if "--userns" in a: sys.exit("no")')
    write_files(folder, FILES)
    write_files(root, {"outside/x.key": "CANARY", "target": "CANARY"})
    (folder / "linked.pem").symlink_to(root / "target")
    denied = rules(folder, *DENIED, f"Read(/{root}/outside/*.key)")
    workspace = await sandboxed.open(
        rules=denied, readable_paths=(f"{root}/outside",), writable=(f"{folder}/vendor/lib",)
    )
    await run(
        workspace,
        "chmod 644 .env; for f in .env lock vendor/lib/code vendor/new private/new; do "
        "echo x >$f; rm -f $f; done; mv conf/db conf/x; mv conf y; ln lock hard && echo x >hard",
    )
    assert {name: (folder / name).read_text() for name in FILES} == FILES
    assert not any((folder / name).exists() for name in ("vendor/new", "private/new"))
    shown = await run(workspace, f"cat lock linked.pem ../outside/* 2>/dev/null; {SHOW_ALL}")
    assert shown == "old./open:CANARY-free\n"


async def test_a_match_that_comes_later_is_covered_from_the_next_command(
    sandboxed, folder, monkeypatch
):
    monkeypatch.setattr(denied_paths, "SETTLED_SECONDS", 0.02)
    workspace = await sandboxed.open(rules=rules(folder, "Read(*.pem)"))
    await sh(workspace, "sleep 60 &")
    assert await sh(workspace, "touch other; pgrep -c sleep") == "1\n"
    for _ in range(2):  # The second takes the first's place, often under its inode number.
        (folder / "a/b/new.pem").unlink(missing_ok=True)
        write_files(folder, {"a/b/new.pem": "CANARY"})
        assert "CANARY" not in await run(workspace, SHOW_ALL)


async def test_git_finds_a_hidden_file_unchanged_and_commits_no_change_to_it(sandboxed, root):
    repo = make_repo(root / "repo", FILES)
    for name in FILES:
        os.utime(repo / name, (1e9, 1e9))
    git(repo, "update-index", "--refresh")
    workspace, sandboxed.person.agrees = (
        await sandboxed.open(repo, rules=rules(repo, *DENIED)),
        True,
    )
    assert await sh(workspace, "echo x >open; git status --short") == " M open\n"
    command = "git add -A && git -c user.name=a -c user.email=a@example.invalid commit -qam b"
    await use(workspace, "bash", command=command, needs="commit", why="to save")
    assert git(repo, "show", "--format=", "--name-only") == "open"
    assert git(repo, "status", "--short") == ""


async def test_installed_packages_keep_their_folders_but_not_their_matching_files(
    sandboxed, folder
):
    files = ["dist/a", "node_modules/p/dist/a", "node_modules/p/a.pem"]
    write_files(folder, dict.fromkeys(files, "CANARY"))
    workspace = await sandboxed.open(rules=rules(folder, "Read(./dist)", "Read(*.pem)"))
    assert await run(workspace, SHOW_ALL) == "./node_modules/p/dist/a:CANARY\n"


async def test_programs_keep_packages_builds_and_git_but_not_the_secrets_there(sandboxed, root):
    repo = make_repo(root / "repo", {".gitignore": "dist\n", "out/own": "CANARY"})
    needed = [".venv/lib/cacert.pem", "dist/a.js", "node_modules/p/token.js", "venv/lib/token.py"]
    secret = ["dist/a/.env", "dist/secrets/a", "node_modules/p/a.key", "src/token.py", "venv/own"]
    write_files(repo, dict.fromkeys(needed + secret, "CANARY"))
    write_files(repo, {"venv/pyvenv.cfg": "", ".venv/bin/activate": "", "src/pyvenv.cfg": ""})
    folders = ("./.venv", "/venv", "./node_modules", "/dist", "./out", "./.git")
    denied = rules(repo, *(f"Read({each}/**)" for each in folders), "Read(**/*token*)")
    workspace = await sandboxed.open(repo, rules=denied)
    shown = await run(workspace, "grep -rls CANARY --exclude-dir=.git | sort")
    assert shown.split() == needed
    assert "Read(./.git/**), Read(./.venv/**)" in sandboxed.person.notes[0]
    await sh(workspace, "source .venv/bin/activate && git log && rm dist/a.js && mkdir dist/b")
    for command in ("cat node_modules/p/token.js", "grep x .git/HEAD", "touch dist/.env"):
        assert "Not run. The rule" in await fails(workspace, command)
    assert "denies" in await refused(workspace, "read", path="venv/lib/token.py")
    await run(workspace, "mv src vendor 2>&-")
    assert "CANARY" not in await run(workspace, "cat vendor/* 2>&-")


@pytest.mark.parametrize("committed", ["dist/\n", "\ufeffdist/  \r\n", "dist/\nout\n!out\n"])
async def test_an_uncommitted_ignore_line_uncovers_no_folder(sandboxed, root, committed):
    repo = make_repo(root / "repo", {".gitignore": committed})
    write_files(repo, dict.fromkeys(["dist/a", "out/a", "bin/a", "lib/build/a"], "CANARY"))
    write_files(repo, {".gitignore": f"{committed}bin\n", "lib/.gitignore": "build\n"})
    denied = rules(repo, *(f"Read(/{name}/**)" for name in ("dist", "out", "bin", "lib/build")))
    assert await run(await sandboxed.open(repo, rules=denied), SHOW_ALL) == "./dist/a:CANARY\n"


async def test_what_is_too_much_for_the_sandbox_is_noted_or_refused(sandboxed, folder, monkeypatch):
    monkeypatch.setattr(covers, "MAX_COVERS", 1)
    write_files(folder, dict.fromkeys(["a.pem", "node_modules/b.pem"], "CANARY"))
    notes = sandboxed.person.notes
    workspace = await sandboxed.open(rules=rules(folder, "Read(*.pem)"))
    assert await run(workspace, SHOW_ALL) == "./node_modules/b.pem:CANARY\n"
    assert "installed packages" in notes.pop()
    write_files(folder, {"c.pem": ""})
    assert "Read(*.pem)" in await fails(workspace, "true")
    (folder / "c.pem").unlink()
    monkeypatch.setattr(denied_paths, "MAX_FOLDERS", 1)
    assert "./a.pem" not in await run(workspace, SHOW_ALL)
    assert "folders only" in notes.pop()


async def test_a_hosted_program_is_bound_too(sandboxed, folder):
    write_files(folder, FILES)
    workspace = await sandboxed.open(rules=rules(folder, *DENIED))
    program = Program("bash", ("-c", "cat .env private/plan lock 2>&-; echo"), {}, (), False)
    process = await workspace.host_process(program)
    assert await process.reader.readline() == b"old\n"


async def test_without_a_sandbox_a_command_that_names_a_denied_path_is_refused(machine, folder):
    write_files(folder, FILES)
    workspace = await machine.open(sandboxed=False, rules=rules(folder, *DENIED))
    for command in (
        *("true && cat private/*", "cat .e*", "wc <.env", "echo x >.env.new", "echo x >>lock"),
        *("cd conf && head db/login", "sed -i s/a/b/ lock", "cp open vendor/lib", "rm lock"),
        *("env bash -c 'grep x .env'", "echo $(true --in=a/b/key.PEM)", "git show HEAD:.env"),
        "touch private/node_modules/a",
        f"cat {folder}/.env # {'long ' * 500}",
    ):
        assert "Not run. The rule" in await fails(workspace, command), command
    for command in ("cat lock 2>&1", "cp lock copy", "echo .env >>list", "true private x.pem"):
        await sh(workspace, command)
    assert "plainly name" in machine.person.notes[0]


async def test_in_the_sandbox_a_command_that_names_a_path_is_refused_or_asks(sandboxed, folder):
    asking = rules(folder, "Edit(notes)", effect="ask")
    workspace = await sandboxed.open(rules=rules(folder, "Read(.env)") + asking)
    assert await fails(workspace, "echo x >notes") == "The user said no."
    assert not sandboxed.person.notes
    assert "Read(.env)" in await fails(workspace, "echo x >.env")
    assert not {"notes", ".env"} & set(os.listdir(folder))


def test_a_folder_that_cannot_be_listed_is_covered_whole(folder, monkeypatch):
    def scandir(path, real=os.scandir):
        if str(path).endswith("/closed"):
            raise PermissionError
        return real(path)

    (folder / "closed").mkdir()
    monkeypatch.setattr(os, "scandir", scandir)  # Root can list any folder.
    top = str(folder)
    path_rules = PathRules(rules(folder, "Edit(/lock)", "Read(*.pem)"), top, top, "/")
    finder = denied_paths.DeniedPaths(path_rules, Rules({}, {}), top, [top], {})
    found = [(each.rule.tool, each.path) for each in finder.find().paths]
    assert found == [("Read", f"{top}/closed")]


async def test_a_failure_is_not_put_down_to_a_rule_that_hides_nothing(sandboxed, folder):
    asking = rules(folder, "Read(notes/**)", effect="ask")
    workspace = await sandboxed.open(rules=rules(folder, "Read(//dev/**)") + asking)
    said = await fails(workspace, script(workspace, f"cat /dev/null {folder}/notes/a"))
    assert "notes/a: No such file" in said and "rule" not in said


async def test_a_failure_that_a_rule_causes_names_the_rule_and_its_file(sandboxed, folder):
    write_files(folder, FILES | {"node_modules/a": ""})
    workspace = await sandboxed.open(rules=rules(folder, *DENIED, "Read(node_modules)"))
    for text, rule in {"cat private/plan": "Read(./private/**)", "rm lock": "Edit(/lock)"}.items():
        output, _, hint = (await fails(workspace, script(workspace, text))).partition("[Exit")
        for said in (hint, await sandbox_hint(workspace, "check", output)):
            assert f"{rule} in {folder}/.claude/settings.json" in said
    assert "rule" not in await fails(workspace, script(workspace, "cat node_modules/missing"))
