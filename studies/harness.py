"""What the studies share: their options and their output. Copy it along with a study."""

import argparse
import math
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coupling_lab import plots

# In a grid, the level becomes a column, from which the figures label their bands.
LEVEL = {"confidence": [0.95]}
_WIDEST_ON_A_PHONE = 6.0  # inches; the text of a wider figure is too small there


def options(
    description: str | None, *, data: Literal["none", "optional", "required"] = "none"
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    if data != "none":
        count = "?" if data == "optional" else None
        parser.add_argument("data", nargs=count, help="the path of the data file")
    parser.add_argument("--out", type=Path, default=Path("out"), help="default: out")
    parser.add_argument("--quick", action="store_true", help="few replicas, to try the script")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--store", help="a folder that keeps finished cells, so a rerun resumes")
    parser.add_argument("--dpi", type=int, default=200, help="of the PNG (default: 200)")
    parser.add_argument("--stacked", action="store_true", help="also write a PNG for a phone")
    return parser.parse_args()


def shared(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords that every sweep of a study gets."""
    return {"rng": args.seed, "store": args.store}


def panels(columns: int = 1, rows: int = 1) -> tuple[Figure, list[Axes]]:
    return plots.panels(columns, rows, size=(5.2, 3.9))


def _stack(figure: Figure) -> None:
    """Lay the panels out again, in as few columns as a phone can show."""
    placed = [(ax, place) for ax in figure.axes if (place := ax.get_subplotspec())]
    rows, columns = placed[0][1].get_gridspec().get_geometry()
    width, height = figure.get_size_inches() / (columns, rows)
    columns = max(int(_WIDEST_ON_A_PHONE / width), 1)
    rows = math.ceil(len(placed) / columns)
    grid = figure.add_gridspec(rows, columns)
    for index, (ax, _) in enumerate(placed):
        ax.set_subplotspec(grid[index])
    figure.set_size_inches(columns * width, rows * height)
    figure.draw_without_rendering()  # a colour bar needs two rounds of layout to settle


def publish(args: argparse.Namespace, name: str, figure: Figure, **tables: pd.DataFrame) -> None:
    """Write `name`.pdf, `name`.png and, for each keyword, `name`_`keyword`.csv.

    The panels' captions are printed.
    """
    args.out.mkdir(parents=True, exist_ok=True)
    plots.save(figure, args.out / name, dpi=args.dpi)
    if args.stacked and len(figure.axes) > 1:
        _stack(figure)
        plots.save(figure, args.out / f"{name}_stacked.png", dpi=args.dpi)
    for number, caption in enumerate(filter(None, map(plots.caption, figure.axes)), 1):
        print(f"Panel {number}. {caption}", end="\n\n")
    for keyword, table in tables.items():
        table.to_csv(args.out / f"{name}_{keyword}.csv", index=False)


def show(table: pd.DataFrame, *columns: str) -> None:
    shown = table[list(columns)] if columns else table
    print(shown.to_string(index=False, float_format="{:.3g}".format), end="\n\n")
