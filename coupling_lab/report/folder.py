"""Replacing the report in a folder that may hold the user's own files too."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coupling_lab.report.outline import FIGURES

PAGE, SETTINGS = "report.html", "settings.json"
FORMAT, FORMAT_VERSION = "coupling-lab report", 1
# The settings list the files, so they come first and go last. The page does the opposite.
_NAMES = [SETTINGS, *(f"{name}.{end}" for name in FIGURES for end in ("csv", "pdf", "png")), PAGE]


def _listed_files(folder: Path) -> list[str]:
    try:
        settings = json.loads((folder / SETTINGS).read_text("utf-8"))
        return list(settings["files"]) if settings["format"] == FORMAT else []
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _earlier_report(folder: Path) -> list[str]:
    """The earlier report's files. Refuses if some other file is in the way of the new one."""
    present, listed = [n for n in _NAMES if os.path.lexists(folder / n)], _listed_files(folder)
    if foreign := [name for name in present if name not in listed or (folder / name).is_dir()]:
        raise ValueError(
            f"{folder / foreign[0]} is not part of an earlier report, and would be overwritten. "
            "Move it, or choose another --out."
        )
    return present


def check_destination(folder: Path) -> None:
    """Raise now what writing the report would raise later."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise ValueError(f"--out must be a folder, but {nearest} is not one.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"--out can't be written: no permission for {nearest}.")
    _earlier_report(folder)


@contextmanager
def replacing_report(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files replace the earlier report if the block succeeds.

    Every old file leaves before a new one arrives, so even a kill can't mix two reports.
    """
    folder.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix=".coupling-lab-", dir=folder))
    new, old = work / "new", work / "old"
    done: list[tuple[Path, Path]] = []
    try:
        new.mkdir()
        old.mkdir()
        yield new
        moves = [(folder / name, old / name) for name in reversed(_earlier_report(folder))]
        moves += [(new / name, folder / name) for name in _NAMES if (new / name).exists()]
        for source, target in moves:
            done.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(done):
            if not os.path.lexists(source):
                target.replace(source)
        shutil.rmtree(work)  # not reached if undoing failed, when it still holds old files
        raise
    shutil.rmtree(work)
