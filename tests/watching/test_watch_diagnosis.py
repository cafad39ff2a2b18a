"""A diagnosis names the causes that a run was built to have, with their figures, and no others."""

import re

import numpy as np
import pytest
from calibration_suite.data import make
from calibration_suite.watching import shuffled
from scipy import stats
from scipy.special import expit

import coupling_lab as cl


def memorising(epochs, step_size=0.2, is_shuffled=True):
    """Each row has a parameter of its own, so its loss starts at 1 and shrinks when it is used."""
    x, random = np.ones(400), np.random.default_rng(0)
    watch = cl.watch(400, lambda rows: x[rows], points=4)
    for _ in range(epochs):
        for rows in (random.permutation if is_shuffled else np.arange)(400).reshape(-1, 10):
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


def test_a_drop_is_split_into_reuse_and_F():
    # At the last look, the unused rows have 1 and F is 0.85. Then all have 0.8.
    result = memorising(2)
    assert result.causes == ("reuse",)
    text = " ".join(repr(result).split())
    assert text.startswith("Reuse.") and "smaller step size" in text
    assert "drops by 0.2. Of that, 0.15 is reuse, 0.05 is the fall of F" in text


def test_in_a_stored_order_a_drop_stands_out_but_is_not_called_reuse():
    result = memorising(2, is_shuffled=False)
    assert result.causes == () and result.diagnosis.startswith("Across the epoch's end")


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
def test_nothing_stands_out_in_a_plain_run(kind):
    for seed in range(5):
        result = averaging(make(kind, 800).y, shuffle, seed, held_out=lambda x: 1 + x * x / 1e4)
        assert result.causes == result.unmet == ()
        assert repr(result).startswith("Nothing stands out.")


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
        ([1.0, 0.8, 0.9, 1.1], True, "rose from 0.8 at step 16 to 1.1 at step 32, while F fell"),
        ([1.0, 0.8, 0.9, 1.1], False, "F did not clearly fall"),
        ([1.0, 0.8, 0.7, 0.701], True, "too little"),
        ([1.0, 0.8, 0.7, 0.6], True, "at its lowest"),
        ([1.0, 1.2, 0.9, 1.1] * 3, True, "too little"),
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
