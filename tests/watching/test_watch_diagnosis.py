"""A diagnosis names the causes that a run was built to have, with their figures, and no others."""

import dataclasses
import re

import numpy as np
import pytest
from calibration_suite import diagnoses
from calibration_suite.data import make
from calibration_suite.watching import shuffled
from scipy import stats
from scipy.special import expit

import coupling_lab as cl
from coupling_lab.unmet import restored
from coupling_lab.watching.diagnosis.overfitting import overfitting


def memorising(epochs, step_size=0.2, is_shuffled=True, size=10, points=4):
    """Each row has a parameter of its own, so its loss starts at 1 and shrinks when it is used."""
    x, random = np.ones(400), np.random.default_rng(0)
    watch = cl.watch(400, lambda rows: x[rows], points=points)
    for _ in range(epochs):
        for rows in (random.permutation if is_shuffled else np.arange)(400).reshape(-1, size):
            loss = x[rows].mean()
            x[rows] *= 1 - step_size
            watch.step(rows, loss)
        watch.end_epoch()
    return watch.result()


def averaging(y, order, seed=0, size=8, held_out=None):
    x, random = 0.0, np.random.default_rng(seed)
    watch = cl.watch(len(y), lambda rows: (x - y[rows]) ** 2 / 2, points=4, rng=seed)
    for _ in range(2):
        for rows in order(random, (x - y) ** 2).reshape(-1, size):
            loss = np.mean((x - y[rows]) ** 2 / 2)
            x -= 0.02 * (x - y[rows].mean())
            watch.step(rows, loss)
        if held_out:
            watch.held_out(held_out(x))
        watch.end_epoch()
    return watch.result()


def shuffle(random, losses):
    return random.permutation(len(losses))


def sorted_in_blocks(random, losses):
    blocks = shuffle(random, losses).reshape(4, -1)
    return np.concatenate([rows[np.argsort(losses[rows])] for rows in blocks])


def test_a_drop_is_the_log_s_own_and_reuse_is_its_cause():
    # At the last look, the unused rows have 1 and F is 0.85. Then all have 0.8.
    result = memorising(2)
    assert result.causes == ("reuse",)
    text = " ".join(repr(result).split())
    assert text.startswith("Reuse.") and "smaller step size" in text
    assert "drops by 0.2, from 1 to 0.8" in text and "unused rows' loss 0.15 above F" in text


@pytest.mark.parametrize("points", [2, 8])
@pytest.mark.parametrize(("epochs", "size"), [(2, 8), (3, 16), (3, 5), (5, 20)])
def test_a_staircase_is_not_called_progress(epochs, size, points):
    first, _ = memorising(epochs, size=size, points=points).diagnosis.splitlines()
    assert first.startswith("Reuse. Across") and "the log drops by" in first


def test_in_a_stored_order_a_drop_stands_out_but_is_not_called_reuse():
    result = memorising(2, is_shuffled=False)
    order, drop, _ = result.diagnosis.splitlines()
    assert result.causes == () and "stored order" in order
    assert drop.startswith("Across the epoch's end, the log drops by 0.2") and "can't" in drop


def test_reuse_is_not_named_where_the_log_contradicts_it():
    result = memorising(2)
    flat = dataclasses.replace(result, log=result.log.assign(loss=1.0))
    assert flat.causes == () and flat.diagnosis.startswith("Across the epoch's end, the log goes")


def regression(step_size, order=None, epochs=4, is_told=True, added=lambda step: 0):
    random = np.random.default_rng(0)
    model, step = diagnoses.Regression(random), 0
    watch = cl.watch(2000, model.losses)
    for _ in range(epochs):
        for rows in (order or random.permutation)(2000).reshape(-1, 50):
            loss = model.losses(rows).mean() + added(step)
            model.step(rows, step_size(step))
            watch.step(rows, loss, step_size=step_size(step) if is_told else None)
            step += 1
        watch.end_epoch()
    return watch.result()


