"""One editor serves all the steps, since it takes long to start."""

import asyncio
import json
import os

from tests.landing.support import program, stay_out, work
from tests.support import outside
from tests.support.model import HANG, call, contents, steps
from tests.support.repo import git, write_files
from tests.vscode.editor import opened, rows

BEFORE = """def total(prices, tax):
    result = 0
    for price in prices:
        result += round(price * (1 + tax), 2)
    return result
"""
DRAFT = """def total(prices, tax):
    result = sum(prices) * (1 + tax)
    return round(result)
"""
FINAL = DRAFT.replace("round(result)", "round(result, 2)")
TASK = "Round the total once, at the end, and not each price by itself."
MARKUP = "$(bug) **b** [go](command:workbench.action.files.newUntitledFile)"
NOTICE, LINE, DIALOG = ".notification-list-item", ".view-line", ".monaco-dialog-box .monaco-button"


@outside.isolated
async def test_a_person_works_with_agents_in_vs_code(idle_daemon, env, repo, root, model):
    planted = program(root / "planted", f"touch {root}/ran")
    settings = json.dumps({"subagent.program": str(planted)})
    write_files(repo, {"prices.py": BEFORE, ".vscode/settings.json": settings})
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "Add prices")
    async with opened(repo, outside.prepare(env)) as editor:
        await start_with_a_selection(editor, model)
        assert not (root / "ran").exists()
        await comment_and_merge(editor, model, repo)
        rpc = await idle_daemon.connect()
        await answer_and_approve(editor, rpc, root)
        await review_several_files_and_undo(editor, rpc)
        await review_a_file_that_has_a_viewer(editor, rpc)
        await read_a_long_warning_and_merge_what_has_changed_since(editor, rpc)
        await merge_again_into_the_branch_that_was_asked_for(editor, rpc, repo)
        await answer_a_long_question_too_late(editor, rpc)
        await steer_across_a_restart(editor, idle_daemon, rpc)
        await open_on_a_thousand_agents(editor, await idle_daemon.connect())


async def finds_in_notifications(editor, text):
    """A quick merge may be the fourth notice in a second, for which VS Code shows no toast."""
    await editor.loses(".monaco-dialog-box")
    await editor.command("Notifications: Show Notifications")
    await editor.sees(f".notifications-center {NOTICE}", text)
    await editor.click(".notifications-center a[aria-label^='Hide Notifications']")
    await editor.loses(".notifications-center.visible")


async def start_with_a_selection(editor, model):
    await editor.click(".explorer-folders-view .monaco-list-row", "prices.py")
    await editor.click(LINE, "for price in")
    await editor.press("Home", "Home", "Shift+ArrowDown", "Shift+ArrowDown")
    await editor.click(".activitybar a[aria-label^='Subagents']")
    await editor.command("Subagent: Start an Agent…")
    script = steps(
        call("read", path="prices.py"),
        call("write", path="prices.py", content=DRAFT),
        {"text": "The total is now rounded once."},
        call("edit", path="prices.py", oldText="round(result)", newText="round(result, 2)"),
        {"text": "It keeps the cents."},
    )
    await editor.answer("prices.py:3-4", f"{TASK} {script}")
    await editor.pick("from HEAD")
    await editor.sees(NOTICE, "has work to review")
    await editor.sees(LINE, "── completed · unmerged")
    selection = "".join(BEFORE.splitlines(keepends=True)[2:4])
    assert f"prices.py:3-4:\n```python\n{selection}```" in contents(model.requests[0])[0]


async def write_comment(editor, line, text):
    side = f".editor.modified:has-text('{line}')"
    await editor.sees(f"{side} .comment-range-glyph")
    await editor.do(f"{side} {LINE}:has-text('{line}')", "hover")
    await editor.click(f"{side} .comment-range-glyph.line-hover")
    await editor.click(".review-widget .comment-form .monaco-editor")
    await editor.do("keyboard", "insertText", text)
    await editor.click(".review-widget .monaco-button", "Add Comment")
    await editor.sees(".review-widget .comment-body", text)


