"""Reading a patch and placing its hunks."""

import random
from codecs import BOM_UTF8

import pytest

from subagent_protocol.patches import BadPatch, parse, paths_in, render
from subagentd.policy.secrets import Mask
from subagentd.tools.base import ToolError
from subagentd.tools.hunks import apply_hunks
from tests.support.model import patch


def updated(original, hunks):
    [section] = parse(patch("*** Update File: f", hunks))
    return apply_hunks(original, section.hunks, Mask())


TWINS = b"class A:\n  def f():\n    x\nclass B:\n  def f():\n    x\n    y\n"


@pytest.mark.parametrize(
    ("original", "hunks", "expected"),
    [
        (b"a\nb", "-b\n+c\n+d", b"a\nc\nd"),
        (b"a\r\nb", " b\n+c", b"a\r\nb\r\nc"),
        (b"a\nb\r\nc\n", " a\n-b\n+B\n c\n+d", b"a\nB\r\nc\nd\n"),
        (BOM_UTF8 + b"a\n", "+first\n a", BOM_UTF8 + b"first\na\n"),
        (b"", "+a", b"a\n"),
        (b"a\n", "-a", b""),
        (b"a\n", "@@\n+end", b"a\nend\n"),
        (b"a\nb\n", "@@ a\n+after", b"a\nafter\nb\n"),
        (b"a\nb\n", "@@ a\n+end\n*** End of File", b"a\nb\nend\n"),
        (b"a\n\nb\n", " a\n\n-b\n+c\n", b"a\n\nc\n"),
        (b"a\nb\n", " a\n-b\n+c\n ", b"a\nc\n"),
        (b"x\nx\n", "-x\n+y\n*** End of File", b"x\ny\n"),
        (b"x\nx\n", "-x\n+1\n@@\n-x\n+2", b"1\n2\n"),
        (b"a\nb\nc\n", "-a\n+A\n b\n@@\n b\n-c\n+C", b"A\nb\nC\n"),
        (b"\tx\n", "-  x\n+\ty", b"\ty\n"),
        (b" x\nx\n", "-x\n+y", b" x\ny\n"),
        ("\ta \u2014 b  \nc\n".encode(), " a - b\n-c\n+d", "\ta \u2014 b  \nd\n".encode()),
        (b"caf\xe9\nb\n", "-b\n+c", b"caf\xe9\nc\n"),
        (b"a\x0cb\rc\nd\n", "-d\n+e", b"a\x0cb\rc\ne\n"),
        (b"a\nb\n", "@@ -2,1 +2,1 @@\n-b\n+c\n\\ No newline at end of file", b"a\nc\n"),
        (TWINS, "@@ class A:\n-    x\n+    z", TWINS.replace(b"x", b"z", 1)),
        (TWINS, "@@ class A:\n class A:\n+  z", TWINS.replace(b"A:\n", b"A:\n  z\n")),
        (TWINS, " class A:\n@@\n-    x\n+    z", TWINS.replace(b"x", b"z", 1)),
        (TWINS, "@@ class B:\n@@ def f():\n-    x", TWINS.replace(b"x\n    y", b"y")),
        (TWINS, "@@ class B:\n-    x\n@@ class B:\n-    y", TWINS.removesuffix(b"    x\n    y\n")),
        (TWINS, "@@ def f():\n-    x\n@@ def f():\n-    x", TWINS.replace(b"    x\n", b"")),
        (b"f\nx\nf\n", "@@ f\n+1\n@@ f\n+2", b"f\n1\nx\nf\n2\n"),
    ],
)
def test_a_hunk_changes_its_lines_and_no_other_byte(original, hunks, expected):
    assert updated(original, hunks) == expected


