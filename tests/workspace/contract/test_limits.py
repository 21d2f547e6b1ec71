"""What an agent may not see or change."""

from tests.support.model import call
from tests.workspace.contract.places import bash, edit, fails, gives, read, write

MADE, PASSED, DEEP = "Zq8fK2mVx7Lp4Rt9", "Hn3bW6yJc1Ds5Gu0", "Ex4aT7kPw2Nv9Mb6"


async def test_rules_protected_paths_secrets_and_variables(place):
    place.commit({".gitignore": "deps/\n.env\n", "private/key": "classified\n", "fixed": "same\n"})
    deny = ["Read(private/**)", "Read(deps/hidden*)", "Edit(fixed)", "Edit(deps/open)"]
    setup = f"echo API_TOKEN={MADE} > .env; mkdir deps; echo classified > deps/open"
    await place.start(permissions={"deny": deny}, passEnv=["MY_TOKEN"], worktreeSetup=setup)
    env = place.daemon.env | {"MY_TOKEN": PASSED, "OTHER_TOKEN": "withheld"}
    denied = "…denies that…"
    record = await place.play(
        gives(bash("cut -d= -f2 .e*"), "<hidden:…>"),
        gives(bash("echo $MY_TOKEN ${#MY_TOKEN} ${OTHER_TOKEN-none}"), "<hidden:…> 16 none"),
        gives(bash(f"echo DB_PASSWORD={DEEP} > deps/.env; cut -d= -f2 deps/.env"), "<hidden:…>"),
        gives(read(".env"), "API_TOKEN=<hidden:…>"),
        gives(bash("ln -s $(echo private)/key link; ln -s $PWD/fixed /tmp/link")),
        gives(bash("echo classified > deps/$(echo hidden)")),
        fails(read("private/key"), denied),
        fails(read("link"), denied),
        fails(read("deps/hidden"), denied),
        fails(bash("cat private/key"), "Not run. The rule…"),
        fails(bash("cat p*/k*"), lacks="classified"),
        gives(call("grep", pattern="classified"), "[No matches.…"),
        gives(call("grep", pattern="classified", path="deps"), "deps/open:1:classified"),
        gives(call("find", pattern="*n", path="deps"), "deps/open"),
        gives(call("ls", path="deps"), ".env\nopen"),
        fails(edit("fixed", "same", "other"), denied),
        fails(edit("/tmp/link", "same", "other"), denied),
        fails(write("deps/open", "other"), denied),
        fails(write(".claude/settings.json", "{}"), "…protected…"),
        fails(write(".git/hooks/pre-commit", "true"), "…protected…"),
        gives(bash("for f in fixe?; do echo other >> $f; done; true")),
        gives(bash("mkdir -p .pi/agents && echo x > .pi/agents/a.md; true")),
        fails(write(".pi/agents/a.md", "y"), "…protected…"),
        gives(bash("cat fixed"), "same"),
        env=env,
    )
    assert place.changed(record) == {"link"}


async def test_a_read_only_agent_changes_nothing_but_its_tmp(place):
    await place.start()
    record = await place.play(
        gives(bash("echo x > new; rm -f README.md; git branch other; echo ok > /tmp/f")),
        gives(bash("ls; git status -s; git branch -l other; cat /tmp/f"), "README.md\nok"),
        type="Explore",
    )
    assert not record["worktree"].get("branch")
