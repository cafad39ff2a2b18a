"""A legend that covers no data.

A *spot* is one of matplotlib's places for a legend, in one to three columns. Where no spot is free,
the y axis is *stretched* upwards or downwards, by as little as frees one. All boxes and paths here
are in fractions of the axes.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.path import Path
from matplotlib.transforms import Bbox

# The spacing, wherever rcParams leave it at matplotlib's roomy default.
_TIGHT: dict[Any, float] = {
    "legend.labelspacing": 0.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0.3,
    "legend.columnspacing": 1.0,
}
_PLACES = {
    "upper left": "NW",
    "upper right": "NE",
    "lower left": "SW",
    "lower right": "SE",
    "center left": "W",
    "center right": "E",
    "upper center": "N",
    "lower center": "S",
}
_STRETCHES = np.arange(1, 2.55, 0.05)
_SLACK = 1.12  # the layout, or a title, may yet shrink the axes


def _draw(ax: Axes, **options: Any) -> Legend:
    unset = {k: v for k, v in _TIGHT.items() if mpl.rcParams[k] == mpl.rcParamsDefault[k]}
    with mpl.rc_context(unset):
        legend = ax.legend(**options)
    for text in legend.get_texts():
        text.set_text(text.get_text().lstrip())  # undoes `words.legend_entry`
    return legend


def _spots(ax: Axes) -> Iterator[tuple[dict[str, Any], Bbox]]:
    for columns in (1, 2, 3):
        legend = _draw(ax, ncols=columns, loc="center")
        padding = 2 * legend.borderaxespad * legend.prop.get_size() * ax.figure.dpi / 72
        width, height = (legend.get_window_extent().size + padding) / ax.bbox.size
        if max(width, height) < 1:
            box = Bbox.from_bounds(0, 0, width * _SLACK, height * _SLACK)
            for place, anchor in _PLACES.items():
                yield {"loc": place, "ncols": columns}, box.anchored(anchor, Bbox.unit())  # type: ignore[arg-type]


def _paths(ax: Axes) -> tuple[list[tuple[Path, bool]], list[Path]]:
    """The data, each path with whether it is filled, and the marks that span the axes' height."""
    data, marks, to_axes = [], [], ax.transAxes.inverted()
    for line in ax.lines:
        path = line.get_path().transformed(line.get_transform() + to_axes)
        if line.get_transform() == ax.get_xaxis_transform("grid"):
            marks.append(path)
        else:
            data.append((path, False))
    for patch in ax.patches:
        data.append((patch.get_path().transformed(patch.get_transform() + to_axes), True))
    for shapes in ax.collections:
        data += [
            (p.transformed(shapes.get_transform() + to_axes), True) for p in shapes.get_paths()
        ]
        points = (shapes.get_offset_transform() + to_axes).transform(shapes.get_offsets())
        data.append((Path(points), False))
    return data, marks


def _covers(box: Bbox, path: Path, is_filled: bool) -> bool:
    return bool(box.count_contains(path.vertices)) or path.intersects_bbox(box, is_filled)


def add_legend(ax: Axes) -> None:
    """A place that rcParams name, and y limits that the user has set, are kept."""
    if mpl.rcParams["legend.loc"] != "best":
        _draw(ax)
        return
    ax.get_ylim()  # applies any autoscaling that is due
    data, marks = _paths(ax)
    # A spot that crosses no mark comes first.
    spots = sorted(_spots(ax), key=lambda spot: any(_covers(spot[1], m, False) for m in marks))
    for stretch, (options, box) in product(_STRETCHES if ax.get_autoscaley_on() else [1.0], spots):
        bottom = 1 - stretch if options["loc"].startswith("lower") else 0.0
        moved = Bbox(box.get_points() * [1, stretch] + [0, bottom])
        if not any(_covers(moved, *each) for each in data):
            if stretch > 1:
                ends = (ax.transAxes - ax.transData).transform([(0, bottom), (0, bottom + stretch)])
                ax.set_ylim(*ends[:, 1], auto=None)
            _draw(ax, **options)
            return
    _draw(ax)
