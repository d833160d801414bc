"""Opens a Keras `.h5` or `.keras` file as a tree of layers with their weights, without Keras."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from snnkit.conversion.dnn.builder import first_line, floats, require
from snnkit.conversion.dnn.keras_config import Layer, parse_layer
from snnkit.conversion.dnn.keras_layers import check_supported
from snnkit.errors import ConversionError
from snnkit.model.file import MAX_BYTES, ArrayReader

_HDF5, _ZIP = b"\x89HDF", b"PK\x03\x04"
_CONFIG, _WEIGHTS = "config.json", "model.weights.h5"
_MAX_CONFIG_BYTES = 1 << 25
_MAX_INFLATION = 200
"""How many times its size an archive may unpack to. Keras itself compresses nothing."""

_EARLY_LAYERS = "_layer_checkpoint_dependencies"
"""What tf.keras 2.13 calls the group `layers`."""

_ONLY_WEIGHTS = (
    "it holds weights but no architecture: in Keras, build the model, load these weights, "
    "and save it with model.save('model.keras')"
)


@dataclass(frozen=True)
class KerasFile:
    """A model, and whether it ran on Theano, whose convolution flips the kernel."""

    model: Layer
    theano: bool = False


def is_keras(path: Path) -> bool:
    """Whether Keras wrote this file, going by its content. It may be damaged or hold no model."""
    start = b""
    try:
        start = _start(path)
        if start == _ZIP:
            with zipfile.ZipFile(path) as archive:
                return path.suffix.lower() == ".keras" or _WEIGHTS in archive.namelist()
        if start == _HDF5:
            with h5py.File(path, "r") as file:
                marks = {"model_config", "layer_names", "keras_version", "layers", _EARLY_LAYERS}
                return not marks.isdisjoint([*file.attrs, *file])
    except (OSError, RuntimeError, ValueError, zipfile.BadZipFile):
        return start == _HDF5 or (start == _ZIP and path.suffix.lower() == ".keras")
    return False


def open_keras(path: Path) -> KerasFile:
    try:
        return _open_archive(path) if _start(path) == _ZIP else _open_hdf5(path)
    except ConversionError:
        raise
    except Exception as error:  # A malformed file can trip any check in h5py, zipfile or json.
        damaged = isinstance(error, OSError | zipfile.BadZipFile | LookupError | TypeError)
        reason = f"it is damaged or cut short ({first_line(error)})" if damaged else error
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            reason = str(error.strerror)
        raise ConversionError(" ".join(f"cannot read {path}: {reason}".split())) from error


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _model(text: str | bytes) -> Layer:
    model = parse_layer(json.loads(text))
    check_supported(model)  # First, since the weights of an unknown layer would not add up.
    require(model.layers, "it holds no sequential or functional model with layers")
    return model


def _open_hdf5(path: Path) -> KerasFile:
    with h5py.File(path, "r") as file:
        require("model_config" in file.attrs, _ONLY_WEIGHTS)
        model = _model(file.attrs["model_config"])
        store = _Store(file, path.stat().st_size)
        version = _text(file.attrs.get("keras_version", "2"))
        names = []
        for layer in model.layers:
            names += _fill_in_order(layer, store, inherit=version.startswith("3"))
        if "backend" in file.attrs:
            return KerasFile(model, _text(file.attrs["backend"]) == "theano")
        # Keras 1 records no back end, but only TensorFlow ends a variable's name in ":0".
        return KerasFile(model, version.startswith("1") and not any(":" in n for n in names))


def _open_archive(path: Path) -> KerasFile:
    with zipfile.ZipFile(path) as archive:
        require(_CONFIG in archive.namelist(), _ONLY_WEIGHTS)
        room = _MAX_INFLATION * path.stat().st_size
        model = _model(_unpack(archive, _CONFIG, min(room, _MAX_CONFIG_BYTES)))
        weights = _unpack(archive, _WEIGHTS, min(room, MAX_BYTES))
    with h5py.File(io.BytesIO(weights), "r") as file:
        _fill_by_class(model, _Store(file, len(weights)), "", {})
    return KerasFile(model)


def _unpack(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    require(name in archive.namelist(), f"it has no {name}")
    member = archive.getinfo(name)
    # zipfile bounds the output of no other method.
    bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(bounded, f"its {name} is compressed in a way that Keras does not use")
    size = member.file_size
    require(size <= limit, f"its {name} unpacks to {size:,} bytes, and the limit is {limit:,}")
    with archive.open(member) as file:
        return file.read(size)


@dataclass
class _Store:
    """What lies in an HDF5 file itself: no link is followed, and no other file is read."""

    file: h5py.File
    size: int
    paths: dict[str, str] = field(default_factory=dict)
    """HDF5's names by ours. Keras on Windows has joined some with backslashes."""

    def __post_init__(self) -> None:
        self._arrays = ArrayReader(self.file, self.size)
        self._children: dict[str, list[str]] = defaultdict(list)
        self.file.visit(self._note)

    def _note(self, path: str) -> None:
        name = path.replace("\\", "/")
        self.paths[name] = path
        parent, _, child = name.rpartition("/")
        self._children[parent].append(child)

    def children(self, group: str) -> list[str]:
        return self._children.get(group, [])

    def weight_names(self, group: str) -> list[str]:
        """The arrays of a layer in an `.h5`. A long list is split over numbered attributes."""
        attributes = self.file[self.paths[group]].attrs if group in self.paths else {}
        parts = sorted((key for key in attributes if key.startswith("weight_names")), key=_number)
        return [f"{group}/{_text(name)}" for part in parts for name in attributes[part]]

    def fill(self, layer: Layer, slots: list[tuple[Layer, str]], names: list[str]) -> None:
        require(
            len(names) == len(slots),
            f"{layer} needs {len(slots)} arrays of weights, and the file holds {len(names)}",
        )
        for (owner, variable), name in zip(slots, names, strict=True):
            owner.weights[variable] = floats(self._arrays.array(self.paths.get(name, name)))


