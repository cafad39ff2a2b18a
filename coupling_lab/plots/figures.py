"""Making figures, and saving them for print."""

import os

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PANEL_INCHES = (5.2, 4.8)


def panels(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot does not track, and its axes, row by row."""
    width, height = PANEL_INCHES
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(figsize=PANEL_INCHES, layout="constrained").subplots()


def save(figure: Figure, stem: str | os.PathLike[str], *, dpi: int = 200) -> None:
    """Write `stem`.pdf and `stem`.png. The PDF embeds TrueType fonts, as publishers ask."""
    with mpl.rc_context({"pdf.fonttype": 42}):
        figure.savefig(f"{stem}.png", dpi=dpi)
        figure.savefig(f"{stem}.pdf", dpi=dpi, metadata={"CreationDate": None})
