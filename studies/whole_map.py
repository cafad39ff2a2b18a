"""Which components move the iterate most, and at which positions?

Setting: the first epoch of the breast-cancer example, at α = 0.001.
Method: `coupling_map` for W_1, at every position and component.
Output: both ends of each cell's interval, and each component's shift against ‖∇f_r − ∇F‖.
"""

from harness import options, panels, publish, shared, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
problem = cl.example("breast-cancer", n=24 if args.quick else None)

# Method
(cell,) = cl.sweep_results(
    cl.coupling_map, problem, grid={"step_size": [1e-3]}, p=1, replicas=256, **shared(args)
)
result = cell.result

# Output
figure, (left, middle, right) = panels(3)
plots.coupling_map(result, left, end="lower")
plots.coupling_map(result, middle, end="upper")
plots.top_rows(result, right)
publish(args, "whole_map", figure, cells=result.to_frame(), rows=result.top_rows(problem.n))
print(result)
show(result.top_rows(5))