def _fill_in_order(layer: Layer, store: _Store, *, inherit: bool) -> list[str]:
    """Load a layer of an `.h5`, which lists all that a nested model trains before all it does not.

    With `inherit`, a frozen model freezes its layers whatever they say themselves.
    """

    def slots(part: Layer, trains: bool) -> Iterator[tuple[bool, Layer, str]]:
        trains = part.config.get("trainable", True) and (trains or not inherit)
        for variable in part.variables:
            yield trains and variable not in ("mean", "variance", "count"), part, variable
        for child in part.layers:
            yield from slots(child, trains)

    ordered = sorted(slots(layer, True), key=lambda slot: not slot[0])
    names = store.weight_names(f"model_weights/{layer.name}") if ordered else []
    store.fill(layer, [slot[1:] for slot in ordered], names)
    return names


def _fill_by_class(model: Layer, store: _Store, prefix: str, seen: dict[str, Layer]) -> None:
    """Load a model of a `.keras`, whose groups are named `dense`, `dense_1`... by class."""
    early = bool(store.children(prefix + _EARLY_LAYERS))
    folder = prefix + (_EARLY_LAYERS if early else "layers")
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    for name in sorted(store.children(folder), key=_number):
        numbered = groups[re.sub(r"_\d+$|_", "", name)]
        # The early layout skips numbers, since it counts a layer with weights twice.
        numbered[len(numbered) if early else _number(name, "_")] = name
    counts: Counter[str] = Counter()
    for layer in model.layers:
        kind = layer.saved_kind.lower()
        group = groups[kind].get(counts[kind])
        counts[kind] += 1
        if group is None and layer.name in seen:  # What two models share is stored once.
            _share(seen[layer.name], layer)
        elif layer.layers:
            _fill_by_class(layer, store, f"{folder}/{group}/", seen)
        elif layer.variables:
            variables = f"{folder}/{group}/vars"
            names = [f"{variables}/{n}" for n in sorted(store.children(variables), key=_number)]
            store.fill(layer, [(layer, variable) for variable in layer.variables], names)
        seen[layer.name] = layer


def _share(source: Layer, twin: Layer) -> None:
    require(source.variables == twin.variables, f"the weights of {twin} are missing")
    twin.weights.update(source.weights)
    for pair in zip(source.layers, twin.layers, strict=True):
        _share(*pair)


def _number(name: str, separator: str = "") -> int:
    """The number that ends a name, or 0."""
    found = re.search(rf"{separator}(\d+)$", name)
    return int(found[1]) if found else 0


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
