"""The one HTTP client, for downloads and the remote cache.

It uses the system's certificates, the `*_proxy` variables and a `user:password@` in the URL.
urllib3 is imported by the first request, since most runs make none.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from typing import IO, TYPE_CHECKING
from urllib.parse import urljoin, urlsplit

from tasks.secret import hide, split_url
from topology.urls import without_password

if TYPE_CHECKING:
    import urllib3

_RETRIES = 4
_MAX_REDIRECTS = 10
_TRANSIENT_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class HttpError(OSError):
    """`status` is None if the request failed without one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def request(
    method: str,
    url: str,
    *,
    body: bytes | IO[bytes] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = 60,
    reconnect: bool = True,
) -> Iterator["urllib3.BaseHTTPResponse"]:
    """Yield a successful response with its body unread. Any failure raises `HttpError`.

    Transient statuses are retried with backoff. With `reconnect`, so are connection errors and
    timeouts that happen before the response begins.
    """
    import urllib3

    reconnects = _RETRIES if reconnect else 0
    retries = urllib3.Retry(
        total=None,
        connect=reconnects,
        read=reconnects,
        status=_RETRIES,
        redirect=_MAX_REDIRECTS,
        other=0,
        status_forcelist=_TRANSIENT_STATUSES,
        backoff_factor=0.25,
        respect_retry_after_header=False,
        raise_on_status=False,
    )
    try:
        with _pool(_proxy_for(url)).request(
            method,
            without_password(url),
            body=body,
            headers={**urllib3.make_headers(basic_auth=_credentials(url)), **(headers or {})},
            retries=retries,
            timeout=timeout,
            preload_content=False,
            decode_content=False,
        ) as response:
            if response.status >= 300:
                response.drain_conn()
                raise HttpError(f"HTTP {response.status} {response.reason}", response.status)
            yield response
    except urllib3.exceptions.HTTPError as error:
        raise HttpError(_describe(error)) from None


def final_url(url: str, response: "urllib3.BaseHTTPResponse") -> str:
    """Where the redirects of a request have led. `response.url` may be only a path."""
    history = response.retries.history if response.retries else ()
    locations = (each.redirect_location or "" for each in history)
    return reduce(urljoin, locations, without_password(url))


def _describe(error: BaseException) -> str:
    """The root cause, since urllib3's own messages start with the `repr` of a connection."""
    while error.__cause__:
        error = error.__cause__
    return "it does not answer" if isinstance(error, TimeoutError) else hide(str(error))


def _credentials(url: str) -> str | None:
    login = split_url(url)[1]
    return login.reveal() if login else None


def _proxy_for(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(without_password(url))
    return None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)


@cache
def _pool(proxy: str | None) -> "urllib3.PoolManager":
    import ssl

    import truststore
    import urllib3

    trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not proxy:
        return urllib3.PoolManager(ssl_context=trust, maxsize=32)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = urllib3.make_headers(proxy_basic_auth=_credentials(proxy))
    return urllib3.ProxyManager(
        without_password(proxy), proxy_headers=login, ssl_context=trust, maxsize=32
    )
