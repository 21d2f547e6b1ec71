import pytest

from subagentd.checkpoints.merge import Texts, taken_out


@pytest.mark.parametrize(
    ("before", "after", "now", "expected"),
    [
        ("", "a\n", "a\nmine\n", "mine\n"),
        ("x", "x\na\n", "x\na\nmine\n", "x\nmine\n"),
        ("x", "x\r\na\r\n", "x\r\na\r\nmine", "x\r\nmine"),
        ("x\ny\n", "y\n", "mine\ny\n", "x\nmine\ny\n"),
        ("x\ry\n", "a\nx\ry\n", "a\nx\ry\nmine\n", "x\ry\nmine\n"),
        ("x\n", "a\n", "a mine\n", None),
        ("x\n", "x\na\nb\n", "x\na\nmine\nb\n", None),
        ("\0\n", "\0\na\n", "mine\n\0\na\n", None),
    ],
)
def test_a_change_comes_out_unless_the_same_lines_changed_again(before, after, now, expected):
    [result] = taken_out([Texts(before.encode(), after.encode(), now.encode())])
    assert result == (expected and expected.encode())


def test_files_that_are_compared_together_each_get_their_own_result():
    header = b"diff --git a/old/0b b/new/0b\n@@ -1 +1 @@\n"
    large = b"x" * 3_000_000 + b"\n"
    cases = {
        Texts(b"a\n", b"A\n", b"A\nb\n"): b"a\nb\n",
        Texts(b"a\0", b"A\n", b"A\nb\n"): None,
        Texts(header, b"c\n", b"c\n" + header): header * 2,
        Texts(large, large + b"d\n", b"e\n" + large + b"d\n"): b"e\n" + large,
        Texts(b"a\n", b"b\n", b"c\n"): None,
        Texts(b"f\n", b"g\n", b"g\n"): b"f\n",
    }
    assert list(taken_out(cases)) == list(cases.values())
