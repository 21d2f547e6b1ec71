"""The macOS back end, without a Mac: its profile is evaluated here, and its program a stand-in."""

import os
import re
import socket

import pytest

from subagentd.config.rules.definitions import Rule
from subagentd.policy.access import Access
from subagentd.policy.path_context import PathContext
from subagentd.policy.paths import PathPolicy
from subagentd.policy.rules import HIDDEN, WRITE, is_within, path_and_parents
from subagentd.workspace.local.rule_covers import RuleCovers
from subagentd.workspace.local.seatbelt_profile import make_profile
from tests.support.repo import write_files
from tests.workspace.fixtures import sh, sleepers, use
from tests.workspace.stand_ins import use_sandbox_exec

ODD = 'a "b") (allow default) ;\\\n=é'


def parse(text):
    stack = [[]]
    for token in re.findall(r'[()]|#?"[^"]*"|[^\s()]+', text):
        if token == "(":
            stack.append([])
        else:
            item = stack.pop() if token == ")" else token.lstrip("#").strip('"')
            stack[-1].append(item)
    (rules,) = stack
    return rules


def evaluator(profile):
    """The last rule that matches decides."""
    rules = parse(profile.text)
    assert rules[:2] == [["version", "1"], ["deny", "default"]]

    def matches(condition, target):
        match condition:
            case [kind, ["param", name]]:
                return matches([kind, profile.parameters[name]], target)
            case ["subpath", path]:
                return target.startswith("/") and is_within(target, path)
            case ["literal", path]:
                return target == path
            case ["regex", pattern]:
                return re.search(pattern, target)
            case ["require-all", *conditions]:
                return all(matches(each, target) for each in conditions)
            case ["extension", _]:
                return False
            case ["local" | "remote", "unix-socket", inner]:
                return matches(inner, target)
            case ["local" | "remote", "ip", address]:
                return not target.startswith("/") and address in ("*:*", target)
        raise AssertionError(condition)

    def allows(operation, target):
        for verdict, *rest in reversed(rules[2:]):
            names = [each for each in rest if isinstance(each, str)]
            conditions = rest[len(names) :]
            if any(operation.startswith(name.rstrip("*")) for name in names) and (
                not conditions or any(matches(each, str(target)) for each in conditions)
            ):
                return verdict == "allow"
        return False

    return allows


def policy_for(machine, folder, **access):
    scratch = f"{machine.places.state}/scratch/a"
    context = PathContext(
        *(str(folder), str(folder), scratch, None, machine.env),
        *(Access(**{"can_write": True, **access}), machine.places, machine.daemon_env),
    )
    return PathPolicy(context, writes=True, for_shell=True)


@pytest.mark.parametrize("can_write", [True, False])
@pytest.mark.parametrize("place", [ODD, "home/code/app", "sd/state/worktrees/app/a"])
def test_the_profile_gives_each_path_the_policys_level(machine, root, place, can_write):
    write_files(root / place, dict.fromkeys([".git/config", "sub/.claude/x", "src/a"], ""))
    write_files(machine.home, dict.fromkeys([".ssh/id", ".ssh/shown/a", ".config/gh/a", "b"], ""))
    more = {"readable": (f"{machine.home}/.ssh/shown",), "writable": (f"{root}/more",)}
    policy = policy_for(machine, root / place, can_write=can_write, **more)
    profile = make_profile(policy, network=False)
    assert str(root) not in profile.text and "allow default" not in profile.text
    allows, seen = evaluator(profile), set()
    named = (*policy.rules.grants, *policy.rules.limits, *map(str, root.rglob("*")), "/etc")
    paths = {each for path in named for each in path_and_parents(path)} - {"/"}
    for path in {path + more for path in paths for more in ("", "x", "/x", "-x/y")}:
        seen.add(level := policy.rules.level(path))
        assert allows("file-read-data", path) == (level != HIDDEN), path
        assert allows("file-write-data", path) == (level == WRITE), path
    assert len(seen) == 3
    assert all(allows("file-read-metadata", each) for each in path_and_parents(policy.scratch))
    assert not allows("file-read-metadata", machine.home / ".ssh/id")


def test_the_profile_guards_what_rules_deny(machine, folder):
    write_files(folder, dict.fromkeys(["a/key.pem", "conf/db/lock", "open"], ""))
    rules = [Rule("deny", *each, "", "/") for each in (("Read", "*.pem"), ("Edit", "conf/db/lock"))]
    policy = policy_for(machine, folder, rules=tuple(rules))
    policy.covers = RuleCovers().plan("", policy._context, policy)
    allows = evaluator(make_profile(policy, network=False))
    files = [folder / name for name in ("a/key.pem", "conf/db/lock", "open")]
    assert [allows("file-read-data", each) for each in files] == [False, True, True]
    assert [allows("file-write-data", each) for each in files] == [False, False, True]
    assert allows("file-read-metadata", files[0])
    assert not allows("file-write-unlink", folder / "conf/db")


