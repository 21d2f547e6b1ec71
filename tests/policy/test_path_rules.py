"""What the pattern of a Read or Edit rule matches."""

import os

import pytest

from subagentd.config.rules.definitions import Rule
from subagentd.policy.path_rules import PathRules, spellings_of

SOURCE = "/p [1]/.claude/settings.json"


def deny(*patterns, source=SOURCE, anchor="/p [1]"):
    return [Rule("deny", "Read", pattern, source, anchor) for pattern in patterns]


def is_denied(rules, path, cwd="/p [1]", root="/p [1]"):
    spellings = spellings_of(os.path.join(cwd, path))
    return bool(PathRules(rules, root, cwd, "/h").for_call(spellings, writes=False))


@pytest.mark.parametrize(
    ("patterns", "denied", "free"),
    [
        ([".env"], [".env", "a/b/.env", ".ENV", ".env/x", "a\nb/.env"], [".envrc", "../.env"]),
        (["./.env"], [".env", "a/.env"], ["a.env"]),
        (["**/.env*"], [".env.local", "a/.envrc"], ["a.env"]),
        (["./private/**"], ["private/a/b", "vendor/private/a"], ["private", "privates/a"]),
        (["src/gen/**"], ["src/gen/a", "src/x/../gen/a"], ["lib/src/gen/a"]),
        (["/src/**/*.ts"], ["src/a.ts", "src/a/b.ts"], ["lib/src/a.ts", "/src/a.ts"]),
        (["keys/*"], ["keys/a", "keys/a/b"], ["keys", "a/keys/b"]),
        (["build/"], ["build/a", "a/build/b"], ["build"]),
        (["//etc/x/**"], ["/etc/x/a"], ["etc/x/a"]),
        (["//**/.env"], ["/a/.env", ".env"], ["/a/env"]),
        (["~/Documents/*.pdf"], ["/h/Documents/a.pdf"], ["/h/Documents/a/b.pdf"]),
        (["../other/**"], ["/other/a"], ["other/a"]),
        (["./Finance (2024)/**", "#notes"], ["Finance (2024)/a", "#notes"], ["Finance/a"]),
        (["**"], ["a", "a/b"], ["/a"]),
        (["a[z-a]", "b\\"], ["a[z-a]", "x/b\\"], ["az", "b"]),
        (["*.env", "!sample.env"], ["a.env", "sample.env/a.env"], ["a/sample.env"]),
        (["*.env", "!docs/**"], ["a.env"], ["docs/a/b.env"]),
        (["!sample.env", "*.env"], ["sample.env"], ["a"]),
        (["secrets/**", "!secrets/public/**"], ["secrets/public/a"], ["a"]),
        (["/a.env", "!a.env"], ["a.env"], ["b/a.env"]),
        (["**/*.{pem, key}"], ["a.pem", "b/a.key", "a.{pem, key}"], ["a.pub"]),
        (["{~/a,b/{c,d}}/**"], ["/h/a/x", "b/c/x", "b/d/x"], ["a/x", "b/e/x"]),
        (["*.env", "!{a,b}.env"], ["c.env"], ["a.env", "b.env"]),
        (["a/" + "{b,c}" * 9], ["a/bcbcbcbcb"], ["b"]),
        ([None], ["a", "/b"], []),
    ],
)
def test_a_pattern_matches_as_in_claude_code(patterns, denied, free):
    assert [path for path in denied + free if is_denied(deny(*patterns), path)] == denied


def test_an_exception_reaches_only_its_own_file():
    assert is_denied(deny(".env") + deny("!.env", source="/other.json"), ".env")


def test_a_relative_pattern_holds_wherever_the_agent_starts():
    users = deny("a/b", source="/h/.claude/settings.json", anchor="/h/.claude")
    assert is_denied(users, "/p [1]/a/b", cwd="/p [1]/pkg")
    assert is_denied(users, "a/b", cwd="/p [1]/pkg")
    assert not is_denied(users, "/h/.claude/a/b")
    assert is_denied(deny("a/b"), "/p [1]/a/b", cwd="/q", root="/q")


def test_a_link_is_denied_by_its_name_or_its_target(tmp_path):
    for link, target in {"harmless": "a.pem", "b.pem": "plain", "conf": "real"}.items():
        (tmp_path / link).symlink_to(target)
    rules, top = deny("*.pem", "conf/key"), str(tmp_path)
    paths = ["harmless", "b.pem", "real/key", "plain"]
    assert [path for path in paths if is_denied(rules, path, top, top)] == paths[:3]
