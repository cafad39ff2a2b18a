"""Running sums over coupled pairs, for the cells of a map."""

import math

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled, inlined

COST, SHIFT, PROXY = range(3)


@inlined
def _add_powers(sums: Floats, cell: int, kind: int, value: float) -> None:
    sums[cell, kind, 0] += 1.0
    sums[cell, kind, 1] += value
    sums[cell, kind, 2] += value * value
    sums[cell, kind, 3] += value * value * value


@compiled
def tally_twins(
    runs: Floats,
    twins: Floats,
    owners: Integers,
    cells: Integers,
    proxies: Floats,
    unit: float,
    p: int,
    fitting: bool,
    directions: Floats,
    sums: Floats,
) -> None:
    """Add each pair's powers 0 to 3 to sums[cell]. While `fitting`, its move adds to the cell's
    direction; afterwards it is measured along that direction."""
    per_unit = 1.0 / unit
    for twin in range(len(twins)):
        cell, owner = cells[twin], owners[twin]
        squared = along = 0.0
        for j in range(twins.shape[1]):
            move = (runs[owner, j] - twins[twin, j]) * per_unit
            squared += move * move
            if fitting:
                directions[cell, j] += move
            else:
                along += move * directions[cell, j]
        _add_powers(sums, cell, COST, squared if p == 2 else math.sqrt(squared))
        _add_powers(sums, cell, PROXY, proxies[twin])
        if not fitting:
            _add_powers(sums, cell, SHIFT, along)
