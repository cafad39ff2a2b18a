"""The report's files: figures, tables, settings and the page."""

import base64
import json
import math
import platform
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl

from coupling_lab import __version__, plots
from coupling_lab.report.bench import CONFIDENCE, Bench, Exhibit
from coupling_lab.report.folder import FORMAT, FORMAT_VERSION, PAGE, SETTINGS
from coupling_lab.report.outline import CHAPTERS

_LIBRARIES = ("numpy", "scipy", "numba", "POT", "pandas", "scikit-learn", "matplotlib", "seaborn")
_STYLE: dict[Any, Any] = {**plots.PAPER, "figure.figsize": (4.2, 3.1), "savefig.dpi": 250}


def write_figures(folder: Path, exhibits: dict[str, Exhibit]) -> Iterator[tuple[str, str]]:
    """Yield each figure's name and caption once it and its table are written."""
    for exhibit in exhibits.values():
        for name, panel in exhibit.panels.items():
            with mpl.rc_context(_STYLE):
                figure, (ax,) = plots.panels()
                caption = plots.caption(panel.draw(ax))
                plots.save(figure, folder / name)
            figure.clear()
            panel.table.to_csv(folder / f"{name}.csv", index=False)
            yield name, caption


def write_page(
    folder: Path,
    bench: Bench,
    exhibits: dict[str, Exhibit],
    captions: dict[str, str],
    choices: dict[str, str],
    quick: bool,
) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("coupling_lab.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    images = {png.stem: base64.b64encode(png.read_bytes()).decode() for png in folder.glob("*.png")}
    page = templates.get_template(PAGE).render(
        name=bench.subject.name,
        problem=repr(bench.subject.problem),
        chapters=CHAPTERS,
        exhibits=exhibits,
        images=images,
        captions=captions,
        choices=choices,
        quick=quick,
        version=__version__,
    )
    # A file's name need not be valid Unicode.
    (folder / PAGE).write_text(page, "utf-8", errors="replace")


def _for_json(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity."""
    return {name: "inf" if value == math.inf else value for name, value in values.items()}


def write_settings(
    folder: Path, bench: Bench, options: dict[str, Any], choices: dict[str, str]
) -> None:
    problem = bench.subject.problem
    constants = ("n", "d", "l2", "radius", "L", "mu", "G", "G_source")
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    settings = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "seed": bench.plan.seed,
        "confidence": CONFIDENCE,
        "options": _for_json(options),
        "problem": _for_json({"loss": problem.name, **{c: getattr(problem, c) for c in constants}}),
        "plan": asdict(bench.plan),
        "choices": choices,
        "versions": {"coupling-lab": __version__, "python": platform.python_version(), **versions},
        "files": sorted([SETTINGS, *(path.name for path in folder.iterdir())]),
    }
    text = json.dumps(settings, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / SETTINGS).write_text(f"{text}\n", "utf-8", errors="replace")
