"""The built-in optimisers and the projection, in place on flat arrays."""

import math

from coupling_lab.checks import Floats
from coupling_lab.kernels.arguments import StateArrays, UpdateRule
from coupling_lab.kernels.compiling import inlined
from coupling_lab.kernels.flat import dot, set_multiple
from coupling_lab.kernels.scalars import projection_factor
from coupling_lab.kernels.vectors import fma

PLAIN, MOMENTUM, NESTEROV, ADAM = range(4)


@inlined
def update(
    rule: UpdateRule, state: StateArrays, summed: Floats, count: int, step: int, step_size: float
) -> None:
    """Step by the mean of `count` gradients, given their sum. Coordinates never mix, so the arrays
    may hold several replicas end to end."""
    x, first, second = state
    share, beta1, beta2 = 1 / count, rule.beta1, rule.beta2
    if rule.kind == PLAIN:
        for j in range(len(x)):
            x[j] = fma(-step_size * share, summed[j], x[j])
    elif rule.kind == ADAM:
        time = rule.steps_taken + step + 1
        # The bias corrections move out of the root, which spares each coordinate a division.
        root = math.sqrt(1 - beta2**time)
        rate, eps = step_size * root / (1 - beta1**time), rule.eps * root
        shrink = 1 - step_size * rule.weight_decay
        for j in range(len(x)):
            gradient = share * summed[j]
            mean = first[j] = fma(beta1, first[j], (1 - beta1) * gradient)
            square = second[j] = fma(beta2, second[j], (1 - beta2) * gradient * gradient)
            x[j] = fma(shrink, x[j], -rate * mean / (math.sqrt(square) + eps))
    else:
        for j in range(len(x)):
            gradient = share * summed[j]
            velocity = first[j] = fma(beta1, first[j], gradient)
            direction = fma(beta1, velocity, gradient) if rule.kind == NESTEROV else velocity
            x[j] = fma(-step_size, direction, x[j])


@inlined
def project(x: Floats, radius: float) -> None:
    factor = projection_factor(dot(x, x), radius) if radius < math.inf else 1.0
    if factor != 1.0:
        set_multiple(x, factor, x)
