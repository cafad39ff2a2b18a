"""One line that shows how far a long call has come.

Work is a tree of stages. Only the outermost is drawn, by a thread of its own, so the clock moves
even inside compiled code, and a stage that nobody watches costs next to nothing.
"""

import multiprocessing
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_SECONDS_BEFORE_SHOWING = 2.0
_SECONDS_BETWEEN_LOOKS = 0.2
_COUNTED = "{desc}: {percentage:3.0f}%|{bar:10}| {n:.0f}/{total} [{elapsed}, {remaining} left]"

_current: ContextVar["Stage | None"] = ContextVar("stage", default=None)
_is_shown = True


class Stage:
    """Work of `total` equal parts. With no total, each stage inside it is a part."""

    def __init__(self, title: str, total: int | None = None) -> None:
        self.title, self.total, self.done = title, total, 0
        self.running: list[Stage] = []
        self.started = time.monotonic()
        self.on_advance: Callable[[], None] = lambda: None

    def advance(self, parts: int = 1) -> None:
        self.done += parts
        self.on_advance()

    def fraction(self) -> float:
        parts = self.done + sum(inner.fraction() for inner in list(self.running))
        # With no total, guess that one more part is always to come.
        return min(parts / (self.total or parts + 1), 1.0)

    def line(self, title: str = "") -> str:
        title, elapsed = title or self.title, time.monotonic() - self.started
        if self.total:
            parts = self.total * self.fraction()
            return tqdm.format_meter(
                parts, self.total, elapsed, prefix=title, ascii=True, bar_format=_COUNTED
            )
        for inner in self.running[:1]:
            return inner.line(f"{title}, part {self.done + 1}" if self.done else title)
        return f"{title}: {tqdm.format_interval(elapsed)}"


def show_progress(shown: bool = True) -> AbstractContextManager[object]:
    """Turn all progress bars on or off: from now on, or for the length of a `with` block.

    >>> with show_progress(False):
    ...     pass
    """
    global _is_shown
    undo = ExitStack()
    undo.callback(show_progress, _is_shown)
    _is_shown = bool(shown)
    return undo


def _has_a_reader() -> bool:
    """Whether stderr is a terminal or a notebook. A pool's processes leave it to their parent."""
    in_notebook = "ipykernel" in sys.modules or "google.colab" in sys.modules
    in_terminal = sys.stderr is not None and sys.stderr.isatty()
    return (in_notebook or in_terminal) and multiprocessing.parent_process() is None


@contextmanager
def _repeating(look: Callable[[], None], first_wait: float) -> Iterator[None]:
    ended = threading.Event()

    def repeat() -> None:
        wait = first_wait
        while not ended.wait(wait):
            look()
            wait = _SECONDS_BETWEEN_LOOKS

    thread = threading.Thread(target=repeat, name="coupling-lab progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def _drawing(stage: Stage, always: bool) -> Iterator[None]:
    """A bar that was asked for stays on the screen. Any other is wiped."""
    stream, width = sys.stderr, 0

    def draw(line: str, end: str = "") -> None:
        nonlocal width
        line = line[: shutil.get_terminal_size().columns - 1]  # a wrapped line can't be redrawn
        print(f"\r{line:{width}}", end=end, file=stream, flush=True)
        width = len(line)

    try:
        with _repeating(lambda: draw(stage.line()), 0 if always else _SECONDS_BEFORE_SHOWING):
            yield
    finally:
        if always:
            draw(stage.line(), "\n")
        elif width:
            draw("", "\r")


@contextmanager
def _logging(stage: Stage) -> Iterator[None]:
    """A log can't be redrawn. A part gets a line if it has a new title, or ends another tenth."""
    stream, logged = sys.stderr, set()

    def log() -> None:
        if (news := (stage.title, int(10 * stage.fraction()))) not in logged:
            logged.add(news)
            print(stage.line(), file=stream, flush=True)

    stage.on_advance = log
    yield
    log()


@contextmanager
def inside(stage: Stage) -> Iterator[None]:
    """Count the block's stages towards `stage`, and draw none of them."""
    token = _current.set(stage)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def opened(title: str, total: int | None = None, shown: bool | None = None) -> Iterator[Stage]:
    """Like `tracked`, but not entered: a generator must not change its caller's context."""
    stage, outer = Stage(title, total), _current.get()
    with ExitStack() as closing:
        if outer is not None:
            outer.running.append(stage)
            closing.callback(outer.advance, 0 if outer.total else 1)
            closing.callback(outer.running.remove, stage)
        elif _is_shown and (shown or shown is None) and _has_a_reader():
            closing.enter_context(_drawing(stage, always=bool(shown)))
        elif _is_shown and shown:
            closing.enter_context(_logging(stage))
        yield stage


@contextmanager
def tracked(title: str, total: int | None = None, shown: bool | None = None) -> Iterator[Stage]:
    """Make a block, or a decorated function, a stage.

    An outermost stage shows once it has run for a while, in a terminal or a notebook. With
    `shown=True` it shows at once, and in a log as a few lines. With False it never shows.
    """
    with opened(title, total, shown) as stage, inside(stage):
        yield stage
