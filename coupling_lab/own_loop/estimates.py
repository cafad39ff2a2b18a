"""The usual results, from a user's finished pairs. No bound applies to a loop that we can't see."""

import math
from typing import Any

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.coupling.interval import Bracket, weighted_bracket
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.sources import Draw
from coupling_lab.coupling.witnesses import shift_by_row
from coupling_lab.intervals import estimate
from coupling_lab.measurements.bias_result import IterateBias
from coupling_lab.measurements.distance_result import CouplingDistance
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.own_loop.source import FinishedPairs
from coupling_lab.parallel import serial_blas
from coupling_lab.results import Estimate

_NO_BOUND = "no bound"
_UNKNOWN = Estimate(math.nan, math.nan, math.nan)
_RARE_EVENTS = (
    "rare events: no row, in any slot, moves the output far more than those that the pairs tried"
)


def _shared_fields(
    source: FinishedPairs | None, settings: dict[str, Any], options: SampleOptions
) -> dict[str, Any]:
    return {
        "settings": {**settings, **options.settings},
        "seed": options.seed,
        "step_size": math.nan,
        "G": math.nan,
        "G_source": "unknown",
        "unmet": (),
        "assumed": (_RARE_EVENTS,) if source else (),
        "repeat_noise": source.repeat_noise if source else math.nan,
    }


@serial_blas()
def distance(
    source: FinishedPairs | None, p: int, settings: dict[str, Any], options: SampleOptions
) -> CouplingDistance:
    """Without a source, nothing has been trained on yet."""
    bracket = Bracket.zero()
    if source:
        by_row = [shift_by_row(source.mixture.q)] if settings["component"] is None else []
        bracket = weighted_bracket(source, p, options.replicas, options.tail, options.seed, by_row)
    return CouplingDistance(
        **_shared_fields(source, {**settings, "observe": "outputs", "p": p}, options),
        **bracket.fields(),
        bound=math.nan,
        sharp_bound=math.nan,
        verdict=_NO_BOUND,
        precision_met=None,
    )


def _value_bias(source: FinishedPairs, options: SampleOptions) -> Estimate:
    q = source.mixture.q

    def rises(pairs: Pairs) -> Floats:
        return source.summary(-q * pairs.moves[:, 0], pairs)

    summaries = list(source.map_batches(rises, Draw("bias", options.seed, options.replicas)))
    return estimate(source.limits(summaries, options.tail), q * source.rounding)


def bias(
    source: FinishedPairs | None, settings: dict[str, Any], options: SampleOptions
) -> IterateBias:
    value = _value_bias(source, options) if source else Estimate(0.0, 0.0, 0.0)
    return IterateBias(
        **_shared_fields(source, settings, options),
        value_bias=value.value,
        value_lower=value.lower,
        value_upper=value.upper,
        value_chain=math.nan,
        value_bound=math.nan,
        value_verdict=_NO_BOUND,
        gradient_bias=np.empty(0),
        gradient_lower=np.empty(0),
        gradient_upper=np.empty(0),
        gradient_norm=_UNKNOWN,
        gradient_chain=math.nan,
        gradient_bound=math.nan,
        gradient_verdict=_NO_BOUND,
        mean_distance=_UNKNOWN,
    )