def test_with_replacement_the_repeats_are_counted_and_the_stated_levels_are_the_log_s():
    draws = np.random.default_rng(1).integers(2000, size=(2, 2000))
    epochs = iter(draws)
    result, lost = regression(lambda _: 0.3, lambda _: next(epochs), 2), 2000 - len(set(draws[0]))
    text = result.diagnosis
    assert text.startswith(f"The order. In epoch 0, {lost} draws repeated") and "workers" in text
    assert f"missed {lost} of the 2,000 rows" in text and "drops" not in text
    stated = map(float, re.search(r"the log goes from (\S+) to (\S+) ", text).groups())
    logged = result.log["loss"]
    assert [*stated] == pytest.approx([logged[35:40].mean(), logged[40:45].mean()], rel=0.005)


def test_without_set_epoch_the_order_comes_first():
    text = regression(lambda _: 0.03, lambda n: np.random.default_rng(1).permutation(n)).diagnosis
    assert text.startswith("The order. Epoch 1 repeated the last one's order (2 later epochs")
    assert "set_epoch" in text and "Nothing stands out" not in text


@pytest.mark.parametrize("is_told", [False, True])
def test_a_fall_after_a_cut_of_the_step_size_is_progress(is_told):
    result = regression(lambda step: 0.3 if step < 80 else 0.03, is_told=is_told)
    text = result.diagnosis
    assert result.causes == ("step size",) * is_told and "rises" not in text
    assert text.startswith("Step size. At step 80" if is_told else "Progress.")
    before, after = map(float, re.search(r"log falls from (\S+) to (\S+) ", text).groups())
    assert before > 1.3 and after < 1.1


@pytest.mark.parametrize(
    ("step_size", "added", "opening", "why"),
    [
        (lambda step: 0.03, lambda step: step < 100, "A fall. Near step 100", "can't tell why"),
        (lambda step: 0.03, lambda step: 30 * (step == 100), "A spike. At step 100", "can't tell"),
        (lambda step: 0.03, lambda step: 2 * (90 < step < 110), "A swing.", "can't tell why"),
        (lambda step: 0.03 if step < 100 else 0.3, lambda step: 0, "A rise.", "itself was worse"),
        (lambda step: 0.6, lambda step: 0, "A rise.", "itself was worse"),
        (lambda step: 0.05 * (1 - step / 160), lambda step: 0, "", "no clear grouping"),
    ],
)
def test_each_move_of_the_log_gets_its_cause_or_none(step_size, added, opening, why):
    result = regression(step_size, added=added)
    assert "step size" not in result.causes and "cut" not in result.diagnosis
    assert any(x.startswith(opening) and why in x for x in result.diagnosis.splitlines())


def test_noisy_held_out_losses_of_the_digits_do_not_show_overfitting():
    named = 0
    for seed in range(2):
        result, _ = diagnoses.run("digits", "idle cut", seed)
        full, random = result.held_out[3::4], np.random.default_rng(seed)
        assert full["loss"].is_monotonic_decreasing
        for _ in range(50):  # the loss of 128 fresh rows is off by about a quarter
            noisy = full.assign(loss=full["loss"] * random.lognormal(0, 0.25, len(full)))
            named += bool(overfitting(result.table, noisy).cause)
    assert named <= stats.binom.ppf(0.99, 100, 0.02)


def test_a_grouped_run_that_0_4_0_saved_keeps_its_cause():
    result = averaging(make("clean", 800).y, sorted_in_blocks)
    words = "order: rows of like loss come together. The bias needs a fresh uniform order"
    assert dataclasses.replace(result, unmet=restored([words])).causes == ("grouping",)


@pytest.mark.parametrize("slope", [0.0, 0.1])
def test_grouping_by_length_is_found_in_a_short_run_only_if_loss_goes_with_length(slope):
    random = np.random.default_rng(0)
    lengths, found = random.integers(3, 17, 160), []
    losses = 5 + random.normal(size=160) - slope * lengths
    for _ in range(10):
        watch = cl.watch(160, lambda rows: (losses[rows], lengths[rows]), points=1, rng=random)
        for _ in range(2):
            for rows in sorted_in_blocks(random, lengths).reshape(-1, 8):
                watch.step(rows)
            watch.end_epoch()
        found.append("grouping" in watch.result().causes)
    assert sum(found) >= 9 if slope else sum(found) <= 1