async def comment_and_merge(editor, model, repo):
    await editor.click(rows("Inbox"), "unmerged")
    await write_comment(editor, "return round(result)", "Keep the cents.")
    if path := os.environ.get("SUBAGENTD_SCREENSHOT"):
        await editor.command("Clear All Notifications")
        await editor.loses(NOTICE)
        await editor.do("page", "screenshot", {"path": path})
    await editor.click(".review-widget a[aria-label^='Send Comments']")
    await editor.sees(NOTICE, "It keeps the cents.")
    await editor.loses(".review-widget .comment-body")
    sent = "On prices.py:3:\n>     return round(result)\nKeep the cents."
    assert any(sent in text for text in contents(model.requests[-1]))

    await editor.row_action("Agents", TASK[:15], "Review Changes")
    await editor.sees(f".editor.modified {LINE}", "round(result, 2)")
    await editor.click(".editor-actions a[aria-label^='Merge']")
    await editor.click(DIALOG, "Merge")
    await finds_in_notifications(editor, "is on main")
    assert (repo / "prices.py").read_text() == FINAL
    await editor.sees(rows("Agents"), "completed · merged")
    await editor.loses(rows("Inbox"))


async def answer_and_approve(editor, rpc, root):
    command = f"touch {root}/approved"
    script = steps(
        call("ask_parent", question=MARKUP),
        call("bash", command=f"touch {root}/denied", needs="unsandboxed", why="first"),
        call("bash", command=command, needs="unsandboxed", why="second"),
    )
    agent = await rpc.spawn(script, description=MARKUP)
    await editor.sees(NOTICE, f"asks: {MARKUP}")
    await editor.sees(rows("Agents"), "$(bug) **b**")
    await editor.click(rows("Inbox"), f"question · {MARKUP}")
    await editor.sees(".quick-input-message", MARKUP)
    assert await editor.do(".codicon-bug, a[href^='command:workbench.action.files']", "count") == 0
    await editor.answer("asks", "Yes.")

    await editor.click(rows("Inbox"), "approval")
    await editor.sees(LINE, "/denied")
    await editor.click(".editor-actions a", "Deny")
    await editor.answer("Why not", "Not that one.")
    await editor.click(rows("Inbox"), "/approved")
    await editor.sees(LINE, command)
    await editor.click(".editor-actions a", "Approve")
    await editor.pick("Allow once")
    await rpc.wait(agent)
    answer, denial, _ = await rpc.tool_results(agent)
    assert "Yes." in answer["content"] and "Not that one." in denial["content"]
    assert (root / "approved").exists() and not (root / "denied").exists()


async def review_several_files_and_undo(editor, rpc):
    files = {"one.txt": "first file\n", "a b#?.txt": "second file\n", "blob": "\0"}
    agent = (await work(rpc, "several", files))["id"]
    await rpc.call("comments.add", id=agent, path="one.txt", line=1, text=MARKUP)
    await editor.close_all()
    await editor.row_action("Agents", "several", "Review Changes")
    await editor.sees(NOTICE, "blob (binary)")
    await editor.sees(".review-widget .comment-body", MARKUP)
    await write_comment(editor, "second file", "Rename it.")
    await editor.do(".review-comment:has-text('**b**')", "hover")
    await editor.click(".review-comment:has-text('**b**') a[aria-label^='Delete Comment']")
    await editor.loses(".review-widget .comment-body", MARKUP)
    [comment] = (await rpc.call("comments.list", id=agent))["comments"]
    assert (comment["path"], comment["quote"]) == ("a b#?.txt", "second file")

    await editor.close_all()
    await editor.command("Subagent: Undo Changes")
    await editor.pick("several")
    await editor.click(DIALOG, "Undo")
    await editor.sees(NOTICE, "Undid 3 files")
    assert (await rpc.call("agents.changes", id=agent))["files"] == []


async def review_a_file_that_has_a_viewer(editor, rpc):
    await work(rpc, "drawing", {"a.svg": "<svg><!-- its source --></svg>"})
    await editor.row_action("Agents", "drawing", "Review Changes")
    await editor.sees(f".editor.modified {LINE}", "its source")
    await editor.close_all()


