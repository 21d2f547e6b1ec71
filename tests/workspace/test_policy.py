"""What the file tools and the shell may read and write. All secrets here are stand-ins."""

import asyncio
import os
import threading

import pytest

from subagentd.policy import known_places
from subagentd.tools.base import ToolError
from subagentd.tools.file_changes import FileChanges
from tests.support.repo import git, make_repo, write_files
from tests.workspace.fixtures import fails, refused, sh, use

SECRETS = [
    "home/.ssh/id",
    "home/.netrc",
    "home/.config/gh/hosts.yml",
    "home/.cargo/credentials.toml",
    "sd/models.json",
    "sd/state/scratch/other/notes",
]
PROTECTED = [
    ".git/config",
    ".git/hooks/pre-commit",
    ".pi/agents/a.md",
    ".pi/subagents.json",
    ".agents/skills/s/SKILL.md",
    ".claude/agents/a.md",
    ".mcp.json",
]


async def cannot_write(workspace, path, why):
    assert why in await refused(workspace, "write", path=str(path), content="changed")
    if workspace.access.sandboxed:
        await fails(workspace, f"mkdir -p $(dirname {path}); echo changed >{path}")


async def can_write(workspace, path):
    await use(workspace, "write", path=str(path), content="a")
    assert await sh(workspace, f"echo b >>{path}; cat {path}") == "ab\n"


@pytest.fixture
async def tree(sandboxed, repo):
    """An isolated agent, in a tree that lies in the daemon's hidden state."""
    path = sandboxed.places.state / "worktrees/one/tree"
    git(repo, "clone", "-q", "--shared", str(repo), str(path))
    return await sandboxed.open(path, isolated_from=repo)


async def test_an_isolated_agent_cannot_write_to_the_main_tree(tree, repo):
    await sh(tree, f"ln -s {repo} link")
    for path in (repo, os.path.relpath(repo, tree.cwd), "link"):
        await cannot_write(tree, f"{path}/README.md", "outside the workspace")
    await fails(tree, f"git -C {repo} branch other")
    await fails(tree, f"ln {repo}/README.md hard")
    assert await use(tree, "read", path="link/README.md") == "hello\n"
    assert git(repo, "status", "--porcelain") == ""


async def test_an_isolated_agent_commits_but_cannot_configure_git(tree):
    await can_write(tree, "new")
    await sh(tree, "git add -A && git -c user.name=t -c user.email=t@example.invalid commit -m x")
    for name in ("config", "config.worktree", "commondir", "hooks/x", "info/x", "objects/info/x"):
        await cannot_write(tree, f".git/{name}", "protected")
    for path in (".git", ".git/objects", ".git/config"):
        await fails(tree, f"mv {path} {path}-moved")
    await tree.close()
    assert git(tree.cwd, "show", "--format=", "--name-only") == "new"
    assert not os.path.exists(f"{tree.cwd}/.git/commondir")


@pytest.mark.parametrize("exist", [True, False])
async def test_what_defines_agents_and_git_is_never_writable(workspace, folder, exist):
    write_files(folder, dict.fromkeys(PROTECTED if exist else [], ""))
    before = sorted(folder.rglob("*"))
    for path in PROTECTED:
        await cannot_write(workspace, path, "protected")
        for other in (path.upper(), f"deep/er/{path}"):
            assert "protected" in await refused(workspace, "write", path=other, content="")
        if workspace.access.sandboxed:
            await fails(workspace, f"mv {path.split('/')[0]} moved")
    await workspace.close()
    assert sorted(folder.rglob("*")) == before


async def test_links_lead_to_nothing_protected_and_cannot_be_replaced(sandboxed, folder):
    write_files(folder, {"conf/ai/a.md": "", "shared/b.md": "", ".Agents/c.md": ""})
    (folder / ".claude").symlink_to("conf/ai")
    (folder / ".Agents/agents").symlink_to("../shared")
    workspace = await sandboxed.open()
    for path in (".claude/a.md", "conf/ai/new.md", "shared/b.md", ".Agents/c.md"):
        await cannot_write(workspace, path, "protected")
    for command in ("rm .claude", "mv .claude x", "mv conf x"):
        await fails(workspace, command)
    await can_write(workspace, "conf/other")
    assert await sh(workspace, "grep ^Cap /proc/self/status | cut -f2 | sort -u") == "0" * 16 + "\n"


