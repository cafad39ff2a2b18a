"""Figures. Each plot draws a result or a sweep's table on `ax`, or on a new figure, and returns the
axes. Those with curves share these keywords:

x          any column, or "step_size_times_L". Names and objects become categories.
hue        a column, or a list of columns, with a curve for each value.
label      the legend's entry. With several curves, it starts each entry.
color      one colour for all curves. By default each takes the axes' next colour.
palette    a list of colours, or the name of a seaborn palette.
legend     False draws none. `ax.legend()` still finds every entry.
linestyle, linewidth, marker   of the curves. A distance has no marker.

Labels are shown as written, except for a valid formula between dollar signs. A table that was read
from a file needs a `confidence` column, or its exponents assume 95%. The legend avoids the data,
unless you set `legend.loc`.
"""

from coupling_lab.plots.biases import bias, loss_curve, settled_offset
from coupling_lab.plots.cloud import clouds
from coupling_lab.plots.comparison import comparison
from coupling_lab.plots.coupling import coupling_map, distance, intervals, ladder, top_rows
from coupling_lab.plots.figures import PAPER, panels, save
from coupling_lab.plots.mixing import shuffle_quality
from coupling_lab.plots.rates import buffer_sizes, convergence
from coupling_lab.plots.variance import drift, epoch_error, shuffling_variance
from coupling_lab.plots.watching import watched
from coupling_lab.plots.words import caption

__all__ = [
    "PAPER",
    "bias",
    "buffer_sizes",
    "caption",
    "clouds",
    "comparison",
    "convergence",
    "coupling_map",
    "distance",
    "drift",
    "epoch_error",
    "intervals",
    "ladder",
    "loss_curve",
    "panels",
    "save",
    "settled_offset",
    "shuffle_quality",
    "shuffling_variance",
    "top_rows",
    "watched",
]
