"""What the order of the rows is worth on this data, and whether the stored one is mixed."""

import math
from functools import partial

import pandas as pd

from coupling_lab import plots
from coupling_lab.measurements.comparison import compare
from coupling_lab.measurements.shuffle_quality import shuffle_quality, worst_span
from coupling_lab.orderings.blocks import block_shuffle
from coupling_lab.report import prose
from coupling_lab.report.measurer import Measurer, targets
from coupling_lab.report.prose import at, estimate_in, number
from coupling_lab.report.topics import Plot, Section, topic

# A streaming loader's shards and buffer each hold a small share of the data.
_BLOCKS, _BLOCKS_IN_THE_BUFFER = 50, 4
_REPLACEMENT, _STORED = "sampling with replacement", "the stored order"
_METRICS = {"suboptimality": "F − F*", "loss": "F", "squared_gradient": "‖∇F‖²"}


def _metric(measurer: Measurer) -> str:
    if not measurer.why_no_minimizer:
        return "suboptimality"
    return "loss" if measurer.problem.has_losses else "squared_gradient"


def _with_verdict(rows: pd.DataFrame, verdict: str) -> list[str]:
    return rows.loc[rows["verdict"] == verdict, "method"].tolist()


def _ranking(rows: pd.DataFrame) -> str:
    claims = [
        f"{comparative} than {prose.joined(names)}"
        for verdict, comparative in (("worse", "better"), ("better", "worse"))
        if (names := _with_verdict(rows, verdict))
    ]
    if not claims:
        return "No order is clearly better or worse than reshuffling."
    return f"Reshuffling does {', but '.join(claims)}."


def _against_reshuffling(row: pd.Series) -> str:
    if math.isinf(row["value"]):
        words = "it diverges at every step size tried"
    elif math.isnan(row["ratio"]):
        words = prose.size(estimate_in(row, "value"))
    else:
        words = prose.times(estimate_in(row, "ratio", "ratio_"))
    if row["method"] == _STORED and row["verdict"] == "better":
        words += ". It is one fixed run, which may just be lucky at its step size"
    return f"{row['method'].capitalize()}: {words}."


def _in_the_loss(measurer: Measurer, rows: pd.DataFrame) -> list[str]:
    """A large ratio in F − F* can be a small one in F."""
    problem, worse = measurer.problem, rows[rows["verdict"] == "worse"]
    if not problem.has_losses or not 0 < (gap := worse["difference"].max()) < math.inf:
        return []
    least = problem.value(problem.minimizer())
    if not least > 0:
        return []
    percent = float(f"{100 * gap / (least + rows['value'].iloc[0]):.2g}")
    return [
        f"F* is {number(least)}, so in F itself the worst order loses about {number(percent)}%."
    ]


@topic("orders", share=12, divisor=8)
def orders(measurer: Measurer, section: Section) -> None:
    settings, metric = measurer.settings, _metric(measurer)
    size = max(measurer.problem.n // _BLOCKS, 2)
    methods = {
        "reshuffling": "reshuffle",
        _REPLACEMENT: "replacement",
        "shuffling once": "shuffle_once",
        _STORED: "cyclic",
        "a block shuffle": block_shuffle(size, _BLOCKS_IN_THE_BUFFER * size),
    }
    epochs, name = settings.tuned_epochs, _METRICS[metric]
    fixed = {"methods": methods, "metric": metric, **measurer.run}
    rows = section.sweep(compare, {"epochs": [epochs]}, **fixed)
    (result,), best = section.results, rows.iloc[0]
    if math.isinf(best["value"]):
        raise ValueError("reshuffling diverges at every step size tried")
    if "best step" not in prose.hypotheses(best):
        may_add = measurer.options.step_sizes is None
        measurer.settings = settings.with_best_step(float(f"{best['step_size']:.3g}"), may_add)

    section.answer = [
        _ranking(rows),
        f"Each order ran for {epochs} epochs at its own best step size. With reshuffling, that is "
        f"{at(best['step_size'])}, and {name} ends at {prose.size(estimate_in(best, 'value'))}. "
        f"Here is how the other orders' {name} compares with that.",
        *(_against_reshuffling(row) for _, row in rows[1:].iterrows()),
        *(_in_the_loss(measurer, rows) if metric == "suboptimality" else []),
    ]
    if set(_with_verdict(rows, "worse")) - {_REPLACEMENT}:
        section.remedies = [
            "Give each epoch a fresh random order of all the rows, if your loader does not."
        ]
    for _, row in rows[rows["value"] < math.inf].iterrows():
        quantity = f"{name} after {epochs} epochs, {row['method']}"
        found = {"verdict": row["verdict"], "unmet": prose.hypotheses(row)}
        section.check(quantity, row, estimate_in(row, "value"), **found)
    section.say(
        f"The blocks have {size:,} rows, and the buffer holds {_BLOCKS_IN_THE_BUFFER * size:,}.",
        f"Each random order has at least {section.replicas} fresh runs.",
    )
    stages = section.table.assign(stage="final"), result.tuning.assign(stage="tuning")
    section.plots = {"orders": Plot(pd.concat(stages), partial(plots.comparison, result))}


@topic("mixing", share=1, needs=[targets])
def mixing(measurer: Measurer, section: Section) -> None:
    result = shuffle_quality(measurer.targets)
    table = result.to_frame()
    section.plots = {"mixing": Plot(table, partial(plots.shuffle_quality, result))}
    span, ratio, limit = worst_span(table)[["span", "ratio", "limit"]]
    found = (
        f"The mix of targets in {span:,.0f} neighbouring rows varies {number(ratio)} times as much "
        "as it would after a full shuffle."
    )
    section.say(found, f"Up to {number(limit)} times is harmless, or could be chance.")
    if result.is_mixed:
        section.answer = [
            "Not by its targets, as far as this can tell.",
            "They are as well mixed as by a full shuffle. The rows may still be grouped by "
            "something else.",
        ]
        return
    section.answer = [
        "Yes, at least in part. Rows with similar targets are stored together.",
        f"{found} That does not affect reshuffling, only the orders that keep neighbours together.",
    ]
    section.remedies = [
        "Shuffle the file once, if a loader will read it in order, in blocks or through a buffer."
    ]
