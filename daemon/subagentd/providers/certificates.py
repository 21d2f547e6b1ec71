"""The certificate authorities that one caller trusts."""

import contextlib
import os
import ssl
import sys
from collections.abc import Mapping
from typing import NamedTuple, Self

from subagentd.util.connection_variables import EXTRA_AUTHORITIES

# On Linux truststore loads files again for each connection, and heeds the daemon's variables.
HAS_KEYCHAIN = sys.platform == "darwin"
# A Python from uv or conda brings its own OpenSSL, which may not look where the system keeps them.
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


class Certificates(NamedTuple):
    """Where one is empty, the system's is used, and never the daemon's variable."""

    file: str = ""
    folder: str = ""
    extra: tuple[str, ...] = ()
    """Files or folders that were named for other programs."""

    @classmethod
    def from_env(cls, env: Mapping[str, str]) -> Self:
        extra = tuple(filter(None, map(env.get, EXTRA_AUTHORITIES)))
        return cls(env.get("SSL_CERT_FILE", ""), env.get("SSL_CERT_DIR", ""), extra)

    def load(self) -> ssl.SSLContext:
        """Blocks. Raises OSError or ValueError if `file` cannot be loaded."""
        built_in = ssl.get_default_verify_paths()
        if HAS_KEYCHAIN and not (self.file or self.folder):
            import truststore

            context: ssl.SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        else:
            context = ssl.create_default_context(
                cafile=self.file or None, capath=self.folder or built_in.openssl_capath
            )
        system = [built_in.openssl_cafile, *[*filter(os.path.isfile, SYSTEM_BUNDLES)][:1]]
        for path in {*map(os.path.realpath, [*self.extra, *([] if self.file else system)])}:
            # One that is missing may not be needed, and then must not stop the request.
            with contextlib.suppress(OSError):
                if os.path.isdir(path):
                    context.load_verify_locations(capath=path)
                elif os.path.isfile(path):
                    context.load_verify_locations(cafile=path)
        context.set_alpn_protocols(["http/1.1"])
        return context