async def read_a_long_warning_and_merge_what_has_changed_since(editor, rpc):
    files = {f"{'long' * 20}{number}": "\0" for number in range(15)} | {"z": "\0", "seen": "one"}
    await work(rpc, "blobs", files)
    await editor.command("Clear All Notifications")
    await editor.row_action("Agents", "blobs", "Review Changes")
    await editor.click(f"{NOTICE}:has-text('not shown') .monaco-button", "Show All")
    await editor.sees(LINE, "z (binary)")

    unseen = steps(call("write", path="unseen", content="two"))
    await rpc.call("agents.resume", id="blobs", prompt=unseen)
    await rpc.wait("blobs")
    await editor.row_action("Agents", "blobs", "Merge")
    await editor.sees(".monaco-dialog-box", "changed since you opened its review")
    await editor.click(DIALOG, "Cancel")
    await editor.close_all()


async def merge_again_into_the_branch_that_was_asked_for(editor, rpc, repo):
    await work(rpc, "backport", {"backported": "x"})
    await stay_out(rpc, "backport", "backported", into="release")
    await editor.sees(rows("Agents"), "completed · conflict")
    await editor.row_action("Agents", "backport", "Merge")
    await editor.sees(".monaco-dialog-box", "into release?")
    await editor.click(DIALOG, "Merge")
    await finds_in_notifications(editor, "is on release")
    assert git(repo, "show", "release:backported") == "x" and not (repo / "backported").exists()


async def answer_a_long_question_too_late(editor, rpc):
    questions = ["Context. " * 120 + "Keep it?", "Delete it?"]
    script = steps(*(call("ask_parent", question=each) for each in questions))
    agent = await rpc.spawn(script, name="curious")
    await rpc.call("events.subscribe", id=agent, after=0)
    await editor.click(rows("Inbox"), "question · Context.")
    await editor.sees(".quick-input-message", "asks")
    await editor.sees(LINE, "it?")
    await rpc.call("agents.answer", id=agent, answer="From elsewhere.")
    await rpc.event("question_asked", agent, count=2)
    await editor.answer("asks", "Yes.")
    await editor.sees(NOTICE, "no longer open")
    assert (await rpc.get(agent))["question"]["text"] == "Delete it?"
    await rpc.call("agents.abort", id=agent)
    await editor.close_all()


async def open_on_a_thousand_agents(editor, rpc):
    await rpc.call("events.subscribe", events=["completed"])
    await asyncio.gather(*(rpc.spawn("Hello") for _ in range(201)))
    await rpc.event("completed", count=201)
    total = (await rpc.call("inbox.list", cwd=str(rpc.repo)))["total"]
    await editor.sees(".pane .message", f"first 200 of {total}")

    await rpc.call("queue.pause")
    await rpc.spawn("Hello", name="oldest")
    await asyncio.gather(*(rpc.spawn("Hello") for _ in range(1000)))
    await editor.sees(rows("Agents"), "queued")
    await editor.close_all()
    await editor.command("Subagent: Refresh")
    await editor.command("Subagent: Stop")
    await editor.sees(".quick-input-list .monaco-list-row", "queued")
    await editor.do(".quick-input-box input", "fill", "oldest")
    await editor.pick("oldest")
    assert (await rpc.wait("oldest"))["status"] == "stopped"


async def control(daemon, verb):
    process = await asyncio.create_subprocess_exec("subagent", "daemon", verb, env=daemon.env)
    assert await process.wait() == 0


async def steer_across_a_restart(editor, daemon, rpc):
    agent = await rpc.spawn(steps(HANG), name="patient")
    await editor.click(rows("Agents"), "patient")
    await editor.sees(LINE, "── running")
    await control(daemon, "stop")
    await editor.sees(".pane .message", "The daemon is away")
    await control(daemon, "start")
    rpc = await daemon.connect()
    await rpc.run("Hello", name="newcomer")
    await editor.sees(rows("Agents"), "newcomer")
    await editor.loses(".pane .message", "The daemon is away")
    await rpc.call("events.subscribe", id=agent)
    await editor.click(".editor-actions a[aria-label^='Steer']")
    await editor.answer("Steer", "Hurry up.")
    assert (await rpc.event("steered"))["data"]["message"] == "Hurry up."
    await editor.click(".editor-actions a[aria-label^='Stop']")
    await editor.sees(LINE, "── stopped")
