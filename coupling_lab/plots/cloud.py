"""The picture of the coupling: the iterate's cloud, and the conditioned cloud on top of it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from coupling_lab import checks
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.plots import figures, words
from coupling_lab.simulation.recording import Run


def _coupled_clouds(run: Run, conditioned_run: Run) -> tuple[Floats, Floats]:
    """At the conditioned point if it was recorded, and otherwise at the last one."""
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
    point = run.at.index(given[:2]) if given[:2] in run.at else -1
    return run.iterates[:, point], conditioned_run.iterates[:, point]


def _plane(x: Floats, moves: Floats) -> Floats:
    """The mean shift's direction, and the one across it in which the cloud is widest."""
    along = moves.sum(axis=0) if moves.sum(axis=0).any() else np.eye(1, x.shape[1])[0]
    along = along / np.linalg.norm(along)
    rest = x - x.mean(axis=0)
    across = np.linalg.svd(rest - np.outer(rest @ along, along), full_matrices=False)[2][0]
    return np.column_stack([along, across * np.sign(across[np.abs(across).argmax()])])


def clouds(run: Run, conditioned_run: Run, ax: Axes | None = None, *, replicas: int = 120) -> Axes:
    """Both clouds in the plane of the mean's shift, with each run joined to its conditioned twin.

    run               a result of `record`.
    conditioned_run   the same call, with the same `rng`, and with `given=`.
    replicas          how many to draw. The plane and the caption come from all of them.
    """
    x, y = _coupled_clouds(run, conditioned_run)
    shown, moves, ax = checks.integer("replicas", replicas, 1), y - x, figures.axes_or_new(ax)
    plane = _plane(x, moves)
    free, given = ((cloud - x.mean(axis=0)) @ plane for cloud in (x, y))
    if x.shape[1] == 1:  # a line has no second direction, so the replicas are stacked
        free[:, 1] = given[:, 1] = np.arange(len(x))
    joins = LineCollection(
        list(np.stack([free, given], axis=1)[:shown]), colors=figures.ink(), lw=0.7
    )
    ring, dot = figures.next_color(ax), figures.next_color(ax)
    row = conditioned_run.settings["given"][2]
    (free_x, free_y), (given_x, given_y) = free[:shown].T, given[:shown].T
    ax.scatter(free_x, free_y, s=22, facecolors="none", edgecolors=ring, lw=0.8, label="iterate")
    ax.scatter(given_x, given_y, s=7, color=dot, lw=0, label=f"given that row {row} is next")
    ax.add_collection(joins).set_label("one swap apart")

    lengths, apart = row_norms(moves), row_norms(x - np.roll(x, 1, axis=0))
    words.note(ax, f"{min(shown, len(x)):,} of {len(x):,} coupled runs are drawn.")
    words.note(ax, f"{np.mean(lengths == 0):.0%} are the same in both clouds.")
    words.note(
        ax,
        f"Coupled runs lie {lengths.mean():.2g} apart on average, and independent ones "
        f"{apart.mean():.2g}. The mean shifts by {np.linalg.norm(moves.mean(axis=0)):.2g}.",
    )
    ax.ticklabel_format(scilimits=(-2, 3))
    across = "replica" if x.shape[1] == 1 else "widest direction across it"
    return figures.label_axes(ax, "along the shift of the mean", across, legend=True)
