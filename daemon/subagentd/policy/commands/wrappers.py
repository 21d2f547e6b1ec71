"""Programs that run another command, and where in their arguments that is. Pure."""

import re
from itertools import dropwhile
from typing import NamedTuple

from subagentd.policy.commands.words import (
    ASSIGNMENT,
    COMPUTED,
    VARIABLE,
    Words,
    program_of,
)


class Options(NamedTuple):
    """What stands between a program and the command that it runs."""

    valued: str = ""
    """The options that take a value."""
    operands: int = 0
    script: str = ""
    """The options whose value is a command line."""
    inert: str = ""
    """The options with which it runs nothing."""


_UV = Options(
    "-p -w -P --python --with --with-editable --with-requirements --from --project --directory "
    "--package --extra --no-extra --group --no-group --only-group --env-file --index --index-url "
    "--default-index --extra-index-url --config-file --cache-dir --color"
)
_NPX = Options("-p -w --package --workspace --prefix --registry", script="-c --call")
_SU = Options("-s -g -G -u --shell --group --user", 1, "-c --command")
_KEYWORDS = ("!", "{", VARIABLE + "{", "if", "then", "elif", "else", "while", "until", "do")

_WRAPPERS = {
    # The grammar takes a keyword for a word after `time` or `coproc`.
    **dict.fromkeys((*_KEYWORDS, "coproc"), Options()),
    **dict.fromkeys(("builtin", "nohup", "setsid", "busybox", "chronic", "unbuffer"), Options()),
    "command": Options(inert="-v -V"),
    "exec": Options("-a"),
    "env": Options("-u -C -a -P --unset --chdir --argv0", script="-S --split-string"),
    "sudo": Options(
        "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir", inert="-l -e"
    ),
    "doas": Options("-u -C"),
    "su": _SU,
    "runuser": _SU._replace(operands=0),
    "time": Options("-f -o --format --output"),
    "nice": Options("-n --adjustment"),
    "ionice": Options("-c -n --class --classdata"),
    "stdbuf": Options("-i -o -e --input --output --error"),
    "timeout": Options("-k -s --kill-after --signal", 1),
    "taskset": Options(operands=1),
    "chrt": Options(operands=1),
    "chroot": Options(operands=1),
    "flock": Options("-w -E --timeout --conflict-exit-code", 1, "-c --command"),
    "strace": Options("-e -o -p -s -u -E -P"),
    "caffeinate": Options("-t -w"),
    "xvfb-run": Options("-n -s -e -f --server-args"),
    "watch": Options("-n --interval"),
    "xargs": Options(
        "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars"
    ),
}
_RUNNERS = {
    **dict.fromkeys(("uv run", "uv tool run", "uvx"), _UV),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "npm x", "bun x"), _NPX),
    **dict.fromkeys(("pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx"), _NPX),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "rye run"), Options()),
    **dict.fromkeys(("bundle exec", "devbox run", "python -m"), Options()),
    **dict.fromkeys(
        ("conda run", "mamba run", "micromamba run", "pixi run"),
        Options("-n -p -e --name --prefix --cwd --environment"),
    ),
    "pipx run": Options("--spec --python"),
    "direnv exec": Options(operands=1),
}
# Their own options may stand before the subcommand, as in `git -C x push`.
_BEFORE_SUBCOMMAND = {
    "git": Options("-C -c --git-dir --work-tree --namespace"),
    "docker": Options("-H -c -l --host --context --config --log-level"),
    "aws": Options("--profile --region --output --endpoint-url"),
    "uv": _UV,
    **dict.fromkeys(("terraform", "tofu", "cargo", "poetry"), Options("-C")),
    **dict.fromkeys(
        ("kubectl", "helm"), Options("-n --namespace --context --kube-context --kubeconfig")
    ),
    **dict.fromkeys(
        ("npm", "pnpm", "yarn"), Options("-C -F --prefix --workspace --filter --dir --cwd")
    ),
}
_SHELL = re.compile("(ba|da|a|z|k|mk)?sh")
_PYTHON = re.compile(r"python[\d.]*")
_VERSION = re.compile(r"(?<=.)(@|==)[^/]*$")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_STANDARD_INPUT = ("-", "/dev/stdin", "/dev/fd/0")

Inner = Words | str
"""A command, or a script."""


