"""What a build made, and how the store finds it: by its key, or by the files that it used.

A key covers every file that a build is given. So that a file which no command used rebuilds
nothing, the store also lists, for each recipe, the sets of facts that its builds depended on. The
present values of such a set lead to the key of a build that saw the same.
"""

from collections.abc import Callable

import msgspec

from tasks.cache import records
from tasks.cache.records import Record
from tasks.cache.store import Store
from tasks.fs.digests import digest_value
from tasks.keys.footprint import Describe

RESULTS = "results"
"""The section of the store that holds them."""
_INDEX = "index"


class Result(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    key: str
    parts: dict[str, str]
    recipe: str = ""
    """A digest of the key without the sources and the dependencies."""
    tree: str
    size: int = 0
    interface: str = ""
    """What dependents are keyed on in place of `tree`, where the artifact asks for that."""
    has_tools: bool = False
    host_uses: dict[str, str] = {}
    """Packages and libraries that came from the host, with where each showed."""
    host: str = ""
    """A digest of what its commands used of the host, after configuring."""
    folder: str = ""
    """Where it was built."""
    bound_to: str = ""
    """The same, if the tree holds that path and so works nowhere else."""
    sandboxed: bool = False
    clean: bool = False
    """Whether a clean build made it. No other result is shared."""
    compile_info: str = ""
    """The digest of the stored tree with its compile commands and generated code, if any."""
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0
    peak_memory: int = 0

    @property
    def name(self) -> str:
        """What the store keeps it under."""
        return bound_key(self.key, self.bound_to) if self.bound_to else self.key


class _Names(msgspec.Struct, frozen=True):
    names: tuple[str, ...]


class _Reference(msgspec.Struct, frozen=True):
    to: str


def bound_key(key: str, folder: object) -> str:
    """Where a result that holds the path of its folder is stored."""
    return digest_value([key, str(folder)])


def put_result(store: Store, record: Record[Result]) -> None:
    result, files = record.value, record.footprint.after_configuring().files
    records.put(store, RESULTS, result.name, record)
    names = digest_value(ordered := sorted(files))
    store.put_record(_INDEX, names, _Names(tuple(ordered)))
    store.put_variant(_INDEX, result.recipe, names, _Reference(names))
    seen = digest_value([result.recipe, names, [files[name] for name in ordered]])
    store.put_variant(_INDEX, seen, result.key, _Reference(result.key))


def search_similar(store: Store, recipe: str, files: Describe, take: Callable[[str], bool]) -> None:
    """Offer the keys of the builds that saw the same files as are here, until one is taken."""

    def try_facts(names: _Reference) -> bool:
        if not (found := store.get_record(_INDEX, names.to, _Names)):
            return False
        seen = digest_value([recipe, names.to, list(files(found.names))])
        return bool(store.get_variant(_INDEX, seen, _Reference, lambda key: take(key.to)))

    store.get_variant(_INDEX, recipe, _Reference, try_facts)