def test_one_epoch_has_no_drop_and_a_tiny_one_is_no_cause():
    assert memorising(1).causes == () and "run 0.15 above F" in memorising(1).diagnosis
    assert memorising(2, 1e-4).causes == ()


@pytest.mark.parametrize("kind", ["clean", "lognormal", "one outlier"])
def test_nothing_stands_out_in_a_plain_run_but_an_outlier(kind):
    for seed in range(5):
        result = averaging(make(kind, 800).y, shuffle, seed, held_out=lambda x: 1 + x * x / 1e4)
        assert result.causes == result.unmet == ()
        is_spike = (
            repr(result).startswith("A spike.") and "harder than the rest" in result.diagnosis
        )
        assert is_spike or repr(result).startswith("Nothing stands out.")
        assert is_spike == (kind == "one outlier") or kind == "lognormal"


@pytest.mark.parametrize("kind", ["lognormal", "one outlier"])
def test_a_shuffle_is_seldom_called_grouped(kind):
    alarms = sum(check.truth for seed in range(40) for check in shuffled(kind, 64, 4, 3, seed))
    assert alarms <= stats.binom.ppf(0.99, 40, 0.005)


@pytest.mark.parametrize("size", [1, 8])
def test_rows_sorted_by_loss_within_blocks_are_grouped_and_have_no_bias(size):
    result = averaging(make("clean", 800).y, sorted_in_blocks, size=size)
    assert result.causes == ("grouping",) and result.table["bias"].isna().all()
    assert "like loss" in result.unmet[0]
    assert int(re.search(r"explains (\d+)%", result.diagnosis)[1]) > 80


def test_the_mean_of_grouped_runs_has_their_unused_loss_and_no_bias():
    results = [averaging(make("clean", 400).y, sorted_in_blocks, seed, 4) for seed in range(8)]
    mean = cl.mean_curve(results)
    assert mean.causes == ("grouping",) and mean.table["bias"].isna().all()
    expected = np.mean([run.table["unused_loss"] for run in results], axis=0)
    np.testing.assert_allclose(mean.table["unused_loss"], expected)


def test_shards_of_sorted_rows_are_found_in_the_first_epoch_from_zero():
    n, x, random = 12_800, 0.0, np.random.default_rng(0)
    ranks = random.permutation(n)  # so the rows' numbers show nothing
    y, shards = ranks < n // 4, random.permutation(np.argsort(ranks).reshape(16, -1))
    watch = cl.watch(n, lambda rows: np.logaddexp(0, x) - y[rows] * x, rng=0)
    for rows in random.permuted(shards, axis=1).reshape(-1, 32):
        x -= 0.01 * (expit(x) - y[rows].mean())
        watch.step(rows)
    assert watch.result().causes == ("grouping",)


@pytest.mark.parametrize(
    ("held_out", "F_falls", "words"),
    [
        ([1, 0.8, 0.9, 1, 1.11], True, "from 0.8 at step 16 to 1.11 at step 40, while F fell"),
        ([1, 0.8, 0.9, 1, 1.11], False, "F did not clearly fall"),
        ([1.0, 0.8, 0.9, 1.1], True, "3 values are too few"),
        ([1.0, 0.8, 0.7, 0.701], True, "too little"),
        ([1.0, 0.8, 0.7, 0.6], True, "at its lowest"),
        ([1.0, 1.2, 0.9, 1.1] * 3, True, "too unevenly"),
    ],
)
def test_overfitting_is_a_held_out_loss_that_rose_while_F_fell(held_out, F_falls, words):
    x, random = 1.0, np.random.default_rng(0)
    watch = cl.watch(64, lambda rows: np.full(len(rows), x))
    for loss in held_out:
        for rows in random.permutation(64).reshape(8, -1):
            x *= 0.99 if F_falls else 1.01
            watch.step(rows)
        watch.end_epoch()
        watch.held_out(loss)
    result = watch.result()
    assert words in result.diagnosis
    assert result.causes == ("overfitting",) * ("while F fell" in words)
