"""Tools as text for a model: many names within a bound, or a few whole definitions. Pure."""

from collections.abc import Iterable, Sequence

from subagentd.tools.base import Tool
from subagentd.util.unicode import encode_json

MAX_DEFINITIONS_CHARS = 10_000
_MAX_SERVERS = 50
_MAX_ALSO = 15


def split_name(name: str) -> tuple[str, str]:
    """The server's prefix, and the rest."""
    own = name.split("__", 2)[2]
    return name.removesuffix(own) if own else name, own


def names_by_server(names: Iterable[str], limit: int) -> str:
    """About `limit` characters of names. Small servers stay whole, and large ones give a sample."""
    servers: dict[str, list[str]] = {}
    for prefix, own in map(split_name, sorted(names)):
        servers.setdefault(prefix, []).append(own)
    sizes = {prefix: len(", ".join(servers[prefix])) for prefix in [*servers][:_MAX_SERVERS]}
    lines: list[str] = []
    for prefix in sorted(sizes, key=sizes.__getitem__):
        share, every = limit // (len(sizes) - len(lines)), servers[prefix]
        count = len(every) if sizes[prefix] <= share else len(every) * share // sizes[prefix]
        shown = ", ".join(every[index * len(every) // count] for index in range(count))[:share]
        limit -= len(shown)
        more = f" (and {len(every) - count:,} more)" if count < len(every) else ""
        lines.append(f"{prefix}: {shown}{more}")
    others = len(servers) - len(sizes)
    return "\n".join(sorted(lines) + [f"And {others:,} more servers."] * bool(others))


def definition(tool: Tool) -> str:
    return f"{tool.name}\n{tool.description}\nArguments: {encode_json(tool.parameters).decode()}"


def definitions(tools: Sequence[Tool], most: int) -> str:
    """The first is always whole. Some of those that do not fit are named."""
    whole: list[str] = []
    for text in map(definition, tools[:most]):
        if whole and sum(map(len, whole)) + len(text) > MAX_DEFINITIONS_CHARS:
            break
        whole.append(text)
    also = ", ".join(tool.name for tool in tools[len(whole) :][:_MAX_ALSO])
    return "\n\n".join(whole + [f"Search by name for the arguments of: {also}"] * bool(also))
