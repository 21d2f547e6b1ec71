"""A command's words, as far as they can be known before it runs."""

import re

Words = tuple[str, ...]
"""Without their quotes. What is not known is one of the two marks below."""

VARIABLE = "\ue000"
"""Text that comes from elsewhere in the line, or from the environment."""
COMPUTED = "\ue001"
"""Text that a program or the file system will produce."""
UNKNOWN = re.compile(f"[{VARIABLE}{COMPUTED}]")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+(\[[^]]*+\])?\+?=")

_BETWEEN_WORDS = re.compile(r"[\s;&|()<>{},=`]+|:-|(?=\$)")
_BRACED_NAME = re.compile(r"\$\{(\w++)\}")
_QUOTING = re.compile(r"""\\\n|\$?['"]|\\""")


def program_of(word: str) -> str:
    return word.rpartition("/")[2]


def mentioned_in(text: str) -> list[str]:
    """All that looks like a word, with no regard to the grammar."""
    text = _BRACED_NAME.sub(r"$\1", _QUOTING.sub("", text))
    return [word for word in _BETWEEN_WORDS.split(text) if word]
