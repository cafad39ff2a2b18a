"""Replacing the report in a folder that may hold the user's own files too.

The new one is built aside and swapped in. A kill during the swap can leave part of one report,
without report.html, but never a mixture; the rest is then in `.coupling-lab-…`. A file is replaced
only if its SHA-256 digest is the one in settings.json, whose `format_version` is 1.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from coupling_lab.report.topics import FIGURES
from coupling_lab.storage.atomic import PathLike, as_path, naming_full_disk

PAGE, SETTINGS = "report.html", "settings.json"
FORMAT, FORMAT_VERSION = "coupling-lab report", 1
_FIGURES = [*FIGURES, "buffer_sizes"]  # reports up to 0.4.0 have that one too
# The settings list the files, so they come first and go last. The page does the opposite.
_NAMES = [SETTINGS, *(f"{name}.{end}" for name in _FIGURES for end in ("csv", "pdf", "png")), PAGE]
_DIGESTS, _BLANK = "sha256", "-" * 64


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _record_digests(folder: Path) -> None:
    """Add every file's digest to the settings. Their own is that of the text without it."""
    settings = json.loads((folder / SETTINGS).read_bytes())
    digests = {path.name: _digest(path.read_bytes()) for path in sorted(folder.iterdir())}
    settings[_DIGESTS] = {**digests, SETTINGS: _BLANK}
    text = f"{json.dumps(settings, indent=2, ensure_ascii=False)}\n".encode()
    (folder / SETTINGS).write_bytes(text.replace(_BLANK.encode(), _digest(text).encode()))


def _recorded_digests(folder: Path) -> dict[str, str | None]:
    """The earlier report's files. Those from version 0.1.0 have no digests."""
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        names = settings["files"] if settings["format"] == FORMAT else []
        return dict(settings.get(_DIGESTS) or dict.fromkeys(names))
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def _was_changed(path: Path, digest: str | None) -> bool:
    if path.is_symlink() or not path.is_file():
        return True
    if digest is None:
        return False
    return _digest(path.read_bytes().replace(digest.encode(), _BLANK.encode())) != digest


def _earlier_report(folder: Path) -> dict[str, str | None]:
    """The files to replace, and their digests. Refuses if any is not as a report wrote it."""
    present, digests = [n for n in _NAMES if os.path.lexists(folder / n)], _recorded_digests(folder)
    for name in present:
        if name not in digests or _was_changed(folder / name, digests[name]):
            cause = "was changed after" if name in digests else "is not part of"
            raise ValueError(
                f"{folder / name} {cause} an earlier report, and would be overwritten. "
                "Move it, or choose another --out."
            )
    return {name: digests[name] for name in present}


def check_destination(folder: Path, data: PathLike | None = None) -> None:
    """Raise now what writing the report would raise later, or if it would replace `data`."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise ValueError(f"--out must be a folder, but {nearest} is not one.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"--out can't be written: no permission for {nearest}.")
    for name in _earlier_report(folder):
        if data and (source := as_path("data", data)).exists() and source.samefile(folder / name):
            raise ValueError(
                f"{data} is the input, and would be overwritten. Choose another --out."
            )


@contextmanager
def replacing_report(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files replace the earlier report if the block succeeds.

    Every old file leaves before a new one arrives, so even a kill can't mix two reports.
    Files without digests may have been edited, so they are kept, in a folder of their own.
    """
    with naming_full_disk(folder), _swapping(folder) as new:
        yield new


@contextmanager
def _swapping(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix=".coupling-lab-", dir=folder))
    new, old = work / "new", work / "old"
    done: list[tuple[Path, Path]] = []
    try:
        new.mkdir()
        old.mkdir()
        yield new
        _record_digests(new)
        earlier = _earlier_report(folder)
        for name in earlier.keys() & os.listdir(new):
            shutil.copymode(folder / name, new / name)
        moves = [(folder / name, old / name) for name in reversed(earlier)]
        if None in earlier.values():
            moves.append((old, folder / work.name.replace(".coupling-lab", "earlier-report")))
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
