import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.utils import compute_sample_weight

import coupling_lab as cl
from coupling_lab.data.options import add_data_arguments
from coupling_lab.data.preparation import load_from_arguments, prepare
from coupling_lab.data.reading import read_table
from coupling_lab.data.table import Table

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_files = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data files are absent")
FEATURES = np.array([[1.0, 10], [2, 50], [4, 25], [9, 0]])


def table(y, X=FEATURES):
    return Table(X, np.array(y), ("a", "b"), "kind", "t.csv", np.arange(len(y)) + 1, {})


def row_lengths(X):
    return np.sqrt((X * X).sum(axis=1))


def load(path, *flags):
    parser = argparse.ArgumentParser()
    add_data_arguments(parser)
    return load_from_arguments(path, parser.parse_args(flags))


@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (2.0, 4.0), ("no", "yes")])
def test_two_labels_give_the_logistic_loss(low, high):
    prepared = prepare(table([high, low, low, low]))
    assert (prepared.loss, prepared.y.tolist()) == ("logistic", [1, -1, -1, -1])
    assert "became +1 (1 row)" in prepared.choices["labels"]
    standard = (FEATURES - FEATURES.mean(axis=0)) / FEATURES.std(axis=0)
    assert_allclose(prepared.X, standard / row_lengths(standard)[:, None], atol=1e-15)


def test_scaling_keeps_a_linear_relation_exact():
    prepared = prepare(table(FEATURES @ [2, -3] + 100))
    fit = np.linalg.lstsq(prepared.X, prepared.y)[0]
    assert prepared.loss == "least_squares"
    assert_allclose(prepared.X @ fit, prepared.y, atol=1e-12)
    assert_allclose([row_lengths(prepared.X).max(), prepared.y.std()], 1)


def test_no_scaling_changes_nothing():
    prepared = prepare(table([2.0, 4, 4, 2]), loss="huber", scale="none")
    assert_array_equal(prepared.X, FEATURES)
    assert prepared.y.tolist() == [2, 4, 4, 2]


@pytest.mark.parametrize("unit", [1e-300, 1e300])
def test_scaling_ignores_the_unit(unit):
    y = np.array([1.0, 2, 3, 5])
    plain, extreme = prepare(table(y)), prepare(table(y * unit, FEATURES * unit))
    assert_allclose(extreme.X, plain.X, atol=1e-14)
    assert_allclose(extreme.y, plain.y)


def test_constant_columns_and_the_mean_row_stay_zero():
    prepared = prepare(table([0.0, 1, 1], np.array([[0.1, 0.1], [0.2, 0.1], [0.3, 0.1]])))
    assert_allclose(prepared.X, [[-1, 0], [0, 0], [1, 0]])
    assert "1 constant column" in prepared.choices["scaling"]
    with pytest.raises(ValueError, match="Every feature is constant"):
        prepare(table([0.0, 1], np.ones((2, 2))))


def test_sparse_data_stay_sparse_and_the_table_is_untouched():
    X = sparse.csr_array([[3.0, 0, -400], [0, 0, 0], [5, 0, 0], [0, 0, 500]])
    prepared = prepare(table([0.0, 1, 1, 0], X))
    assert_allclose(prepared.X.toarray(), [[0.6, 0, -0.8], [0, 0, 0], [1, 0, 0], [0, 0, 1]])
    assert X.data.tolist() == [3, -400, 5, 500]


