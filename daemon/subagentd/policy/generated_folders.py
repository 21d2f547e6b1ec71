"""The usual names of folders that tools fill, and can fill again."""

import os

CACHES = frozenset(b"__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis".split())
"""Their loss is not worth a word."""
DEPENDENCIES = frozenset(
    b"""node_modules bower_components .pnpm-store .venv .tox .nox .gradle .terraform .direnv .pixi
    .next .nuxt .svelte-kit .turbo .parcel-cache .dart_tool .stack-work .zig-cache .cache""".split()
)
BUILDS = frozenset(
    b"""build _build .build dist dist-newstyle out target bin obj vendor deps coverage htmlcov Pods
    DerivedData zig-out""".split()
)
"""People also keep their own work under these names, so git must ignore the folder too."""
_PACKAGES = frozenset(
    b"node_modules bower_components .pnpm-store .yarn .tox .nox .pixi vendor deps Pods".split()
)
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def holds_packages(folder: str) -> bool:
    """Blocks. Whether it holds what was installed, and not what was built from the sources."""
    is_environment = any(os.access(f"{folder}/{name}", os.F_OK) for name in _ENVIRONMENT_MARKERS)
    return is_environment or os.fsencode(os.path.basename(folder)) in _PACKAGES
