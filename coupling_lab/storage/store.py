"""A folder of finished cells, one file each."""

import os
from dataclasses import dataclass
from typing import Any

from coupling_lab.storage.atomic import PathLike, as_path
from coupling_lab.storage.saving import FileFormatError, read_value, write_value


@dataclass(frozen=True)
class Stored:
    """Cells of one `generation` were computed in one call, or after a check of one of them."""

    result: Any
    generation: str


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

    def read(self, key: str) -> Stored | None:
        """The cell, or None if its file is missing, damaged or another cell's."""
        try:
            cell = read_value(self.folder / f"{key}.cell")
        except (FileNotFoundError, FileFormatError):
            return None
        if not isinstance(cell, dict) or cell.get("key") != key:
            return None
        return Stored(cell["result"], cell.get("generation", ""))

    def write(self, key: str, cell: Stored) -> None:
        write_value({"key": key, **vars(cell)}, self.folder / f"{key}.cell")
