"""Taking back an agent's changes to a folder, wholly or not at all. All of it blocks."""

import contextlib
import os
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from subagent_protocol.errors import ErrorKind, RpcError
from subagent_protocol.undo import MAX_LISTED, Doubtful, Undone
from subagentd.checkpoints import versions
from subagentd.checkpoints.folder import FolderCheckpoints
from subagentd.checkpoints.reverting import by_path, reverted
from subagentd.checkpoints.store import AuthoredChange
from subagentd.checkpoints.versions import ABSENT, Change, Version
from subagentd.util.listing import listed
from subagentd.util.unicode import valid_text

# What an undo replaces is kept, so that it can be undone. SQLite holds at most twice this.
_MAX_REPLACED_BYTES = 500_000_000


class UndoRequest(NamedTuple):
    agent: str
    run: int
    position: int
    """Changes from this place in the transcript on are taken back."""
    keep: Collection[bytes]
    doubtful: Doubtful
    redo: bool
    is_own_tree: bool
    """Then all changes are the agent's, and its branch keeps what is undone."""

    @property
    def key(self) -> str:
        """Equal for the same command after the same run."""
        return repr((self.run, self.position, sorted(self.keep), self.doubtful))


class _Plan:
    def __init__(self) -> None:
        self.steps: dict[bytes, Change] = {}
        self.settled: dict[bytes, list[int]] = {}
        """By path, the changes that count as undone afterwards."""
        self.conflicts: list[bytes] = []
        self.unsure: list[bytes] = []
        self.only_copies: list[bytes] = []
        self.kept: list[bytes] = []
        self.left_out: list[bytes] = []

    @property
    def doubtful(self) -> list[bytes]:
        return [*self.conflicts, *self.unsure, *self.only_copies]


def undo(folder: FolderCheckpoints, request: UndoRequest) -> Undone:
    """If this same undo was the last, and left nothing to do, it is itself undone."""
    if not folder.file.exists():
        return _result(_Plan(), redone=False)
    store = folder.store
    if not os.path.isdir(folder.root) or os.path.realpath(folder.root) != folder.root:
        root = valid_text(os.fsdecode(folder.root))
        raise RpcError(ErrorKind.badFolder, f"{root} is gone. If it was moved, move it back.")
    if folder.windows:
        folder.scan()  # or what others have just done would be mixed with this
    if (last := store.last_undo(request.agent)) and not last.complete:
        _redo(folder, last.id, request._replace(keep=(), doubtful="keep"))  # a crash cut it short
        last = store.last_undo(request.agent)
    if request.redo:
        return _redo(folder, last.id, request) if last else _result(_Plan(), redone=True)
    changes = [
        each._replace(sure=each.sure or request.is_own_tree)
        for each in store.changes_of(request.agent)
    ]
    paths = {each.change.path for each in changes}
    if unknown := [kept for kept in request.keep if not any(_is_within(p, kept) for p in paths)]:
        message = f"Nothing was changed. The agent has no change at {_names(unknown)} to keep."
        raise RpcError(ErrorKind.invalidParams, message)
    wanted = [each for each in changes if each.position >= request.position and not each.is_undone]
    plan = _plan(folder, wanted, request)
    if not plan.steps:
        if last and last.request == request.key:
            return _redo(folder, last.id, request)
        return _result(plan, redone=False)
    steps = in_order(plan.steps.values())
    undo_id = store.begin_undo(request.agent, request.key, steps)
    store.db.commit()
    apply(folder, steps)
    store.complete_undo(undo_id, (change for ids in plan.settled.values() for change in ids))
    return _result(plan, redone=False)


def _redo(folder: FolderCheckpoints, undo_id: int, request: UndoRequest) -> Undone:
    """Never by force, since nothing would keep what that replaced."""
    steps = [AuthoredChange(0, step, 0, True, False) for step in folder.store.steps_of(undo_id)]
    doubtful: Doubtful = "keep" if request.doubtful == "keep" else "refuse"
    plan = _plan(folder, steps, request._replace(doubtful=doubtful), can_force=False)
    apply(folder, in_order(plan.steps.values()))
    folder.store.drop_undo(undo_id)
    return _result(plan, redone=True)


