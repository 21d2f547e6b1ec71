"""The list of `spawn --each`, as people save it."""

from io import BytesIO

import click
import pytest

from subagent_client.cli.spawn_each import read_items


@pytest.mark.parametrize(
    "saved",
    [
        "a b\né\n".encode(),
        "a b\ré\r".encode(),
        "\r\n a b \t\r\n\r\né".encode("utf-8-sig"),
        "a b\r\né\r\n".encode("utf-16"),
        "\ufeffa b\né".encode("utf-16-be"),
        "a b\n".encode("utf-8-sig") + "é\n".encode("utf-8-sig"),
    ],
)
def test_a_list_gives_the_same_items_however_it_was_saved(saved):
    assert read_items(BytesIO(saved)) == ["a b", "é"]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [("café\n".encode("cp1252"), "not UTF-8"), (b".\0./ab\0", "binary"), (b" \r\n", "1 to")],
)
def test_what_is_no_list_is_refused_with_the_cause(saved, cause):
    with pytest.raises(click.UsageError, match=cause):
        read_items(BytesIO(saved))
