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
from coupling_lab.report import analysis, costs, coupling, prose, rate, writing
from coupling_lab.report.measurer import Measurer
from coupling_lab.report.settings import ReportOptions, choose_settings, curvature_scale
from coupling_lab.report.subject import Subject, load_subject, without_empty_columns
from coupling_lab.report.topics import TOPICS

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
    assert left_out == {"map", "offset"}


def test_an_unknown_L_gets_a_stand_in_of_its_scale():
    problem = cl.custom(lambda x, r: (x - 1) * [700.0, 3.0], n=5, d=2)
    assert curvature_scale(problem, np.ones(2)) == 700


def test_the_opening_quotes_the_ladder_and_holds_the_true_worst_distance(analyze, tmp_path):
    problem = cl.logistic(X[8:14], [1, -1] * 3, l2=0.1)
    report = analyze(problem, [0.01], position=3)
    (row,) = pd.read_csv(tmp_path / "ladder.csv").itertuples()
    exact = [cl.exact_distance(problem, 0.01, position=3, component=r, p=1) for r in range(6)]
    assert row.worst and row.lower <= max(exact) <= row.upper
    how_far, room, variance = report.opening
    assert f"between {prose.number(row.lower)} and {prose.number(row.upper)} in W₁" in how_far
    assert how_far.endswith(f"the worst found is row {row.component}.")
    assert f"holds and is {prose.number(row.bound / row.upper)} to" in room
    factors = re.findall(r"(?:factor of|yet,|at most) ([\d.]+)", room)
    assert np.prod([*map(float, factors)]) == pytest.approx(row.bound / row.lower, rel=0.02)
    assert "reduces an epoch's variance" in variance
    first = report.to_frame().iloc[0]
    assert (first["upper"], first["verdict"]) == (pytest.approx(row.upper), row.verdict)
    assert not report.notes


def test_a_search_that_costs_too_much_falls_back_to_the_outlier(monkeypatch):
    monkeypatch.setattr(costs, "WORK_FOR_A_SEARCH", 0)
    rows = X * np.where(np.arange(24) == 7, 50, 1)[:, None]
    section = coupling.ladder.run(measurer_for(cl.hinge(rows, y), step_sizes=[0.01]))
    assert "row 7 comes next" in section.opening[0] and "may be worse" in section.opening[0]
    assert "worst" not in section.checks[0].quantity
    # A local bound makes the search cheap.
    assert "worst row" in coupling.ladder.run(measurer_for(EXAMPLE, step_sizes=[0.01])).opening[0]


def test_an_observed_G_is_no_news_and_confirms_nothing_outside_the_theorem():
    problem = cl.least_squares(np.ones((12, 1)), np.arange(12.0))
    inside, outside = (
        coupling.ladder.run(measurer_for(problem, step_sizes=steps, position=11))
        for steps in ([0.1], [2.1, 1e6])
    )
    assert "holds, as it must with an observed G" in inside.opening[1]
    assert "inconclusive" in outside.opening[1] and "holds" not in outside.opening[1]
    (check,) = outside.checks
    assert (check.verdict, check.unmet) == ("inconclusive", ("step size",))
    assert "diverged" in outside.texts("failure")[0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"verdict": "no bound", "bound": math.nan}, "there is none here."),
        ({"verdict": "violated", "bound": 0.5, "unmet": "convexity: no"}, "is violated, outside"),
        ({"verdict": "inconclusive", "bound": 1.5}, "lies within that interval, so"),
        ({"unmet": "smoothness: a kink"}, "holds, though outside the theorem (unmet: smoothness)"),
        ({"local_bound": math.nan}, "no local bound"),
        ({"lower": 0.0}, "is at least 8 times that distance"),
        ({"lower": 0.0, "upper": 0.0}, "holds trivially"),
        ({"G_source": "observed", "assumed": "convexity"}, "holds, with an observed G, and"),
    ],
)
def test_the_room_in_every_case(changes, words):
    row = {"lower": 1.0, "upper": 2.0, "local_bound": 4.0, "sharp_bound": 8.0, "bound": 16.0}
    row |= {"verdict": "holds", "unmet": "", "assumed": "", "G_source": "proved"}
    sentence = prose.how_much_room(pd.Series(row | changes), "2αG")
    assert words in sentence and "nan" not in sentence


