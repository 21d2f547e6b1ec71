"""Several modules as one program, for a Python that has none of the daemon's files."""

import importlib.util
from pathlib import Path

# Annotations are not evaluated, since that Python may be older than ours.
_LOAD = """
import __future__, sys
for name, text in {modules!r}:
    module = sys.modules[name] = type(sys)(name)
    try:
        exec(compile(text, name, "exec", __future__.annotations.compiler_flag), vars(module))
    except ImportError:
        if name != {optional!r}:
            raise
        del sys.modules[name]
module.run()
"""


def bundle(*names: str, optional: str = "") -> bytes:
    """Blocks. Each may import the standard library and those before it. The last has `run`.

    The one that is `optional` is left out where that Python lacks what it imports.
    """
    modules = [(name, _source(name)) for name in names]
    return _LOAD.format(modules=modules, optional=optional).encode()


def _source(name: str) -> str:
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin, name
    return Path(spec.origin).read_text("utf-8")
