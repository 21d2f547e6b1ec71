"""Says when a tree's dependencies are missing or may not fit, and what would mend it. Blocks."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from subagentd.git.package_managers import ECOSYSTEMS, Ecosystem, Env, install_command
from subagentd.git.tree_plan import TreePlan
from subagentd.policy.generated_folders import BUILDS, DEPENDENCIES
from subagentd.util.unicode import valid_text

MAX_DEPTH = 2
MAX_FOLDERS = 64
MAX_PROBLEMS = 8
# Projects in these are samples or other people's, which nobody expects to be installed.
_PASSED_OVER = {
    *map(os.fsdecode, BUILDS | DEPENDENCIES),
    *("test", "tests", "testdata", "fixtures", "example", "examples", "samples", "templates"),
    *("doc", "docs", "third_party"),
}


def dependency_notice(plan: TreePlan, env: Env) -> str | None:
    if not (found := list(islice(_problems(plan, env), MAX_PROBLEMS))):
        return None
    problems, commands = zip(*found, strict=True)
    line = f'"worktreeSetup": {json.dumps(" && ".join(commands), ensure_ascii=False)}'
    return valid_text(f"{' '.join(problems)} This setting would install them in each tree: {line}")


def _problems(plan: TreePlan, env: Env) -> Iterator[tuple[str, str]]:
    """Each as a sentence, with the command that mends it from the tree's root."""
    root, checkout = Path(plan.root), Path(plan.origin)
    cwd = Path(plan.cwd).relative_to(root)
    own = [*reversed(cwd.parents), cwd]
    projects: list[tuple[Path, Ecosystem]] = []
    for folder, names in _listings(root, own):
        for ecosystem in ECOSYSTEMS:
            name = next(
                filter(names.__contains__, (*ecosystem.lockfiles, *ecosystem.manifests)), ""
            )
            is_member = any(kind is ecosystem and at in folder.parents for at, kind in projects)
            if not name or (is_member and name not in ecosystem.lockfiles):
                continue
            # Beside the agent's own project, others are often left uninstalled on purpose.
            is_needed = folder in own or not any(at in own for at, _ in projects)
            projects.append((folder, ecosystem))
            file = folder / name
            # A manifest that cannot be read is for its package manager to report.
            with contextlib.suppress(
                OSError, ValueError, TypeError, AttributeError, RecursionError
            ):
                if not _is_installed(root, checkout, folder, ecosystem) and (
                    ecosystem.needs_install(root / folder, env)
                ):
                    if not is_needed:
                        continue
                    problem = f"The dependencies in {file} are not installed."
                elif name in ecosystem.lockfiles and _differ(root / file, checkout / file):
                    problem = (
                        f"{file} differs from the checkout's, "
                        "so the installed dependencies may not fit."
                    )
                else:
                    continue
                yield problem, _run_in(folder, install_command(ecosystem, root / file))


def _listings(root: Path, own: list[Path]) -> Iterator[tuple[Path, set[str]]]:
    """The regular files of the agent's folder and those above it, then of the nearest others."""
    queue = list(own)
    for folder in queue:
        try:
            entries = list(os.scandir(root / folder))
        except OSError:
            continue
        yield folder, {entry.name for entry in entries if entry.is_file(follow_symlinks=False)}
        if len(folder.parts) < MAX_DEPTH or folder == own[-1]:
            names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
            below = (folder / name for name in names if name[0] != "." and name not in _PASSED_OVER)
            room = len(own) + MAX_FOLDERS - len(queue)
            queue += islice((each for each in below if each not in own), room)


def _is_installed(root: Path, checkout: Path, folder: Path, ecosystem: Ecosystem) -> bool:
    """Outside the sandbox an overlay is an empty folder, whose content is the checkout's."""

    def has_content(path: Path) -> bool:
        if not path.is_dir():
            return path.suffix in (".cjs", ".js")
        with os.scandir(path) as entries:
            return any(entries)

    return any(
        os.path.lexists(root / at / name)
        and (has_content(root / at / name) or has_content(checkout / at / name))
        for at in (folder, *folder.parents)
        for name in ecosystem.installs_in
    )


def _differ(ours: Path, theirs: Path) -> bool:
    if not theirs.is_file():
        return True
    one, other = ours.read_bytes(), theirs.read_bytes()
    return one != other and one.replace(b"\r\n", b"\n") != other.replace(b"\r\n", b"\n")


def _run_in(folder: Path, command: str) -> str:
    return f"(cd {shlex.quote(f'./{folder}')} && {command})" if folder.parts else command
