"""The quality of a shuffle, against its definition, and on what loaders yield."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pages import run_recipes

import coupling_lab as cl
from coupling_lab import plots
from coupling_lab.data import batches

RANDOM = np.random.default_rng(0)
SORTED = np.repeat(np.arange(5), 64)
LABELS = cl.buffer_shuffle(60).draw(0, range(1), np.zeros(1), 320)[0, 0] // 64
ONE_HOT = np.eye(5)[LABELS]
ROWS = RANDOM.normal(size=(320, 70)) + LABELS[:, None]


def naive(values, spans=(4, 16, 64)):
    z = np.reshape(values, (len(values), -1)).astype(float)
    z, n = z - z.mean(axis=0), len(z)
    sums = [[np.sum(z[t : t + k].sum(axis=0) ** 2) for t in range(n - k + 1)] for k in spans]
    return [
        np.mean(each) / (np.sum(z**2) / n * k * (n - k) / (n - 1))
        for k, each in zip(spans, sums, strict=True)
    ]


def ratios(values, **options):
    return cl.shuffle_quality(values, **options).table["ratio"]


@pytest.mark.parametrize(
    "values",
    [
        LABELS,
        LABELS * 1000 - 7,
        LABELS.astype(np.uint8)[:, None],
        LABELS.tolist(),
        np.array(list("abcde"))[LABELS],
        ["abcde"[k] for k in LABELS],
        pd.Series(LABELS / 2, dtype="category"),
        pd.Series(LABELS, dtype="Int64", index=range(320, 0, -1)),
        ONE_HOT,
        ONE_HOT.astype(int),
        np.split(ONE_HOT.astype(bool), 10),
        np.split(LABELS, 10),
        [tuple("abcde"[k] for k in part) for part in np.split(LABELS, 10)],
        [part.tolist() for part in np.array_split(LABELS, 7)],
    ],
)
def test_labels_match_the_definition(values):
    assert_allclose(ratios(values), naive(ONE_HOT), rtol=1e-12)
    if isinstance(values, list):
        assert_allclose(ratios(iter(values)), naive(ONE_HOT), rtol=1e-12)


@pytest.mark.parametrize(
    "values, same",
    [
        (ROWS, ROWS),
        (ROWS.astype(np.float32), ROWS.astype(np.float32)),
        (np.split(ROWS, 10), ROWS),
        (pd.Series(list(ROWS)), ROWS),
        (np.array_split(ROWS[:, 0], 7), ROWS[:, 0]),
        (ROWS[:, 0] * 1e-30, ROWS[:, 0]),
        (LABELS + 2.0**40, LABELS),
        (np.split(LABELS > 2, 10), LABELS > 2),
        (np.split((LABELS > 2) * 1.0, 10), LABELS > 2),
    ],
)
def test_numbers_match_the_definition(values, same):
    assert_allclose(ratios(values), naive(same), rtol=1e-10)


@pytest.mark.parametrize("wrap", [lambda batch: batch, lambda batch: {"y": batch}])
def test_a_loader_may_fill_one_array_again(wrap):
    batch = np.empty(32, dtype=int)
    refilled = (wrap(np.add(part, 0, out=batch)) for part in np.split(LABELS, 10))
    assert_allclose(ratios(refilled), naive(ONE_HOT))


def test_classes_given_as_floats_get_advice():
    assert "if they are classes, pass integers" in cl.shuffle_quality(LABELS * 1.0).sentences[0]


def test_a_class_that_is_nearly_all_rows_loses_no_digits():
    n, labels = 4**10, np.zeros(4**10, dtype=int)
    labels[n // 2] = 1
    k = 4.0 ** np.arange(1, 10)
    share = k / (n - k + 1)  # of the stretches, which hold that row
    exact = (share * (1 - k / n) ** 2 + (1 - share) * (k / n) ** 2) / (k * (n - k) / n**2)
    assert_allclose(ratios(labels), exact, rtol=1e-9)


def test_each_column_has_its_answer():
    frame = pd.DataFrame({"label": LABELS, "source": RANDOM.choice(["web", "book"], 320)})
    result = cl.shuffle_quality(frame)
    assert_allclose(result.table["ratio"], naive(ONE_HOT) + naive(frame["source"] == "web"))
    assert "'label', read as labels of 5 classes, are poorly mixed" in result.sentences[0]
    assert "'source', read as labels of 2 classes, are as well mixed" in result.sentences[1]
    parts = [frame[k : k + 32] for k in range(0, 320, 32)]
    dicts = [part.to_dict("list") for part in parts]
    for same in (frame.to_dict("list"), frame.to_dict("records"), parts, dicts):
        assert cl.shuffle_quality(same).table.equals(result.table)


@pytest.mark.parametrize(
    "values, words",
    [
        (np.arange(320), "320 different values.*row numbers"),
        (np.concatenate([RANDOM.permutation(200) for _ in range(3)]), "row numbers"),
        ({"text": [f"row {k}" for k in range(320)], "y": LABELS}, "column 'text'.*different"),
        ([*LABELS, None], "missing.*row 320"),
        (["a", "b"] * 50 + [np.nan], "missing.*row 100"),
        ([np.nan] + ["a", "b"] * 50, "missing.*row 0"),
        (np.append(ROWS[:, 0], np.inf), "infinite value in row 320"),
        (np.ma.masked_equal(SORTED, 2), "missing.*row 128"),
        (pd.Series([*LABELS, None], dtype="category"), "missing.*row 320"),
        (np.ones(100, dtype=int), "single class"),
        (np.full((100, 3), 0.1), "single class or value"),
        (LABELS[:63], "63 rows"),
        (iter([]), "0 rows"),
        (list(ROWS), "could be batches of labels, or rows"),
        (np.split(ROWS[:, 0], 10), "could be batches of labels, or rows"),
        (ONE_HOT.astype(int).tolist(), "could be batches of labels, or rows"),
        (list(RANDOM.random((320, 3)) < [0.1, 0.5, 0.7]), "could be batches of labels, or rows"),
        ([("abcde"[k], "web") for k in LABELS], "could be batches of labels, or rows"),
        (LABELS.reshape(80, 4), "not one-hot"),
        (list(zip(ROWS, LABELS, strict=True)), r"\(y for x, y in loader\)"),
        ((LABELS, SORTED), "is a pair"),
        (np.zeros((100, 3, 3)), "shape"),
        ({"a": LABELS, "b": LABELS[1:]}, "equally long"),
        ("labels.csv", "for each row"),
    ],
)
def test_what_would_mislead_is_refused(values, words):
    with pytest.raises((ValueError, TypeError), match=words):
        cl.shuffle_quality(values)


@pytest.mark.parametrize("item", [1, LABELS, {"y": LABELS}])
def test_an_endless_stream_is_refused(item, monkeypatch):
    monkeypatch.setattr(batches, "MOST_ROWS", 10**4)
    with pytest.raises(cl.TooLargeError, match="10,000 rows"):
        cl.shuffle_quality(itertools.repeat(item))


def test_what_a_data_loader_yields():
    torch = pytest.importorskip("torch")
    data, x, y = torch.utils.data, torch.tensor(ROWS, requires_grad=True), torch.tensor(LABELS)
    pairs = data.DataLoader(data.TensorDataset(x, y), batch_size=32)
    alone = data.DataLoader(data.TensorDataset(y), batch_size=32)
    dicts = data.DataLoader([{"y": label} for label in LABELS], batch_size=32)
    halves = torch.tensor(ONE_HOT).bfloat16()
    for values in (y, list(y), y.split(32), (y for _, y in pairs), alone, dicts, halves):
        assert_allclose(ratios(values), naive(ONE_HOT))
    assert_allclose(ratios(x for x, _ in pairs), naive(ROWS))
    with pytest.raises(TypeError, match="such as"):
        cl.shuffle_quality(pairs)


@pytest.mark.parametrize(
    "values", [np.arange(1100) % 10, np.arange(1100) < 2, RANDOM.standard_cauchy(1100)]
)
def test_full_shuffles_are_seldom_called_poorly_mixed(values):
    random = np.random.default_rng(0)
    alarms = sum(not cl.shuffle_quality(random.permutation(values)).is_mixed for _ in range(150))
    assert alarms <= 0.02 * 150


def test_the_words_give_the_worth_of_a_stretch():
    """Blocks of 64 equal labels: a stretch is worth about as many rows as it holds blocks."""
    labels = np.repeat(np.random.default_rng(0).integers(100, size=1024), 64)
    words = cl.shuffle_quality(labels).sentences[0]
    assert "first shows over 4 consecutive rows" in words
    span = int(words.split("worst over ")[1].split(", whose")[0].replace(",", ""))
    assert float(words.split()[-3]) == pytest.approx(span / 64, rel=0.3)


def test_the_mean_over_an_ordering_matches_enumeration():
    stored = np.eye(5)[SORTED].reshape(4, 80, 5)
    exact = np.mean([naive(np.vstack(each)) for each in itertools.permutations(stored)], axis=0)
    result = cl.shuffle_quality(SORTED, ordering=cl.block_shuffle(80), confidence=0.999, rng=0)
    assert (result.table["lower"] < exact).all() and (exact < result.table["upper"]).all()
    assert (result.table["upper"] < 1.1 * exact).all() and not result.is_mixed and not result.unmet
    assert_allclose(ratios(LABELS, ordering="cyclic"), naive(ONE_HOT))


def test_an_epoch_of_other_length_is_judged_on_its_own_rows():
    half = cl.from_sampler(lambda seed: (range(k, k + 32, 2) for k in range(0, 320, 32)))
    result = cl.shuffle_quality(LABELS, ordering=half, batch_size=16, replicas=32)
    assert_allclose(result.table["ratio"], naive(ONE_HOT[::2], (4, 16)))
    assert "An epoch has 160 rows, and the data 320" in result.sentences[1]
    assert [entry.kind for entry in result.unmet] == ["same orders"] and "unmet" in repr(result)
    with pytest.raises(ValueError, match="an epoch of values has a single class"):
        cl.shuffle_quality(SORTED, ordering=cl.from_sampler(lambda seed: range(64)))
    with pytest.raises(ValueError, match="needs gradients"):
        cl.shuffle_quality(SORTED, ordering=cl.grab())


def test_it_repeats_saves_and_plots(tmp_path):
    how = {"ordering": cl.block_shuffle(8, buffer=16), "replicas": 32}
    result = cl.shuffle_quality(SORTED, **how)
    again = cl.shuffle_quality(SORTED, **how, rng=result.seed)
    result.save(tmp_path / "result.zip")
    assert repr(cl.load(tmp_path / "result.zip")) == repr(result) == repr(again)
    assert_allclose(plots.shuffle_quality(result).lines[0].get_ydata(), result.table["ratio"])
    ax = plots.shuffle_quality(cl.shuffle_quality({"label": LABELS, "source": SORTED}))
    assert {"label", "source"} < set(ax.get_legend_handles_labels()[1])


@pytest.mark.parametrize(
    "phrase, package", [("DataLoader", "torch"), ("Dataset.", "datasets"), ("files", "numpy")]
)
def test_the_manual(phrase, package):
    pytest.importorskip(package)
    run_recipes("docs/shuffle_quality.md", phrase)
