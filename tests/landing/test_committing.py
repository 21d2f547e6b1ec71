"""The messages and signatures of what lands."""

import shutil
import subprocess

import pytest

from tests.git.support import commit
from tests.landing.support import kinds, merge_all, program, reporting, work, writes
from tests.support.repo import git


async def test_a_squash_says_what_all_the_runs_since_the_last_landing_did(rpc, repo):
    later = [
        *writes({"b": "2\n"}),
        {"text": "Mend a typo"},
        *writes({"c": "3\n"}),
        {"text": "Add c"},
    ]
    await reporting(rpc, "a", {"a": "1\n"}, "## Parse years\n\nThey were days.", *later)
    assert git(repo, "log", "-1", "--format=%s", "subagent/a") == "Parse years"
    for expected in ("Parse years\n\nThey were days.\n\nFollow-ups:\n- Mend a typo", "Add c"):
        await rpc.call("agents.resume", id="a", prompt="Go on")
        await rpc.wait("a")
        await merge_all(rpc, "a", squash=True)
        assert git(repo, "log", "-1", "--format=%B") == expected
    await rpc.call("agents.undo", id="a")
    await merge_all(rpc, "a", squash=True)
    assert git(repo, "log", "-1", "--format=%B").startswith("Undo the changes to ")


async def test_a_given_message_replaces_that_of_a_fast_forward(rpc, repo):
    await work(rpc, "a", {"a": ""})
    await merge_all(rpc, "a", message="--amend $(x)")
    assert git(repo, "log", "--format=%s").split("\n") == ["--amend $(x)", "first"]
    await rpc.call("agents.remove", id="a")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
async def test_every_commit_is_signed_but_never_by_a_program_in_the_checkout(rpc, repo, env, root):
    key, ran = root / "key", root / "ran"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    (root / "signers").write_text("* " + (root / "key.pub").read_text())
    await work(rpc, "a", {"a": ""})
    head = commit(repo, {"mine": ""})
    planted = program(repo / "bin/ssh-keygen", f"touch {ran}")
    for name, value in {"format": "ssh", "ssh.allowedSignersFile": root / "signers"}.items():
        git(repo, "config", f"gpg.{name}", value)
    git(repo, "config", "commit.gpgSign", "true")
    git(repo, "config", "user.signingKey", key)
    (root / "link").symlink_to(planted)
    for named in ("bin/ssh-keygen", root / "link"):
        git(repo, "config", "gpg.ssh.program", named)
        assert "an agent can write" in (await merge_all(rpc, "a"))["a"]["stayedOut"]["message"]
    git(repo, "config", "gpg.ssh.program", program(root / "broken", "echo no card >&2; exit 1"))
    assert "no card" in (await merge_all(rpc, "a"))["a"]["stayedOut"]["message"]
    assert git(repo, "rev-parse", "HEAD") == head

    git(repo, "config", "--unset", "gpg.ssh.program")
    caller = env | {"PATH": f"{planted.parent}:{env['PATH']}"}
    assert kinds(await merge_all(rpc, "a", env=caller)) == {"a": "merge"} and not ran.exists()
    assert git(repo, "log", "--format=%G?", f"{head}..").split() == ["G", "G"]
    form = ("log", "-1", "--format=%an %ae %ad %cd %T %B")
    assert git(repo, *form, "HEAD^2") == git(repo, *form, "subagent/a")
    assert kinds(await merge_all(rpc, "a")) == {"a": "alreadyMerged"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gpg"), reason="needs gpg")
async def test_gpg_signs_with_the_callers_keys_and_asks_for_no_passphrase(rpc, repo, env, root):
    home = root / "gnupg"
    home.mkdir(mode=0o700)
    pinentry = program(root / "pinentry", f"touch {root}/asked")
    (home / "gpg-agent.conf").write_text(f"pinentry-program {pinentry}\ns2k-count 65536\n")
    caller = env | {"GNUPGHOME": str(home)}
    await work(rpc, "a", {"a": ""})
    git(repo, "config", "commit.gpgSign", "true")
    try:
        for name, phrase in (("locked", "words"), ("open", "")):
            make = ["gpg", "--batch", "--pinentry-mode=loopback", f"--passphrase={phrase}"]
            make += ["--quick-gen-key", f"{name}@example.invalid", "ed25519"]
            subprocess.run(make, env=caller, check=True, capture_output=True)
            git(repo, "config", "user.signingKey", f"{name}@example.invalid")
            assert kinds(await merge_all(rpc, "a", env=caller)) == {
                "a": "git" if phrase else "fastForward"
            }
        subprocess.run(["git", "verify-commit", "HEAD"], cwd=repo, env=caller, check=True)
        assert not (root / "asked").exists()
    finally:
        subprocess.run(["gpgconf", "--kill", "gpg-agent"], env=caller, check=True)
