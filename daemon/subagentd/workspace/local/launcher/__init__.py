"""The process that starts every sandboxed command. It imports only the standard library."""

from pathlib import Path

_LOAD = """
import sys
for name, text in {modules!r}:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(text, name, "exec"), vars(module))
module.run()
"""


def read_source() -> bytes:
    """Blocks. All its modules as one program, which needs none of the daemon's files."""
    modules = [
        (f"{__name__}.{name}", Path(__file__).with_name(f"{name}.py").read_text("utf-8"))
        for name in ("system", "confinement", "mounting", "covering", "main")
    ]
    return _LOAD.format(modules=modules).encode()