async def test_hooks_and_config_that_git_is_pointed_to_are_protected(workspace, folder):
    write_files(folder, {"team.gitconfig": "", "scripts/check": ""})
    git(folder, "init", "-q")
    git(folder, "config", "core.hooksPath", "tools/hooks")
    git(folder, "config", "include.path", "../team.gitconfig")
    (folder / ".git/hooks").mkdir(exist_ok=True)
    (folder / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    for path in ("tools/hooks/pre-commit", "team.gitconfig", "scripts/check"):
        await cannot_write(workspace, path, "protected")
    await can_write(workspace, "tools/other")


async def test_the_users_own_agents_are_protected_where_they_really_lie(workspace, machine, folder):
    write_files(folder, {"dotfiles/claude/agents/a.md": ""})
    (machine.home / ".claude").symlink_to(folder / "dotfiles/claude")
    await cannot_write(workspace, "dotfiles/claude/agents/a.md", "protected")


async def test_a_git_pointer_opens_nothing_hidden(workspace, root, folder):
    write_files(root, {"home/.ssh/id": "stand-in", "work/.git": f"gitdir: {root}/home/.ssh/id"})
    assert "hidden" in await refused(workspace, "read", path="~/.ssh/id")


async def test_memory_and_granted_folders_are_writable_before_they_exist(sandboxed, folder, root):
    granted = [folder / ".pi/agent-memory/a", root / "sd/state/agent-memory/a", root / "out"]
    workspace = await sandboxed.open(writable=tuple(map(str, [*granted, folder / ".claude/x"])))
    for each in granted:
        await sh(workspace, f"touch {each}/first")
        await can_write(workspace, each / "MEMORY.md")
    for path in (".pi/agent-memory/b/MEMORY.md", ".claude/x/y"):
        await cannot_write(workspace, path, "protected")
    await workspace.close()
    assert os.listdir(folder) == [".pi"]


async def test_a_read_only_agent_has_only_its_temporary_folder(sandboxed, folder, root):
    workspace = await sandboxed.open(can_write=False, writable=(str(root / "out"),))
    for path in ("f", root / "out/f"):
        await cannot_write(workspace, path, "read-only")
    await can_write(workspace, "/tmp/f")
    assert os.listdir(folder) == []


async def test_the_tools_and_the_shell_share_one_private_tmp(sandboxed, root):
    workspace, other = await sandboxed.open(), await sandboxed.open()
    path = f"{root}-private"
    await sh(workspace, f"mkdir {path}; echo mine >$TMPDIR/{root.name}-private/f; ln -s {path} to")
    assert await use(workspace, "read", path="to/f") == "mine\n"
    assert await use(workspace, "ls", path=path) == "f"
    assert await use(workspace, "grep", pattern="mine", path=path) == f"{path}/f:1:mine"
    assert await use(workspace, "find", pattern="f", path=path) == f"{path}/f"
    await use(workspace, "edit", path=f"{path}/f", oldText="mine", newText="ours")
    assert await sh(workspace, "cat to/f") == "ours\n"
    await fails(other, f"ls {path}")
    assert not os.path.exists(path)


async def test_without_a_sandbox_the_temporary_folder_is_tmpdir(machine, root):
    workspace = await machine.open(sandboxed=False)
    await can_write(workspace, await sh(workspace, "printf $TMPDIR/f"))
    await cannot_write(workspace, f"{root}-private", "outside the workspace")


@pytest.mark.parametrize("with_rg", [True, False])
@pytest.mark.parametrize("sandbox", [True, False])
async def test_secrets_are_hidden_from_every_tool(machine, root, folder, with_rg, sandbox):
    if sandbox:
        await machine.require_sandbox()
    workspace = await machine.open(sandboxed=sandbox, readable_paths=(str(machine.home),))
    write_files(root, {**dict.fromkeys(SECRETS, "stand-in"), "home/notes": "stand-in"})
    for number, name in enumerate(SECRETS):
        (folder / str(number)).symlink_to(root / name)
        for path in (str(root / name), str(number), f"../{name}"):
            assert "hidden" in await refused(workspace, "read", path=path)
            assert "hidden" in await refused(workspace, "grep", path=path, pattern=".")
        if workspace.access.sandboxed:
            await fails(workspace, f"cat {number}")
    if not with_rg:
        workspace.env["PATH"] = str(root)
    found = await use(workspace, "grep", pattern="stand-in", path=str(root))
    assert found == f"{root}/home/notes:1:stand-in"
    assert "No matches" in await use(workspace, "find", pattern="{id,*.yml,*.json}", path=str(root))
    assert await use(workspace, "ls", path="~") == ".cargo/\n.config/\nnotes"
    assert "hidden" in await refused(workspace, "ls", path="~/.ssh")


async def test_a_linked_store_and_the_daemons_own_home_are_hidden_too(sandboxed, root):
    write_files(root, {"vault/key": "stand-in", "home/.aws/key": "stand-in", "caller/f": ""})
    (root / "caller/.ssh").symlink_to(root / "vault")
    sandboxed.env["HOME"] = str(root / "caller")
    workspace = await sandboxed.open()
    for path in (root / "vault/key", root / "home/.aws/key", "~/.ssh/key"):
        assert "hidden" in await refused(workspace, "read", path=str(path))
        await fails(workspace, f"cat {path}")


async def test_a_secret_saved_during_the_run_is_hidden(sandboxed, root):
    write_files(root, {"home/.config/other": "", "home/.netrc": "old"})
    workspace = await sandboxed.open(readable_paths=(str(sandboxed.home),))
    await sh(workspace, "sleep 600 &")
    (root / "home/.netrc").unlink()
    write_files(root, {"home/.netrc": "stand-in"})
    assert "renewed" not in await fails(workspace, "cat ~/.netrc")
    write_files(root, {"home/.config/gh/hosts.yml": "stand-in"})
    assert "Background jobs have ended" in await fails(workspace, "cat ~/.config/gh/hosts.yml")


async def test_skills_stay_readable_inside_a_hidden_folder(sandboxed, root):
    write_files(root, {"sd/skills/s/SKILL.md": "skill", "sd/models.json": "stand-in"})
    workspace = await sandboxed.open(readable=(str(root / "sd/skills/s"),))
    path = root / "sd/skills/s/SKILL.md"
    assert await use(workspace, "read", path=str(path)) == "skill"
    assert await sh(workspace, f"cat $(find {root}/sd -type f)") == "skill"
    await cannot_write(workspace, path, "outside the workspace")


async def test_other_processes_are_hidden(workspace, folder):
    (folder / "f").touch()
    for path in ("/proc/self/environ", f"/proc/{os.getpid()}/root{folder}/f"):
        if os.path.exists("/proc/self"):
            assert "hidden" in await refused(workspace, "read", path=path)
    if workspace.access.sandboxed:
        assert len((await sh(workspace, "echo /proc/[0-9]*")).split()) == 2


@pytest.mark.parametrize("top", ["home", "."])
async def test_a_workspace_that_holds_home_keeps_it_protected(sandboxed, root, top):
    write_files(root, {**dict.fromkeys(SECRETS, "stand-in"), "home/.bashrc": "", "home/src/f": ""})
    before = sorted(os.listdir(sandboxed.home))
    workspace = await sandboxed.open(root / top)
    for name in (".bashrc", ".zshenv", ".config/autostart/x"):
        await cannot_write(workspace, f"~/{name}", "protected")
    for name in SECRETS:
        await fails(workspace, f"cat {root / name}")
        await cannot_write(workspace, root / name, "hidden")
    await fails(workspace, "mv ~ ~-moved")
    await can_write(workspace, "~/src/new")
    assert sorted(os.listdir(sandboxed.home)) == before


async def test_a_link_swapped_in_at_any_moment_gets_round_nothing(machine, root, folder):
    write_files(root, {"home/.ssh/id": "stand-in", "work/real/id": "plain"})
    (folder / "link").symlink_to(root / "home/.ssh")
    workspace, done = await machine.open(sandboxed=False), threading.Event()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                os.rename(folder / name, folder / "a")
                os.rename(folder / "a", folder / name)

    swapping, seen = asyncio.create_task(asyncio.to_thread(swap)), []
    try:
        while len(seen) < 20:
            try:
                seen.append(await use(workspace, "read", path="a/id"))
            except ToolError:
                continue
    finally:
        done.set()
        await swapping
    assert set(seen) == {"plain"}


async def test_a_write_follows_no_link_that_appears_after_the_check(machine, root, folder):
    make_repo(folder / "a", {"f": ""})

    def swap_then_make(_):
        (folder / "a").rename(folder / "b")
        (folder / "a").symlink_to(machine.home)
        return b"changed"

    with pytest.raises(OSError):
        await FileChanges().apply(await machine.open(sandboxed=False), "a/f", swap_then_make)
    assert os.listdir(machine.home) == []


async def can_read(workspace, path, text="shown"):
    assert await use(workspace, "read", path=str(path)) == text
    assert text in await use(workspace, "grep", path=str(path), pattern=".")
    assert await sh(workspace, f"cat {path}") == text


async def cannot_read(workspace, path):
    for tool, more in (("read", {}), ("grep", {"pattern": "."}), ("ls", {})):
        assert "hidden" in await refused(workspace, tool, path=str(path), **more)
    if workspace.access.sandboxed:
        assert "stand-in" not in await fails(workspace, f"cat {path}")


def lay_out(home, shown=(), hidden=(), links=None, programs=None):
    write_files(home, dict.fromkeys(shown, "shown") | dict.fromkeys(hidden, "stand-in"))
    for name, script in (programs or {}).items():
        write_files(home, {name: script})
        (home / name).chmod(0o755)
    for name, target in (links or {}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).symlink_to(home / target)


RUNS = "#!/bin/sh\necho ran"
NODE = ".nvm/versions/node/v22"
# What is on PATH, and the arguments of lay_out. Each has a program named `tool`.
LAYOUTS = {
    "an install root": ("sdk/v1/bin", ["sdk/v1/lib/a"], ["sdk/notes"], {}, ["sdk/v1/bin/tool"]),
    "~/bin": ("bin", [], [".bashrc", "lib/a"], {}, ["bin/tool"]),
    "the home itself": ("", [], ["diary"], {}, ["tool"]),
    "~/.local/bin": (
        ".local/bin",
        [".local/lib/python3/a", "apps/x/lib/a"],
        [".local/share/mail/a", ".local/state/a", "apps/notes"],
        {".local/bin/tool": "apps/current/bin/tool", "apps/current": "apps/x"},
        ["apps/x/bin/tool"],
    ),
    "shims": (
        ".pyenv/shims",
        [".pyenv/versions/3/a", ".pyenv/.git/a"],
        [],
        {},
        [".pyenv/shims/tool"],
    ),
    "unknown shims": (".xenv/shims", [".xenv/versions/a"], [], {}, [".xenv/shims/tool"]),
    "nvm": (f"{NODE}/bin", [f"{NODE}/lib/a", ".nvm/nvm.sh"], [".npmrc"], {}, [f"{NODE}/bin/tool"]),
    "rustup": (".cargo/bin", [".rustup/a"], [".cargo/credentials.toml"], {}, [".cargo/bin/tool"]),
    "go": ("go/bin", ["go/pkg/mod/a"], ["go/src/other/a"], {}, ["go/bin/tool"]),
    "conda": ("conda/condabin", ["conda/conda-meta/a"], [], {}, ["conda/condabin/tool"]),
    "a program with a login": (".fly/bin", [], [".fly/config.yml"], {}, [".fly/bin/tool"]),
    "a repository": ("other/bin", [], ["other/.git/a", "other/lib/a"], {}, ["other/bin/tool"]),
    "a project": ("other/bin", [], ["other/Gemfile", "other/lib/a"], {}, ["other/bin/tool"]),
    "caches": ("bin", [".cache/pip/a", ".npm/a"], [".cache/mozilla/a"], {}, ["bin/tool"]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_a_toolchain_shows_and_the_rest_of_the_home_does_not(workspace, machine, layout):
    on_path, shown, hidden, links, programs = LAYOUTS[layout]
    lay_out(machine.home, shown, hidden, links, dict.fromkeys(programs, RUNS))
    workspace.env["PATH"] = f"{machine.home / on_path}:{workspace.env['PATH']}"
    assert await sh(workspace, "tool") == "ran\n"
    for name in shown:
        await can_read(workspace, f"~/{name}")
    for name in hidden:
        await cannot_read(workspace, f"~/{name}")


@pytest.mark.parametrize("is_python", [True, False])
async def test_a_venv_shows_its_interpreter_and_nothing_else(workspace, machine, folder, is_python):
    library = f"py/lib/python3/{'os' if is_python else 'other'}.py"
    lay_out(machine.home, [library], ["diary"], programs={"py/bin/python3": RUNS})
    links = {".venv/bin/python": "py/bin/python3", ".venv/bin/planted": "diary"}
    lay_out(folder, [".venv/pyvenv.cfg"], links={a: machine.home / b for a, b in links.items()})
    (machine.home / "diary").chmod(0o755)
    workspace.env["PATH"] = f"{folder}/.venv/bin:{workspace.env['PATH']}"
    await cannot_read(workspace, "~/diary")
    await (can_read if is_python else cannot_read)(workspace, f"~/{library}")


@pytest.mark.parametrize("sandbox", [True, False])
async def test_a_project_in_the_home_works_and_its_neighbours_are_hidden(sandboxed, root, sandbox):
    lay_out(sandboxed.home, ["code/mine/a"], ["code/other/a"], {"short": "code/mine"})
    workspace = await sandboxed.open(sandboxed.home / "short", sandboxed=sandbox)
    await can_read(workspace, "~/short/a")
    await can_write(workspace, "new")
    await cannot_read(workspace, "../other/a")
    await cannot_write(workspace, "~/new", "outside the workspace")
    assert "other" not in await use(workspace, "grep", pattern=".", path=str(root))
    assert "other" not in await use(workspace, "find", pattern="a", path=str(root))


async def test_other_users_homes_are_hidden(workspace, root, monkeypatch):
    monkeypatch.setattr(known_places, "HOME_PARENTS", (str(root / "people"),))
    monkeypatch.setattr(known_places, "WINDOWS_DRIVES", str(root / "mnt"))
    hidden = ["people/ann/a", "mnt/c/Users/ann/a"]
    lay_out(root, ["mnt/c/Windows/a"], hidden)
    await can_read(workspace, root / "mnt/c/Windows/a")
    for name in hidden:
        await cannot_read(workspace, root / name)


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("opened", ["home", "home/docs"])
async def test_readable_paths_show_without_their_credentials(sandboxed, root, opened, sandbox):
    hidden = ["home/.ssh/id", "sd/models.json"]
    lay_out(root, ["home/docs/a", "home/.npmrc"], hidden)
    paths = tuple(str(root / name) for name in (opened, "home/.npmrc", "sd", "sd/models.json"))
    workspace = await sandboxed.open(readable_paths=paths, sandboxed=sandbox)
    await can_read(workspace, "~/docs/a")
    await can_read(workspace, "~/.npmrc")
    await cannot_write(workspace, "~/docs/a", "outside the workspace")
    for name in hidden:
        await cannot_read(workspace, root / name)


@pytest.mark.parametrize("top", ["work", "home"])
async def test_gits_config_shows_without_its_credentials(sandboxed, root, top):
    main = '[user]\nname = "A \\"B\\""\n[include]\npath = ~/more\n[github]\ntoken = stand-in\n'
    more = '[url "https://me:stand-in@example.invalid/"]\ninsteadOf = x\n[core]\nbare\n'
    more += "excludesFile = ~/ignored\n[http]\nextraHeader = stand-in\n# stand-in\n"
    more += "[user]\nemail = a\rtoken = stand-in\n"
    write_files(sandboxed.home, {"dotfiles/git": main, "more": more})
    lay_out(sandboxed.home, ["ignored"], links={".gitconfig": "dotfiles/git"})
    workspace = await sandboxed.open(root / top)
    listed = await sh(workspace, "git config --global --includes --list")
    expected = [
        'user.name=A "B"',
        "include.path=~/more",
        "core.bare",
        "core.excludesfile=~/ignored",
    ]
    assert listed.splitlines() == expected
    await can_read(workspace, "~/ignored")
    for path in ("~/.gitconfig", "~/more"):
        text = await use(workspace, "read", path=path)
        assert "stand-in" not in text and text == await sh(workspace, f"cat {path}")
    assert "No matches" in await use(workspace, "grep", pattern="stand-in", path=str(root))


async def test_what_a_repository_includes_or_borrows_from_the_home_shows(
    workspace, machine, folder
):
    make_repo(source := machine.home / "source", {"f": "stand-in"})
    write_files(machine.home, {"work.gitconfig": "[user]\nname = At work\n"})
    git(source, "clone", "-q", "--shared", str(source), str(folder))
    git(folder, "config", "include.path", "~/work.gitconfig")
    assert await sh(workspace, "git config user.name; git ls-tree --name-only @") == "At work\nf\n"
    await cannot_read(workspace, source / "f")


async def test_a_link_in_the_project_makes_no_readable_path_lead_elsewhere(sandboxed, folder):
    lay_out(sandboxed.home, ["diary/a"])
    (folder / "docs").symlink_to(sandboxed.home / "diary")
    workspace = await sandboxed.open(readable_paths=("docs",))
    await cannot_read(workspace, "~/diary/a")
