import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import coupling_lab as cl
from coupling_lab.data.arrays import as_classes, as_features, as_signs, as_targets
from coupling_lab.data.reading import read_data


def test_dense_features_are_a_private_contiguous_copy():
    original = np.asfortranarray([[1.0, 2.0], [3.0, 4.0]])
    X = as_features(original)
    original[0, 0] = 9
    assert X.tolist() == [[1, 2], [3, 4]]
    assert X.flags.c_contiguous
    assert as_features([[True, False]]).dtype == np.float64


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_every_sparse_format_becomes_csr(kind, layout):
    X = as_features(kind([[0, 2], [0, 0], [3, 4]]).asformat(layout))
    assert isinstance(X, sparse.csr_array)
    assert X.dtype == np.float64
    assert X.toarray().tolist() == [[0, 2], [0, 0], [3, 4]]


def test_sparse_indices_are_sorted_and_summed_in_the_copy_only():
    original = sparse.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3]), shape=(1, 3))
    X = as_features(original)
    assert (X.indices.tolist(), X.data.tolist()) == ([0, 2], [2, 5])
    assert original.indices.tolist() == [2, 0, 2]


def test_small_integer_duplicates_do_not_overflow():
    entries = sparse.coo_array((np.array([100, 100], dtype=np.int8), ([0, 0], [0, 0])))
    assert as_features(entries).toarray().tolist() == [[200]]


def test_a_frame_is_encoded_like_its_file(tmp_path):
    frame = pd.DataFrame({"a": [1.5, 2, 3], "site": ["y", "x", "y"], "b": ["4", "5", "6"]})
    frame.assign(label=[0, 1, 0]).to_csv(tmp_path / "t.csv", index=False)
    assert as_features(frame).tolist() == [[1.5, 0, 1, 4], [2, 1, 0, 5], [3, 0, 1, 6]]
    assert_array_equal(as_features(frame), read_data(tmp_path / "t.csv")[0])


def test_a_category_of_numbers_is_encoded():
    assert as_features(pd.DataFrame({"a": [7, 3]}, dtype="category")).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([[1, 2], [3, np.nan]], ValueError, "X is nan in row 1, column 1"),
        (sparse.csr_array([[0, 0], [0, np.inf]]), ValueError, "X is inf in row 1, column 1"),
        (np.ma.masked_equal([[1, 2]], 2), ValueError, "X has masked"),
        ([[1j]], TypeError, "X must hold real"),
        (sparse.csr_array([[1j]]), TypeError, "X must hold real"),
        ([["a"]], TypeError, "X must hold real"),
        ([[1, 2], [3]], ValueError, "X has rows of different lengths"),
        ([1, 2], ValueError, "X must be 2-D"),
        (np.empty((0, 2)), ValueError, "X is empty"),
        (sparse.coo_array((2, 10**12)), ValueError, "X has 1,000,000,000,000 features"),
        (np.broadcast_to(1.0, (10**6, 10**6)), ValueError, "stored values; the limit"),
        (pd.DataFrame({"a": [1, None]}), ValueError, "column 'a': row 1 is missing"),
        (pd.DataFrame({"a": ["x", " "]}), ValueError, "column 'a': row 1 is blank"),
        (pd.DataFrame({"a": ["1", "2", "?"]}), ValueError, r"column 'a'.*row 2 holds '\?'"),
        (pd.DataFrame({"a": [1, np.inf]}), ValueError, "column 'a': row 1 is .*infinite"),
        (pd.DataFrame({"a": list("abcdefghijkl")}), ValueError, "12 different values.*category"),
        (pd.DataFrame({"a": pd.to_datetime(["2020"])}), TypeError, "column 'a' holds datetime"),
    ],
)
def test_bad_features_are_refused(X, error, message):
    with pytest.raises(error, match=message):
        as_features(X)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (1, 2), (2, 4), (-1, 1), (9, 10), (False, True), ("no", "yes")]
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_any_two_labels_become_signs(container, low, high):
    signs, mapping = as_signs(container([high, low, high]), 3)
    assert signs.tolist() == [1, -1, 1]
    assert mapping == {low: -1, high: 1}


@pytest.mark.parametrize("sign", [-1, 1])
def test_one_sign_alone_is_kept(sign):
    assert as_signs([sign, sign], 2)[0].tolist() == [sign, sign]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1, 2], "3 classes"),
        ([0, 0, 0], "single class"),
        ([True, True, True], "single class"),
        ([0, np.nan, 0], "missing.*row 1"),
        (["a", np.nan, "a"], "missing.*row 1"),
        (["a", "b", None], "missing.*row 2"),
        ([0, 1], "each of the 3 rows"),
    ],
)
def test_bad_labels_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        as_signs(y, 3)


@pytest.mark.parametrize(("low", "high"), [("-1", "+1"), (b"-1", b"+1"), ("9", "10"), ("−1", "1")])
@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_text_that_spells_numbers_sorts_as_numbers(container, low, high):
    signs, mapping = as_signs(container([high, low, high]), 3)
    assert (signs.tolist(), mapping) == ([1, -1, 1], {low: -1, high: 1})


def test_classes_are_sorted_and_coded():
    codes, classes = as_classes(["10", "2", "-3", "2"], 4)
    assert (codes.tolist(), classes) == ([2, 1, 0, 1], ["-3", "2", "10"])
    codes, classes = as_classes(["b", "2", "10"], 3)
    assert (codes.tolist(), classes) == ([2, 1, 0], ["10", "2", "b"])
    with pytest.raises(ValueError, match=r"both '\+1' and '1'"):
        as_classes(["+1", "1", "-1"], 3)


def test_a_frame_and_a_series_are_paired_by_index():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "y": [10.0, 20, 30]}, index=list("pqr"))
    shuffled = frame.iloc[[2, 0, 1]]
    assert cl.least_squares(shuffled[["a"]], frame["y"]).y.tolist() == [30, 10, 20]
    assert cl.least_squares(shuffled[["a"]], frame[["y"]]).y.tolist() == [30, 10, 20]
    assert cl.least_squares(shuffled[["a"]], frame["y"].to_numpy()).y.tolist() == [10, 20, 30]
    repeated = frame.iloc[[0, 0, 1]]
    assert cl.least_squares(repeated[["a"]], repeated["y"]).y.tolist() == [10, 10, 20]
    with pytest.raises(ValueError, match="different indexes, and only one of them has the label"):
        cl.least_squares(frame[["a"]], frame["y"].reset_index(drop=True))
    with pytest.raises(ValueError, match="different indexes, and labels repeat"):
        cl.least_squares(repeated[["a"]], repeated["y"].iloc[::-1])


def test_targets_are_finite_reals():
    assert as_targets([[1], [2]], 2).tolist() == [1.0, 2.0]
    with pytest.raises(ValueError, match="y is inf in row 1"):
        as_targets([1, np.inf], 2)
    with pytest.raises(TypeError, match="y must hold real"):
        as_targets(["a", "b"], 2)


def test_imports_stay_light():
    script = (
        "import sys, coupling_lab.data.options\n"
        "print('numpy' in sys.modules)\n"
        "import coupling_lab.data.preparation\n"
        "print({'pandas', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert output.stdout.split() == ["False", "set()"]
