"""Server addresses, and the proxy that leads to each."""

import contextlib
import ipaddress
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from subagent_protocol.errors import ErrorKind, RpcError
from subagentd.util.connection_variables import CONNECTION_VARIABLES

_PORTS = {"http": 80, "https": 443}
_OLLAMA_PORT = 11434
_PRIVATE_DOMAINS = (
    *(".localhost", ".local", ".localdomain", ".lan", ".internal", ".home", ".home.arpa", ".corp"),
    *(".fritz.box", ".ts.net", ".svc"),  # a common router, Tailscale, Kubernetes
)
URL_VARIABLES = {
    "anthropic": "ANTHROPIC_BASE_URL",
    "openai": "OPENAI_BASE_URL",
    "gemini": "GOOGLE_GEMINI_BASE_URL",
    "groq": "GROQ_BASE_URL",
    "ollama": "OLLAMA_HOST",
}
# A region or a project is left out: it leads to the same cloud, and is often set for other work.
_CLOUD_ADDRESSES = (
    *("AZURE_OPENAI_ENDPOINT", "ANTHROPIC_FOUNDRY_RESOURCE", "ANTHROPIC_FOUNDRY_BASE_URL"),
    *("AWS_BEDROCK_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL"),
    *("ANTHROPIC_VERTEX_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "AZURE_AUTHORITY_HOST"),
)


def route_variables() -> frozenset[str]:
    """The variables that decide where a request goes, through which proxy, and whom it trusts."""
    return CONNECTION_VARIABLES.union(URL_VARIABLES.values(), _CLOUD_ADDRESSES)


def endpoint(base_url: str, path: str) -> str:
    base, mark, query = base_url.partition("?")
    return f"{base.rstrip('/')}/{path}{mark}{query}"


def parse_url(url: str, source: str) -> SplitResult:
    """The error leaves the URL out, since it may hold a password."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in _PORTS and parts.hostname and parts.port != 0 and url.isprintable():
            parts.hostname.encode("idna")  # as the resolver will
            return parts
    raise RpcError(ErrorKind.badConfig, f"{source} is not a valid http:// or https:// address.")


def is_same_server(one: SplitResult, other: str) -> bool:
    with contextlib.suppress(ValueError, KeyError):
        first, second = (
            (url.scheme, url.hostname, url.port or _PORTS[url.scheme])
            for url in (one, urlsplit(other))
        )
        return first == second
    return False


def ollama_url(setting: str) -> str:
    """OLLAMA_HOST as Ollama reads it: the scheme, host, port and path are each optional."""
    setting = setting.strip().strip("\"'").strip()
    if setting == "ollama.com":
        setting = "https://ollama.com"
    scheme, has_scheme, rest = setting.rpartition("://")
    authority, _, path = rest.partition("/")
    host, colon, port = authority.rpartition(":")
    if not colon or _ip(authority.strip("[]")):
        host, port = authority, ""
    if not (port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        port = str(_PORTS.get(scheme, _OLLAMA_PORT) if has_scheme else _OLLAMA_PORT)
    # An address to listen on everywhere is reached through loopback.
    host = host.strip("[]")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in host and _ip(host):
        host = f"[{host}]"
    root = f"{scheme or 'http'}://{host}:{port}/{path}".rstrip("/")
    return root.removesuffix("/v1") + "/v1"


def is_local(host: str) -> bool:
    if address := _ip(host):
        return not address.is_global
    host = host.removesuffix(".")
    return "." not in host or host.endswith(_PRIVATE_DOMAINS)


def proxy_variables(*sources: Mapping[str, str]) -> dict[str, str]:
    """A later source wins."""
    return {name: env[name] for env in sources for name in CONNECTION_VARIABLES if name in env}


def proxy_for(url: SplitResult, env: Mapping[str, str]) -> str | None:
    names = (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next((name for name in names if env.get(name, "").strip()), None)
    if name is None or _is_direct(url, env.get("no_proxy") or env.get("NO_PROXY", "")):
        return None
    proxy = env[name].strip()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    parse_url(proxy, f"The proxy in ${name}")
    return proxy


def _is_direct(url: SplitResult, no_proxy: str) -> bool:
    host = (url.hostname or "").rstrip(".")
    address = _ip(host)
    if address and (address.is_loopback or address.is_unspecified):
        return True
    port = url.port or _PORTS[url.scheme]
    for rule in ["localhost", *no_proxy.lower().replace(",", " ").split()]:
        name = rule.removesuffix(f":{port}").lstrip("*.").strip("[]")
        if rule == "*" or f".{host}".endswith(f".{name}"):
            return True
        with contextlib.suppress(ValueError):
            if address and address in ipaddress.ip_network(name, strict=False):
                return True
    return False


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
