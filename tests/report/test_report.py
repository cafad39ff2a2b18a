"""The report's sentences, against the numbers that they describe."""

import dataclasses
import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import coupling_lab as cl
from coupling_lab import cli, progress
from coupling_lab.report import analysis, costs, coupling, order, prose, rate, variance, writing
from coupling_lab.report.measurer import Measurer
from coupling_lab.report.remedies import what_to_change
from coupling_lab.report.settings import ReportOptions, choose_settings, curvature_scale
from coupling_lab.report.subject import Subject, load_subject, without_empty_columns
from coupling_lab.report.topics import TOPICS, Section
from coupling_lab.unmet import Unmet, kinds

EXAMPLE = cl.example(n=24)
X, y = EXAMPLE.X[:, :3], EXAMPLE.y


def subject_of(*flags):
    return load_subject(cli.parse_arguments(["analyze", *map(str, flags), "--out", "unused"]))


def measurer_for(problem, **options):
    subject, options = Subject(problem, "test"), ReportOptions(quick=True, **options)
    return Measurer(subject, options, choose_settings(subject, options))


@pytest.fixture
def analyze(tmp_path, monkeypatch):
    """Figures are drawn but not rendered, which takes most of a quick run's time."""
    monkeypatch.setattr(writing.plots, "save", lambda _, path: path.touch())

    def run(problem, step_sizes=(0.01, 0.1), **options):
        report = cl.analyze(problem, out=tmp_path, step_sizes=step_sizes, quick=True, **options)
        text = re.sub(r"<img[^>]*>", "", report.path.read_text("utf-8")) + str(report)
        assert not re.search(r"\b(nan|inf)\b", text)
        return report

    return run


def test_the_examples_default_settings():
    subject = subject_of()
    settings = choose_settings(subject, ReportOptions())
    assert (settings.position, settings.component, settings.replicas) == (284, 3, 1024)
    assert settings.step_sizes[0] <= 1e-4 and settings.step_sizes[-1] == pytest.approx(2 / 0.26)
    assert repr(subject.problem) == repr(cl.example())


def test_effort_falls_with_size_and_without_a_kernel():
    rows = np.random.default_rng(0).normal(size=(40_000, 60))
    problem = cl.least_squares(rows, rows[:, 0])
    compiled, looped = (
        choose_settings(Subject(each, "test"), ReportOptions())
        for each in (problem, cl.custom(problem.gradient, n=problem.n, d=problem.d))
    )
    assert looped.replicas < compiled.replicas < 4096 and looped.epochs < compiled.epochs < 1024
    assert len(looped.step_sizes) == 3 and compiled.methods == ("sgdo", "sgd")


@pytest.mark.parametrize("loss", ["logistic", "hinge", "softmax", "least_squares", "absolute"])
def test_defaults_follow_the_datas_scale_and_avoid_empty_rows(tmp_path, loss):
    found = []
    for scale in (1, 1000):
        path = tmp_path / f"rows_{scale}"
        rows = [f"{k % 2} 1:{scale * (1 + k)}" if k % 5 == 0 else f"{k % 2}" for k in range(40)]
        path.write_text("\n".join(rows))
        subject = subject_of(path, "--scale", "none", "--loss", loss)
        settings = choose_settings(subject, ReportOptions())
        assert settings.component % 5 == 0 and subject.problem.name == loss
        found.append((subject.problem.l2, 1 / settings.step_sizes[-1]))
    assert np.divide(found[1], found[0]) == pytest.approx(1e6)


def test_a_quick_run_on_a_huge_problem_skips_the_longest_topics():
    measurer = measurer_for(cl.least_squares(sparse.eye_array(4, 200_000), np.arange(4.0), l2=1))
    assert (measurer.settings.replicas, len(measurer.settings.step_sizes)) == (32, 2)
    left_out = {key for key, topic in TOPICS.items() if topic.why_left_out(measurer)}
    assert left_out == {"map", "mixing", "offset"}


def test_an_unknown_L_gets_a_stand_in_of_its_scale():
    problem = cl.custom(lambda x, r: (x - 1) * [700.0, 3.0], n=5, d=2)
    assert curvature_scale(problem, np.ones(2)) == 700


