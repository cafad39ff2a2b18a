"""What a user's loop may hand back, what is refused, and how noise enters the interval."""

import math
import tracemalloc
from itertools import product

import numpy as np
import pytest

import coupling_lab as cl

POINTS = np.random.default_rng(0).normal(size=(40, 4))
PLAN = cl.paired_runs(40, position=20, component=3, replicas=64, rng=0)
CLOSE = {"twins_stay_close": True}  # so that rounding is not lost beside the allowance for jumps


def train(run, x=None, step_size=0.01):
    x = np.random.default_rng(run.seed).normal(size=4) if x is None else x
    for row in np.concatenate(run.orders):
        x -= step_size * (x - POINTS[row])
    return x


@pytest.fixture(scope="module")
def outputs():
    return [train(run) for run in PLAN]


def ends(result):
    return result.lower, result.estimate, result.upper


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        lambda x: x.reshape(2, 2),
        lambda x: [x[:3], (x[3],)],
        lambda x: {"weight": x, "bias": None, "state": [None]},
        lambda x: {"encoder": x, "decoder": x[:]},
        lambda x: {"b": [x[2:]], "a": x[:2]} if x[0] > 0 else {"a": x[:2], "b": [x[2:]]},
    ],
)
def test_the_form_of_the_outputs_does_not_matter(outputs, wrap):
    assert ends(PLAN.distance(map(wrap, outputs))) == ends(PLAN.distance(np.array(outputs)))


def test_equal_leaves_and_leaves_that_are_one_in_some_runs_count_twice(outputs):
    twice = PLAN.distance([np.tile(x, 2) for x in outputs])
    assert ends(PLAN.distance([(x, x.copy()) for x in outputs])) == ends(twice)
    best_and_last = [(x, x.copy() if k == 9 else x) for k, x in enumerate(outputs)]
    assert ends(PLAN.distance(best_and_last)) == ends(twice)


def test_tensors(outputs):
    torch = pytest.importorskip("torch")
    tensors = [torch.tensor(x, dtype=torch.float32, requires_grad=True) for x in outputs]
    single = PLAN.distance(np.float32(outputs), **CLOSE)
    assert ends(PLAN.distance([{"weight": x} for x in tensors], **CLOSE)) == ends(single)
    coarse = PLAN.distance([x.bfloat16() for x in tensors], **CLOSE)
    assert coarse.lower == 0
    assert coarse.upper > 2 * single.upper


@pytest.mark.parametrize("hide", [np.float32, lambda x: np.float32(x).tolist()])
def test_float32_rounding_widens_the_interval(outputs, hide):
    exact, shifted = PLAN.distance(outputs, p=1, **CLOSE), np.array(outputs) + 1e4
    assert ends(PLAN.distance(shifted, p=1, **CLOSE)) == pytest.approx(ends(exact), rel=1e-6)
    rounded = PLAN.distance([hide(x) for x in shifted], p=1, **CLOSE)
    assert rounded.lower < 0.7 * exact.lower
    assert rounded.upper > 1.3 * exact.upper


def test_small_noise_is_reported_and_widens_the_interval(outputs):
    noise = 1e-4 * np.random.default_rng(1).normal(size=(len(PLAN), 4))
    clean, noisy = PLAN.distance(outputs, p=1), PLAN.distance(outputs + noise, p=1)
    assert clean.repeat_noise == 0
    assert 2e-4 < noisy.repeat_noise < 8e-4
    assert f"differ by up to {noisy.repeat_noise:.2g}" in repr(noisy)
    assert min(clean.lower - noisy.lower, noisy.upper - clean.upper) > noisy.repeat_noise / 4


@pytest.mark.parametrize("kind", ["random", "even and odd places"])
def test_noise_alone_is_no_distance(kind):
    noise = np.random.default_rng(1).normal(size=len(PLAN))
    values = 1 + 1e-6 * (noise if kind == "random" else np.arange(len(PLAN)) % 2)
    bias = PLAN.bias(values)
    assert PLAN.distance(values).lower == 0
    assert bias.value_lower < 0 < bias.value_upper