def _plan(
    folder: FolderCheckpoints,
    changes: Sequence[AuthoredChange],
    request: UndoRequest,
    can_force: bool = True,
) -> _Plan:
    plan, histories = _Plan(), by_path(changes)
    # A log or the like, which a long command left, is not worth a refusal.
    new = [path for path, (first, *_) in histories.items() if _is_unsure_creation(first)]
    byproducts = folder.repository().ignored(new) if request.doubtful != "undo" else set()
    found = {}
    for path, history in histories.items():
        if path in byproducts or any(_is_within(path, kept) for kept in request.keep):
            plan.kept.append(path)
        else:
            found[path] = _as_found(folder, path, history)
    for path, target in reverted(folder.store, found).items():
        _plan_path(folder, plan, histories[path], *found[path], target, request.doubtful)
    if request.doubtful != "undo":
        _spare_what_may_have_moved(plan, histories)
    _check_folders(folder, plan)
    if request.doubtful == "refuse" and plan.doubtful:
        raise _refusal(plan, can_force)
    plan.kept += plan.doubtful
    return plan


def _spare_what_may_have_moved(plan: _Plan, histories: dict[bytes, list[AuthoredChange]]) -> None:
    """If a call removed what no checkpoint has, the files that it made may be that, renamed."""
    losing_calls = {
        each.position
        for history in histories.values()
        for each in history
        if each.change.before.is_left_out and each.change.after == ABSENT
    }
    for path, now, _ in list(plan.steps.values()) if losing_calls else ():
        if now.has_content and any(
            each.position in losing_calls and each.change.after.digest for each in histories[path]
        ):
            del plan.steps[path], plan.settled[path]
            plan.only_copies.append(path)


def _is_unsure_creation(first: AuthoredChange) -> bool:
    return first.change.before == ABSENT and not first.sure and not os.path.isabs(first.change.path)


def _as_found(
    folder: FolderCheckpoints, path: bytes, history: list[AuthoredChange]
) -> tuple[list[Change], Version]:
    store, place = folder.store, os.path.join(folder.root, path)
    now = store.keep(*versions.read(place, _MAX_REPLACED_BYTES))
    changes = [each.change for each in history]
    if now.is_file and changes[-1].after == versions.left_out(os.lstat(place)):
        changes[-1] = changes[-1]._replace(after=now)
    return changes, now


def _plan_path(
    folder: FolderCheckpoints,
    plan: _Plan,
    history: list[AuthoredChange],
    changes: list[Change],
    now: Version,
    target: Version | None,
    doubtful: Doubtful,
) -> None:
    path = changes[0].path
    # An empty folder holds nothing of anyone's.
    is_sure = [e.sure or not (e.change.before.digest or e.change.after.digest) for e in history]
    if doubtful != "undo" and not all(is_sure) and target != now:
        sure = [change for change, wanted in zip(changes, is_sure, strict=True) if wanted]
        surely = reverted(folder.store, {path: (sure, now)})[path]
        if surely != target or target is None:
            plan.unsure.append(path)
            if surely is None:
                return
            target, history = surely, [each for each in history if each.sure]
    if target is None and doubtful == "undo":
        target = changes[0].before
    if target is None:
        plan.conflicts.append(path)
    elif target != now and (target.is_left_out or now.is_left_out):
        plan.left_out.append(path)
    else:
        plan.settled[path] = [each.id for each in history]
        if target != now:
            plan.steps[path] = Change(path, now, target)