def wrapped_by(words: Words, given: str = COMPUTED) -> list[Inner]:
    """What this command runs in its turn, with `given` on its input."""
    program, arguments = program_of(words[0]), words[1:]
    if ASSIGNMENT.match(words[0]):
        return [tuple(dropwhile(ASSIGNMENT.match, words))]
    if _SHELL.fullmatch(program):
        return _run_by_shell(arguments, given)
    if program in ("source", "."):
        return _script_file(arguments[0], given) if arguments else []
    if program in ("eval", "trap"):
        arguments = arguments[arguments[:1] == ("--",) :]
        return [" ".join(arguments if program == "eval" else arguments[:1])]
    if program == "find":
        return _run_by_find(arguments)
    if program not in _WRAPPERS:
        return []
    inner = _after(_WRAPPERS[program], arguments)
    if not inner or isinstance(inner, str):
        return [inner] if inner else []
    if program == "watch":
        return [" ".join(inner)]
    if program == "xargs":
        return [(*_with_items(inner, _placeholder(arguments)), VARIABLE)]
    return [inner]


def other_spellings(words: Words) -> list[Inner]:
    """The same command without a project's runner, or without the options before its subcommand."""
    program = program_of(words[0])
    program = "python" if _PYTHON.fullmatch(program) else program
    for length in (1, 2, 3):
        if options := _RUNNERS.get(" ".join((program, *words[1:length]))):
            inner = _after(options, words[length:])
            if inner and not isinstance(inner, str):
                bare = _VERSION.sub("", inner[0][:300]), *inner[1:]
                plain = program, *words[1:length], *bare
                return [bare] if plain[1:] == words[1:] else [bare, plain]
            return [inner]
    if program == "mise" and "--" in words:
        return [words[words.index("--") + 1 :]]
    if options := _BEFORE_SUBCOMMAND.get(program):
        rest = _after(options, words[1:])
        if rest != words[1:]:
            return [(program, *rest)]
    return []


def _after(options: Options, arguments: Words) -> Inner:
    scripts, inert = options.script.split(), options.inert.split()
    valued = options.valued.split() + scripts
    at, operands = 0, options.operands
    while at < len(arguments):
        word = arguments[at]
        if not word.startswith("-") and not operands:
            break
        at += 1
        if not word.startswith("-"):
            operands -= 1
            continue
        name, value = _option(word, valued + inert)
        if name in inert:
            return ()
        if name in valued and not value:
            value, at = "".join(arguments[at : at + 1]), at + 1
        if name in scripts:
            return " ".join((value, *arguments[at:]))
    return arguments[at:]


def _option(word: str, known: list[str]) -> tuple[str, str]:
    """Its name and any value attached. Of several letters, the first that is known counts."""
    if word.startswith("--") or ("=" in word.partition("/")[0][3:] and word[:2] not in known):
        name, _, value = word.partition("=")
        return name, value
    for at, letter in enumerate(word[1:], 2):
        if f"-{letter}" in known:
            return f"-{letter}", word[at:]
    return word, ""


def _run_by_shell(arguments: Words, given: str) -> list[Inner]:
    letters, at = "", 0
    while at < len(arguments) and arguments[at].startswith(("-", "+")):
        word = arguments[at]
        if word in ("--version", "--help"):
            return []
        is_short = not word.startswith("--")
        letters += word if is_short and word[0] == "-" else ""
        at += 2 if word in ("--rcfile", "--init-file") or (is_short and word[-1] in "oO") else 1
    if "n" in letters:
        return []
    if "c" in letters:
        return [*arguments[at : at + 1]]
    return [given] if "s" in letters or at >= len(arguments) else _script_file(arguments[at], given)


def _script_file(name: str, given: str) -> list[Inner]:
    """A file is not read, but `<(command)` is no file."""
    return [given] if name in _STANDARD_INPUT else [name] if name == COMPUTED else []


def _run_by_find(arguments: Words) -> list[Inner]:
    commands: list[list[str]] = []
    is_inside = False
    for word in arguments:
        if not is_inside:
            is_inside = word in _FIND_ACTIONS
            commands += [[]] * is_inside
        elif word == ";" or (word == "+" and commands[-1][-1:] in (["{}"], [VARIABLE])):
            is_inside = False
        else:
            commands[-1].append(word)
    return [_with_items(tuple(command), "{}") for command in commands]


def _placeholder(arguments: Words) -> str:
    for word, following in zip(arguments, (*arguments[1:], ""), strict=True):
        if word.startswith("-I"):
            return word[2:] or following
        if word in ("-i", "--replace") or (word.startswith("-") and word.endswith("I")):
            return following if word.endswith("I") else "{}"
    return VARIABLE


def _with_items(command: Words, placeholder: str) -> Words:
    return tuple(word.replace(placeholder or VARIABLE, VARIABLE) for word in command)
