"""Asking a user's function for the rows' losses, and checking that each belongs to its row."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.own_loop.outputs import as_array

Losses = Callable[[Integers], Any]
Measured = tuple[Floats, Floats]  # the rows' losses, and how much each counts
_ROWS_AT_ONCE = 1024
_ROWS_TRIED = 16


class NotOwnLossError(ValueError):
    """A row's loss is random, or depends on the rows that are evaluated with it."""


def _of_block(losses: Losses, rows: Integers) -> Measured:
    answer = losses(rows.copy())
    if not (isinstance(answer, tuple) and len(answer) == 2):
        answer = answer, np.ones(len(rows))
    values, weights = (as_array(part, "what losses returns").astype(float) for part in answer)
    for part in (values, weights):
        if part.shape not in ((len(rows),), (len(rows), 1)):
            mean = ' It looks like a mean: use reduction="none".' if part.size == 1 else ""
            raise ValueError(
                f"losses must return one number for each of the {len(rows)} rows that it is "
                f"given, not shape {part.shape}.{mean}"
            )
    values, weights = values.ravel(), weights.ravel()
    if not (is_sound := np.isfinite(weights) & (weights >= 0)).all():
        row = rows[is_sound.argmin()]
        raise ValueError(f"losses gives a negative, NaN or infinite weight for row {row}")
    return np.where(weights == 0, 0.0, values), weights


def evaluate(losses: Losses, rows: Integers | range) -> Measured:
    """In blocks. Weights that are all 1 take no memory."""
    size = len(rows)
    values, weights = np.empty(size), np.broadcast_to(1.0, size)
    blocks = -(-size // _ROWS_AT_ONCE)
    for block in range(blocks):
        part = slice(block * size // blocks, (block + 1) * size // blocks)
        own = rows[part]
        own = np.arange(own.start, own.stop) if isinstance(own, range) else own
        values[part], found = _of_block(losses, own)
        if (found != 1).any():
            weights = weights if weights.flags.writeable else weights.copy()
            weights[part] = found
    return values, weights


def require_own_losses(losses: Losses, n: int, first_loss: float) -> None:
    """Ask for a few rows twice, and then in pairs. `first_loss` is F at the start, if known."""
    rows = np.unique(np.linspace(0, n - 1, _ROWS_TRIED).astype(np.int64))
    first, again = (_of_block(losses, rows)[0] for _ in range(2))
    pairs = np.arange(len(rows) // 2 * 2).reshape(2, -1).T[::2]
    in_pairs = np.array([_of_block(losses, rows[pair])[0] for pair in pairs])
    with np.errstate(all="ignore"):
        # Losses that have fallen to nearly nothing are mostly rounding.
        size = max(np.abs(first).mean(), 1e-3 * abs(first_loss))
        is_random = np.sqrt(np.mean((again - first) ** 2)) > 1e-3 * size
        # In 16 bits, a batch's shape alone moves a loss by a percent, or some of its spread.
        moved = np.sqrt(np.mean((in_pairs - first[pairs]) ** 2))
        is_dependent = moved > 0.01 * size + 0.1 * first.std()
        is_mean = not np.ptp(first) and not np.ptp(in_pairs, axis=1).any() and moved > 1e-3 * size
    if is_random:
        raise NotOwnLossError(
            "losses gives other numbers when asked again for the same rows. Turn dropout and "
            "augmentation off within it, as with model.eval()"
        )
    if is_mean:
        raise NotOwnLossError("losses gives every row the mean of those asked for, and not its own")
    if is_dependent:
        raise NotOwnLossError(
            "losses gives a row another number when asked for it among other rows. The usual "
            "causes are batch normalisation without model.eval(), and padding that is not masked"
        )
