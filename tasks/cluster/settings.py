"""Dask's settings for the client and the workers. The user's Dask configuration overrides them."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from topology.errors import RockError

if TYPE_CHECKING:
    from distributed import Security

LOCAL = "local"
LOOPBACK = "127.0.0.1"
_ADDRESS = re.compile(r"((tcp|tls)://)?([\w.-]+|\[[0-9a-f:]+\]):(\d{1,5})/?", re.IGNORECASE)
_DEFAULTS = {
    "distributed.comm.timeouts.connect": "10s",
    # Dask always opens an HTTP port, which TLS does not cover. With these it serves nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # These wake up many times a second, to profile Python. The work here is done by compilers.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


class ClusterError(RockError):
    exit_code = 1


def scheduler_address(text: str) -> str:
    found = _ADDRESS.fullmatch(text.strip())
    if not found or not 0 < int(found[4]) < 1 << 16:
        raise RockError(
            f'the address of a scheduler cannot be "{text}"',
            "write tcp://HOST:PORT or tls://HOST:PORT, as `dask scheduler` prints it",
        )
    return f"{(found[2] or 'tcp').lower()}://{found[3]}:{found[4]}"


def load_dask() -> None:
    if not find_spec("distributed"):
        raise RockError("a cluster needs Dask", 'pip install "rock-build[cluster]"')
    import dask.config
    import distributed  # noqa: F401  It registers the defaults that are replaced here.

    nested: dict[str, object] = {}
    dask.config.set(_DEFAULTS, config=nested)
    dask.config.update_defaults(nested)


@contextmanager
def connecting(address: str, security: "Security | None" = None) -> Iterator[None]:
    """Turn Dask's connection errors into messages with a remedy."""
    from distributed import Security

    tls = "the settings under distributed.comm.tls in Dask's configuration"
    security = security or Security()
    if address.startswith("tls:") and not security.tls_ca_file:  # type: ignore[attr-defined]
        raise RockError(f"{address} needs certificates", f"name them in {tls}")
    if address.startswith("tcp:") and security.require_encryption:
        raise RockError(f"Dask's configuration requires TLS, and {address} has none", "use tls://")
    try:
        yield
    except (OSError, RuntimeError, TimeoutError) as error:
        causes: list[BaseException] = [error]
        while causes[-1].__cause__:
            causes.append(causes[-1].__cause__)
        of_tls = address.startswith("tls:") or isinstance(causes[-1], ssl.SSLError)
        cause = next(filter(None, map(str, reversed(causes))), "it does not answer")
        raise ClusterError(
            f"cannot connect to the scheduler at {address}: {cause.rpartition('>: ')[2]}",
            "check that it runs there" + (f", and {tls}" if of_tls else ", and wants no TLS"),
        ) from None
