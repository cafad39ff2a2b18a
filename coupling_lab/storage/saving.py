"""The file format: a zip archive of one JSON header and NumPy's .npy arrays, with no pickle."""

import json
import zipfile
from typing import Any, BinaryIO

import numpy as np

from coupling_lab import __version__
from coupling_lab.storage.atomic import PathLike, as_path, atomic_write
from coupling_lab.storage.saveable import Saveable
from coupling_lab.storage.trees import UnknownResultError, decode, encode

FORMAT_VERSION = 1
_HEADER = "coupling-lab.json"


class FileFormatError(ValueError):
    """A file is damaged, is not one of ours, or is newer than this library."""


def write_value(value: Any, path: PathLike) -> None:
    arrays: list[np.ndarray] = []
    tree = encode(value, arrays)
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
        return decode(header["value"], arrays)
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