def test_the_opening_quotes_the_ladder_and_holds_the_true_worst_distance(analyze, tmp_path):
    problem = cl.logistic(X[8:14], [1, -1] * 3, l2=0.1)
    report = analyze(problem, [0.01], position=3)
    (row,) = pd.read_csv(tmp_path / "ladder.csv").itertuples()
    exact = [cl.exact_distance(problem, 0.01, position=3, component=r, p=1) for r in range(6)]
    assert row.worst and row.lower <= max(exact) <= row.upper
    bound, reduction = report.answers[:2]
    assert f"is {prose.number(row.lower)} to {prose.number(row.upper)}, and" in str(bound)
    assert bound.verdict.startswith(f"Yes. The bound is {prose.number(row.bound / row.upper)} to")
    assert "this is the nearest to the best found for 8 epochs" in str(bound)
    factors = re.findall(r"factor of (?:at most )?([\d.]*\d)", report.path.read_text("utf-8"))
    assert np.prod([*map(float, factors)]) == pytest.approx(row.bound / row.lower, rel=0.02)
    assert "at every step size measured, up to α = 0.01" in reduction.verdict
    first = report.to_frame().set_index("check").loc["W₁, worst row"]
    assert (first["upper"], first["verdict"]) == (pytest.approx(row.upper), row.verdict)
    assert not report.notes


def test_a_search_that_costs_too_much_falls_back_to_the_outlier(monkeypatch):
    monkeypatch.setattr(costs, "WORK_FOR_A_SEARCH", 0)
    rows = X * np.where(np.arange(24) == 7, 50, 1)[:, None]
    section = coupling.ladder.run(measurer_for(cl.hinge(rows, y), step_sizes=[0.01]))
    assert "for row 7 is" in section.answer[2] and "may be worse" in section.answer[2]
    assert "worst" not in section.checks[0].quantity
    # A local bound makes the search cheap.
    assert "worst row" in coupling.ladder.run(measurer_for(EXAMPLE, step_sizes=[0.01])).answer[2]


def test_an_observed_G_is_no_news_and_confirms_nothing_outside_the_theorem():
    problem = cl.least_squares(np.ones((12, 1)), np.arange(12.0))
    inside, outside = (
        coupling.ladder.run(measurer_for(problem, step_sizes=steps, position=11))
        for steps in ([0.1], [2.1, 1e6])
    )
    assert "same runs, so the bound could not fail" in inside.answer[2] and not inside.remedies
    assert outside.answer[0].startswith("It is unclear") and "holds" not in outside.answer[2]
    assert "keep the step size at or below 2." in outside.remedies[0]
    (check,) = outside.checks
    assert (check.verdict, check.unmet) == ("inconclusive", ("step size",))
    assert "diverged" in outside.texts("failure")[0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "Yes. The bound is 8 to 16 times the distance."),
        ({"verdict": "no bound", "bound": math.nan}, "There is no bound here"),
        ({"verdict": "violated", "bound": 0.5}, "No. The distance is above the bound."),
        ({"verdict": "inconclusive", "bound": 1.5}, "may be above the bound or below it"),
        ({"unmet": "smoothness: a kink"}, "Yes, although the theorem does not cover this run"),
        ({"unmet": "rare runs: in any words"}, "It can't be checked"),
        ({"lower": 0.0}, "is at least 8 times the distance"),
        ({"lower": 0.0, "upper": 0.0}, "Yes, since the distance is 0"),
    ],
)
def test_the_bounds_verdict_in_every_case(changes, words):
    row = {"lower": 1.0, "upper": 2.0, "bound": 16.0, "verdict": "holds", "unmet": ""}
    assert words in coupling._verdict(pd.Series(row | changes))


@pytest.mark.parametrize(
    ("targets", "words"),
    [
        ([-1.0, 1.0] * 12, "24 of the 24 rows tie"),
        ([0.0] * 18 + [1.0] * 6, "6 of the 24 rows tie"),
        ([0.0] * 7 + [50.0] + [0.0] * 16, "the worst of the 24 rows is row 7."),
    ],
)
def test_a_worst_row_is_named_only_if_it_stands_out(targets, words):
    problem = cl.least_squares(np.ones((24, 1)), targets)
    section = coupling.whole_map.run(measurer_for(problem, step_sizes=[0.001]))
    _, (ax,) = cl.plots.panels()
    caption, is_named = cl.plots.caption(section.plots["top_rows"].draw(ax)), "row 7" in words
    assert words in section.answer[0]
    assert caption.endswith("components 7.") == ("dark" in caption) == is_named
    assert ["Check row 7" in remedy for remedy in section.remedies] == [True] * is_named


