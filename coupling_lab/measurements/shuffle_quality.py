"""How well an order mixes the rows, judged from their labels alone."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri

from coupling_lab import checks, seeds
from coupling_lab.arguments import lists_arguments
from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats, Integers
from coupling_lab.data.batches import FEWEST_ROWS, called, read_columns
from coupling_lab.kernels.stretches import squared_sum_of_labels, squared_sum_of_rows
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.black_box import BlackBox
from coupling_lab.orderings.draws import FIRST_EPOCH
from coupling_lab.orderings.user import as_ordering
from coupling_lab.parallel import map_in_order, serial_blas
from coupling_lab.progress import tracked
from coupling_lab.results import TableResult
from coupling_lab.simulation.inspection import same_orders
from coupling_lab.simulation.setup import OrderingLike
from coupling_lab.statistics.intervals import FEWEST_REPLICAS, Moments
from coupling_lab.unmet import Unmet

_HARMLESS = 1.25  # a smaller ratio is not worth a warning, however sure it is
_FALSE_ALARMS = 0.01
_DIRECTIONS = 64  # wider vectors are projected on so many, which only widens the band of chance
_MOST_REPLICAS, _NUMBERS_IN_ALL = 256, 2**27  # by default; a few seconds


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ShuffleQuality(TableResult):
    """For each `span`, the `ratio` of the noise in so many consecutive rows to a full shuffle's.

    A full shuffle stays below `limit` at all spans together, at least 99 times in 100. With an
    ordering, `lower` and `upper` are the limits of the mean ratio. With several columns of values,
    `column` names each. `read_as` says what each was taken for.
    """

    read_as: dict[str, str]

    @property
    def is_mixed(self) -> bool:
        """Whether no ratio is above its limit."""
        return bool((self.table["ratio"] <= self.table["limit"]).all())

    @property
    def sentences(self) -> list[str]:
        """The answer in words: for each column, then the remedy, then its reach."""
        n, slots = self.settings["n"], self.settings.get("slots", self.settings["n"])
        said = []
        for name, kind in self.read_as.items():
            rows = self.table[self.table["column"] == name] if name else self.table
            what = f"The values of {name!r}" if name else "The values"
            said.append(f"{what}, read as {kind}, {_verdict(rows, slots)}")
        if slots != n:
            said.append(
                f"An epoch has {slots:,} rows, and the data {n:,}. Each epoch is compared with a "
                "full shuffle of its own rows, which says nothing of how well they stand for all."
            )
        if self.is_mixed:
            return [*said, "This sees only what was passed: other rows or columns may be grouped."]
        return [
            *said,
            "If the rows are stored in groups, shuffle the file once, or use a larger buffer or "
            "smaller blocks. If a sampler groups them, as by length, use smaller groups.",
            "This measures noise in what was passed, and does not forecast the final loss. For "
            "that, run compare on a small model.",
        ]

    def _caveats(self) -> list[str]:
        said = [line for each in self.sentences for line in textwrap.wrap(each, 96)]
        return said + super()._caveats()


def _above_the_limit(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["ratio"] > rows["limit"]]


def worst_span(rows: pd.DataFrame) -> pd.Series:
    """The row with the largest ratio, among those above their limit if there are any."""
    poor = _above_the_limit(rows)
    return rows.loc[(rows if poor.empty else poor)["ratio"].idxmax()]


def _verdict(rows: pd.DataFrame, n: int) -> str:
    poor = _above_the_limit(rows)
    span, ratio, limit = worst_span(rows)[["span", "ratio", "limit"]]
    if poor.empty:
        return (
            "are as well mixed as by a full shuffle, as far as this can tell. The largest ratio is "
            f"{ratio:.2f}, over {span:,.0f} rows, where up to {limit:.2f} is harmless or could be "
            "chance."
        )
    worth = n / (1 + ratio * (n - span) / span)
    return (
        f"are poorly mixed. That first shows over {poor['span'].min():,} consecutive rows. It is "
        f"worst over {span:,.0f}, whose mean has {ratio:,.{int(ratio < 100)}f} times the variance "
        f"that a full shuffle gives. They are worth {worth:,.{int(worth < 10)}f} shuffled rows."
    )


class _Labels:
    """Each stands for its indicator. `variance` is the trace of their covariance C."""

    def __init__(self, labels: Integers) -> None:
        self.labels, self.counts, n = labels, np.bincount(labels), len(labels)
        self.variance = float(self.counts @ (n - self.counts)) / n**2
        self.kind = f"labels of {np.count_nonzero(self.counts):,} classes"

    def squared_sum(self, span: int) -> float:
        return squared_sum_of_labels(self.labels, self.counts, span)

    def shape(self) -> tuple[float, Floats]:
        """(tr C)²/tr C², which counts the directions that vary; and the two largest ‖z‖²."""
        shares = self.counts[self.counts > 0] / len(self.labels)
        same = shares @ shares
        trace = np.sum((shares * (1 - shares)) ** 2 + shares**2 * (same - shares**2))
        return self.variance**2 / trace, np.full(2, 1 - 2 * shares.min() + same)


class _Numbers:
    def __init__(self, rows: Floats) -> None:
        self.rows, (n, width) = rows, rows.shape
        self.kind = "numbers" if width == 1 else f"vectors of {width:,} numbers"
        if width == 1 and (rows == rows.round()).all():
            self.kind += " (if they are classes, pass integers)"
        # Measured from the first row, so that equal rows have a variance of exactly 0.
        self.mean = rows[0].astype(np.float64)
        self.mean += sum((rows[block] - self.mean).sum(axis=0) for block in blocks(n, width)) / n
        self.variance = self.squared_sum(1)

    def squared_sum(self, span: int) -> float:
        return squared_sum_of_rows(self.rows, self.mean, span)

    def shape(self) -> tuple[float, Floats]:
        width = len(self.mean)
        onto = np.random.default_rng(0).normal(size=(width, _DIRECTIONS))
        products, largest = np.zeros(1), np.zeros(2)
        for block in blocks(*self.rows.shape):
            z = (self.rows[block] - self.mean) / self.variance**0.5
            largest = np.partition(np.append(largest, np.einsum("ij,ij->i", z, z)), -2)[-2:]
            z = z @ onto if width > _DIRECTIONS else z
            products = products + z.T @ z
        return products.trace() ** 2 / np.sum(products**2), largest * self.variance


def _centred(values: np.ndarray, where: str) -> _Labels | _Numbers:
    centred = _Labels(values) if values.ndim == 1 else _Numbers(values)
    if not 0 < centred.variance < np.inf:
        raise ValueError(
            f"{where} has a single class or value, so no order of it is better than another. If "
            "that is only the start of a stream, or one worker's share, pass a whole epoch."
        )
    return centred


def _ratios(values: _Labels | _Numbers, spans: Integers, n: int) -> Floats:
    sums = np.array(list(map_in_order(values.squared_sum, spans.tolist())))
    return sums / (values.variance * spans * (n - spans) / (n - 1))


def _limits(values: _Labels | _Numbers, spans: Integers, n: int, columns: int) -> Floats:
    """A full shuffle's ratio is about χ²/ν. That law misses what one coincidence can add, as when
    two rows of a rare class come together."""
    directions, largest = values.shape()
    freedom = (n / spans - 1) * directions
    quantiles = chdtri(freedom, _FALSE_ALARMS / len(spans) / columns) / freedom
    coincidence = 2 * np.sqrt(largest).prod() / (n * values.variance)
    return np.maximum(quantiles + coincidence, _HARMLESS)


def _fitted(ordering: OrderingLike, n: int, batch_size: int) -> Ordering:
    fitted = as_ordering(ordering).fitted(n, checks.integer("batch_size", batch_size, 1, n))
    if fitted.sees_gradients:
        raise ValueError(f"ordering {fitted} needs gradients. Pass the values in a run's order.")
    if fitted.slots(n) < FEWEST_ROWS:
        raise ValueError(f"ordering {fitted} must give at least {FEWEST_ROWS} rows in an epoch")
    return fitted


@tracked("shuffle_quality")
@serial_blas()
@lists_arguments
def shuffle_quality(
    values: Any,
    *,
    ordering: OrderingLike | None = None,
    batch_size: int = 1,
    replicas: int | None = None,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> ShuffleQuality:
    """Is this order as well mixed as a full shuffle? It needs no model and no training.

    For spans of 4, 16, 64 … consecutive rows, up to a quarter of all, it divides the mean squared
    norm of their centred sum by what a full shuffle gives. The limit is 10⁸ rows and 5·10⁸ numbers.

    Args:
        values: one for each row of one epoch, in the order in which they came: an array, or any
            iterable of values or of batches. Words, integers and booleans are labels. Floats and
            rows of floats are numbers. A data frame or dicts give an answer for each column.
        ordering: if given, `values` are in the stored order, and the ratio is the mean over this
            ordering's first epochs: block_shuffle(), buffer_shuffle(), from_sampler(), or your own
        batch_size: that of a batch sampler, or of all workers together, for from_sampler()
        replicas: how many orders to draw; by default 256, and down to 32 for many rows
        <shared arguments>

    >>> import coupling_lab as cl
    >>> labels = ["cat"] * 500 + ["dog"] * 500
    >>> [cl.shuffle_quality(labels, ordering=cl.buffer_shuffle(size), rng=0).is_mixed
    ...  for size in (100, 1000)]
    [False, True]
    """
    columns = read_columns(values)
    n = slots = len(next(iter(columns.values())))
    if replicas is None:
        affordable = _NUMBERS_IN_ALL // sum(column.size for column in columns.values())
        replicas = min(max(affordable, FEWEST_REPLICAS), _MOST_REPLICAS)
    options = SampleOptions.checked(replicas, confidence, 0 if ordering is None else rng)
    settings: dict[str, Any] = {"n": n}
    if fitted := None if ordering is None else _fitted(ordering, n, batch_size):
        slots = fitted.slots(n)
        settings |= {"ordering": repr(fitted), **options.settings}
        settings |= {"slots": slots} if slots != n else {}
    spans = 4 ** np.arange(1, (slots.bit_length() - 1) // 2)

    tables, read_as = [], {}
    for name, column in columns.items():
        centred = _centred(column, called(name))
        table = {"column": name, "span": spans} if name else {"span": spans}
        if fitted:
            table |= _mean_ratios(column, f"an epoch of {called(name)}", fitted, spans, options)
        else:
            table["ratio"] = _ratios(centred, spans, n)
        tables.append(pd.DataFrame(table | {"limit": _limits(centred, spans, slots, len(columns))}))
        read_as[name] = centred.kind
    table = pd.concat(tables, ignore_index=True)
    unmet = _same_first_orders(fitted, n, options) if isinstance(fitted, BlackBox) else ()
    return ShuffleQuality(
        settings=settings, seed=options.seed, table=table, read_as=read_as, unmet=unmet
    )


def _first_order(ordering: Ordering, n: int, seed: int, replica: int) -> Integers:
    return ordering.draw(seed, range(replica, replica + 1), FIRST_EPOCH, n)[0, 0]


def _same_first_orders(ordering: Ordering, n: int, options: SampleOptions) -> tuple[Unmet, ...]:
    orders = (_first_order(ordering, n, options.seed, k) for k in range(options.replicas))
    first = next(orders)
    are_same = all(np.array_equal(first, order) for order in orders)
    return (same_orders(ordering, " in the first epoch"),) * are_same


def _mean_ratios(
    column: np.ndarray, where: str, ordering: Ordering, spans: Integers, options: SampleOptions
) -> dict[str, Floats]:
    def one(replica: int) -> Floats:
        order = _first_order(ordering, len(column), options.seed, replica)
        return _ratios(_centred(column[order], where), spans, order.size)

    if not ordering.is_random:
        return dict.fromkeys(("ratio", "lower", "upper"), one(0))
    moments = Moments.of(np.array(list(map_in_order(one, range(options.replicas)))))
    # Two outliers that meet double a ratio, and the sample may hold no order in which they do.
    ratio, lower, upper = moments.limits(options.tail, (0.0, 2 * moments.mean))
    return {"ratio": ratio, "lower": np.maximum(lower, 0.0), "upper": upper}
