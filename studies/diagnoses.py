"""How often does a watch name a cause that is not there, and how often one that is?

Setting: a regression with 200 features, a network on the digits, and a tiny language model, each
trained for seven epochs in ways that have a cause or lack it. calibration_suite/diagnoses.py has
them.
Method: 100 watched runs of each kind. The rules were chosen on other seeds, from 1000 on.
Output: for each cause and problem, in how many runs it was named.
"""

import itertools

import pandas as pd
from calibration_suite.diagnoses import PROBLEMS, SCENARIOS, run, verdicts
from harness import options, show

args = options(__doc__)

# Setting
RUNS = 1 if args.quick else 100
seeds = range(args.seed, args.seed + RUNS)

# Method
records = [
    (problem, scenario, seed, *verdict)
    for problem, scenario, seed in itertools.product(PROBLEMS, SCENARIOS, seeds)
    for verdict in verdicts(scenario, *run(problem, scenario, seed))
]
runs = pd.DataFrame(records, columns=["problem", "scenario", "seed", "cause", "is_there", "named"])
counts = runs.groupby(["cause", "is_there", "problem"])["named"].agg(named="sum", runs="count")

# Output
args.out.mkdir(parents=True, exist_ok=True)
runs.to_csv(args.out / "diagnoses_runs.csv", index=False)
show(counts.reset_index())