def exact_variances(n, step_size, batch_size=1, last_step=1.0):
    """Of an epoch's move on rows of ones, per unit of the targets' variance: without replacement,
    and with it. The move is a weighted sum of the targets."""
    sizes = np.diff([*range(0, n, batch_size), n])
    steps = np.append(np.full(len(sizes) - 1, step_size), step_size * last_step)
    later = [np.prod(1 - steps[t + 1 :]) for t in range(len(steps))]
    weights = np.repeat(steps * later / sizes, sizes) / steps.sum()
    return n * weights.var(ddof=1), weights @ weights


def test_the_reduction_ends_at_the_last_round_step_that_truly_halves_the_variance():
    problem = cl.least_squares(np.ones((50, 1)), np.linspace(-1, 1, 50))
    measurer = measurer_for(problem, step_sizes=[0.001, 0.01, 1], replicas=4096)
    section = variance.at_optimum.run(measurer)
    halves = [a for a in (0.02, 0.03, 0.05, 0.07, 0.1) if np.divide(*exact_variances(50, a)) < 0.46]
    assert section.answer[0].startswith(f"Up to α = {max(halves)}, it at least halves")
    for row in section.plots["variance_reduction"].table.itertuples():
        reshuffled, replaced = exact_variances(50, row.step_size)
        assert abs(row.value - replaced / reshuffled) < row.upper - row.lower  # 4 standard errors


@pytest.mark.parametrize(
    ("reshuffled", "end", "words"),
    [
        ([1, 1, 1], 3, "at every step size measured, up to α = 3."),
        ([1, 1, 5], 2, "Up to α = 2, it at least halves"),
        ([10, 1, 1], None, "Even at α = 1, it is not shown to halve"),
    ],
)
def test_the_reduction_is_claimed_only_up_to_the_first_step_without_it(reshuffled, end, words):
    pairs = [(cl.Estimate(e, e - 0.5, e + 0.5), cl.Estimate(10, 9, 11)) for e in reshuffled]
    variances = dict(enumerate(pairs, 1))
    assert variance._last_halved(Section(None, 0), variances) == end
    assert words in variance._up_to_which_step(variances, end, 1)[0]


def test_a_short_last_batch_gets_its_true_cost_and_a_remedy():
    problem = cl.least_squares(np.ones((33, 1)), np.linspace(-1, 1, 33))
    measurer = measurer_for(problem, step_sizes=[0.01], batch_size=8, replicas=2048)
    cost = variance.at_optimum.run(measurer).answer[-1].replace(",", "")
    value, lower, upper = map(
        float, re.search(r"(\d+) times larger .(\d+) to (\d+)", cost).groups()
    )
    truth = exact_variances(33, 0.01, 8)[0] / exact_variances(33, 0.01, 8, last_step=1 / 8)[0]
    assert abs(value - truth) < upper - lower
    _, remedy = what_to_change(measurer, {})
    assert "the full batch size, 8, although" in remedy and "batch size of 11" in remedy
    dropped = measurer_for(problem, batch_size=8, drop_last=True)
    assert what_to_change(dropped, {})[1].startswith("Keep the last batch")
    assert what_to_change(measurer_for(problem, batch_size=11), {})[0].startswith("Nothing")


@pytest.mark.parametrize(
    ("ratio", "words"),
    [
        ((3, 2, 4), "3 times larger (2 to 4)"),
        ((0.25, 0.2, 0.5), "4 times smaller (2 to 5)"),
        ((0.25, 0, 0.5), "at least 2 times smaller"),
        ((0, 0, 0), "smaller"),
        ((2, 0.9, 3), "not clearly different"),
    ],
)
def test_a_ratio_in_words(ratio, words):
    assert prose.times(cl.Estimate(*ratio)) == words


def test_verdicts_are_counted():
    verdicts = pd.Series(["holds", "violated", "holds", "inconclusive"])
    assert prose.tally(verdicts) == "of 4 settings, violated at 1, inconclusive at 1 and holds at 2"
    assert prose.tally(verdicts[::2]) == "at all 2 settings"
    assert prose.tally(pd.Series(["no bound"] * 2)) == ""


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
    assert prose.compared(cl.Estimate(*reshuffled), cl.Estimate(10, 8, 12)).endswith(ending)


