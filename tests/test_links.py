"""Relative links in the manual lead to files and headings that exist."""

import re
from collections import Counter
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "tests/bench/README.md")),
    *sorted(ROOT.glob("docs/**/*.md")),
]


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them: a repeated heading gets a number."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


def broken_links(page):
    for part in (part for token in tokens(page) for part in token.children or ()):
        link = part.attrs.get("href") or part.attrs.get("src")
        if not link or (url := urlsplit(link)).scheme:
            continue
        target = (page.parent / unquote(url.path)).resolve() if url.path else page
        has_anchor = url.fragment and target.suffix == ".md"
        if not target.exists() or (has_anchor and unquote(url.fragment) not in anchors(target)):
            yield link


def test_every_link_resolves():
    assert [f"{page.name}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# The `a`, b\n# The `a`, b\n[1](#the-a-b) [2](a.md#the-a-b-1) `[3](code.md)`\n\n"
        "|x|\n|-|\n|[4](a.md#gone) ![5](gone.png)|\n"
    )
    assert list(broken_links(page)) == ["a.md#gone", "gone.png"]
