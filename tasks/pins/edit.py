"""Rewrites an artifact's source in the topology's files, keeping their comments and layout."""

import codecs
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import tomlkit
from msgspec.structs import asdict
from tomlkit.items import InlineTable

from tasks.fs.user_file import write_whole
from topology.errors import RockError
from topology.loading import loader
from topology.loading.overlays import ORIGIN_KEYS
from topology.model.artifacts import Source, Topology

_BLANK = asdict(Source())


class PinName(NamedTuple):
    artifact: str
    folder: str = ""
    """The key of a nested pin. Empty for the artifact's own."""

    def __str__(self) -> str:
        return "/".join(filter(None, self))


def pins_of(topology: Topology, artifacts: Iterable[str]) -> dict[PinName, Source]:
    """The pins of the shared files, even if a local override hides them. Nested ones are first."""
    pins: dict[PinName, Source] = {}
    for name in artifacts:
        if source := topology.shared_source(name):
            pins |= {PinName(name, folder): pin for folder, pin in source.nested.items()}
            pins |= {PinName(name): source} if source.pinned else {}
    return pins


def pin_named(topology: Topology, name: PinName) -> Source:
    if not (pin := pins_of(topology, [name.artifact]).get(name)):
        raise RockError(f"{name} has no pinned source", "`rock list --sources` shows the pins")
    return pin


class TopologyEditor:
    """Collects edits. `save` writes them, once it has checked that the result loads."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._loaded = loader.load_leniently(file, loader.read_disk)
        self._documents: dict[str, tomlkit.TOMLDocument] = {}
        self._expected: dict[PinName, Source] = {}

    def set_source(self, pin: PinName, new: Source) -> None:
        """Each key is changed in the last shared file that has it, or else beside the address."""
        layers = [each.file for each in self._loaded.layers if each.file != loader.LOCAL]
        name, keys = pin.artifact, ["source", *(["nested", pin.folder] if pin.folder else [])]
        tables = [(file, _inside(self._written(file, name), keys)) for file in layers]
        first = max((n for n, (_, t) in enumerate(tables) if ORIGIN_KEYS & t.keys()), default=0)
        old, values = asdict(pin_named(self._loaded.topology, pin)), asdict(new)
        # Additions go first, since tomlkit loses track of a dotted table that it has emptied.
        for key in sorted(values, key=lambda key: values[key] == _BLANK[key]):
            if values[key] == old[key]:
                continue
            files = [file for file, table in tables[first:] if key in table] or [layers[first]]
            holder = _inside(self._artifact(files[-1], name), keys[:-1])
            table, resized = holder[keys[-1]], key not in holder[keys[-1]]
            if values[key] != _BLANK[key] or files[1:]:
                _assign(table, key, msgspec.to_builtins(values[key]))
            else:
                del table[key]
                resized = True
            if resized and isinstance(table, InlineTable):
                # tomlkit adds and removes keys here without regard to spacing.
                ordered = {each: table[each] for each in values if each in table}
                holder[keys[-1]] = tomlkit.value(_inline_text(ordered))
        self._expected[pin] = new

    def set_local(self, name: str, keys: dict[str, Any]) -> None:
        """Set or, with None, remove keys of an artifact in `rock.local.toml`."""
        artifacts = self._document(loader.LOCAL).setdefault("artifacts", tomlkit.table(True))
        spelling = self._spelling(loader.LOCAL, name)
        artifacts.setdefault(spelling, tomlkit.table())
        for key, value in keys.items():
            if value is None:
                artifacts[spelling].pop(key, None)
            else:
                artifacts[spelling][key] = _inline(value)
        if spelling in artifacts and not artifacts[spelling]:
            del artifacts[spelling]

    def has_local(self, name: str, key: str) -> bool:
        return key in self._written(loader.LOCAL, name)

    def save(self) -> list[Path]:
        """Returns the files that have changed."""
        contents = {self._file.with_name(file): self._encode(file) for file in self._documents}
        topology = loader.load_from(self._file, lambda f: contents.get(f, loader.read_disk(f)))
        for name, source in self._expected.items():
            if pin_named(topology, name) != source:
                raise RockError(
                    f"rock cannot rewrite the source of {name} in the way that it is written",
                    f"put all its keys in one table, [artifacts.{name.artifact}.source]",
                )
        changed = [file for file, content in contents.items() if content != loader.read_disk(file)]
        for file in changed:
            if file.name == loader.LOCAL and not contents[file].strip():
                file.unlink(missing_ok=True)
            else:
                write_whole(file, contents[file])
        return changed

    def _spelling(self, file: str, name: str) -> str:
        layer = next((each for each in self._loaded.layers if each.file == file), None)
        return str(layer.spellings.get(("artifacts", name), (name,))[-1]) if layer else name

    def _written(self, file: str, name: str) -> Any:
        layers = [each for each in self._loaded.layers if each.file == file]
        artifacts = layers[0].tables.get("artifacts", {}) if layers else {}
        return artifacts.get(self._spelling(file, name), {})

    def _artifact(self, file: str, name: str) -> Any:
        artifacts: Any = self._document(file)["artifacts"]
        return artifacts[self._spelling(file, name)]

    def _document(self, file: str) -> tomlkit.TOMLDocument:
        if file not in self._documents:
            text = next((each.text for each in self._loaded.layers if each.file == file), "")
            self._documents[file] = tomlkit.parse(text)
        return self._documents[file]

    def _encode(self, file: str) -> bytes:
        """With the byte order mark and line ends that the file has."""
        old = loader.read_disk(self._file.with_name(file)) or b""
        new = self._documents[file].as_string().encode()
        if old.count(b"\r\n") == old.count(b"\n") > 0:
            new = new.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        return codecs.BOM_UTF8 + new if old.startswith(codecs.BOM_UTF8) else new


def _inside(table: Any, keys: list[str]) -> Any:
    for key in keys:
        table = table.get(key, {})
    return table


def _inline_text(value: Any) -> str:
    if not isinstance(value, dict):
        return str(tomlkit.item(value).as_string())
    pairs = (f"{tomlkit.key(key).as_string()} = {_inline_text(value[key])}" for key in value)
    return f"{{ {', '.join(pairs)} }}"


def _inline(value: object) -> object:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _assign(table: Any, key: str, value: object) -> None:
    """A list is changed item by item, so that its comments stay."""
    if not (isinstance(value, tuple | list) and isinstance(items := table.get(key), list)):
        table[key] = list(value) if isinstance(value, tuple) else value
        return
    for index in reversed(range(len(items))):
        if items[index] not in value and len(items) > len(value):
            del items[index]
    for index, item in enumerate(value):
        if len(items) < len(value) and items[index : index + 1] != [item]:
            items.insert(index, item)
        elif items[index] != item:
            items[index] = item
    del items[len(value) :]
