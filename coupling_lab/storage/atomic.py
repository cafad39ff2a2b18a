"""Writing a file so that readers see all of it or none."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def as_path(name: str, path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be a string or a Path, not {type(path).__name__}")
    return Path(path).expanduser()


@contextmanager
def naming_full_disk(path: PathLike) -> Iterator[None]:
    """The system's own error names no file, or only a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only if the block ends without an error."""
    target = as_path("path", path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path} can't be written: there is no folder {target.parent}")
    # Not tempfile, whose files only their owner may read: a store can be shared.
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with naming_full_disk(path), partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
