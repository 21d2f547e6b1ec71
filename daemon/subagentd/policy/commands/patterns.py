"""What stands in the brackets of a Bash rule. Pure."""

import contextlib
import functools
import re
import shlex

from subagentd.policy.commands.words import UNKNOWN, Words, mentioned_in
from subagentd.policy.wildcards import fits

_OPERATOR = re.compile(" ?([|;&<>]) ?")
_BETWEEN_WORDS = "\0"


class CommandPattern:
    """`*` is any text. A last ` *` or `:*` is any further words, or none."""

    def __init__(self, specifier: str | None) -> None:
        self.text = text = re.sub(r":\*$", " *", (specifier or "*").strip())
        words = text.split()
        with contextlib.suppress(ValueError):  # else a quote is left open for the wildcard
            words = shlex.split(text)
        self.words = words = words or [""]
        self.is_exact = "*" not in text
        self.is_for_all = words == ["*"]
        self.has_operators = bool(_OPERATOR.search(text))
        self.mentions = mentioned_in(text)
        self._head = " ".join(words).partition("*")[0]
        self._loose, self._strict = _forms(words, " "), _forms(words, _BETWEEN_WORDS)
        self._written = _forms(tidy(text).split(" "), " ")

    def matches(self, command: str) -> bool:
        """For its words joined by spaces, so a wildcard also finds text inside one argument."""
        return any(fits(pieces, command) for pieces in self._loose)

    def matches_words(self, words: Words) -> bool:
        """Words must end where the pattern's do."""
        return any(fits(pieces, _BETWEEN_WORDS.join(words)) for pieces in self._strict)

    def matches_statement(self, tidied: str) -> bool:
        return any(fits(pieces, tidied) for pieces in self._written)

    def could_match(self, command: str) -> bool:
        """Whether a part of it is not known, and what comes before that leaves a match open."""
        if not (unknown := UNKNOWN.search(command)):
            return False
        known = command[: unknown.start()]
        return f"{self._head} ".startswith(known) or (
            not self.is_exact and known.startswith(self._head)
        )


pattern_of = functools.lru_cache(maxsize=4096)(CommandPattern)


def tidy(statement: str) -> str:
    return _OPERATOR.sub(r"\1", " ".join(statement.split()))


def _forms(words: list[str], gap: str) -> list[list[str]]:
    forms = [words, words[:-1]] if words[1:] and words[-1] == "*" else [words]
    return [gap.join(form).split("*") for form in forms]
