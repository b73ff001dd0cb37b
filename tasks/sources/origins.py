"""Records which addresses have been seen to serve a pin's content.

The store and the keys name a pinned source by its checksum or commit alone, so a mirror can change
without a rebuild. Without these records, a new URL beside an old checksum would build the old
source wherever it is cached, and fail everywhere else. The records go to the remote cache too, so
that a new machine need not download a source only to check it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from tasks.cache.store import Store
from tasks.fs.digests import digest_value
from topology.model.artifacts import Source
from topology.urls import without_password

Mirrors = Mapping[str, tuple[str, ...]]

_SECTION = "origins"


class Origin(NamedTuple):
    address: str
    """Where the topology says that the content is."""
    content: str
    """A checksum or a commit id, in lower case."""


class OriginRecord(msgspec.Struct, frozen=True):
    """Its key says everything."""


def addresses(source: Source, mirrors: Mirrors) -> list[str]:
    """Where the topology says that a source is. A machine's own mirrors and index play no part."""
    if source.git:
        return [source.git]
    if source.mirror:
        bases = mirrors.get(source.mirror, ())
        return [" ".join(["mirror", source.mirror, *bases, source.file or ""]), *source.urls]
    return [f"pypi {source.pypi} {source.file}", *source.urls] if source.pypi else [*source.urls]


def is_in_workspace(url: str) -> bool:
    return "://" not in url and not url.startswith("file:")


def is_checked(origins: list[Origin], store: Store, offline: bool) -> bool:
    """True if one of a pin's addresses has served its content.

    An offline run also accepts content whose origin was never recorded, as in an older store.
    """
    if any(store.get_record(_SECTION, _key(each), OriginRecord) for each in origins):
        return True
    return offline and any(not store.has(_SECTION, digest_value(each.content)) for each in origins)


def record(origin: Origin, store: Store) -> None:
    store.put_record(_SECTION, _key(origin), OriginRecord())
    store.put_record(_SECTION, digest_value(origin.content), OriginRecord())


def _key(origin: Origin) -> str:
    return digest_value([without_password(origin.address), origin.content])
