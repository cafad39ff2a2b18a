"""SGD, with heavy-ball or Nesterov momentum."""

from dataclasses import dataclass

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.optimizers.base import Arrays


@dataclass(frozen=True)
class SGD:
    momentum: float = 0.0
    nesterov: bool = False

    def init(self, x: Floats) -> Arrays:
        return (np.zeros(x.shape),) if self.momentum else ()

    def step(
        self, x: Floats, gradient: Floats, state: Arrays, step_size: float
    ) -> tuple[Floats, Arrays]:
        if not self.momentum:
            return x - step_size * gradient, ()
        velocity = self.momentum * state[0] + gradient
        direction = gradient + self.momentum * velocity if self.nesterov else velocity
        return x - step_size * direction, (velocity,)

    def __repr__(self) -> str:
        nesterov = ", nesterov=True" if self.nesterov else ""
        return f"sgd(momentum={self.momentum!r}{nesterov})" if self.momentum else "sgd()"


PLAIN_SGD = SGD()


def sgd(momentum: float = 0.0, nesterov: bool = False) -> SGD:
    """v ← βv + g from v = 0, then x ← x − αv, or x ← x − α(g + βv) for Nesterov, as in torch.optim.

    >>> sgd(0.9)
    sgd(momentum=0.9)
    """
    momentum, nesterov = checks.decay_rate("momentum", momentum), checks.flag("nesterov", nesterov)
    if nesterov and not momentum:
        raise ValueError("nesterov needs a momentum above zero")
    return SGD(momentum, nesterov)
