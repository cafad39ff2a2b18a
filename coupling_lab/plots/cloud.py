"""The picture of the coupling: the iterate's cloud, and the conditioned cloud on top of it."""

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from coupling_lab import checks
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.plots import figures, words
from coupling_lab.simulation.recording import Run


def _point(run: Run, conditioned_run: Run) -> int:
    """Which recorded point to draw. Runs that are not coupled are refused."""
    if not (isinstance(run, Run) and isinstance(conditioned_run, Run)):
        raise TypeError("run and conditioned_run must both be results of record")
    given = conditioned_run.settings["given"]
    if given is None or run.settings["given"] is not None:
        raise ValueError("conditioned_run must be recorded with given=, and run without it")
    own, other = (
        {**each.settings, "rng": each.seed, "at": each.at} for each in (run, conditioned_run)
    )
    for name in sorted((own.keys() | other.keys()) - {"given"}):
        if not np.array_equal(own.get(name), other.get(name)):  # type: ignore[arg-type]
            raise ValueError(f"run and conditioned_run are not coupled: they differ in {name}")
    return run.at.index(given[:2]) if given[:2] in run.at else -1


def _plane(x: Floats, shift: Floats) -> Floats:
    """The shift's direction, and the one across it in which the centred cloud is widest."""

    def widest(cloud: Floats) -> Floats:
        direction = np.linalg.svd(cloud, full_matrices=False)[2][0]
        return direction * np.sign(direction[np.abs(direction).argmax()])

    along = shift / np.linalg.norm(shift) if shift.any() else widest(x)
    across = widest(x - np.outer(x @ along, along))
    return np.column_stack([along, across - (across @ along) * along])


def clouds(
    run: Run,
    conditioned_run: Run,
    ax: Axes | None = None,
    *,
    replicas: int = 100,
    independent: bool = False,
) -> Axes:
    """Both clouds in the plane of the mean's shift, with each run joined to its conditioned twin.

    They are drawn at the conditioned point if it was recorded, and otherwise at the last in `at`.

    run               a result of `record`.
    conditioned_run   the same call, with the same `rng`, and with `given=`.
    replicas          how many to draw. The plane and the means come from all of them.
    independent       join them to other conditioned runs instead, by the best matching in all d
                      dimensions. That is what transport between independent samples sees.
    """
    point = _point(run, conditioned_run)
    x, y = run.iterates[:, point], conditioned_run.iterates[:, point]
    x, y, shift = x - x.mean(axis=0), y - x.mean(axis=0), (y - x).mean(axis=0)
    plane, total = _plane(x, shift), len(x)
    count = min(checks.integer("replicas", replicas, 1), total)
    if checks.flag("independent", independent):
        if not (count := min(count, total // 2)):
            raise ValueError("independent needs runs of at least 2 replicas")
        y = y[-count:][linear_sum_assignment(cdist(x[:count], y[-count:], "sqeuclidean"))[1]]
    free, given, lengths = x[:count] @ plane, y[:count] @ plane, row_norms(y[:count] - x[:count])
    if is_line := x.shape[1] == 1:  # with no second direction, the runs are stacked
        free[:, 1] = given[:, 1] = free[:, 0].argsort().argsort()

    ax, size = figures.axes_or_new(ax), mpl.rcParams["lines.markersize"]
    ring, dot = figures.next_color(ax), figures.next_color(ax)
    (epoch, position), row = run.at[point], conditioned_run.settings["given"][2]
    ax.plot(*free.T, "o", c=ring, mfc="none", ms=size, mew=size / 7, label="any order")
    ax.plot(*given.T, "o", c=dot, ms=0.6 * size, mew=0, label=f"row {row} next")
    joins = LineCollection(list(np.stack([free, given], axis=1)), colors=figures.ink(), zorder=1)
    ax.add_collection(joins).set(label="matched" if independent else "coupled", lw=size / 8)
    for mean, color in ((0.0, ring), (float(np.linalg.norm(shift)), dot)):
        ax.axvline(mean, c=color, ls="--", lw=size / 7, zorder=0)

    kind = "independent, optimally matched" if independent else "coupled"
    words.note(
        ax,
        f"At position {position} of epoch {epoch}, {np.sum(lengths == 0):,} of {count:,} {kind} "
        f"pairs coincide. Before projection, a pair lies {lengths.mean():.2g} apart on average. "
        f"The dashed lines are the means of {total:,} runs, {np.linalg.norm(shift):.2g} apart.",
    )
    ax.ticklabel_format(scilimits=(-2, 3))
    along = "along the shift of the mean" if shift.any() else "widest direction"
    return figures.label_axes(ax, along, "rank" if is_line else "across it", legend=True)