@pytest.mark.parametrize(
    ("errors", "words"),
    [
        ([1, 1, 1], "up to α = 3 (by half or more)."),
        ([1, 8, 10], "up to α = 2 (by half or more up to 1), and at 3 no variance reduction is"),
        ([8, 20, 1], "up to α = 1, and at 2 reshuffling raises the variance."),
        ([10, 1, 1], "at the smallest step size measured, α = 1, no variance reduction"),
    ],
)
def test_the_reduction_is_claimed_only_up_to_the_first_step_without_it(errors, words):
    pairs = [(cl.Estimate(e, e - 0.5, e + 0.5), cl.Estimate(10, 9, 11)) for e in errors]
    assert words in prose.up_to_which_step(dict(enumerate(pairs, 1)), math.nan)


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
    assert any(words.startswith("interior optimum") for words in section.caveats("unmet"))


@pytest.mark.parametrize(
    ("exponent", "unmet", "words"),
    [
        (-1.5, (), "has exponent −1.5, up to logarithms, for a tail average."),
        (math.nan, ("equal batches: one is short",), "for these runs (unmet: equal batches)."),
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


def test_sorted_data_need_a_buffer_and_grab_needs_room(monkeypatch):
    measurer = measurer_for(cl.least_squares(np.ones((64, 1)), np.arange(64.0)))
    section = rate.buffers.run(measurer)
    assert "times larger" in section.sentences[0] and "grab" in section.texts("ordering")
    # The stored order draws nothing, so a plain loop gives its error.
    stored, x = section.plots["buffer_sizes"].table.iloc[0], 0.0
    for target in np.tile(np.arange(64.0), stored["epochs"]):
        x -= stored["step_size"] * (x - target)
    assert section.checks[0].measured.value == pytest.approx((x - 31.5) ** 2 / 2)
    monkeypatch.setattr(costs, "LARGEST_TABLE_FOR_GRAB", 63)
    assert "GraB is left out" in rate.buffers.run(measurer).sentences[2]


def test_a_kink_leaves_out_what_starts_from_it(analyze):
    report = analyze(cl.hinge(X, y, l2=0.001))
    assert "lies on kinks" in report.left_out["The epoch error at x*"]
    assert "was not measured" in report.opening[2] and "kink" in report.opening[2]
    assert "kink" in report.left_out["Where the iterates settle"]
    checks = report.to_frame().set_index("check")
    assert checks.loc["‖bias of the next gradient‖", "verdict"] == "no bound"


def test_a_custom_problem_without_values_or_constants(analyze):
    report = analyze(cl.custom(lambda x, r: x - X[r], n=24, d=3), x0=[1, 2, 3], position=0.25)
    assert "no values" in report.left_out["Losses along a run"]
    assert "position 6" in report.opening[0] and "reduces" in report.opening[2]
    observed, assumed = report.notes
    assert "follows from the theorem" in observed and "convexity" in assumed


def test_a_network_with_adam_from_random_starts(analyze, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh(), torch.nn.Linear(2, 2))
    problem = cl.from_torch(model, torch.nn.functional.cross_entropy, X, (y > 0).astype(int))
    run = {"optimizer": cl.adam(), "batch_size": 8, "x0": lambda rng: rng.normal(size=14)}
    report = analyze(problem, [0.01], name="a network", rng=5, **run)
    assert set(report.to_frame()["verdict"]) == {"no bound", ""}
    assert "plain SGD only" in report.opening[1] and "‖∇F‖²" in str(report)
    assert "not convex" in report.left_out["Drift within an epoch"]
    assert not any("theorem" in note for note in report.notes)
    assert (tmp_path / "loss_curve.csv").exists() and not (tmp_path / "drift.csv").exists()
    settings = json.loads((tmp_path / "settings.json").read_text("utf-8"))
    assert (settings["seed"], settings["options"]["optimizer"]) == (5, repr(cl.adam()))


def test_a_concave_problem_violates_the_bound():
    measurer = measurer_for(cl.example("concave", n=100), step_sizes=[0.03], position=99)
    assert "is violated, outside the theorem" in coupling.ladder.run(measurer).opening[1]


def test_position_zero_and_identical_rows(analyze):
    report = analyze(cl.least_squares(np.ones((6, 1)), np.ones(6)), [0.1], position=0)
    assert "no step has been taken" in report.opening[0] and "trivially" in report.opening[1]
    assert "reduces" not in report.opening[2]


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
