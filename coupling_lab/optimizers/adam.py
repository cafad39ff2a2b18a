"""Adam, with decoupled weight decay."""

from dataclasses import dataclass

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.optimizers.base import Arrays


@dataclass(frozen=True)
class Adam:
    betas: tuple[float, float]
    eps: float
    weight_decay: float

    @property
    def momentum(self) -> float:
        return self.betas[0]

    def init(self, x: Floats) -> Arrays:
        """The moving averages of the gradient and of its square, and the steps taken."""
        return np.zeros(x.shape), np.zeros(x.shape), np.zeros((len(x), 1))

    def step(
        self, x: Floats, gradient: Floats, state: Arrays, step_size: float
    ) -> tuple[Floats, Arrays]:
        (mean, square, count), (beta1, beta2) = state, self.betas
        xp = x.__array_namespace__()  # NumPy, or JAX's while it traces a step
        # In place where NumPy can: on a network, fresh arrays would cost as much as the gradient.
        count += 1
        mean *= beta1
        mean += gradient * (1 - beta1)
        square *= beta2
        square += xp.square(gradient) * (1 - beta2)
        # m̂/(√v̂ + ε), with both bias corrections moved out of the large arrays.
        correction = xp.sqrt(1 - beta2**count)
        move = xp.sqrt(square)
        move += self.eps * correction
        move = mean / move
        move *= step_size * correction / (1 - beta1**count)
        if self.weight_decay:
            x *= 1 - step_size * self.weight_decay
        x -= move
        return x, (mean, square, count)

    def __repr__(self) -> str:
        usual = vars(adam())
        changed = (f"{name}={value}" for name, value in vars(self).items() if value != usual[name])
        return f"adam({', '.join(changed)})"


def adam(
    betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 0.0
) -> Adam:
    """x ← (1 − αλ)x − α m̂/(√v̂ + ε), with bias-corrected moving averages: torch.optim.AdamW.

    Kingma and Ba (arXiv 1412.6980), with the decay of Loshchilov and Hutter (arXiv 1711.05101).

    >>> adam(betas=(0.9, 0.8))
    adam(betas=(0.9, 0.8))
    """
    if np.shape(betas) != (2,):
        raise ValueError(f"betas must be two numbers, not {betas!r}")
    first, second = (checks.decay_rate("betas", beta) for beta in betas)
    decay = checks.positive("weight_decay", weight_decay, or_zero=True)
    return Adam((first, second), checks.positive("eps", eps), decay)