def test_nothing_that_leads_to_a_protected_path_can_be_moved(machine, folder):
    write_files(folder, {"a/b/skills/x": "", "other/x": ""})
    (folder / ".claude").symlink_to("a/b/skills")
    allows = evaluator(make_profile(policy_for(machine, folder), network=False))
    for operation in ("file-write-unlink", "file-write-create"):
        for name in ("", ".claude", "a", "a/b", "a/b/skills", ".git"):
            assert not allows(operation, folder / name), name
        assert allows(operation, folder / "other") and allows(operation, folder / "a/new")


def test_no_start_up_file_can_appear_in_a_home_that_is_the_workspace(machine):
    write_files(machine.home, {"notes/a": "", ".zshrc": ""})
    allows = evaluator(make_profile(policy_for(machine, machine.home), network=False))
    assert allows("file-write-create", machine.home / "notes/b")
    assert not allows("file-write-create", machine.home / ".zshenv")
    assert not allows("file-write-data", machine.home / ".zshrc")


@pytest.mark.parametrize("network", [True, False])
def test_only_its_own_sockets_and_ports_are_open_without_the_network(machine, folder, network):
    policy = policy_for(machine, folder)
    allows = evaluator(make_profile(policy, network=network).with_ports([5432]))
    for target in ("localhost:5432", f"{policy.scratch}/s"):
        assert allows("network-outbound", target)
    for target in ("localhost:22", "example.invalid:5432"):
        assert allows("network-outbound", target) == network
    for target in (machine.places.socket, folder / "s", "/private/var/run/docker.sock"):
        assert not allows("network-outbound", target)


async def test_commands_and_searches_go_through_sandbox_exec(sandboxed, root, folder):
    await use_sandbox_exec(sandboxed, root, before=f'printf "%s\\n" "$@" >{root}/arguments')
    workspace = await sandboxed.open()
    await sh(workspace, "mkdir $npm_config_cache; echo a >f")
    assert os.listdir(sandboxed.places.state / "scratch/agent0") == [".npm"]
    assert re.search(rf"(?m)^-DP\d+={folder}/.git$", (root / "arguments").read_text())
    (root / "arguments").unlink()
    assert await use(workspace, "grep", pattern="^a$") == "f:1:a"
    assert (root / "arguments").exists() and not sandboxed.person.asked


async def test_the_runs_end_takes_its_background_jobs(sandboxed, root, folder):
    await use_sandbox_exec(sandboxed, root)
    workspace = await sandboxed.open()
    await sh(workspace, "mkfifo up; sh -c 'echo; exec sleep 600' >up & head -1 up")
    assert sleepers(folder)
    await workspace.close()
    assert not sleepers(folder)


async def test_the_proxy_and_local_ports_are_opened_and_lead_to_no_other_port(sandboxed, root):
    await use_sandbox_exec(sandboxed, root, before=f'printf %s "$2" >{root}/profile')
    with (
        socket.create_server(("127.0.0.1", 0)) as database,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        port = database.getsockname()[1]
        workspace = await sandboxed.open(local_ports=(port,))
        ask = f"CONNECT 127.0.0.1:{other.getsockname()[1]} HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n"
        command = f"p=${{http_proxy##*:}}; exec 3<>/dev/tcp/127.0.0.1/$p; printf '{ask}' >&3"
        proxy, _, status, *_ = (await sh(workspace, f"{command}; echo $p; head -1 <&3")).split()
    assert status[0] in "45"
    assert re.findall(r"localhost:(\d+)", (root / "profile").read_text()) == [proxy, str(port)]


async def test_git_gets_a_config_that_it_may_read_and_that_names_no_hidden_file(sandboxed, root):
    config = "[user]\nname = A\n[credential]\nhelper = b\n[include]\npath = more\n"
    write_files(sandboxed.home, {".gitconfig": config, "more": "[user]\nemail = c\n"})
    await use_sandbox_exec(sandboxed, root, before=f'printf "%s\\n" "$@" >{root}/arguments')
    command = "echo $GIT_CONFIG_GLOBAL; git config --global --list"
    path, *settings = (await sh(await sandboxed.open(), command)).split()
    assert settings == ["user.name=A"]
    arguments = (root / "arguments").read_text()
    (name,) = re.findall(rf"(?m)^-D(P\d+)={path}$", arguments)
    assert f'(allow file-read* (subpath (param "{name}")))' in arguments
