"""The report's topics: how each is measured, and what it needs of the problem."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from coupling_lab.report import bias, costs, coupling, rate, variance
from coupling_lab.report.measurer import Measurer
from coupling_lab.report.section import Section

Need = Callable[[Measurer], str | None]  # gives the reason if it is not met


def _plain_sgd(measurer: Measurer) -> str | None:
    return None if measurer.is_plain else "its theory covers plain SGD only"


def _values(measurer: Measurer) -> str | None:
    return None if measurer.problem.has_losses else "the problem has gradients, but no values"


def _minimizer(measurer: Measurer) -> str | None:
    # The message's advice is among the choices.
    cause = measurer.why_no_minimizer
    return cause and f"it needs x*, but {cause.partition('. ')[0]}"


def _minimizer_off_kinks(measurer: Measurer) -> str | None:
    if reason := _minimizer(measurer):
        return reason
    if measurer.problem.rows_on_kinks(measurer.problem.minimizer()):
        return "it starts at x*, which lies on kinks, where rounding would decide the gradients"
    return None


def _no_kinks(measurer: Measurer) -> str | None:
    has_kinks = math.inf == measurer.problem.L
    return "its prediction needs Hessians, and the loss has a kink" if has_kinks else None


def _strong_convexity(measurer: Measurer) -> str | None:
    return (
        None if measurer.problem.mu else "without μ > 0, as from l2, the time to settle is unknown"
    )


def _step_rule(measurer: Measurer) -> str | None:
    problem = measurer.problem
    if problem.mu or (problem.radius is not None and problem.G):
        return None
    return "its step-size rules need μ > 0, as from l2, or else a radius and a known G"


def _time_for_many_runs(measurer: Measurer) -> str | None:
    if measurer.options.quick and measurer.settings.work > costs.WORK_FOR_A_QUICK_EPOCH:
        return "it would take too long for a quick run on a problem this large"
    return None


@dataclass(frozen=True)
class Topic:
    """`share` is its rough part of the time, for the progress bar."""

    measure: Callable[[Measurer], Section]
    share: int
    needs: tuple[Need, ...] = ()

    def why_left_out(self, measurer: Measurer) -> str | None:
        return next(filter(None, (need(measurer) for need in self.needs)), None)


# By the keys of outline.toml, which holds their titles and fixed text.
TOPICS = {
    "ladder": Topic(coupling.ladder, 20),
    "distance": Topic(coupling.distance, 15),
    "map": Topic(coupling.whole_map, 8, (_time_for_many_runs,)),
    "bias": Topic(bias.chain, 6),
    "sawtooth": Topic(bias.sawtooth, 4, (_values,)),
    "offset": Topic(
        bias.offset, 4, (_plain_sgd, _minimizer, _no_kinks, _strong_convexity, _time_for_many_runs)
    ),
    "variance": Topic(variance.at_optimum, 4, (_plain_sgd, _minimizer_off_kinks)),
    "variance_by_distance": Topic(variance.by_distance, 2, (_plain_sgd, _minimizer)),
    "variance_by_epoch": Topic(variance.along_run, 2, (_plain_sgd,)),
    "drift": Topic(variance.within_epoch, 2, (_minimizer_off_kinks,)),
    "shuffling_variance": Topic(variance.shuffling, 3, (_plain_sgd, _minimizer_off_kinks)),
    "rate": Topic(rate.rate, 8, (_plain_sgd, _minimizer, _step_rule)),
    "buffers": Topic(rate.buffers, 6),
}