def _check_folders(folder: FolderCheckpoints, plan: _Plan) -> None:
    """A folder goes only if it will be empty, and nothing is put below a file or a link."""

    def is_going(path: bytes) -> bool:
        return path in plan.steps and plan.steps[path].after == ABSENT

    def give_up(path: bytes, *, is_conflict: bool) -> None:
        del plan.steps[path], plan.settled[path]
        plan.conflicts += [path] * is_conflict

    for path, now, target in sorted(plan.steps.values(), reverse=True):
        if now.is_folder and not target.is_folder:
            names = os.listdir(os.path.join(folder.root, path))
            if not all(is_going(os.path.join(path, name)) for name in names):
                give_up(path, is_conflict=target != ABSENT)
    usable = {b"": True, b"/": True}

    def can_hold_files(path: bytes) -> bool:
        if path not in usable:
            step = plan.steps.get(path)
            version = step.after if step else versions.read(os.path.join(folder.root, path), 0)[0]
            is_fit = version == ABSENT or version.is_folder
            usable[path] = is_fit and can_hold_files(os.path.dirname(path))
        return usable[path]

    for path, _, target in sorted(plan.steps.values()):
        if target != ABSENT and not can_hold_files(os.path.dirname(path)):
            give_up(path, is_conflict=True)


def in_order(steps: Iterable[Change]) -> list[Change]:
    """What goes is removed from the bottom up, and then the rest is written from the top down."""

    def is_removal(step: Change) -> bool:
        return step.after == ABSENT or (step.before.is_folder and not step.after.is_folder)

    ordered = sorted(steps)
    return [*filter(is_removal, reversed(ordered)), *(s for s in ordered if not is_removal(s))]


def apply(folder: FolderCheckpoints, steps: Sequence[Change]) -> None:
    """If one cannot be made, those before it are taken back."""

    def write(path: bytes, old: Version, new: Version) -> None:
        place = os.path.join(folder.root, path)
        if versions.read(place, _MAX_REPLACED_BYTES)[0] != old:
            raise OSError("it has just been changed")
        versions.write(place, old, new, folder.store.content(new))

    for done, step in enumerate(steps):
        try:
            write(*step)
        except OSError as error:
            stuck = [step.path for step in steps[:done]]
            for path, old, new in reversed(steps[:done]):
                with contextlib.suppress(OSError):
                    write(path, new, old)
                    stuck.remove(path)
            state = f"{_names(stuck)} could not be put back" if stuck else "Nothing was changed"
            message = (
                f"{_names([step.path])} cannot be written: {error.strerror or error}. {state}."
            )
            raise RpcError(ErrorKind.conflict, message, files=shown([step.path])) from error
    folder.expect(steps)


def _refusal(plan: _Plan, can_force: bool) -> RpcError:
    parts = ["Nothing was changed."]
    if plan.conflicts:
        parts.append(f"Later changes are in the way in {_names(plan.conflicts)}.")
    if plan.unsure:
        parts.append(
            f"{_names(plan.unsure)} changed while a command of the agent's was running, which may "
            "have been your work or another agent's."
        )
    if plan.only_copies:
        parts.append(
            f"{_names(plan.only_copies)} came from a command that removed what no checkpoint has, "
            "and may be the only copy of that."
        )
    parts.append("To leave these as they are, add --skip, or --keep PATH for some.")
    if can_force:
        parts.append("To put back what they were before, add --force.")
    files = shown(plan.doubtful)
    return RpcError(ErrorKind.conflict, " ".join(parts), files=files)


def _result(plan: _Plan, *, redone: bool) -> Undone:
    files = [path for path, old, new in plan.steps.values() if old.digest or new.digest]
    files = files or list(plan.steps)
    return Undone(redone, len(files), shown(files), shown(plan.kept), shown(plan.left_out))


def shown(paths: Iterable[bytes]) -> list[str]:
    return [valid_text(os.fsdecode(path)) for path in sorted(set(paths))[:MAX_LISTED]]


def _names(paths: Iterable[bytes]) -> str:
    return listed(map(os.fsdecode, paths))


def _is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(os.path.join(folder, b""))
