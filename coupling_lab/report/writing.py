"""The report's files: figures, tables, settings and the page."""

import base64
import json
import math
import os
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import jinja2
import matplotlib as mpl
import numpy as np

from coupling_lab import __version__, checks, plots
from coupling_lab.progress import tracked
from coupling_lab.report import prose
from coupling_lab.report.choices import describe_choices
from coupling_lab.report.findings import Report
from coupling_lab.report.folder import FORMAT, FORMAT_VERSION, PAGE, SETTINGS
from coupling_lab.report.measurer import CONFIDENCE, Measurer
from coupling_lab.report.outline import CHAPTERS, OPENING
from coupling_lab.report.section import Section

_LIBRARIES = ("numpy", "scipy", "numba", "POT", "pandas", "scikit-learn", "matplotlib", "seaborn")
_STYLE = plots.PAPER.copy()
_STYLE.update({"figure.figsize": (4.2, 3.1), "savefig.dpi": 250})


def write_report(
    folder: Path,
    measurer: Measurer,
    sections: Mapping[str, Section],
    report: Report,
    places: Mapping[str, object],
) -> None:
    """`places` holds the options that say where to work and write, which change no number."""
    captions, choices = _write_figures(folder, sections), describe_choices(measurer)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("coupling_lab.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["number"] = lambda value: "" if math.isnan(value) else prose.number(value)
    templates.filters["measured"] = prose.measured
    images = {png.stem: base64.b64encode(png.read_bytes()).decode() for png in folder.glob("*.png")}
    page = templates.get_template(PAGE).render(
        name=measurer.subject.name,
        optimizer="SGD" if measurer.is_plain else checks.label(measurer.options.optimizer),
        position=f"{measurer.settings.position:,}",
        report=report,
        opening=OPENING,
        chapters=CHAPTERS,
        sections=sections,
        images=images,
        captions=captions,
        choices=choices,
        quick=measurer.options.quick,
        version=__version__,
    )
    # A file's name need not be valid Unicode.
    (folder / PAGE).write_text(page, "utf-8", errors="replace")
    _write_settings(folder, measurer, places, choices, report.left_out)


def _write_figures(folder: Path, sections: Mapping[str, Section]) -> dict[str, str]:
    """Write each figure and its table, and return the captions."""
    figures = {name: plot for section in sections.values() for name, plot in section.plots.items()}
    captions = {}
    with tracked("figures", len(figures)) as stage, mpl.rc_context(_STYLE):
        for name, plot in figures.items():
            figure, (ax,) = plots.panels()
            captions[name] = plots.caption(plot.draw(ax))
            plots.save(figure, folder / f"{name}.png")
            figure.set_layout_engine("none")  # laying it out again would take a third of the time
            plots.save(figure, folder / f"{name}.pdf")
            figure.clear()
            plot.table.to_csv(folder / f"{name}.csv", index=False)
            stage.advance()
    return captions


def _for_json(value: object) -> object:
    """JSON has no infinity. An optimiser or a function is given by its name."""
    if isinstance(value, Mapping):
        return {name: _for_json(each) for name, each in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str) and (np.iterable(value) or isinstance(value, np.generic)):
        return np.asarray(value).tolist()
    if value is None or isinstance(value, str | int | float):
        return "inf" if value == math.inf else value
    return checks.label(value)


def _write_settings(
    folder: Path,
    measurer: Measurer,
    places: Mapping[str, object],
    choices: Mapping[str, str],
    left_out: Mapping[str, str],
) -> None:
    problem = measurer.problem
    names = ("n", "d", "l2", "radius", "L", "mu", "G", "G_source")
    constants = {name: getattr(problem, name, None) for name in names}
    versions = {name: metadata.version(name) for name in _LIBRARIES}
    settings = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "seed": measurer.settings.seed,
        "confidence": CONFIDENCE,
        "options": _for_json({**measurer.subject.flags, **vars(measurer.options), **places}),
        "problem": _for_json({"loss": problem.name, **constants}),
        "plan": asdict(measurer.settings),
        "choices": choices,
        "left_out": left_out,
        "versions": {"coupling-lab": __version__, "python": platform.python_version(), **versions},
        "files": sorted([SETTINGS, *(path.name for path in folder.iterdir())]),
    }
    text = json.dumps(settings, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / SETTINGS).write_text(f"{text}\n", "utf-8", errors="replace")
