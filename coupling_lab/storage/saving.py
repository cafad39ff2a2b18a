"""The file format: a zip archive of one JSON header and NumPy's .npy arrays, with no pickle.

The header holds the saved value as a *tree*: a JSON list of [kind, parts...], whose parts are trees
again. An array's tree holds only its number among the archive's members.
"""

import dataclasses
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

import coupling_lab
from coupling_lab import __version__
from coupling_lab.storage.atomic import PathLike, as_path, atomic_write
from coupling_lab.storage.saveable import Saveable
from coupling_lab.unmet import Unmet, restored

_NULLABLE_NUMBERS = [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
_PANDAS_DTYPES = {"str", "string", "boolean", "Float32", "Float64", *_NULLABLE_NUMBERS}
_OTHER_FIELDS = "_other_fields"  # those of a loaded result that its class no longer has
FORMAT_VERSION = 1
_HEADER = "coupling-lab.json"


class UnknownResultError(ValueError):
    """A sound file holds a class that this process lacks, or can't build from its fields."""


class Bfloat16(np.ndarray):
    """float32 numbers that were bfloat16, which NumPy lacks, and are no more precise than that."""


_ARRAY_KINDS = {np.ndarray: "array", Bfloat16: "bfloat16"}


def _class_name(kind: type) -> str:
    # Our own classes go by their public names, so that they may move between modules.
    ours = kind.__module__.startswith("coupling_lab.")
    return kind.__name__ if ours else f"{kind.__module__}.{kind.__qualname__}"


def _subclasses(kind: type[Any]) -> Iterator[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _find_class(name: str) -> Any:
    """A public dataclass, or a subclass of Result that is defined already."""
    public = [getattr(coupling_lab, name)] if name in dir(coupling_lab) else []
    defined = [kind for kind in _subclasses(Saveable) if _class_name(kind) == name]
    return next(filter(dataclasses.is_dataclass, public + defined[::-1]), None)


def _encode(value: Any, arrays: dict[int, tuple[int, np.ndarray]]) -> Any:
    """Return the tree for `value`, and add its arrays to `arrays`: by id, with their numbers."""

    def node(kind: str, *parts: Any) -> list[Any]:
        return [kind, *(_encode(part, arrays) for part in parts)]

    if type(value) is np.ndarray and value.dtype == object:
        return node("objects", value.shape, *value.flat)
    kind = "scalar" if isinstance(value, np.generic) else _ARRAY_KINDS.get(type(value))
    if kind and not value.dtype.hasobject:
        # An array that stands twice, as a tied weight does, comes back as one array.
        array = np.asanyarray(value)
        return node(kind, arrays.setdefault(id(array), (len(arrays), array))[0])
    if type(value) is int and abs(value) > 2**53:
        return node("int", hex(value))
    if value is None or type(value) in (bool, int, str, Unmet):
        return value
    if type(value) is float:
        return node("float", repr(value))
    if type(value) in (list, tuple):
        return node(type(value).__name__, *value)
    if isinstance(value, range):
        return node("range", value.start, value.stop, value.step)
    if isinstance(value, Mapping):
        return node("dict", *value.items())
    if dataclasses.is_dataclass(value) and _find_class(name := _class_name(type(value))):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return node("dataclass", name, fields | getattr(value, _OTHER_FIELDS, {}))
    return node(*_pandas_parts(value))


def tree_of(value: Any) -> tuple[Any, list[np.ndarray]]:
    """The tree, and the arrays whose numbers it holds."""
    arrays: dict[int, tuple[int, np.ndarray]] = {}
    tree = _encode(value, arrays)
    return tree, [np.asarray(array) for _, array in arrays.values()]


def _pandas_parts(value: Any) -> tuple[Any, ...]:
    def values(column: Any) -> Any:
        return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array

    if value is pd.NA:
        return ("missing",)
    if isinstance(value, pd.DataFrame):
        return "frame", value.index, value.columns, *(values(part) for _, part in value.items())
    if isinstance(value, pd.Series):
        return "series", value.index, value.name, values(value)
    if isinstance(value, pd.MultiIndex):
        return "levels", *map(value.get_level_values, range(value.nlevels))
    if isinstance(value, pd.RangeIndex):
        return "index", value.name, range(value.start, value.stop, value.step)
    if isinstance(value, pd.Index):
        return "index", value.name, values(value)
    if isinstance(value, pd.Categorical):
        return "categorical", value.codes, value.categories, value.ordered
    if isinstance(value, pd.api.extensions.ExtensionArray) and value.dtype.name in _PANDAS_DTYPES:
        return "nullable", value.dtype.name, value.tolist()
    raise TypeError(f"a value of type {type(value).__name__} can't be saved")


def _dataclass(name: str, fields: dict[str, Any]) -> Any:
    kind = _find_class(name)
    if kind is None:
        raise UnknownResultError(
            f"it holds a {name}, which is not defined here. Import that class first, or upgrade "
            "coupling-lab"
        )
    known = {field.name for field in dataclasses.fields(kind) if field.init}
    if "unmet" in fields and kind.__module__.startswith("coupling_lab."):
        fields = fields | {"unmet": restored(fields["unmet"])}
    try:
        value = kind(**{field: fields[field] for field in known & fields.keys()})
    except TypeError as error:
        raise UnknownResultError(f"its {name} has other fields than this version's") from error
    if others := {field: part for field, part in fields.items() if field not in known}:
        vars(value)[_OTHER_FIELDS] = others
        vars(value).update(
            (field, part) for field, part in others.items() if field not in dir(kind)
        )
    return value


def _series(index: Any, name: Any, values: Any) -> pd.Series:
    return pd.Series(values, index=index, name=name, dtype=values.dtype)


def _decode(tree: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(tree, list):
        return tree
    match [tree[0], *(_decode(part, arrays) for part in tree[1:])]:
        case ["objects", shape, *items]:
            return np.fromiter(items, dtype=object).reshape(shape)
        case ["array", number]:
            return arrays[number]
        case ["bfloat16", number]:
            if not isinstance(arrays[number], Bfloat16):
                arrays[number] = arrays[number].view(Bfloat16)
            return arrays[number]
        case ["scalar", number]:
            return arrays[number][()]
        case ["int", digits]:
            return int(digits, 16)
        case ["float", digits]:
            return float(digits)
        case ["list", *items]:
            return items
        case ["tuple", *items]:
            return tuple(items)
        case ["range", *ends]:
            return range(*ends)
        case ["dict", *items]:
            return dict(items)
        case ["dataclass", name, fields]:
            return _dataclass(name, fields)
        case ["missing"]:
            return pd.NA
        case ["frame", index, names, *columns]:
            by_place = {place: _series(None, None, part) for place, part in enumerate(columns)}
            frame = pd.DataFrame(by_place, index=range(len(index)))
            return frame.set_axis(index).set_axis(names, axis=1)
        case ["series", index, name, values]:
            return _series(index, name, values)
        case ["levels", *levels]:
            return pd.MultiIndex.from_arrays(levels)
        case ["index", name, values]:
            return pd.Index(values, name=name, dtype=getattr(values, "dtype", None))
        case ["categorical", codes, categories, ordered]:
            return pd.Categorical.from_codes(codes, categories, ordered)
        case ["nullable", dtype, items] if dtype in _PANDAS_DTYPES:
            return pd.Series(items, dtype=dtype).array
    raise ValueError(f"unknown entry {tree[0]!r}")


class FileFormatError(ValueError):
    """A file is damaged, is not one of ours, or is newer than this library."""


def write_value(value: Any, path: PathLike) -> None:
    tree, arrays = tree_of(value)
    header = {"format": FORMAT_VERSION, "library": __version__, "arrays": len(arrays)}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps({**header, "value": tree}))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _read_archive(file: BinaryIO, path: PathLike) -> Any:
    # The header is the first member, so its name shows even in a truncated file.
    if _HEADER.encode() not in file.read(64):
        raise FileFormatError(f"{path} is not a file saved by coupling-lab, or is truncated")
    with zipfile.ZipFile(file) as archive:
        header = json.loads(archive.read(_HEADER))
        if header["format"] > FORMAT_VERSION:
            raise FileFormatError(
                f"{path} has format version {header['format']}, which is newer than this "
                f"library's {FORMAT_VERSION}. Upgrade coupling-lab."
            )
        if member := archive.testzip():
            raise ValueError(f"{member} fails its checksum")
        members = (archive.open(f"{number}.npy") for number in range(header["arrays"]))
        arrays = [np.lib.format.read_array(member, allow_pickle=False) for member in members]
    try:
        return _decode(header["value"], arrays)
    except UnknownResultError as error:
        raise FileFormatError(
            f"{path}, saved by coupling-lab {header['library']}, can't be loaded: {error}."
        ) from error


def read_value(path: PathLike) -> Any:
    with as_path("path", path).open("rb") as file:
        try:
            return _read_archive(file, path)
        except (FileFormatError, MemoryError):
            raise
        except Exception as error:  # zipfile alone answers damage with six kinds of error
            raise FileFormatError(f"{path} is truncated or corrupt: {error}") from error


def save(result: Saveable, path: PathLike) -> None:
    """Write a run or a measurement's result to exactly `path`, atomically."""
    if not isinstance(result, Saveable):
        raise TypeError(
            f"result must be a run or a measurement's result, not {type(result).__name__}"
        )
    write_value(result, path)


def load(path: PathLike) -> Any:
    """Read the result that `save` wrote, or the one in a store's `.cell` file.

    Raises FileFormatError if the file can't be trusted.
    """
    value = read_value(path)
    if isinstance(value, dict) and "result" in value:
        return value["result"]
    if not isinstance(value, Saveable):
        raise FileFormatError(f"{path} holds no saved result")
    return value
