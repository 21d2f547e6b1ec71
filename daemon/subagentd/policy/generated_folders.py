"""The usual names of folders that tools fill, and can fill again."""

import os
import re

from subagentd.policy.env_files import is_env_file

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
_CODE = re.compile(
    r""".*\.(?:py[cid]?|[cm]?[jt]sx?|(?:[cm]?[jt]s|css)\.map|css|html|c|cc|cpp|h|hpp|inc|go|rs|java|kt
    |pyx|scala|cs|hs|lua|swift|dart|rb|ex|erl|beam|proto|pb|graphql
    |so(?:\.[\d.]+)?|dylib|dll|a|l?o|la|d|Pl?o|rlib|rmeta
    |node|wasm|class|jar|mo|qm|mk|m4|in|cmake)""",
    re.S | re.X,
)
_PRIVATE = re.compile(
    r"""(?:.*[._-])?(?:secrets?|credentials?|passwords?|private|creds|service.?account)(?:[._-].*)?
    |.*\.local(?:\..*)?|local_settings\.py|.*\.(?:p12|pfx|jks|keystore|tfstate(?:\..*)?)
    |\.netrc|pip\.conf|kubeconfig|token""",
    re.I | re.S | re.X,
)
# Packages bring certificates and modules with such names, and need them. So do Cargo's records.
_THIRD_PARTY = re.compile(
    r"/(?:node_modules|site-packages|vendor|_?deps|Pods|lib/python[^/]*|\.fingerprint|incremental)/"
)


def holds_packages(folder: str) -> bool:
    """Blocks. Whether it holds what was installed, and not what was built from the sources."""
    is_environment = any(os.access(f"{folder}/{name}", os.F_OK) for name in _ENVIRONMENT_MARKERS)
    return is_environment or is_for_packages(os.path.basename(folder))


def is_for_packages(name: str) -> bool:
    return os.fsencode(name) in _PACKAGES


def is_third_party(folder: str) -> bool:
    return bool(_THIRD_PARTY.search(f"{folder}/"))


def is_code(name: str) -> bool:
    """Source code, or what a compiler makes of it."""
    return bool(_CODE.fullmatch(name))


def is_private(name: str) -> bool:
    return is_env_file(name) or bool(_PRIVATE.fullmatch(name))


def is_secret_product(within: str, name: str) -> bool:
    """For a file at this place in a build folder, where secrets.js is just a module."""
    return is_private(name) and not is_code(name) and not is_third_party(within)
