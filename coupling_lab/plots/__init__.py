"""Figures. Each takes a result or a sweep's table and an optional `ax`, and returns the axes.

Those with curves also take `x`, `hue`, `label`, `color` and the other `options.Options`.
"""

from coupling_lab.plots.biases import bias, loss_curve, settled_offset
from coupling_lab.plots.coupling import distance, intervals, ladder
from coupling_lab.plots.figures import PAPER, panels, save
from coupling_lab.plots.maps import coupling_map, top_rows
from coupling_lab.plots.rates import buffer_sizes, convergence
from coupling_lab.plots.variance import drift, epoch_error, shuffling_variance
from coupling_lab.plots.words import caption

__all__ = [
    "PAPER",
    "bias",
    "buffer_sizes",
    "caption",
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
    "shuffling_variance",
    "top_rows",
]
