"""The quality of a shuffle, against the span."""

from typing import Unpack

from matplotlib.axes import Axes

from coupling_lab.plots import figures, tables, words
from coupling_lab.plots.chart import Chart, Options, hue_columns


class _MixingChart(Chart):
    def _note_settings(self) -> None:
        """One order has no confidence interval, and the grey band is not one."""
        self.note("a ratio in the grey band, below the dashed limit, is harmless or may be chance")
        if isinstance(level := tables.shared(self.table, "confidence"), float):
            self.note(f"coloured bands are {100 * level:g}% confidence intervals")


def shuffle_quality(
    source: tables.Source, ax: Axes | None = None, **options: Unpack[Options]
) -> Axes:
    """The ratio against the span, above a band for what a full shuffle may give.

    source    a result of `shuffle_quality`. Draw several on one `ax` to compare them.
    options   as for every plot, but for `x`: see `help(coupling_lab.plots)`.
    """
    table = tables.measured_rows(source, ["span", "ratio", "limit"])
    for end in ("lower", "upper"):
        table[end] = tables.numbers(table, end).fillna(table["ratio"])
    if "column" in table:
        options["hue"] = list(dict.fromkeys(["column", *hue_columns(options)]))
    name = words.legend_name({"ordering": tables.shared(table, "ordering") or "as given"})
    chart = _MixingChart(table, ax, "span", options, name)
    chart.draw("ratio")
    chart.level(1.0, "full shuffle", ":")
    chart.reference("limit", "limit of chance", "--")
    least = table.groupby("span")["limit"].min()
    chart.ax.fill_between(least.index, 1.0, least, fc=figures.ink(), alpha=0.08, lw=0)
    chart.ax.set_xlabel(chart.ax.get_xlabel() or "span (consecutive rows)")
    return chart.finish("noise / a full shuffle's")
