"""Command prefixes: which commands one covers, and which one to offer.

Only a plain command has a prefix: one program with literal arguments. That is decided by listing
what may appear, so syntax that this module does not know is never covered.
"""

import os
import re
import shlex

MAX_COMMAND_CHARS = 10_000
MAX_OFFERED_CHARS = 200

# `~` is special only at a word's start, and after `=` or `:`.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./^ -]|(?<=\w)~|'[^']*+'|"[^"$`\\]*+")++""")
_SEPARATOR = re.compile(r"(?:&&|\|\|?|;|\n|\Z)[ \n]*+")
_WRITES_NOTHING = re.compile(r"(?:(?:(?<= )[12&]?> ?/dev/null|(?<= )2>&1)(?![^ \n;&|]) *+)++")
_KEYWORD = re.compile(
    "case|coproc|do|done|elif|else|esac|fi|for|function|if|in|select|then|time|until|while"
)
_SUBCOMMAND = re.compile("[a-z][a-z0-9-]*")
# Their first argument is a file, a host or another command, even if it looks like a subcommand.
_NO_SUBCOMMANDS = re.compile(
    r"(ba|da|z|k|fi)?sh|python[\d.]*|node|perl|ruby|php|npx|bunx|uvx|sudo|doas|su|env|exec|eval"
    r"|command|builtin|source|\.|xargs|nice|nohup|setsid|timeout|watch|flock|strace|ssh|scp|rsync"
    r"|curl|wget|rm|mv|cp|ln|cat|tee|find|sed|awk|tar|chmod|chown|kill"
)
_RUNS_ANYTHING = re.compile(
    r"\S+ (exec|x|dlx|eval|shell)|(docker|podman|kubectl|uv|poetry|pipx|pdm|conda|go|deno) run"
)


def plain_words(command: str) -> list[str]:
    """The words that bash would pass on, or none if the command does anything more."""
    command = command.strip(" \n")
    if len(command) > MAX_COMMAND_CHARS or not command.isprintable():
        return []
    words = shlex.split(command) if _PLAIN.fullmatch(command) else []
    return [] if not words or "=" in words[0] or _KEYWORD.fullmatch(words[0]) else words


def plain_commands(line: str) -> list[list[str]]:
    """The words of each command in a list or pipeline, or none if the line does anything more.

    Output may be merged or thrown away. The words include any variables and keywords.
    """
    line, at, commands = line.strip(" \n"), 0, []
    while at < len(line) <= MAX_COMMAND_CHARS:
        if not (plain := _PLAIN.match(line, at)):
            return []
        end = plain.end()
        # In `2>&1`, the digit has been taken for a word.
        if silencer := _WRITES_NOTHING.match(line, end) or _WRITES_NOTHING.match(line, end - 1):
            end = silencer.start()
        separator = _SEPARATOR.match(line, (silencer or plain).end())
        if not separator or not (words := shlex.split(line[at:end])) or "\0" in plain[0]:
            return []
        commands.append(words)
        at = separator.end()
    return commands


def starts_with(command: str, prefix: str) -> bool:
    """By whole words, however they are quoted."""
    wanted = plain_words(prefix)
    return bool(wanted) and plain_words(command)[: len(wanted)] == wanted


def offer(command: str) -> str | None:
    """A program with its subcommand, or else the whole command."""
    if not (words := plain_words(command)):
        return None
    program = os.path.basename(words[0])
    head = " ".join([program, *words[1:2]])
    if found := _NO_SUBCOMMANDS.fullmatch(program) or _RUNS_ANYTHING.fullmatch(head):
        if all(word.startswith("-") for word in words[len(found[0].split()) :]):
            return None
    elif len(words) > 1 and _SUBCOMMAND.fullmatch(words[1]):
        words = words[:2]
    prefix = shlex.join(words)
    return prefix if len(prefix) <= MAX_OFFERED_CHARS else None