def test_numbers():
    values = [1.234e-7, -0.5, 12345, 2e10, 0, math.inf]
    assert list(map(prose.number, values)) == ["1.23e−7", "−0.5", "12,300", "2e10", "0", "∞"]


def test_no_faster_rate_is_claimed_on_the_boundary():
    section = rate.rate.run(measurer_for(cl.logistic(EXAMPLE.X, y, l2=0.1, radius=0.2)))
    assert "the rate is faster" not in " ".join(section.sentences)
    assert "interior optimum" in kinds(section.unmet)


@pytest.mark.parametrize(
    ("exponent", "unmet", "words"),
    [
        (-1.5, (), "has exponent −1.5, up to logarithms, for a tail average."),
        (
            math.nan,
            (Unmet("equal batches", "one is short"),),
            "for these runs (unmet: equal batches).",
        ),
    ],
)
def test_the_guarantee_is_the_results_own(monkeypatch, exponent, unmet, words):
    def measure(problem, **settings):
        result = cl.convergence(problem, **settings)
        return dataclasses.replace(result, guaranteed_exponent=exponent, unmet=unmet)

    monkeypatch.setattr(rate, "convergence", measure)
    text = " ".join(rate.rate.run(measurer_for(EXAMPLE)).sentences)
    assert words in text and ("has exponent" in text) == (not unmet)


def test_without_strong_convexity_the_rate_needs_a_radius():
    check = rate.rate.run(measurer_for(cl.logistic(X, y, radius=1.0))).checks[0]
    assert (check.verdict, check.tally) == ("holds", "at all 4 settings")
    flat = cl.least_squares(np.ones((10, 2)), np.arange(10.0))
    assert "radius" in TOPICS["rate"].why_left_out(measurer_for(flat))


