"""Figures. Each takes a result or a sweep's table and an optional `ax`, and returns the axes."""

from coupling_lab.plots.biases import bias, settled_offset
from coupling_lab.plots.chart import LOOKS, Chart
from coupling_lab.plots.coupling import coupling_map, distance, top_rows
from coupling_lab.plots.figures import panels, save
from coupling_lab.plots.rates import convergence
from coupling_lab.plots.variance import drift, epoch_error, shuffling_variance

__all__ = [
    "LOOKS",
    "Chart",
    "bias",
    "convergence",
    "coupling_map",
    "distance",
    "drift",
    "epoch_error",
    "panels",
    "save",
    "settled_offset",
    "shuffling_variance",
    "top_rows",
]
