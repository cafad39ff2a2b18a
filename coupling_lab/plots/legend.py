"""A legend that covers no data.

A *spot* is one of matplotlib's places for a legend, in one to three columns. Where no spot is free,
the y axis is *stretched* upwards or downwards, by as little as frees one. Failing that, the legend
goes below the axes. All sizes, boxes and paths here are in fractions of the axes.
"""

from itertools import product
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.path import Path
from matplotlib.transforms import Bbox, offset_copy

from coupling_lab.checks import Floats

# The spacing, wherever rcParams leave it at matplotlib's roomy default.
_TIGHT: dict[Any, float] = {
    "legend.labelspacing": 0.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0.3,
    "legend.columnspacing": 1.0,
}
_PLACES: dict[str, Any] = {
    "upper left": "NW",
    "upper right": "NE",
    "lower left": "SW",
    "lower right": "SE",
    "center left": "W",
    "center right": "E",
    "upper center": "N",
    "lower center": "S",
}
_STRETCHES = np.linspace(1, 1.8, 17)
_SLACK = 1.12  # the layout, or a title, may yet shrink the axes
_LARGEST_BELOW = (1.15, 0.35)  # it may reach under the y axis's labels
_LINES_BELOW = 3.4  # of text, for the x axis's ticks and label


def _draw(ax: Axes, **options: Any) -> Legend:
    unset = {k: v for k, v in _TIGHT.items() if mpl.rcParams[k] == mpl.rcParamsDefault[k]}
    with mpl.rc_context(unset):
        legend = ax.legend(**options)
    for text in legend.get_texts():
        text.set_text(text.get_text().lstrip())  # undoes `words.legend_entry`
    return legend


def _size(ax: Axes, columns: int) -> Floats:
    """The legend's width and height, with the gap that it keeps around it."""
    legend = _draw(ax, ncols=columns, loc="center")
    gap = legend.borderaxespad * legend.prop.get_size() * ax.figure.dpi / 72
    return np.divide(legend.get_window_extent().padded(gap).size, ax.bbox.size)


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


def _draw_inside(ax: Axes, sizes: dict[int, Floats]) -> bool:
    """Whether there was room. Limits that the user has set are not stretched."""
    data, marks = _paths(ax)
    spots = [
        (place, columns, Bbox([(0, 0), size * _SLACK]).anchored(anchor, Bbox.unit()))
        for (columns, size), (place, anchor) in product(sizes.items(), _PLACES.items())
        if size.max() < 1
    ]
    spots.sort(key=lambda spot: any(_covers(spot[2], mark, False) for mark in marks))
    stretches = _STRETCHES if ax.get_autoscaley_on() else [1.0]
    for stretch, (place, columns, box) in product(stretches, spots):
        bottom = 1 - stretch if place.startswith("lower") else 0.0
        moved = Bbox(box.get_points() * [1, stretch] + [0, bottom])
        if not any(_covers(moved, *each) for each in data):
            if stretch > 1:
                ends = (ax.transAxes - ax.transData).transform([(0, bottom), (0, bottom + stretch)])
                ax.set_ylim(*ends[:, 1], auto=None)
            _draw(ax, loc=place, ncols=columns)
            return True
    return False


def _draw_below(ax: Axes, sizes: dict[int, Floats]) -> bool:
    """Whether there was room. Only a layout engine makes any."""
    fitting = [columns for columns, size in sizes.items() if (size < _LARGEST_BELOW).all()]
    if not fitting or ax.figure.figure.get_layout_engine() is None:
        return False
    drop = _LINES_BELOW * mpl.rcParams["font.size"]
    corner = offset_copy(ax.transAxes, ax.figure.figure, y=-drop, units="points")
    _draw(ax, loc="upper right", ncols=fitting[-1], bbox_to_anchor=(1, 0), bbox_transform=corner)
    return True


def add_legend(ax: Axes) -> None:
    """matplotlib places it if rcParams name a place, or if there is no room anywhere."""
    if mpl.rcParams["legend.loc"] == "best":
        ax.get_ylim()  # applies any autoscaling that is due
        sizes = {columns: _size(ax, columns) for columns in (1, 2, 3)}
        if _draw_inside(ax, sizes) or _draw_below(ax, sizes):
            return
    _draw(ax)
