"""What is wrong with an order, in words: its count, and the usual culprits."""

from collections.abc import Iterable

from coupling_lab.data.wording import counted
from coupling_lab.unmet import Unmet

NO_BIAS = Unmet("bias", "it can be measured only under a fresh uniform order")
STORED = Unmet(
    "order",
    "the rows come in the stored order, or nearly. The usual causes are a loader without "
    "shuffle=True, and a small shuffle buffer",
)


def is_fresh(unmet: Iterable[Unmet]) -> bool:
    """Rows that are missed, or replayed in an epoch whose start was not seen, leave the bias."""
    return not any(entry.kind in ("order", "grouping") for entry in unmet)


def _later(epochs: int) -> str:
    return f" ({counted(epochs - 1, 'later epoch')} had this fault too)" if epochs > 1 else ""


def repeated(draws: dict[int, int], rows_missed: dict[int, int], n: int) -> Unmet:
    epoch = min(draws)
    words = f"in epoch {epoch}, {counted(draws[epoch], 'draw')} repeated a row that it had used"
    if epoch in rows_missed:
        words += f", and it missed {rows_missed[epoch]:,} of the {n:,} rows"
    return Unmet(
        "order",
        f"{words}{_later(len(draws))}. The usual causes are a sampler that draws with replacement, "
        "a loader whose workers each yield the same rows, a resumed run that replays its epoch, "
        "and a missing call of end_epoch",
    )


def missed(rows: dict[int, int], n: int) -> Unmet:
    epoch = min(rows)
    return Unmet(
        "rows",
        f"epoch {epoch} missed {rows[epoch]:,} of the {n:,} rows{_later(len(rows))}. The usual "
        "causes are an epoch that is cut short, and a loader whose workers or processes each take "
        "a share that the watch is not told of",
    )


def replayed(rows: int) -> Unmet:
    return Unmet(
        "rows",
        f"the resumed run replayed {counted(rows, 'row')} that its epoch had used before the "
        "checkpoint. The usual causes are ignore_data_skip, and another seed or batch size",
    )


def follows_last(is_same: dict[int, bool]) -> Unmet:
    epoch = min(is_same)
    did = (
        "repeated the last one's order"
        if is_same[epoch]
        else "had an order that depends on the last"
    )
    return Unmet(
        "order",
        f"epoch {epoch} {did}{_later(len(is_same))}. The usual causes are a "
        "sampler whose set_epoch is never called, and a loader whose workers get the same seed in "
        "each epoch",
    )


def began_alike(earlier: dict[int, int]) -> Unmet:
    epoch = min(earlier)
    return Unmet(
        "order",
        f"epoch {epoch} began with the same batches as epoch {earlier[epoch]}"
        f"{_later(len(earlier))}. The usual cause is a resumed run that replays its first orders, "
        "since its seed or the count for set_epoch starts again",
    )
