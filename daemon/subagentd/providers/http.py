"""HTTP for every wire API. This module imports aiohttp, so it is loaded late and off the loop."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Protocol
from urllib.parse import urlsplit

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import StreamWriter

from subagent_protocol import __version__
from subagentd.providers.base import Model
from subagentd.providers.certificates import Certificates
from subagentd.providers.failures import AttemptFailed, http_failure, no_stream_failure
from subagentd.providers.retry import RetryPolicy
from subagentd.providers.sse import MAX_EVENT_BYTES, EventTooLarge, SseParser
from subagentd.util.shortage import outwait_shortage

MAX_ERROR_BYTES = 64 << 10
MAX_LISTING_BYTES = 32 << 20
MAX_STREAM_BYTES = 256 << 20  # about a million tokens, with the JSON around each
_LINGER_SECONDS = 0.25
_JOINED_BYTES = 64 << 10
_MAX_CONTEXTS = 16
_DROPPED = "dropped the connection"


class EventReader(Protocol):
    def read(self, events: list[bytes]) -> bool:
        """Take the events of one network read. True once the answer is over."""


class _Parts(aiohttp.Payload):
    """A waiting request holds no copy of its history. A long one is sent from its parts."""

    def __init__(self, parts: Sequence[bytes]) -> None:
        super().__init__(None, content_type="application/json")
        self._parts, self._length = parts, sum(map(len, parts))

    @property
    def size(self) -> int:
        return self._length

    @property
    def autoclose(self) -> bool:
        return True

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._parts).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        assert isinstance(writer, StreamWriter)
        transport = writer.transport if self._length > _JOINED_BYTES else None
        # TLS would make a record of each part.
        if transport and not transport.is_closing() and not transport.get_extra_info("sslcontext"):
            writer.send_headers()
            transport.writelines(self._parts)
        else:
            await writer.write(b"".join(self._parts))


class Http:
    """Each method makes one attempt, and raises AttemptFailed."""

    def __init__(self, policy: RetryPolicy) -> None:
        self._policy = policy
        self._pooled, self._unpooled = _session(force_close=False), _session(force_close=True)
        self._contexts: dict[Certificates, ssl.SSLContext] = {}
        self._loading = asyncio.Lock()

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    async def fetch(
        self, model: Model, url: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> bytes:
        """With a body it is a POST, which may take as long as a model does."""
        seconds = self._policy.idle_for(model) if body else self._policy.listing
        with _as_failure(url, seconds):
            async with (
                asyncio.timeout(seconds),
                await self._request(
                    model, url, headers, _Parts([body]) if body else None
                ) as response,
            ):
                if response.status != 200:
                    raise await _read_failure(model, response)
                return await _read_up_to(response, MAX_LISTING_BYTES)

    async def stream(
        self,
        model: Model,
        url: str,
        headers: Mapping[str, str],
        body: Sequence[bytes],
        reader: EventReader,
    ) -> None:
        idle = self._policy.idle_for(model)
        with _as_failure(url, idle):
            async with (
                asyncio.timeout(idle) as deadline,
                await self._request(model, url, headers, _Parts(body)) as response,
            ):
                if response.status != 200:
                    raise await _read_failure(model, response)
                deadline.reschedule(asyncio.get_running_loop().time() + idle)
                kind = response.headers.get("Content-Type", "")
                if kind.startswith(("application/json", "text/html")):
                    said = await _read_up_to(response, MAX_ERROR_BYTES)
                    raise no_stream_failure(said, response.headers)
                await _read_stream(response, reader, deadline, idle)

    async def _request(
        self, model: Model, url: str, headers: Mapping[str, str], body: _Parts | None = None
    ) -> aiohttp.ClientResponse:
        """A shortage on this machine is no fault of the server's, and uses up no retry."""
        return await outwait_shortage(partial(self._request_once, model, url, headers, body))

    async def _request_once(
        self, model: Model, url: str, headers: Mapping[str, str], body: _Parts | None
    ) -> aiohttp.ClientResponse:
        # A kept connection may have closed, which only a retry can make up for.
        session = self._pooled if self._policy.retries_for(model) else self._unpooled
        uses_tls = "https" in (url[:5].lower(), (model.proxy or "")[:5].lower())
        try:
            # The pool keeps connections apart by their proxy and their context.
            return await session.request(
                "POST" if body else "GET",
                url,
                data=body,
                headers=headers,
                proxy=model.proxy,
                ssl=await self._context(model.certificates) if uses_tls else True,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=None, connect=self._policy.connect_for(model)),
            )
        except aiohttp.ClientHttpProxyError as error:  # its answer to CONNECT
            if error.status == 407:
                raise _proxy_login_failure(model) from None
            summary = f"cannot be reached, because the proxy answered HTTP {error.status}"
            raise AttemptFailed(summary, error.message, retry=True) from None
        except aiohttp.ClientSSLError:
            self._contexts.pop(model.certificates, None)  # the user may put the file right
            raise
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise
        except aiohttp.ClientConnectionError as error:
            raise AttemptFailed(_DROPPED, str(error), retry=True, hung_up=True) from None

    async def _context(self, certificates: Certificates) -> ssl.SSLContext:
        async with self._loading:
            if certificates not in self._contexts:
                if len(self._contexts) >= _MAX_CONTEXTS:
                    self._contexts.clear()
                try:
                    self._contexts[certificates] = await asyncio.to_thread(certificates.load)
                except (OSError, ValueError) as error:
                    summary = "cannot be reached, because $SSL_CERT_FILE cannot be loaded"
                    raise AttemptFailed(
                        summary, f"{certificates.file}: {error}", retry=False
                    ) from None
            return self._contexts[certificates]


