"""The report's files: figures, tables, settings and the page.

The page and the settings both end with the *choices*: a sentence for each decision behind the
numbers, whether it concerns the data, the problem's constants or the runs.
"""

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
from coupling_lab.problems.losses.features import FeatureProblem
from coupling_lab.progress import tracked
from coupling_lab.report.findings import Report
from coupling_lab.report.folder import FORMAT, FORMAT_VERSION, PAGE, SETTINGS
from coupling_lab.report.measurer import CONFIDENCE, Measurer
from coupling_lab.report.prose import measured, number
from coupling_lab.report.topics import CHAPTERS, TERMS, Section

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
    templates.filters["number"] = lambda value: "" if math.isnan(value) else number(value)
    templates.filters["measured"] = measured
    images = {png.stem: base64.b64encode(png.read_bytes()).decode() for png in folder.glob("*.png")}
    chapters = [
        {**chapter, "topics": [text for text in chapter["topics"] if text["key"] in sections]}
        for chapter in CHAPTERS
    ]
    page = templates.get_template(PAGE).render(
        name=measurer.subject.name,
        optimizer="SGD" if measurer.is_plain else checks.label(measurer.options.optimizer),
        position=f"{measurer.settings.position:,}",
        report=report,
        terms=TERMS,
        chapters=[chapter for chapter in chapters if chapter["topics"]],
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
    names = ("n", "d", "l2", "intercept", "radius", "L", "mu", "G", "G_source")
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


def describe_choices(measurer: Measurer) -> dict[str, str]:
    return {**measurer.subject.choices, **_constants(measurer), **_runs(measurer)}


def _constants(measurer: Measurer) -> dict[str, str]:
    problem = measurer.problem
    feasible = "None: the iterates are not projected."
    if problem.radius is not None:
        feasible = f"The iterates are projected onto the ball of radius {number(problem.radius)}."
    elif problem.is_constrained:
        feasible = "None, but the problem has a projection of its own."
    convexity = "Unknown." if problem.mu is None else f"{number(problem.mu)}."
    if problem.mu and problem.L and math.isfinite(problem.L):
        convexity = f"{number(problem.mu)}, so κ = L/μ = {number(problem.L / problem.mu)}."
    intercept, weights = "", {}
    if isinstance(problem, FeatureProblem):
        intercept = ", with no intercept"
        if problem.intercept:
            intercept = ", including the intercept, which is not penalised"
            if problem.l2 and not problem.mu:
                convexity = "0, as nothing keeps F curved far along the intercept."
        if (w := problem.sample_weight) is not None:
            weights["row weights"] = (
                f"Each row's loss is multiplied by its weight, from {number(w.min())} to "
                f"{number(w.max())}. The orders take no notice of the weights."
            )
    return {
        "size": f"n = {problem.n:,} rows in d = {problem.d:,} dimensions{intercept}.",
        **weights,
        "radius": feasible,
        "L": _smoothness(measurer),
        "μ": convexity,
        "G": _gradient_bound(measurer),
        "x*": _minimizer(measurer),
    }


def _smoothness(measurer: Measurer) -> str:
    problem, L = measurer.problem, measurer.problem.L
    if L and math.isfinite(L):
        return f"{number(L)} ({problem.constants_source}), so 2/L = {number(problem.step_limit)}."
    known = {None: "Unknown", 0: "0", math.inf: "Infinite, as the loss has a kink"}[L]
    stand_in = number(measurer.settings.curvature)
    return f"{known}. Where step sizes are chosen by L, {stand_in} stands in. No bound uses it."


def _gradient_bound(measurer: Measurer) -> str:
    problem, in_files = measurer.problem, "The CSV files give each G, and its source."
    if not measurer.is_plain:
        return "Not used: the bounds are proved for plain SGD."
    if problem.G is not None and problem.constants_source == "given":
        return f"{number(problem.G)}, as given."
    G = problem.gradient_bound(measurer.start, 0.0)
    if G is None:
        return f"Observed: the largest gradient norm met in each measurement's runs. {in_files}"
    if callable(measurer.options.x0):
        return f"Observed in runs from the random start, and otherwise proved. {in_files}"
    return f"{number(G)}, proved for runs from the start at small steps. {in_files}"


def _minimizer(measurer: Measurer) -> str:
    if measurer.why_no_minimizer:
        return f"None: {measurer.why_no_minimizer}"
    problem, optimum = measurer.problem, measurer.problem.minimizer()
    norm = float(np.linalg.norm(optimum))
    value = f" and F* = {problem.value(optimum):.6g}" if problem.has_losses else ""
    on_boundary = problem.radius is not None and norm >= problem.radius * (1 - 1e-9)
    return f"‖x*‖ = {number(norm)}{value}." + " It lies on the boundary." * on_boundary


def _start(measurer: Measurer) -> str:
    x0, norm = measurer.options.x0, float(np.linalg.norm(measurer.start))
    if callable(x0):
        return f"Random, from {checks.label(x0)}, and shared by twins"
    if not norm:
        return "x = 0"
    return f"{'The problem’s own' if x0 is None else 'As given'}, with ‖x₀‖ = {number(norm)}"


def _runs(measurer: Measurer) -> dict[str, str]:
    subject, options, settings = measurer.subject, measurer.options, measurer.settings
    component = f"{subject.row_name(settings.component).capitalize()}, with rows counted from 0."
    if options.component is None and subject.component is None:
        component += (
            " It has the median ‖∇fᵣ − ∇F‖ at the start, leaving aside empty or weightless rows."
        )
    effort = "Cut short for a quick run" if options.quick else "Defaults fall as the problem grows"
    short = measurer.rows_left_over
    last = f" The last step takes the mean of the {short} left."
    if options.drop_last:
        last = f" Each epoch drops the {short} left."
    return {
        "optimiser": "Plain SGD." if measurer.is_plain else f"{checks.label(options.optimizer)}.",
        "step sizes": f"{', '.join(map(number, settings.step_sizes))}. A section at a single step "
        "size states it.",
        "start": f"{_start(measurer)}, unless a section says that it starts elsewhere.",
        "batch size": f"{settings.batch_size}, so an epoch has {settings.steps:,} steps."
        + (last if short else ""),
        "position": f"{settings.position:,} steps into the first epoch.",
        "component": component,
        "effort": f"Each section states its replicas and epochs. {effort}.",
        "seed": f"{settings.seed}.",
    }
