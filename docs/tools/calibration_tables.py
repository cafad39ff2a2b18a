"""Write the tables of docs/calibration.md from docs/calibration.csv.

With the path of a new calibration.csv, that file first takes the old one's place.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

DOCS = Path(__file__).resolve().parents[1]
PAGE, CELLS = DOCS / "calibration.md", DOCS / "calibration.csv"
LEAST_COVERAGE = 0.92

# Each pattern is matched against a cell's name: measurement | case | setting | interval.
GROUPS = {
    "`coupling_distance`": "coupling_distance",
    "`coupling_map`": "coupling_map",
    "`iterate_bias`": "iterate_bias",
    "`loss_curve`, with its causes": "loss_curve",
    "the epoch error": "variance_",
    "`drift`": "drift",
    "`settled_offset`, `shuffling_variance`": "settled_offset|shuffling_variance",
    "`convergence`, `fit_exponent`": "convergence|fit_exponent",
    "`compare`": "compare",
    "`shuffle_quality`": "shuffle_quality",
    "a plan's distance and bias": r"paired_runs|plan\.bias",
    "a watch, `mean_curve`": "watch|causes|mean_curve",
    "hidden rows, jumps": "hidden rows|jumps",
    "schedules and the search": "schedules|search",
    "rare runs": "rare runs",
}
HARDEST = {
    "ones, one outlier: `drift`": "drift . one outlier . hard.*position 5000",
    "the same, under your own ordering": "rare runs, drift . one outlier . a function.*5000",
    "the epoch error": "variance_reduction . one outlier . hard.*sgdo",
    "`convergence`": "convergence . one outlier . hard.*reshuffle, K = 2",
    "`plan.bias` from all rows, α = 1e-5": "plan.bias . one outlier . step 1e-05 . all rows",
    "an outlier and a long row, n = 2000: `drift`": "rare runs, drift . an out.*reshuffle",
    "that drift, under your own ordering": "rare runs, drift . an out.*a function",
    "long row, n = 600, α = 0.01: the map's W₂": "coupling_map . long row . hard.*300, ordinary",
    "one-hot, n = d = 2000: the gradient's bias": "iterate_bias . one-hot . hard.*jointly",
    "a double well, random starts: W₂": "jumps . double well . random starts . W_2",
    "the hinge: the gradient bias's norm": "jumps . the example . hinge",
}
KINDS = "clean", "lognormal", "one outlier"
_TUNING = "chosen ÷ least"  # these cells have a width, but no coverage


def _named(cells: pd.DataFrame, pattern: str) -> pd.DataFrame:
    names = cells[["measurement", "case", "setting", "interval"]].agg(" | ".join, axis=1)
    return cells[names.str.match(pattern)]


def _percent(share: float) -> str:
    return "" if pd.isna(share) else f"{100 * share:.1f}"


def by_measurement(cells: pd.DataFrame) -> Iterator[Sequence[str]]:
    cells = cells[~cells["interval"].str.endswith(_TUNING)]
    groups = {label: _named(cells, pattern) for label, pattern in GROUPS.items()}
    assert sum(map(len, groups.values())) == len(cells), "each cell needs exactly one group"
    for label, own in (groups | {"**all**": cells}).items():
        coverage, short = own["coverage"], own[own["coverage"] < LEAST_COVERAGE]
        shares = coverage.mean(), coverage.min(), short["fresh_coverage"].min()
        yield label, f"{len(own):,}", *map(_percent, [*shares, own["infinite"].mean()])


def hardest(cells: pd.DataFrame) -> Iterator[Sequence[str]]:
    for label, pattern in HARDEST.items():
        (cell,) = _named(cells, pattern).to_dict("records")
        truth = f"{cell['truth']:.3g}".replace("e-0", "e-").replace("-", "−", cell["truth"] < 0)
        width = float(f"{cell['half_width']:.2g}")
        yield label, truth, _percent(cell["coverage"]), f"{width:g}"


def comparisons(cells: pd.DataFrame) -> Iterator[Sequence[str]]:
    def row(ending: str, column: str = "coverage") -> list[float]:
        return [_named(cells, f"compare . {kind} . {ending}$")[column].item() for kind in KINDS]

    ratio, cyclic = "two orderings . ratio", "equal methods, cyclic . ratio"
    yield "the ratio's limits hold the ratio at the chosen steps, %", *map(_percent, row(ratio))
    at_best = row(f"{ratio} at the best steps")
    yield "they hold the ratio at the true best steps, %", *map(_percent, at_best)
    yield "their upper end ÷ lower end", *(f"{x:.2f}" for x in row(ratio, "upper_over_lower"))
    lost = row(f"two orderings . reshuffle, {_TUNING}", "upper_over_lower")
    yield "the error at the chosen step ÷ the least, in the median", *(f"{x:.3f}" for x in lost)
    for label, ending in {
        "two equal methods are ranked, %": "equal methods . ratio",
        "the same in the stored order, where the curve has narrow dips, %": cyclic,
    }.items():
        yield label, *(_percent(1 - x) for x in row(ending))
    yield "there, the ratio's upper end is infinite, %", *map(_percent, row(cyclic, "infinite"))


TABLES = {"| measurement |": by_measurement, "| case |": hardest, "| | clean |": comparisons}


def with_tables(page: str, cells: pd.DataFrame) -> str:
    """Each table is known by how its header starts, and keeps that header."""
    for start, rows in TABLES.items():
        (old,) = re.finditer(rf"^{re.escape(start)}.*\n.*\n((?:\|.*\n)*)", page, re.MULTILINE)
        new = "".join(f"| {' | '.join(row)} |\n" for row in rows(cells))
        page = page[: old.start(1)] + new + page[old.end(1) :]
    return page


if __name__ == "__main__":
    if sys.argv[1:]:
        pd.read_csv(sys.argv[1]).to_csv(CELLS, index=False, float_format="%.4g")
    PAGE.write_text(with_tables(PAGE.read_text("utf-8"), pd.read_csv(CELLS)), "utf-8")