def _session(*, force_close: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=force_close),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"User-Agent": f"subagentd/{__version__}"},
    )


async def _read_stream(
    response: aiohttp.ClientResponse, reader: EventReader, deadline: asyncio.Timeout, idle: float
) -> None:
    content = response.content
    parser, received = SseParser(), 0
    renew_at = time.monotonic() + idle / 100
    while data := await content.readany():
        if (received := received + len(data)) > MAX_STREAM_BYTES:
            raise AttemptFailed(f"sent an answer of over {MAX_STREAM_BYTES >> 20} MiB", retry=False)
        if reader.read(parser.feed(data)):
            if not content.is_eof():
                # The connection can be used again only if the end of the body is seen.
                with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await content.wait_eof()
            return
        # Moving a timer on every read would cost as much as parsing the read.
        if (now := time.monotonic()) > renew_at and not deadline.expired():
            renew_at = now + idle / 100
            deadline.reschedule(asyncio.get_running_loop().time() + idle)
    reader.read(parser.feed(b"\n\n"))  # some servers leave the last event open


@contextlib.contextmanager
def _as_failure(url: str, idle: float) -> Iterator[None]:
    try:
        yield
    except EventTooLarge:
        raise AttemptFailed(
            f"sent an event of over {MAX_EVENT_BYTES >> 20} MiB", retry=False
        ) from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        cause = str(getattr(error, "os_error", "timed out"))
        way = "through the proxy " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
        retry = not isinstance(error, aiohttp.ClientSSLError)
        summary = f"cannot be reached {way}at {urlsplit(url).netloc}"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = f"{error.certificate_error} (SSL_CERT_FILE can name an authority to trust)"
        raise AttemptFailed(summary, cause, retry=retry) from None
    except TimeoutError:
        raise AttemptFailed(f"sent nothing for {idle:g} s", retry=True) from None
    except aiohttp.ClientResponseError as error:  # its own text has the URL, perhaps a proxy's
        raise AttemptFailed("gave no usable HTTP answer", error.message, retry=True) from None
    except aiohttp.InvalidURL:
        raise AttemptFailed("has an invalid baseUrl or proxy address", retry=False) from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
        raise AttemptFailed(_DROPPED, str(error), retry=True) from None


def _proxy_login_failure(model: Model) -> AttemptFailed:
    proxy = urlsplit(model.proxy or "")
    login, _, address = proxy.netloc.rpartition("@")
    who = f"the proxy at {address}" if address else "a proxy on the way"
    what = "refused its login" if login else "wants a login"
    variable = "https_proxy" if model.base_url.lower().startswith("https") else "http_proxy"
    advice = f"Set {variable} to {proxy.scheme or 'http'}://USER:PASSWORD@{address or 'HOST:PORT'}"
    summary = f"cannot be reached, because {who} {what} (HTTP 407). {advice}"
    return AttemptFailed(summary, retry=False)


async def _read_up_to(response: aiohttp.ClientResponse, limit: int) -> bytes:
    try:
        return await response.content.readexactly(limit)
    except asyncio.IncompleteReadError as ended:
        return ended.partial


async def _read_failure(model: Model, response: aiohttp.ClientResponse) -> AttemptFailed:
    if response.status == 407:
        return _proxy_login_failure(model)
    body = b""
    with contextlib.suppress(aiohttp.ClientError):  # the status still stands
        body = await _read_up_to(response, MAX_ERROR_BYTES)
    return http_failure(model, response.status, body, response.headers)
