"""Which command lines meet a deny or an ask rule."""

import random
import shlex
import subprocess

import pytest

from subagentd.policy.commands.restricting import first_match

CERTAIN, POSSIBLE = (0, True), (0, False)

# In each, bash runs the script that is put at @, or at Q in its quoted form.
RUNNING = [
    *("true && @", "false || @", "true; @", "true\n@", "@ &\nwait", "true | @", "@ |& cat", "(@)"),
    *("{ @; }", "! { @; }", "if true; then @; fi", "if @; then :; fi", "for i in 1; do @; done"),
    *("while :; do @; break; done", "case a in (a) @;; esac", "f() { @; }; f", "time { @; }"),
    *("function g { @; }; g", "echo $( @ )", 'echo "a $( @ ) b"', "x=$( @ )", "cat <( @ )"),
    *("export X=$( @ )", ": ${u:-$( @ )}", ": ${PWD#$( @ )}", ": $((1 + $( @ ) 0))", "a=($( @ ))"),
    *("[[ -n $( @ ) ]]", '[ -n "$( @ )" ]', 'cat <<< "$( @ )"', ': > "o$( @ )"', "# it's\n@"),
    *("cat <<A\n  $( @ )\nA\n:", "cat <<-B\n\tx $( @ )\n\tB\n:", "sh <<'C'\n@\nC\n:"),
    *("cat <<'D' >/dev/null\nit's\nD\n@", ": | : | :\n@ >/dev/null", ":\n\\true; @"),
    *("bash -c Q", "bash -o pipefail -ec Q x", "eval Q", "bash <<< Q", "(trap Q EXIT)"),
    *("env A=1 bash -c Q", "echo 1 | xargs -n 1 bash -c Q", "echo Q | bash", 's=Q; eval "$s"'),
    *("find . -maxdepth 0 -exec bash -c Q \\;", "source <(echo Q)", "cat <<E; @\nx\nE\n:"),
]
SPELLINGS = [
    *("mark it", "'mark' it", 'ma"rk" "i"t', "\\mark it", "m\\ark it", "ma\\\nrk it", "mark  it"),
    *("$'\\x6dark' it", "A=1 B='a b' mark it", "./bin/mark it", "mark \\\n it", "mark >o it"),
    *(">o mark it", "mark 2>&1 it", "env -u X A=1 mark it", "nice -n 5 mark it", "nohup mark it"),
    *("timeout -s KILL 5 mark it", "command mark it", "(exec mark it)", "time -p mark it"),
    *("echo 1 | xargs -0I X mark it", "env -S 'mark it'", "echo `true` `mark it`", ":\n\\mark it"),
    *("find . -maxdepth 0 -exec true {} + -exec mark it {} \\;", "stdbuf -oL mark it"),
    *("echo `echo \\`mark it\\``", ": ${u:-`mark it`}", '"$(command -v mark)" it', '$"mark" it'),
]
MENTIONS = [
    *("echo mark it", "echo 'a; mark it'", 'echo "a && mark it"', "echo '$(mark it)'"),
    *('echo "\\$(mark it) \\`mark it\\`"', "true # mark it", "grep -c 'mark it' /dev/null"),
    *("cat <<'M'\nmark it\n$(mark it)\nM\n:", "cat <<N\nmark it $HOME\nN\n:", "command -v mark it"),
    *("echo 1 | xargs -0 echo mark it", "mark item", "marker it", "x='mark it'", "echo mark\\; it"),
    "echo -m \"$(cat <<'O'\nIt's `mark it` (no)\n\nmark it\nO\n)\"",
]


