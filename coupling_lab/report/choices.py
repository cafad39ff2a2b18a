"""Every choice behind a report, in words."""

import math

import numpy as np

from coupling_lab import checks
from coupling_lab.report.measurer import Measurer
from coupling_lab.report.prose import number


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
    intercept = ", with no intercept" if measurer.subject.flags else ""
    return {
        "size": f"n = {problem.n:,} rows in d = {problem.d:,} dimensions{intercept}.",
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
        component += " It has the median ‖∇fᵣ − ∇F‖ at the start, leaving any empty rows aside."
    effort = "Cut short for a quick run" if options.quick else "Defaults fall as the problem grows"
    short = subject.problem.n % settings.batch_size
    return {
        "optimiser": "Plain SGD." if measurer.is_plain else f"{checks.label(options.optimizer)}.",
        "step sizes": f"{', '.join(map(number, settings.step_sizes))}. A section at a single step "
        "size states it.",
        "start": f"{_start(measurer)}, unless a section says that it starts elsewhere.",
        "batch size": f"{settings.batch_size}, so an epoch has {settings.steps:,} steps."
        + (f" The last step takes the mean of the {short} left." if short else ""),
        "position": f"{settings.position:,} steps into the first epoch.",
        "component": component,
        "effort": f"Each section states its replicas and epochs. {effort}.",
        "seed": f"{settings.seed}.",
    }
