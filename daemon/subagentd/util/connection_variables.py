"""The environment variables that choose a connection's proxy and the certificates it trusts."""

from collections.abc import Mapping

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
EXTRA_AUTHORITIES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
CONNECTION_VARIABLES = frozenset(
    (*_PROXIES, *map(str.upper, _PROXIES), "SSL_CERT_FILE", "SSL_CERT_DIR", *EXTRA_AUTHORITIES)
)


def connection_settings(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in CONNECTION_VARIABLES if name in env}