@pytest.mark.parametrize(("y", "positive"), [(list("abcb"), "b"), ([1.0, 2, 3, 2], "2")])
def test_one_class_against_the_rest(y, positive):
    with pytest.raises(ValueError, match=r"'kind' has 3 classes.*positive=LABEL \(--positive"):
        prepare(table(y), loss="hinge")
    assert prepare(table(y), positive=positive).y.tolist() == [-1, 1, -1, 1]
    with pytest.raises(ValueError, match=r"positive .* only has"):
        prepare(table(y), positive="z")


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (list("aaaa"), {}, "single class"),
        (list("abcc"), {"loss": "least_squares"}, "3 classes"),
        (list("abab"), {"loss": "squared"}, "loss .* must be one of"),
        (list("abab"), {"scale": "unit"}, "scale .* must be one of"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises(ValueError, match=message):
        prepare(table(y), **options)


def test_more_than_two_words_give_softmax():
    prepared = prepare(table(list("bcab")))
    assert (prepared.loss, prepared.y.tolist()) == ("softmax", list("bcab"))
    assert_allclose(row_lengths(prepared.X), 1)
    assert prepare(table([3.0, 1, 2, 3]), loss="softmax").y.tolist() == [3, 1, 2, 3]
    with pytest.raises(ValueError, match="softmax, 'kind' has 20 different values"):
        prepare(table(np.arange(20.0), np.eye(20)), loss="softmax")


def test_signs_spelled_as_text_keep_their_sign():
    assert prepare(table(["+1", "-1", "-1", "+1"])).y.tolist() == [1, -1, -1, 1]


@pytest.mark.parametrize("loss", ["logistic", "hinge", "least_squares", "huber", "absolute"])
def test_prepared_data_build_their_problem(loss):
    prepared = prepare(table([0.0, 1, 1, 0]), loss=loss)
    problem, x = prepared.problem(l2=0.5, radius=2), np.array([0.3, -1])
    assert (problem.name, problem.radius) == (loss, 2)
    assert problem.value(x) == getattr(cl, loss)(prepared.X, prepared.y, l2=0.5).value(x)


def test_dropped_rows_are_counted(tmp_path):
    (tmp_path / "t").write_text("a,y\n1,0\n?,1\n3,1\n,0\n")
    prepared = load(tmp_path / "t", "--missing", "drop")
    assert prepared.rows_dropped == 2
    sentence = "Dropped 2 of 4 rows with missing cells in 'a': lines 3, 5."
    assert prepared.choices["dropped rows"] == sentence


def test_flags_reach_the_reader(tmp_path):
    (tmp_path / "t").write_text("-1\t1,500\t7\n0\t2\t7\n1\tNA\t7\n1\t3\t7\n")
    flags = "--target 0 --positive -1 --no-header --separator tab --decimal , --missing drop"
    prepared = load(tmp_path / "t", *flags.split(), "--drop", "2", "--scale", "none")
    assert (prepared.X.tolist(), prepared.y.tolist()) == ([[1.5], [2], [3]], [1, -1, -1])


@needs_files
@pytest.mark.parametrize(
    "name", ["heart_scale", "a1a", "mushrooms", "w8a", "australian", "housing_scale"]
)
def test_public_libsvm_files_match_scikit_learn(name):
    ours = read_table(SHARED / name)
    X, y = load_svmlight_file(str(SHARED / name))
    assert (sparse.csr_array(X) != ours.X).nnz == 0
    assert_array_equal(ours.y, y)
    prepared = prepare(ours)
    assert prepared.loss == ("least_squares" if name == "housing_scale" else "logistic")
    assert_allclose(row_lengths(prepared.X).max(), 1)


@needs_files
def test_wine_matches_numpy():
    ours = read_table(SHARED / "winequality-red.csv")
    expected = np.loadtxt(SHARED / "winequality-red.csv", delimiter=";", skiprows=1)
    assert_array_equal(np.column_stack([ours.X, ours.y]), expected)


@needs_files
def test_penguins_need_only_the_options_that_the_messages_name():
    path = SHARED / "penguins.csv"
    with pytest.raises(ValueError, match=r"line 5: column 'bill_length_mm'.*--missing drop"):
        load(path, "--target", "species")
    assert load(path, "--target", "species", "--missing", "drop").loss == "softmax"
    prepared = load(path, "--target", "species", "--missing", "drop", "--positive", "Adelie")
    assert (prepared.X.shape, (prepared.y > 0).sum()) == ((333, 10), 146)


def test_a_tables_weights_reach_the_problem_with_a_mean_of_one():
    weighted = replace(table([0.0, 1, 1, 1]), weights=np.array([4.0, 0, 1, 3]))
    problem = prepare(weighted).problem(0.1, intercept=True)
    assert_allclose(problem.sample_weight, [2, 0, 0.5, 1.5])
    assert (problem.d, problem.l2) == (3, 0.1)
    assert_array_equal(prepare(weighted, scale="none").sample_weight, [4, 0, 1, 3])
    assert prepare(table([0.0, 1, 1, 1])).problem().sample_weight is None
    with pytest.raises(ValueError, match="every row's weight is 0"):
        prepare(replace(weighted, weights=np.zeros(4)))


@pytest.mark.parametrize("y", [[0.0, 1, 1, 1], ["b", "a", "c", "b"]])
def test_balanced_classes_are_scikit_learns(y):
    assert_allclose(
        prepare(table(y)).balanced().sample_weight, compute_sample_weight("balanced", y)
    )


def test_what_can_not_be_balanced():
    with pytest.raises(ValueError, match="needs classes, but the loss is least_squares"):
        prepare(table([0.0, 1, 2, 3])).balanced()
    with pytest.raises(ValueError, match="every row of class 'a' has weight 0"):
        prepare(replace(table(["a", "b", "c", "b"]), weights=np.arange(4.0))).balanced()
