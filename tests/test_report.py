"""The report's sentences, against the numbers that they describe."""

import math

import numpy as np
import pandas as pd
import pytest

import coupling_lab as cl
from coupling_lab import cli
from coupling_lab.report import bias, coupling, prose, rate, variance
from coupling_lab.report.bench import Bench, Unmeasurable
from coupling_lab.report.plan import make_plan
from coupling_lab.report.subject import Subject, load_subject, why_no_minimizer

EXAMPLE = cl.example(n=60)


def arguments(*flags):
    return cli.parse_arguments(["analyze", *map(str, flags), "--out", "unused"])


def bench_for(problem, *flags):
    subject = Subject("test", problem, {})
    return Bench(
        subject, make_plan(subject, arguments("--quick", *flags)), why_no_minimizer(problem)
    )


def test_the_examples_default_plan():
    args = arguments()
    subject = load_subject(args)
    plan = make_plan(subject, args)
    assert (plan.position, plan.component, plan.replicas) == (284, 3, 4096)
    assert plan.step_sizes[0] <= 1e-4 and plan.step_sizes[-1] == pytest.approx(2 / 0.26)
    assert repr(subject.problem) == repr(cl.example())


def test_a_costly_problem_gets_less_effort():
    X = np.random.default_rng(0).normal(size=(40_000, 60))
    subject = Subject("test", cl.least_squares(X, X[:, 0]), {})
    plan = make_plan(subject, arguments())
    assert plan.replicas < 4096 and plan.epochs < 1024 and plan.methods == ("sgdo", "sgd")


@pytest.mark.parametrize("loss", ["logistic", "hinge", "least_squares", "huber", "absolute"])
def test_defaults_follow_the_datas_scale_and_avoid_empty_rows(tmp_path, loss):
    found = []
    for scale in (1, 1000):
        path = tmp_path / f"rows_{scale}"
        rows = [f"{k % 2} 1:{scale * (1 + k)}" if k % 5 == 0 else f"{k % 2}" for k in range(40)]
        path.write_text("\n".join(rows))
        args = arguments(path, "--scale", "none", "--loss", loss)
        subject = load_subject(args)
        plan = make_plan(subject, args)
        assert plan.component % 5 == 0
        found.append((subject.problem.l2, 1 / plan.step_sizes[-1]))
    assert np.divide(found[1], found[0]) == pytest.approx(1e6)


def test_the_distance_finding_quotes_its_table():
    exhibit = coupling.distance(bench_for(EXAMPLE, "--step-sizes", 1e-3, 1))
    row = exhibit.panels["step_size"].table.query("step_size == 1e-3 and p == 2").iloc[0]
    lower, upper = prose.number(row["lower"]), prose.number(row["upper"])
    assert f"between {lower} and {upper} in W₂" in exhibit.finding[0]
    assert exhibit.lead == "The coupling bound 2αG holds."
    assert "holds at all 4 settings" in exhibit.finding[1] and not exhibit.caveat


@pytest.mark.filterwarnings("ignore::coupling_lab.FailedCellsWarning")
def test_steps_above_the_limit_and_diverged_steps_are_reported():
    problem = cl.least_squares(np.ones((12, 1)), np.arange(12.0))
    bench = bench_for(problem, "--step-sizes", 0.1, 3, 1e6, "--position", 11, "--component", 0)
    exhibit = coupling.distance(bench)
    assert "step size (3 is above 2/L = 2)" in exhibit.caveat
    assert "could not be measured" in exhibit.caveat and "diverged" in exhibit.failures[0]
    assert "(G is observed)" in exhibit.finding[0] and "4 settings" in exhibit.finding[1]


def test_verdicts_are_counted_and_the_worst_one_leads():
    verdicts = pd.Series(["holds", "violated", "holds", "inconclusive"])
    counted = "It is violated at 1, is inconclusive at 1 and holds at 2 of the 4 cells."
    assert prose.tally("It", verdicts, "cell") == counted
    assert prose.bound_lead("It", verdicts) == "It is violated."
    assert prose.bound_lead("It", verdicts[2:]) == "It is not decided everywhere."
    assert prose.tally("It", pd.Series(["no bound"]), "cell") == "It does not apply here."


@pytest.mark.parametrize(
    ("reshuffled", "ending"),
    [
        ((1.5, 1, 2), "4 to 12 times smaller"),
        ((30, 24, 40), "2 to 5 times larger"),
        ((7, 5, 9), "the intervals overlap"),
        ((0, 0, 1e-30), "0 to within rounding, against 10 [8, 12] with replacement"),
    ],
)
def test_a_comparison_claims_only_what_the_intervals_allow(reshuffled, ending):
    words = prose.against_replacement(cl.Estimate(*reshuffled), cl.Estimate(10, 8, 12))
    assert words.endswith(ending)


def test_numbers():
    values = [1.234e-7, -0.5, 12345, 2e10, 0, math.inf]
    assert list(map(prose.number, values)) == ["1.23e−7", "−0.5", "12,300", "2e10", "0", "inf"]


def test_variance_reduction_is_claimed_only_where_it_is_measured():
    assert "reshuffling reduces" in variance.at_optimum(bench_for(EXAMPLE)).lead
    # Identical rows leave no variance to reduce.
    identical = cl.least_squares(np.ones((10, 1)), np.ones(10))
    assert "no reduction" in variance.at_optimum(bench_for(identical, "--step-sizes", 0.01)).lead


def test_no_faster_rate_is_claimed_on_the_boundary():
    exhibit = rate.rate(bench_for(cl.logistic(EXAMPLE.X, EXAMPLE.y, l2=0.1, radius=0.2)))
    assert "converges at a faster rate" not in exhibit.lead
    assert "interior optimum" in exhibit.caveat


def test_without_strong_convexity_the_rate_needs_a_radius():
    bounded = rate.rate(bench_for(cl.logistic(EXAMPLE.X, EXAMPLE.y, radius=1.0)))
    assert "The convex bound holds at all 4 run lengths." in bounded.details
    flat = cl.least_squares(np.ones((10, 2)), np.arange(10.0))
    with pytest.raises(Unmeasurable, match="--radius"):
        rate.rate(bench_for(flat))


def test_a_kink_is_named_and_gets_no_gradient_bound():
    bench = bench_for(cl.hinge(EXAMPLE.X, EXAMPLE.y, l2=0.04))
    exhibit = bias.chain(bench)
    assert "The gradient bound does not apply here." in exhibit.finding
    assert "smoothness" in exhibit.caveat
    with pytest.raises(Unmeasurable, match="kink"):
        bias.offset(bench)
