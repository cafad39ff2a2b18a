"""A folder of finished cells, one file each.

Cells of one *generation* were computed in one call, or after a check of one of them. A *record*
lists the files that a call's cells read. It is a file of its own, since a data set may be many
thousands of files, and each cell names it.
"""

import os
import secrets
from dataclasses import dataclass
from typing import Any

from coupling_lab.storage.atomic import PathLike, as_path
from coupling_lab.storage.inputs import Files
from coupling_lab.storage.saving import FileFormatError, read_value, write_value


@dataclass(frozen=True)
class Stored:
    result: Any
    generation: str
    record: str  # empty if no file was read


class Store:
    """It needs no lock: writes are atomic, and two writers of one key write the same cell."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = as_path("store", folder).absolute()
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"store must be a folder, but {folder} is a file")
        self.folder.mkdir(parents=True, exist_ok=True)

    def require_writable(self) -> None:
        if not os.access(self.folder, os.W_OK):
            raise PermissionError(f"store {self.folder} lacks some cells, and is not writable")

    def _read(self, name: str) -> Any:
        try:
            return read_value(self.folder / name)
        except (FileNotFoundError, FileFormatError):
            return None

    def read_record(self, name: str) -> Files | None:
        """The files, or None if the record is missing or damaged."""
        return self._read(f"{name}.inputs") if name else {}

    def read(self, key: str) -> Stored | None:
        """The cell, or None if its file is missing, damaged or another cell's."""
        cell = self._read(f"{key}.cell")
        if not isinstance(cell, dict) or cell.get("key") != key:
            return None
        return Stored(cell["result"], cell.get("generation", ""), cell.get("record", ""))

    def write(self, key: str, cell: Stored) -> None:
        write_value({"key": key, **vars(cell)}, self.folder / f"{key}.cell")


class Record:
    """It holds all that the call has read so far, as a function may keep a file's data for later
    cells. Only that call writes it."""

    def __init__(self) -> None:
        self.files: Files = {}
        self._name, self._saved = secrets.token_hex(8), self.files.copy()

    def save(self, store: Store) -> str:
        """Bring its file up to date, and return the name for a cell to hold."""
        if self.files != self._saved:
            write_value(self.files, store.folder / f"{self._name}.inputs")
            self._saved = self.files.copy()
        return self._name if self.files else ""
