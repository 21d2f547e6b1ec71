"""apply_patch: adding, changing, moving and deleting files, in the format that GPT models know."""

import asyncio
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from subagent_protocol import patches
from subagent_protocol.patches import APPLY_PATCH, BadPatch, Hunk, Section
from subagentd.policy.secrets import Mask
from subagentd.tools.base import CHANGES, ToolError
from subagentd.tools.file_changes import Draft, FileChanges, Original
from subagentd.tools.hunks import apply_hunks
from subagentd.tools.output import MAX_BYTES, shorten, valid
from subagentd.tools.replaced_files import with_replaced
from subagentd.tools.similar_names import suggestion
from subagentd.tools.text_file import BLOCK_BYTES, KEEP_ENCODING, is_utf8, require_text
from subagentd.tools.typed import Arguments, LocalTool, TypedTool
from subagentd.workspace.base import ToolOutput
from subagentd.workspace.local.file_view import FileView
from subagentd.workspace.local.workspace import LocalWorkspace

_DESCRIPTION = (
    "Add, update, move or delete files with a patch, from '*** Begin Patch' to '*** End Patch'. "
    "Each hunk must fit one place. All is applied, or nothing."
)
_NO_FILE = Original(b"", is_whole=True, is_stale=False, mask=Mask())
_LISTED_CHARS = MAX_BYTES // patches.MAX_SECTIONS - 10


class PatchArguments(Arguments):
    input: str

    @classmethod
    def mend(cls, given: dict[str, Any]) -> dict[str, Any]:
        rest = {name: value for name, value in super().mend(given).items() if name != "patch"}
        return rest | {"input": text} if (text := patches.patch_in(given)) else rest


def apply_patch_tool(changes: FileChanges) -> LocalTool:
    async def run(arguments: PatchArguments, workspace: LocalWorkspace) -> ToolOutput:
        try:
            sections = await asyncio.to_thread(patches.parse, arguments.input)
        except BadPatch as fault:
            raise ToolError(f"Nothing was changed: {fault}") from None
        paths = [path for each in sections for path in (each.path, each.move_to) if path]
        whole: dict[str, Draft] = {}

        def plan(drafts: Mapping[str, Draft]) -> None:
            _plan(sections, workspace.files, drafts)
            whole.update({s.path: drafts[s.path] for s in sections if s.action != "Update"})

        await changes.apply_all(workspace, paths, plan)
        text = valid("\n".join(["Success. Changed:", *map(_listed, sections)]))
        return await with_replaced(text, whole)

    return TypedTool(APPLY_PATCH, _DESCRIPTION, PatchArguments, run, CHANGES)


def _listed(section: Section) -> str:
    letter = "M" if section.action == "Update" else section.action[0]
    moved = f" -> {section.move_to}" if section.move_to else ""
    return shorten(f"{letter} {section.path}{moved}", _LISTED_CHARS)


def _plan(sections: list[Section], files: FileView, drafts: Mapping[str, Draft]) -> None:
    """Each section sees what those before it did."""
    for section in sections:
        draft = drafts[section.path]
        try:
            if section.action == "Add":
                _add(draft, section)
            elif draft.content is None:
                raise ToolError(f"there is no such file. {suggestion(files, section.path)}".strip())
            elif section.action == "Delete":
                _require_no_link(files, section.path)
                _require_seen(draft)
                draft.content = None
            else:
                _update(draft, draft.content, section.hunks)
                if section.move_to and drafts[section.move_to] is not draft:
                    _require_no_link(files, section.path)
                    _move(draft, drafts[section.move_to])
        except ToolError as error:
            raise ToolError(f"Nothing was changed: {shorten(section.path, 500)}: {error}") from None
    kept = {draft.target: draft.path for draft in drafts.values() if draft.content is not None}
    for folder in {str(folder) for target in kept for folder in PurePath(target).parents}:
        if folder in kept:
            raise ToolError(f"Nothing was changed: {kept[folder]} cannot be a file and a folder.")
    if all(d.content == (d.original and d.original.content) for d in drafts.values()):
        raise ToolError("Nothing was changed: the files are already as the patch would leave them.")


def _add(draft: Draft, section: Section) -> None:
    """Over an existing file, it is held to what `write` is."""
    original = _whole(draft)
    _require_seen(draft)
    old, content = original.content, original.unmasked(section.new_text).encode()
    if draft.content is not None and (b"\0" in old or not is_utf8(old)):
        raise ToolError(f"it exists, and is not UTF-8 text. {KEEP_ENCODING}")
    if old.endswith(b"\r\n", 0, old.find(b"\n") + 1):
        content = content.replace(b"\n", b"\r\n")
    draft.content = BOM_UTF8 * old.startswith(BOM_UTF8) + content


def _update(draft: Draft, content: bytes, hunks: list[Hunk]) -> None:
    original = _whole(draft)
    if hunks:
        require_text("it", content[:BLOCK_BYTES])
        draft.content = apply_hunks(content, _unmasked(hunks, original), original.mask)


def _unmasked(hunks: list[Hunk], original: Original) -> list[Hunk]:
    """All in one go, since each one scans the file for its secrets."""
    texts = (text for hunk in hunks for text in (*hunk.anchors, *hunk.lines))
    plain = iter(original.unmasked("\0".join(texts)).split("\0"))
    return [
        Hunk([next(plain) for _ in hunk.anchors], [next(plain) for _ in hunk.lines], hunk.at_end)
        for hunk in hunks
    ]


def _move(source: Draft, destination: Draft) -> None:
    if destination.content is not None:
        raise ToolError(f"{destination.path} exists. To replace it, delete it first in the patch.")
    _whole(destination)
    original = _whole(source)
    text = original.content.decode(errors="replace")
    # What is masked depends on a file's name.
    if original.mask.hide(text) != text:
        raise ToolError("it holds masked secrets, which a patch does not move. Use bash (mv).")
    destination.content, destination.mode, source.content = source.content, source.mode, None


def _whole(draft: Draft) -> Original:
    original = draft.original or _NO_FILE
    if not original.is_whole:
        raise ToolError("it is over 32 MiB, too large for a patch. Use bash (sed, mv).")
    return original


def _require_seen(draft: Draft) -> None:
    if draft.original and draft.original.is_stale:
        raise ToolError(
            "it has changed since you last read or wrote it. Read it again, all of it, before you "
            "replace or delete it. Or use '*** Update File:', which keeps those changes."
        )


def _require_no_link(files: FileView, path: str) -> None:
    if files.is_link(path):
        raise ToolError("it is a symbolic link, which a patch does not move or delete. Use bash.")
