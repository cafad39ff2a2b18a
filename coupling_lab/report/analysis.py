"""From the command line's options to a finished report."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

from coupling_lab.report import bias, coupling, rate, variance, writing
from coupling_lab.report.bench import Bench, Exhibit
from coupling_lab.report.folder import PAGE, check_destination, replacing_report
from coupling_lab.report.outline import FIGURES, TOPICS
from coupling_lab.report.plan import describe_plan, make_plan
from coupling_lab.report.prose import sentence
from coupling_lab.report.subject import describe_constants, load_subject, why_no_minimizer
from coupling_lab.storage.store import Store
from coupling_lab.sweeps.executors import connect
from coupling_lab.sweeps.sweep import FailedCellsWarning

_MEASURES: dict[str, Callable[[Bench], Exhibit]] = {
    "distance": coupling.distance,
    "map": coupling.whole_map,
    "bias": bias.chain,
    "offset": bias.offset,
    "variance": variance.at_optimum,
    "variance_by_distance": variance.by_distance,
    "variance_by_epoch": variance.along_run,
    "drift": variance.within_epoch,
    "shuffling_variance": variance.shuffling,
    "rate": rate.rate,
}
_HEADLINES = ("distance", "variance", "rate")
_PROGRESS = "{percentage:3.0f}%|{bar:20}| {elapsed} {desc}"


def _measure(bench: Bench, bar: tqdm) -> dict[str, Exhibit]:
    exhibits = {}
    for topic in TOPICS:
        bar.set_description_str(topic["title"])
        try:
            with warnings.catch_warnings(action="ignore", category=FailedCellsWarning):
                exhibit = _MEASURES[topic["key"]](bench)
        except ValueError as error:
            exhibit = Exhibit(f"{topic['title']}: not measured.", [sentence(str(error))])
        exhibits[topic["key"]] = exhibit
        bar.update(len(topic["figures"]))
    if not any(exhibit.panels for exhibit in exhibits.values()):
        raise ValueError(f"nothing could be measured. {exhibits['distance'].finding[0]}")
    return exhibits


def _summary(exhibits: dict[str, Exhibit]) -> list[str]:
    lines = []
    for key, exhibit in exhibits.items():
        numbers = exhibit.finding[:1] if key in _HEADLINES or not exhibit.panels else []
        lines.append(" ".join(["-", exhibit.lead, *numbers]))
    return [*lines, *dict.fromkeys(filter(None, (exhibit.caveat for exhibit in exhibits.values())))]


def analyze(args: argparse.Namespace) -> str:
    """Write the report into `args.out`, and return a short summary."""
    out = Path(args.out)
    check_destination(out, args.data)
    subject = load_subject(args)
    plan = make_plan(subject, args)
    if args.store is not None:
        Store(args.store).require_writable()
    total = len(FIGURES) * 3 // 2  # drawing a figure counts half as much as measuring it
    with connect(args.scheduler) as executor, tqdm(total=total, bar_format=_PROGRESS) as bar:
        bench = Bench(subject, plan, why_no_minimizer(subject.problem), args.store, executor)
        exhibits = _measure(bench, bar)
        constants = describe_constants(subject, bench.no_minimizer)
        choices = {**subject.choices, **constants, **describe_plan(plan, subject, args)}
        bar.set_description_str("Drawing")
        with replacing_report(out) as staging:
            captions = {}
            for name, caption in writing.write_figures(staging, exhibits):
                captions[name] = caption
                bar.update(0.5)
            writing.write_page(staging, bench, exhibits, captions, choices, args.quick)
            writing.write_settings(staging, bench, vars(args), choices)
        bar.update(total - bar.n)
    return "\n".join([*_summary(exhibits), f"Report: {out / PAGE}"])
