"""Every process keeps the same watch, so all must stop together, or one would wait for ever.

Each exchange can carry a failure in place of a value. A process that fails sends one, and whichever
exchange the others come to next receives it.
"""

from collections.abc import Callable
from typing import Any

from coupling_lab.watching.watch import in_words


class SharedError(Exception):
    """Every process has this one."""


def exchanged(value: Any = None, failure: str = "") -> list[Any]:
    """Each process's value."""
    from accelerate.utils import gather_object

    values, failures = zip(*gather_object([(value, failure)]), strict=True)
    if first := next(filter(None, failures), ""):
        raise SharedError(first)
    return list(values)


def together(action: Callable[[], None]) -> None:
    """Run it on every process. If it fails on any, raise SharedError on all."""
    try:
        action()
    except SharedError:
        raise
    except Exception as error:
        exchanged(failure=in_words(error) or type(error).__name__)
    exchanged()
