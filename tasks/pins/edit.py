"""Rewrites an artifact's source in the topology's files, keeping their comments and layout."""

import codecs
from pathlib import Path
from typing import Any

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


def pin_of_artifact(topology: Topology, name: str) -> Source:
    """The pin that the shared files give an artifact, even if a local override hides it."""
    source = topology.shared_source(name)
    if not (source and source.pinned):
        raise RockError(f"{name} has no pinned source", "`rock list --sources` shows the pins")
    return source


class TopologyEditor:
    """Collects edits. `save` writes them, once it has checked that the result loads."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._loaded = loader.load_leniently(file, loader.read_disk)
        self._documents: dict[str, tomlkit.TOMLDocument] = {}
        self._expected: dict[str, Source] = {}

    def set_source(self, name: str, new: Source) -> None:
        """Each key is changed in the last shared file that has it, or else beside the address."""
        layers = [each.file for each in self._loaded.layers if each.file != loader.LOCAL]
        tables = [(file, self._written(file, name).get("source", {})) for file in layers]
        first = max((n for n, (_, t) in enumerate(tables) if ORIGIN_KEYS & t.keys()), default=0)
        old, values = asdict(pin_of_artifact(self._loaded.topology, name)), asdict(new)
        # Additions go first, since tomlkit loses track of a dotted table that it has emptied.
        for key in sorted(values, key=lambda key: values[key] == _BLANK[key]):
            if values[key] == old[key]:
                continue
            files = [file for file, table in tables[first:] if key in table] or [layers[first]]
            artifact = self._artifact(files[-1], name)
            table, resized = artifact["source"], key not in artifact["source"]
            if values[key] != _BLANK[key] or files[1:]:
                _assign(table, key, msgspec.to_builtins(values[key]))
            else:
                del table[key]
                resized = True
            if resized and isinstance(table, InlineTable):
                # tomlkit adds and removes keys here without regard to spacing.
                pairs = (
                    f"{k} = {tomlkit.item(table[k]).as_string()}" for k in values if k in table
                )
                artifact["source"] = tomlkit.value(f"{{ {', '.join(pairs)} }}")
        self._expected[name] = new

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
            if pin_of_artifact(topology, name) != source:
                raise RockError(
                    f"rock cannot rewrite the source of {name} in the way that it is written",
                    f"put all its keys in one table, [artifacts.{name}.source]",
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
