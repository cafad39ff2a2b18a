"""The control: do the outputs depend on the runs, and on nothing else?"""

import math

import numpy as np

from coupling_lab.own_loop.design import Design
from coupling_lab.own_loop.outputs import FLOAT32_ROUNDOFF, Output, Outputs

# A kept model makes a repeat differ about as much as twins do, or far more. Noise is let through if
# it is small beside the twins' difference, or if it is no more than float32 kernels gather: a
# thousand roundings. Even then it can't part repeats much further than twins, which have it too.
_SMALL_BESIDE_TWINS = 0.05
_KERNEL_NOISE = 1000 * FLOAT32_ROUNDOFF
_FAR_BEYOND_TWINS = 10


def _distance(one: Output, other: Output) -> float:
    return float(np.linalg.norm(one.numbers - other.numbers))


def _root_mean_square(values: list[float]) -> float:
    return math.sqrt(np.mean(np.square(values)))


def _require_copies(outputs: Outputs, equal_twins: list[tuple[int, int]], pairs: int) -> None:
    # A few may be one object for a good reason, such as a start that no step changed.
    if 2 * sum(outputs.share_storage(*twins) for twins in equal_twins) > pairs:
        raise ValueError(
            "the outputs are the same object, or views of it, so each run overwrote those before. "
            "If the loop keeps its model between calls, build a new one in each. Otherwise return "
            "a copy, such as x.copy() or tensor.detach().clone()."
        )


def _require_moves(equal_twins: int, pairs: int) -> None:
    if equal_twins == pairs:
        raise ValueError(
            "every pair of twins gave identical outputs, so the loop seems to ignore its orders. "
            "It must train on the rows of every array in run.orders, the last one too. If it does, "
            f"a swap changes the outputs in fewer than about 1 run in {pairs // 3}, which gives no "
            "scale: they are too coarse. Return parameters or probabilities rather than labels, "
            "or use a larger step or float64."
        )


def checked_survey(
    outputs: Outputs, design: Design, steps: int, needs_moves: bool
) -> tuple[float, float]:
    """Read every output, and refuse those that no sound loop could have given.

    Return the largest distance between a run and its repeat, and the rounding in a move.
    Unless the estimate `needs_moves`, all twins may be equal, as long as other runs differ.
    """
    moves, sizes, roundings, equal_twins = [], [], [], []
    for pair in range(design.pairs):
        twins = 2 * pair, 2 * pair + 1
        first, second = (outputs[index] for index in twins)
        moves.append(_distance(first, second))
        sizes.append(float(np.linalg.norm(first.numbers)))
        roundings.append(first.rounding + second.rounding)
        equal_twins += [twins] * (moves[-1] == 0)
    repeats = {
        index: _distance(outputs[index], outputs[original])
        for index, original in enumerate(design.repeated, 2 * design.pairs)
    }
    _require_copies(outputs, equal_twins, design.pairs)
    if needs_moves or not np.ptp(sizes):
        _require_moves(len(equal_twins), design.pairs)

    worst = max(repeats, key=repeats.__getitem__)
    noise, move = repeats[worst], _root_mean_square(moves)
    # Roundings add up like a random walk over the steps since the swap.
    rounding = _root_mean_square(roundings) * math.sqrt(steps)
    from_kernels = min(_KERNEL_NOISE * _root_mean_square(sizes), _FAR_BEYOND_TWINS * move)
    if noise > max(_SMALL_BESIDE_TWINS * move, from_kernels, rounding):
        raise ValueError(
            f"run {worst} repeats run {design.original(worst)}, yet their outputs differ by "
            f"{noise:.2g}, where twins differ by about {move:.2g}. The likely cause is a loop that "
            "keeps its model or optimiser state between calls: build both afresh in each. Other "
            "causes are randomness that does not come from run.seed, outputs that are out of order "
            "or from another plan, and nondeterministic kernels whose noise training amplifies."
        )
    return noise, rounding
