"""Model names as people type them, and the patterns that allow them. No I/O."""

import difflib
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import groupby

from msgspec import Struct

from subagentd.providers.families import bare_id, is_closed

MAX_NAME_CHARS = 256
_DATE = re.compile(r"(?<!\d)(\d{4})-(\d\d)-(\d\d)(?!\d)")
_TOKEN = re.compile(r"\d+(?:\.\d+)?[^\W\d_]+|\d+|[^\W\d_]+")
# Each makes another model of the one named, with another price or another skill.
_VARIANTS = frozenset(
    {"mini", "nano", "lite", "flash", "turbo", "codex", "distill", "free", "batch"}
)
# These cost more than the usual model of their brand, so they are used only when they are named.
_COSTLIER = frozenset(
    {"pro", "max", "ultra", "heavy", "premier", "fast", "highspeed", "priority", "search"}
    | {"research", "online", "nitro", "extended", "opus", "fable", "mythos", "astra", "cyber"}
    | {"rosalind", "argon", "carbon", "neon"}
)
_NO_DEARER = {"grok": "fast", "codex": "max"}
# Of a closed brand, any other word may be a new tier with any price.
_USUAL = frozenset(
    {"claude", "sonnet", "gpt", "sol", "gemini", "hydrogen", "helium", "grok", "preview"}
    | {"non", "reasoning"}
)


class AllowedModels:
    """The setting allowedModels."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.patterns = patterns
        self._folded = [pattern.strip().lower() for pattern in patterns]

    def __str__(self) -> str:
        return f"the setting allowedModels ({', '.join(self.patterns)})"

    def permits(self, provider: str, model_id: str) -> bool:
        name = f"{provider}/{model_id}".lower()
        return not self._folded or any(fnmatchcase(name, pattern) for pattern in self._folded)

    def mentions(self, provider: str) -> bool:
        return any(pattern.startswith(f"{provider.lower()}/") for pattern in self._folded)

    def may_include(self, provider: str) -> bool:
        """False if no model of this provider could match, so that it need not be asked."""
        start = f"{provider.lower()}/"
        literals = [re.split(r"[*?\[]", pattern)[0] for pattern in self._folded]
        return not literals or any(start.startswith(s) or s.startswith(start) for s in literals)


class NameParts(Struct, frozen=True):
    """`claude-sonnet-4-5-20250929` is the words claude and sonnet, the version 4.5 and a date."""

    words: frozenset[str]
    versions: tuple[str, ...]
    dates: frozenset[str]

    @property
    def generation(self) -> float:
        """Vendors count in decimals: 4.20 comes before 4.3."""
        return float(".".join(self.versions[0].split(".")[:2])) if self.versions else 0


def split_name(name: str) -> NameParts:
    tokens = _TOKEN.findall(_DATE.sub(r"\1\2\3", name[:MAX_NAME_CHARS].lower()))
    runs = groupby(tokens, key=lambda token: token.isdecimal() and len(token) <= 2)
    return NameParts(
        words=frozenset(token for token in tokens if not token.isdecimal()) - {"latest"},
        versions=tuple(".".join(run).removesuffix(".0") for is_version, run in runs if is_version),
        dates=frozenset(token for token in tokens if token.isdecimal() and len(token) > 2),
    )


def costlier_words(parts: NameParts) -> frozenset[str]:
    return parts.words & _COSTLIER - {_NO_DEARER.get(word) for word in parts.words}


def match_score(
    wanted: NameParts, model_id: str, labels: Iterable[str]
) -> tuple[bool, float] | None:
    """How well an id answers to a loose name, higher being better, or None if it does not.

    Words are matched whole and versions exactly, so a slip matches nothing. `labels` are the
    provider's names, which the name may hold but not consist of.
    """
    owner, _, own = model_id.rpartition("/")
    if not any(word in own.lower() for word in wanted.words):  # spares most of a long list
        return None
    parts = split_name(own)
    shared = wanted.words & parts.words
    if not (shared and (wanted.versions or max(map(len, shared)) > 1)):
        return None
    if not (
        wanted.words - shared <= split_name(" ".join([owner, *labels])).words
        and set(wanted.versions) <= set(parts.versions)
        and wanted.dates <= parts.dates
    ):
        return None
    if costlier_words(parts) - wanted.words:
        return None
    unnamed = split_name(bare_id(own)).words - wanted.words - _USUAL if is_closed(own) else ()
    is_variant = any(map(str.isalpha, unnamed)) or bool(_VARIANTS & parts.words - wanted.words)
    if is_variant and (wanted.versions or any(word[0].isdecimal() for word in wanted.words)):
        return None
    return not is_variant, parts.generation


def tie_break(model_id: str) -> tuple[int, bool, str]:
    """Among models of one version: the fewest words, then the undated alias, then the last date."""
    parts = split_name(model_id)
    return -len(parts.words), not parts.dates, max(parts.dates, default="")


def nearest(wrong: str, names: Sequence[str]) -> str | None:
    """The `provider/id` to suggest for a name that fits none, matching a slip to one word too."""
    wrong = wrong[:MAX_NAME_CHARS].lower()
    spellings: dict[str, str] = {}
    for name in sorted(names, key=lambda name: split_name(name.rpartition("/")[2]).generation):
        own = name.rpartition("/")[2].lower()
        parts = split_name(own)
        loose = [f"{word} {version}" for word in parts.words for version in parts.versions]
        whole = [name.lower(), name.partition("/")[2].lower(), own]
        spellings |= dict.fromkeys([*parts.words, *loose, *whole], name)
    close = difflib.get_close_matches(wrong, spellings, n=1)
    return spellings[close[0]] if close else None
