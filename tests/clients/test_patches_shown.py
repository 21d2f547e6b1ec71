"""How clients show a call of apply_patch."""

from subagent_client.acp.tool_calls import announced
from subagent_protocol.messages import ToolCall
from tests.support.model import patch

PATCH = patch(
    "*** Add File: new\n+one",
    "*** Update File: a\n*** Move to: b\n kept\n-old\n+new",
    "*** Delete File: gone",
)


def shown(text):
    return announced("key", ToolCall("id", "apply_patch", {"input": text}), "/app")


def test_it_is_named_by_its_paths_and_has_a_diff_for_each_hunk():
    update = shown(PATCH)
    assert (update.title, update.kind) == ("apply_patch new, a, b, gone", "edit")
    assert [(diff.path, diff.old_text, diff.new_text) for diff in update.content] == [
        ("/app/new", None, "one\n"),
        ("/app/a", "", ""),
        ("/app/b", "kept\nold", "kept\nnew"),
        ("/app/gone", "", ""),
    ]
    assert [at.path for at in update.locations] == [diff.path for diff in update.content]


def test_one_that_is_cut_short_or_no_text_has_no_diff():
    assert (shown(PATCH[:40]).title, shown(PATCH[:40]).content) == ("apply_patch new", [])
    assert shown(7).title == 'apply_patch {"input":7}'