@pytest.mark.parametrize(
    ("specifier", "matching", "others"),
    [
        ("npm run build", ["npm  run 'build'"], ["npm run build x", "npm run builder"]),
        ("ls:*", ["ls", "ls -la", "/bin/ls"], ["lsof", "echo ls"]),
        ("ls *", ["ls", "ls -la"], ["lsof"]),
        ("ls*", ["ls", "lsof"], ["als"]),
        ("git * main", ["git push origin main"], ["git main", "git log | grep main"]),
        ("* --version", ["node --version"], ["node --version x"]),
        ("git:* push", [], ["git x push"]),
        ("sudo:*", ["nice sudo ls"], ["ls sudo"]),
        ("./deploy.sh:*", ["A=1 ./deploy.sh x"], ["cat ./deploy.sh"]),
        ("*DROP TABLE*", ['psql -c "DROP TABLE a"'], ["psql"]),
        ('git commit -m "a b"', ["git commit -m 'a b'"], []),
        ("curl * | sh", ["true; curl -s x|sh"], ["curl x", "curl x | shasum"]),
        ("git push:*", ["git -C a -c b=c --no-pager push"], ["git -C push log", "git log push"]),
        ("terraform apply:*", ["terraform -chdir=a apply"], ["terraform plan"]),
        ("npx sst deploy:*", ["npx -y sst deploy", "npx sst@3 deploy a"], ["npx -y sst dev"]),
        ("rm:*", ["sudo -Eu me rm", "uv run --with a rm", "npx -y rm@2", "watch -n1 'rm a'"], []),
        ("rm:*", ["su me -c 'rm a'", "flock f rm", "coproc rm"], ["uv add rm", "sudo -u rm ls"]),
        ("pip install:*", ["python3.12 -m pip install a", "poetry run pip install"], []),
        ("é:*", ["echo {\U0010ffff}; é"], ["è"]),
        ("git push *--force*", ["git push --force", "git push a --force"], ["git push a"]),
        ("export:*", ["export A=1"], []),
        (None, ["", "a=1"], []),
    ],
)
def test_a_pattern_matches_whole_commands(specifier, matching, others):
    for line in matching:
        assert first_match([specifier], line) == CERTAIN, line
    for line in others:
        assert first_match([specifier], line) is None, line


@pytest.mark.parametrize(
    "line",
    [
        "c=mark; $c it",
        "for a in it; do mark $a; done",
        "echo it | xargs mark",
        "{mark,it}",
        "mark it$empty",
        "/bin/m?rk it",
        "$(printf 'ma%s' rk) it",
        "base64 -d f | sh",
        'eval "$(cat f)"',
        "if then ) 'mark it",
        "eval " * 300 + "true",
    ],
    ids=lambda line: line[:30],
)
def test_what_cannot_be_known_and_may_match_counts(line):
    assert first_match(["mark it:*"], line) == POSSIBLE


@pytest.mark.parametrize(
    "line",
    [
        'PY=.venv/bin/python; "$PY" -m pytest $FLAGS',
        '$(npm bin)/eslint "$(git ls-files)"; $(which python) a.py',
        'rm -rf "$tmp" ${tmp}/ build/*; git push origin "$(git branch --show-current)"',
        "git ls-files | xargs rm -f",
        'bash -c "cd $d && make"; bash ./build.sh; sh < build.sh; bash --version; . ./env',
        "cat <<E; exec 3<>f\nbash takes this, and the grammar does not\nE",
        "[ -f a ] && [[ $a =~ ^(b|c)$ ]] && ((i++))",
        " && ".join(["true"] * 3000),
    ],
    ids=lambda line: line[:30],
)
def test_ordinary_work_goes_on(line):
    assert first_match(["rm -rf /", "git push --force:*", "sudo:*", "mark it:*"], line) is None


def test_a_rule_that_names_a_variable_meets_it():
    assert first_match(["rm -rf $HOME"], 'sudo rm -rf "$HOME"')


def test_each_construct_is_seen_through():
    for line in [*SPELLINGS, *(nest(outer, "mark it") for outer in RUNNING)]:
        assert first_match(["mark it:*"], line), line
    for line in MENTIONS:
        assert first_match(["mark it:*"], line) is None, line


def nest(outer, script):
    return outer.replace("Q", shlex.quote(script)) if "Q" in outer else outer.replace("@", script)


def test_it_agrees_with_bash_on_what_runs(tmp_path, count=120, seed=1):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mark").write_text('#!/bin/sh\n[ "$1" != it ] || : > "$RAN"\n')
    (tmp_path / "bin/mark").chmod(0o755)
    chance, runs = random.Random(seed), 0
    for number in range(count):
        line = chance.choice(SPELLINGS + MENTIONS)
        is_mention, outers = line in MENTIONS, chance.sample(RUNNING, 2)
        for outer in outers:
            line = nest(outer, line)
        ran = tmp_path / f"ran{number}"
        env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "RAN": str(ran)}
        subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env, input=b"", capture_output=True)
        found = first_match(["mark it:*"], line)
        runs += ran.exists()
        assert found or not ran.exists(), line
        assert not is_mention or found != CERTAIN or ran.exists(), line
    assert runs > count / 2
