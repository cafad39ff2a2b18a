"""The keywords that every figure with curves takes, and the styles that follow from them."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, TypedDict

import matplotlib as mpl
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from coupling_lab.plots.artists import next_color


class Options(TypedDict, total=False):
    """`hue` names the columns that tell curves apart. `against` is another name for `x`."""

    hue: str | Sequence[str] | None
    label: str | None
    color: ColorType | None
    palette: str | Sequence[ColorType] | None
    legend: bool
    linestyle: str
    linewidth: float
    marker: str
    against: str


def hue_columns(options: Options) -> list[str]:
    hue = options.get("hue") or []
    return [hue] if isinstance(hue, str) else list(hue)


def styles(ax: Axes, options: Options, count: int) -> list[dict[str, Any]]:
    """Curves that must share one `color` differ in their dashes instead."""
    color, palette = options.get("color"), options.get("palette")
    if color is not None:
        colors, dashes = [color] * count, ["-", "--", "-.", ":"]
    else:
        colors = (
            sns.color_palette(palette, count) if palette else [next_color(ax) for _ in range(count)]
        )
        dashes = [mpl.rcParams["lines.linestyle"]]
    given = {k: v for k, v in options.items() if k in ("linestyle", "linewidth", "marker")}
    return [
        {"color": each, "linestyle": dash, "marker": marker, **given}
        for each, dash, marker in zip(colors, cycle(dashes), cycle("os^vDP"))
    ]
