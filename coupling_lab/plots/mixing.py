"""The quality of a shuffle, against the span."""

from typing import Unpack

from matplotlib.axes import Axes

from coupling_lab.plots import figures, tables, words
from coupling_lab.plots.chart import Chart, Options, hue_columns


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
    name = words.value_name("ordering", table["ordering"][0]) if "ordering" in table else "as given"
    chart = Chart(table, ax, "span", options, name)
    chart.draw("ratio")
    chart.level(1.0, "full shuffle", ":")
    chart.reference("limit", "limit of chance", "--")
    least = table.groupby("span")["limit"].min()
    chart.ax.fill_between(least.index, 1.0, least, fc=figures.ink(), alpha=0.08, lw=0)
    chart.note("a ratio below the dashed limit is harmless, or could be a full shuffle's chance")
    chart.ax.set_xlabel(chart.ax.get_xlabel() or "span (consecutive rows)")
    return chart.finish("noise / a full shuffle's")