@pytest.mark.parametrize(
    ("jobs", "step_size"),
    [("one", 1e-9), *product(["one", "blocks", "strides", "one pair each"], [1e-4, 0.1])],
)
def test_a_kept_model_is_refused_however_the_plan_is_sliced(jobs, step_size):
    places = np.arange(len(PLAN))
    job = {"one": 0 * places, "blocks": places // 17, "strides": places % 8}.get(jobs, places // 2)
    models = np.ones((len(PLAN), 4))
    found = [train(run, models[job[run.index]], step_size).copy() for run in PLAN]
    with pytest.raises(ValueError, match="keeps its model"):
        PLAN.distance(found)


def test_an_unseeded_start_and_outputs_out_of_order_are_refused(outputs):
    random = np.random.default_rng(0)
    with pytest.raises(ValueError, match=r"does not come from run\.seed"):
        PLAN.distance([train(run, random.normal(size=4)) for run in PLAN])
    with pytest.raises(ValueError, match="out of order"):
        PLAN.distance([outputs[k] for k in sorted(range(len(PLAN)), key=str)])


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"weight": x[:]}])
def test_one_object_for_all_runs_is_refused(wrap):
    x = np.zeros(4)
    with pytest.raises(ValueError, match=r"same object.*keeps its model.*copy"):
        PLAN.distance([wrap(train(run, x)) for run in PLAN])


@pytest.mark.parametrize("loop", [lambda run: run.seed / 7, lambda run: 0])
def test_a_loop_that_ignores_its_orders_is_refused(loop):
    with pytest.raises(ValueError, match="ignore its orders"):
        PLAN.bias([loop(run) for run in PLAN])


@pytest.mark.parametrize(
    ("entry", "error", "message"),
    [
        (np.zeros(5), ValueError, r"ragged.*outputs\[9\] has shape \(5,\)"),
        ({"a": np.zeros(4)}, ValueError, r"ragged.*outputs\[9\] is missing"),
        ([0, 1, math.nan, 2], cl.DivergenceError, r"outputs\[9\] holds NaN"),
        (np.full(4, 1e200), cl.DivergenceError, "huge"),
        ([], ValueError, r"outputs\[9\] is empty"),
        (None, TypeError, "returned nothing"),
        (np.zeros(4, complex), TypeError, "real numbers"),
        ({"model": object()}, TypeError, r"outputs\[9\]\['model'\] must hold real numbers"),
    ],
)
def test_a_bad_entry_is_named(outputs, entry, error, message):
    with pytest.raises(error, match=message):
        PLAN.distance([*outputs[:9], entry, *outputs[10:]])


def test_bad_arguments_are_named(outputs):
    with pytest.raises(ValueError, match=r"136 runs.*has 135"):
        PLAN.distance(outputs[1:])
    with pytest.raises(TypeError, match="outputs must be a list"):
        PLAN.distance(dict(enumerate(outputs)))
    with pytest.raises(ValueError, match="losses on all 40 rows"):
        PLAN.bias(outputs)
    with pytest.raises(ValueError, match="p must"):
        PLAN.distance(outputs, p=3)
    with pytest.raises(ValueError, match="confidence must"):
        PLAN.distance(outputs, confidence=95)


def test_position_zero_needs_no_training():
    plan = cl.paired_runs(40, position=0, epoch=2)
    distance, bias = plan.distance([train(run) for run in plan]), plan.bias([])
    assert ends(distance) == (bias.value_lower, bias.value_bias, bias.value_upper) == (0, 0, 0)


def test_the_results_print_tabulate_and_save(outputs, tmp_path):
    for result in PLAN.distance(outputs), PLAN.bias([x[0] for x in outputs]):
        text = repr(result)
        assert "no bound" in text
        assert "assumed: rare events" in text
        assert "nan" not in text
        result.save(tmp_path / "result")
        loaded = cl.load(tmp_path / "result")
        assert repr(loaded) == text
        assert loaded.to_frame().equals(result.to_frame())
    assert "of row 3 alone" in text


def test_large_outputs_are_never_all_copied():
    plan = cl.paired_runs(40, position=20, component=3, rng=0)
    wide = np.random.default_rng(0).normal(size=100_000).astype(np.float32)
    # Views of one array stand for 520 outputs of 100,000 parameters: 416 MB as float64.
    starts = [int(run.orders[0].sum()) for run in plan]
    wide = np.tile(wide, 2)
    tracemalloc.start()
    result = plan.distance([wide[start : start + 100_000] for start in starts])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.upper > 0
    assert peak < 150e6