@pytest.mark.parametrize(
    ("original", "hunks", "advice"),
    [
        (TWINS, "-    x\n+    z", "hunk 1 fits both at line 3 and at line 6"),
        (TWINS, "@@ def f():\n-    x", "fits both at line 3 and at line 6"),
        (TWINS, "@@ def f():\n+    z", "fits both at line 3 and at line 6"),
        (TWINS, "@@ class C:\n-    x", "fits both"),
        (TWINS, "@@ class C:\n+    z", "@@ line 'class C:' is not a line"),
        (TWINS, "-    y\n@@\n-class A:", "hunk 2 matches at line 1, but must start at line 8"),
        (TWINS, " class B:\n-  def g():", "differs first at line 5:\n4: class B:\n5:   def f():"),
        (b"caf\xe9\nb\n", "-b\n+\xe9", "not UTF-8"),
        (b"if a:\n\tx\n\ty\n", "-    x\n+    z", "hunk 1 indents line 2 with '    ', but"),
        (TWINS, "-y\n+z", "indents line 7 with '', but the file has '    '"),
    ],
)
def test_a_hunk_without_one_place_is_refused_with_advice(original, hunks, advice):
    with pytest.raises(ToolError) as caught:
        updated(original, hunks)
    assert advice in str(caught.value)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("--- a/f\n+++ b/f", "first line"),
        ("*** Begin Patch\n*** Add File: f\n+cut sho", "last line"),
        (patch(), "names no file"),
        (patch("*** Add File: f", "text"), "line 3 of the patch, 'text', must start with '\\+'"),
        (patch("*** Delete File: f", "-text"), "no lines"),
        (patch("*** Update File: f", "@@"), "has no lines"),
        (patch("*** Update File: f", "-a", "*** Move to: g"), "right after"),
        (patch("*** Add File: "), "no path"),
        (patch("*** Add File: f", "+\0"), "NUL"),
        (patch(*["*** Delete File: f"] * 201), "limit of 200"),
    ],
)
def test_a_malformed_patch_is_refused_with_advice(text, advice):
    with pytest.raises(BadPatch, match=advice):
        parse(text)


@pytest.mark.parametrize("start", ["apply_patch <<'EOF'", "<<EOF"])
def test_a_patch_may_come_as_the_shell_takes_it(start):
    text = patch("*** Add File: f", "+EOF")
    assert parse(f"{start}\n{text}\nEOF\n") == parse(text)
    with pytest.raises(BadPatch):
        parse(f"{start}\n{text}\nEOF\nmake")


def test_a_header_in_a_files_text_is_text():
    text = patch("*** Add File: f", "+*** Delete File: g", "+\r*** Delete File: h\u2028")
    assert paths_in(text) == [section.path for section in parse(text)] == ["f"]


def random_change(rng, words):
    """A file's lines, its lines afterwards, and the hunks that say so."""
    old, new, hunks = [], [], []
    for _ in range(rng.randint(1, 4)):
        gap, before, removed, added, after = (
            [words() for _ in range(rng.randint(least, 3))] for least in (0, 1, 0, 0, 0)
        )
        added = added if removed or added else [words()]
        old += gap + before + removed + after
        new += gap + before + added + after
        marked = zip(" -+ ", (before, removed, added, after), strict=True)
        hunks += ["@@", *(mark + line for mark, lines in marked for line in lines)]
    return old, new, "\n".join(hunks)


@pytest.mark.parametrize("vocabulary", [3, 10, 10**9])
def test_a_generated_patch_gives_the_intended_file_or_is_called_ambiguous(vocabulary):
    rng, applied = random.Random(vocabulary), 0
    for _ in range(400):
        old, new, hunks = random_change(rng, lambda: f"é {rng.randrange(vocabulary)}")
        bom, ending = rng.choice(["", "\ufeff"]), rng.choice(["\n", "\r\n"])
        last = rng.choice([ending, ""]) if len(old) > 1 else ending
        before, after = ((bom + ending.join(lines) + last).encode() for lines in (old, new))
        sections = parse(patch("*** Update File: f", hunks))
        assert parse(render(sections)) == sections
        try:
            assert updated(before, hunks) == after
            applied += 1
        except ToolError as error:
            assert "fits both" in str(error) and vocabulary < 100
    assert applied > 100