def test_sorted_data_are_told_so_and_the_other_topics_get_the_best_step():
    rows, targets = np.eye(2)[np.arange(64) // 32], np.arange(64.0) % 32 * np.repeat([1, -1], 32)
    rows[:, 1] += 1
    problem = cl.least_squares(rows, targets)
    measurer = measurer_for(problem)
    before, section = measurer.settings, order.orders.run(measurer)
    table = section.table.set_index("method")
    assert "the stored order" in section.answer[0].partition("worse")[0]
    assert (
        f"{prose.number(table.loc['the stored order', 'ratio'])} times larger" in section.answer[4]
    )
    assert "fresh random order" in section.remedies[0]
    best, after = float(f"{table.loc['reshuffling', 'step_size']:.3g}"), measurer.settings
    assert after.training_step == best and len(after.step_sizes) == len(before.step_sizes)
    assert f"At α = {best}, after 32 steps" in coupling.ladder.run(measurer).answer[2]
    # The stored order draws nothing, so a plain loop gives its error.
    stored, x = table.loc["the stored order"], np.zeros(2)
    for r in np.tile(np.arange(64), stored["epochs"]):
        x -= stored["step_size"] * (rows[r] @ x - targets[r]) * rows[r]
    gap = rows @ (x - np.linalg.lstsq(rows, targets)[0])
    assert section.checks[3].measured.value == pytest.approx(np.mean(gap**2) / 2)


@pytest.mark.parametrize(
    ("best", "may_add", "steps", "training"),
    [
        (0.07, True, (0.001, 0.01, 0.07, 2), 0.07),
        (0.02, True, (0.001, 0.01, 0.02, 0.1, 2), 0.02),
        (1.5, True, (0.001, 0.01, 0.1, 1.5, 2), 1.5),
        (9, True, (0.001, 0.01, 0.1, 2), 2),
        (0.07, False, (0.001, 0.01, 0.1, 2), 0.1),
    ],
)
def test_the_best_step_spares_the_reference_and_the_largest(best, may_add, steps, training):
    settings = measurer_for(EXAMPLE, step_sizes=[0.001, 0.01, 0.1, 2]).settings
    tuned = settings.with_best_step(best, may_add)
    assert (tuned.step_sizes, tuned.training_step, tuned.reference_step) == (steps, training, 0.01)


def test_only_a_file_in_groups_is_called_sorted():
    labels = np.repeat([0, 1, 2], 100)
    grouped, mixed = (
        order.mixing.run(measurer_for(cl.softmax(np.ones((300, 1)), each)))
        for each in (labels, np.random.default_rng(0).permutation(labels))
    )
    assert grouped.answer[0].startswith("Yes") and "Shuffle the file once" in grouped.remedies[0]
    assert mixed.answer[0].startswith("Not by its targets") and not mixed.remedies


def test_a_kink_leaves_out_what_starts_from_it(analyze):
    report = analyze(cl.hinge(X, y, l2=0.001))
    assert "lies on kinks" in report.left_out["The epoch error at x*"]
    assert "was not measured" in report.opening[1] and "kink" in report.opening[1]
    assert "kink" in report.left_out["Where the iterates settle"]
    checks = report.to_frame().set_index("check")
    assert checks.loc["‖bias of the next gradient‖", "verdict"] == "no bound"


def test_a_custom_problem_without_values_or_constants(analyze):
    report = analyze(cl.custom(lambda x, r: x - X[r], n=24, d=3), x0=[1, 2, 3], position=0.25)
    assert "no values" in report.left_out["Losses along a run"]
    assert "after 6 steps" in report.opening[0] and "at least halves" in report.opening[1]
    assert "does not show its rows' targets" in report.opening[3]
    observed, assumed = report.notes
    assert "follows from the theorem" in observed and "convexity" in assumed


def test_a_network_with_adam_from_random_starts(analyze, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh(), torch.nn.Linear(2, 2))
    problem = cl.from_torch(model, torch.nn.functional.cross_entropy, X, (y > 0).astype(int))
    run = {"optimizer": cl.adam(), "batch_size": 8, "x0": lambda rng: rng.normal(size=14)}
    report = analyze(problem, [0.01], name="a network", rng=5, **run)
    assert set(report.to_frame()["verdict"][5:]) == {"no bound", ""}
    assert "plain SGD only" in report.opening[0] and "and F ends at" in report.opening[2]
    assert "not convex" in report.left_out["Drift within an epoch"]
    assert not any("theorem" in note for note in report.notes)
    assert (tmp_path / "loss_curve.csv").exists() and not (tmp_path / "drift.csv").exists()
    settings = json.loads((tmp_path / "settings.json").read_text("utf-8"))
    assert (settings["seed"], settings["options"]["optimizer"]) == (5, repr(cl.adam()))


def test_a_concave_problem_violates_the_bound():
    measurer = measurer_for(cl.example("concave", n=100), step_sizes=[0.03], position=99)
    assert "above the bound, but the theorem does not" in coupling.ladder.run(measurer).answer[0]


def test_position_zero_and_identical_rows(analyze):
    report = analyze(cl.least_squares(np.ones((6, 1)), np.ones(6)), [0.1], position=0)
    assert (
        "no step has been taken" in report.opening[0] and "the distance is 0" in report.opening[0]
    )
    assert "no variance to reduce" in report.opening[1]


@pytest.mark.parametrize("build", [cl.huber, cl.softmax])
def test_empty_columns_change_no_run(build):
    wide = np.zeros((24, 1000))
    wide[:, [3, 500, 998]] = X
    problem = build(sparse.csr_array(wide), y, l2=0.1, radius=0.3)
    subject = without_empty_columns(Subject(problem, "test"))
    assert "997 of the 1,000 columns are empty" in subject.notices[0]
    full, narrow = (
        cl.record(p, 0.5, replicas=2, rng=0).iterates for p in (problem, subject.problem)
    )
    np.testing.assert_allclose(full[full != 0], narrow.ravel(), rtol=1e-12)


def test_the_bar_moves_within_a_topic_and_never_back():
    bar = progress.Stage("", 100)
    with analysis._part_of(bar, "topic", 40):
        with progress.tracked("sweep", 4) as sweep:
            sweep.advance()
            assert bar.fraction() == pytest.approx(0.1) and "left" in bar.line()
        assert bar.fraction() == pytest.approx(0.1)
    assert bar.fraction() == pytest.approx(0.4)


@pytest.mark.parametrize(
    "options",
    [
        {"step_sizes": 0.1},
        {"step_sizes": [0.1, -1]},
        {"optimizer": "adam"},
        {"x0": [1.0]},
        {"position": 1.5},
        {"replicas": 8},
        {"seed": -1},
        {"quick": "yes"},
    ],
)
def test_a_bad_keyword_is_named_before_any_work(tmp_path, monkeypatch, options):
    monkeypatch.setattr(analysis, "Measurer", None)
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        cl.analyze(EXAMPLE, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
