"""Which files a user's function reads, so that a store can tell when one has changed.

While a block is *watched*, an audit hook hears of every file that Python opens for it. A file's
*state* is the digest of its content when it was first opened. Python opens nothing for compiled
readers, such as HDF5's, or for other processes: those files are left to the store's recheck.
"""

import functools
import hashlib
import os
import stat
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from coupling_lab.storage.code import is_installed

Files = dict[str, str]  # the state of each path, spelt as it was opened
_MISSING, _WRITTEN, _VARIED = "missing", "written", "varied"  # the states that are no digest

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC  # not O_RDWR, with which np.memmap reads
# Code is in the key, and a warning reads the whole script. The rest are numba's and ours.
_IGNORED_SUFFIXES = (".py", ".pyc", ".nbi", ".nbc", ".cell", ".inputs")
_IGNORED_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in ("/proc", "/sys", "/etc", sysconfig.get_path("stdlib"), Path(__file__).parents[1])
)
_CLOCK_TICK = 2.0  # seconds, on the coarsest file systems


class _Watch:
    def __init__(self) -> None:
        self.files: Files = {}
        self.started = time.time()

    def note_reading(self, path: str) -> None:
        if path in self.files:
            return
        # The hook does not hear a compiled writer, such as torch.save.
        is_new = os.path.exists(path) and self.started < os.path.getmtime(path) <= time.time()
        self.files[path] = _WRITTEN if is_new else _state(path)


_all_watches: list[_Watch] = []
_own_watches: ContextVar[tuple[_Watch, ...] | None] = ContextVar("watches", default=None)


@functools.lru_cache(maxsize=2**18)
def _digest(path: str, version: tuple[float, ...]) -> str:
    """`version` changes with the file, so that each run need not read it all again."""
    token = _own_watches.set(())
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    finally:
        _own_watches.reset(token)


def _state(path: str) -> str:
    with suppress(OSError):
        info = os.stat(path)
        if stat.S_ISREG(info.st_mode):
            # A second write within one tick of the clock would leave the times as they are.
            is_recent = abs(time.time() - info.st_mtime) < _CLOCK_TICK
            digest = _digest.__wrapped__ if is_recent else _digest
            return digest(path, (info.st_ino, info.st_size, info.st_mtime, info.st_ctime))
    return _MISSING


def _is_users(path: str) -> bool:
    if path.endswith(_IGNORED_SUFFIXES) or os.path.abspath(path).startswith(_IGNORED_FOLDERS):
        return False
    if is_installed(path) or path in sys.path:  # an import tries each entry as a zip file
        return False
    if os.path.dirname(path).endswith((".egg-info", ".dist-info")):  # a package's own metadata
        return False
    return os.path.isfile(path) or not os.path.exists(path)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _all_watches or event not in ("open", "os.rename"):
        return
    target = arguments[0 if event == "open" else 1]
    if isinstance(target, int):  # a descriptor, whose path was heard when it was opened
        return
    own = _own_watches.get()
    with suppress(OSError, ValueError):  # a bad path is for `open` itself to refuse
        if not _is_users(path := os.fsdecode(target)):
            return
        if event == "os.rename" or arguments[2] & _WRITING:
            for watch in own or ():
                watch.files[path] = _WRITTEN
        else:
            # A thread that a function starts does not say whose it is, so it counts for all.
            for watch in list(_all_watches) if own is None else own:
                watch.note_reading(path)


@functools.cache
def _start_listening() -> None:
    """A hook can't be removed, so only a process that needs it gets one."""
    sys.addaudithook(_hear)
    if hasattr(os, "register_at_fork"):  # a forked process could tell us nothing
        os.register_at_fork(after_in_child=_forget_watches)


def _forget_watches() -> None:
    _all_watches.clear()
    _own_watches.set(None)


@contextmanager
def watched() -> Iterator[Files]:
    """Yield a dict that holds, once the block has ended, the files that it opened."""
    _start_listening()
    watch = _Watch()
    files: Files = {}
    token = _own_watches.set((*(_own_watches.get() or ()), watch))
    _all_watches.append(watch)
    try:
        yield files
    finally:
        _all_watches.remove(watch)
        _own_watches.reset(token)
    for path, state in watch.files.copy().items():
        if state != _WRITTEN or os.path.exists(path):
            files[path] = state


def merge(known: Files, new: Files) -> None:
    """A file that one task wrote is still an input of another that only reads it."""
    for path, state in new.items():
        if known.get(path, _WRITTEN) == _WRITTEN:
            known[path] = state
        elif state not in (_WRITTEN, known[path]):
            known[path] = _VARIED


def first_changed(known: Files) -> str | None:
    """The path of an input that is no longer as it was read."""
    return next((p for p, state in known.items() if state != _WRITTEN and state != _state(p)), None)


def first_unknown(known: Files, new: Files) -> str | None:
    """The path of an input among `new` that is not `known`."""
    unknown = (path for path in new if path not in known)
    return next((path for path in unknown if new[path] not in (_WRITTEN, _MISSING)), None)
