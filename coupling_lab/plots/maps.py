"""The coupling distance over positions and components."""

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import ScalarFormatter
from matplotlib.typing import ColorType

from coupling_lab import checks
from coupling_lab.measurements.mapping import CouplingMap
from coupling_lab.plots import artists, figures, words

_DEVIATION = r"$\Vert\nabla f_r - \nabla F\Vert$"
_MOST_TICKS = 5


def _distance_name(result: object) -> str:
    if not isinstance(result, CouplingMap):
        raise TypeError(f"result must come from coupling_map, not {type(result).__name__}")
    return words.value_name("p", result.settings["p"])


def _intervals(result: CouplingMap) -> str:
    return f"{100 * result.settings['confidence']:g}% interval at α = {result.step_size:.3g}"


def coupling_map(
    result: CouplingMap, ax: Axes | None = None, *, end: str = "upper", cmap: str | None = None
) -> Axes:
    """One end of every cell's interval, "upper" or "lower". Both ends get one colour scale."""
    name, end = _distance_name(result), checks.one_of("end", end, ("lower", "upper"))
    rows, columns = np.argsort(result.positions), np.argsort(result.gradient_deviation)
    unit, name = (result.bound, f"{name} / bound") if 0 < result.bound < np.inf else (1.0, name)
    cells = pd.DataFrame(getattr(result, end) / unit, result.positions, result.components)
    largest = result.upper[np.isfinite(result.upper)].max(initial=0.0) / unit
    ax = figures.axes_or_new(ax)
    sns.heatmap(
        cells.iloc[rows, columns],
        vmin=0,
        vmax=largest or 1.0,
        cmap=cmap or mpl.rcParams["image.cmap"],
        cbar_kws={"label": f"{name}, {end} end", "format": ScalarFormatter(useMathText=True)},
        xticklabels=-(-len(columns) // _MOST_TICKS),
        yticklabels=-(-len(rows) // _MOST_TICKS),
        rasterized=True,
        ax=ax,
    )
    ax.tick_params(rotation=0)
    ax.invert_yaxis()
    words.note(ax, f"The {end} end of each cell's {_intervals(result)}.")
    words.note(ax, "The components are in rising order of ‖∇fᵣ − ∇F‖ at the start.")
    x_label = f"component $r$, by {_DEVIATION}"
    return figures.label_axes(ax, x_label, words.axis_name("position"), legend=False)


def top_rows(
    result: CouplingMap,
    ax: Axes | None = None,
    *,
    count: int = 3,
    label: str | None = None,
    color: ColorType | None = None,
    legend: bool = True,
) -> Axes:
    """How far each component moves the iterate, against ‖∇f_r − ∇F‖, naming the top `count`."""
    name, top = _distance_name(result), result.top_rows(count)
    ax, rows = figures.axes_or_new(ax), result.top_rows(len(result.components))
    # Beside another call's bars, the top ones must keep their colour to be told apart.
    stands_alone = label is None and color is None and not ax.has_data()
    color = artists.next_color(ax) if color is None else color
    for part, text, style in (
        (rows, label or "each component", {"color": color, "alpha": 0.3}),
        (
            top,
            f"top {len(top)}" if stands_alone else None,
            {"color": artists.ink() if stands_alone else color},
        ),
    ):
        artists.bars(ax, part["gradient_deviation"], part["lower"], part["upper"], text, **style)
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    about = f"{label}: each" if label else "Each"
    words.note(
        ax,
        f"{about} bar joins the ends of a component's {_intervals(result)}, averaged over "
        f"{len(result.positions)} positions. The dark bars have the largest shifts of the mean: "
        f"components {', '.join(map(str, top['component']))}.",
    )
    return figures.label_axes(ax, f"{_DEVIATION} at the start", f"distance {name}", legend=legend)
