"""Small files with the troubles of public ones, and the formats other than CSV and LIBSVM."""

import ast
import gzip
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import arff, loadmat, savemat

import coupling_lab as cl
from coupling_lab.cli import main

INPUTS = Path(__file__).parents[1] / "inputs"
ARFF = "@relation r\n@attribute a numeric\n@attribute y {p,'q r'}\n@data\n1,p\n2,'q r'\n"
NAMES = "a,name,y\n" + "".join(f"{row},{chr(97 + row)}son,{row % 2}\n" for row in range(26))


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return cl.read_table(tmp_path / "data", **options)

    return write_and_read


@pytest.mark.parametrize(
    ("name", "shape"), [("spaces_then_tab_label.data", (6, 8)), ("double_tab.txt", (4, 2))]
)
def test_mixed_spaces_and_tabs(name, shape):
    X, y = cl.read_data(INPUTS / name)
    assert X.shape == shape
    assert_array_equal(np.column_stack([X, y]), np.loadtxt(INPUTS / name))


def test_spaces_then_a_tab_then_a_quoted_name(read):
    text = "".join(f'{n}.0   4   9{n}.\t"car{" x" * (n % 3)} {chr(97 + n)}"\n' for n in range(20))
    with pytest.raises(ValueError, match=r"'column 3' has 20 different values.*--target"):
        read(text)
    assert read(text, target=0, drop=3).X[:2].tolist() == [[4, 90], [4, 91]]


def test_tabs_keep_spaces_and_empty_cells(read):
    assert read("Type 1\t5\t0\nType 2\t6\t1\n").X.tolist() == [[1, 0, 5], [0, 1, 6]]
    assert read("New York\t5\t0\nRome\t\t6\t1\n").X.tolist() == [[1, 0, 5], [0, 1, 6]]
    assert read("1 234\t0\n5 678\t1\n", thousands=" ").X.tolist() == [[1234], [5678]]
    with pytest.raises(ValueError, match="line 1: column 'column 1' has a missing cell"):
        read("7\t\t5\t0\n\t2\t6\t1\n4\t3\t\t1\n")


def test_numbered_levels_are_categories():
    table = cl.read_table(INPUTS / "numbered_levels.csv")
    assert table.feature_names[1:] == ("status=1. Idle", "status=2. Employed", "status=3. Retired")
    assert_array_equal(table.X, np.column_stack([range(25, 60, 3), np.tile(np.eye(3), (4, 1))]))


@pytest.mark.parametrize("level", ["{}. < HS Grad", "{}) low", "{} - low", "{}: low", "{}_low"])
def test_other_numberings_of_levels(read, level):
    table = read("a,y\n" + "".join(f"{level.format(n % 3)},{n}\n" for n in range(6)))
    assert_array_equal(table.X, np.tile(np.eye(3), (2, 1)))


@pytest.mark.parametrize("date", ["2020010{}T0930", "0{}Jan2020", "2020-0{}", "{}-Jan"])
def test_dates_are_refused(read, date):
    with pytest.raises(ValueError, match="column 'a' looks numeric"):
        read("a,y\n" + "".join(f"{date.format(1 + n % 3)},{n}\n" for n in range(6)))


def test_the_options_that_the_refusals_name_resolve_them():
    assert cl.read_data(INPUTS / "compact_dates.csv", drop="date")[0].shape == (12, 2)
    assert cl.read_data(INPUTS / "numeric_header.csv", header=True)[0].shape == (30, 3)


def test_one_outlier_in_the_first_row_is_data(read):
    assert len(read("1,2,900\n" + "".join(f"{n},{n % 3},{n % 4}\n" for n in range(9))).y) == 10


def test_unique_names_are_categories_only_on_request(read):
    with pytest.raises(ValueError, match=r"'name' has 26 different values in 26 rows.*--drop name"):
        read(NAMES)
    assert read(NAMES, categorical="name").X.shape == (26, 27)


@pytest.mark.parametrize("cell", ["?", "5%"])
def test_a_suggested_drop_can_be_pasted(read, cell):
    header = ",".join(["id", "a", "twin", "twin", *(f"c{n}" for n in range(19)), "y"])
    text = header + "".join(f"\n{n},{n}{f',{cell if n else 1}' * 21},{n}" for n in range(3))
    with pytest.raises(ValueError, match="drop=") as refusal:
        read(text, drop="id")
    suggested = ast.literal_eval(re.search(r"drop=(\[.*?\])", str(refusal.value))[1])
    assert read(text, drop=suggested).feature_names == ("a",)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("compact_dates.csv", "column 'date'.*--drop date"),
        ("numeric_header.csv", "line 1.*--header"),
        ("multilabel.svm", "line 1.*multi-label"),
        ("multilabel_spaces.svm", "line 1.*multi-label"),
    ],
)
def test_refusals_reach_the_command_line(name, message, tmp_path, capsys):
    with pytest.raises(ValueError, match=message):
        cl.read_data(INPUTS / name)
    assert main(["analyze", str(INPUTS / name), "--out", str(tmp_path / "out")]) == 1
    assert re.search(message, capsys.readouterr().err)


def test_a_binary_file_is_called_binary(read):
    with pytest.raises(ValueError, match="binary file") as refusal:
        read(np.random.default_rng(0).bytes(5000))
    assert "cp1252" not in str(refusal.value)


def test_two_libsvm_files_get_the_same_columns():
    for name in ("base_train.svm", "base_test.svm"):
        X, _ = cl.read_data(INPUTS / name, zero_based=True, n_features=4)
        assert X.toarray()[1].tolist() == [0, 5, 6, 0]


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("base_train.svm", ["--no-zero-based"], "line 1: '0:1' doesn't fit.*--zero-based"),
        ("base_test.svm", ["--n-features", "1"], "line 2: '2:6' doesn't fit.*--n-features"),
        ("base_test.svm", ["--n-features", "0"], "positive integer"),
        ("base_test.svm", ["--n-features", "2000001"], "the limit is 2,000,000"),
        ("double_tab.txt", ["--zero-based"], "zero_based .* doesn't apply"),
        ("toy.npz", ["--drop", "0"], "drop .* doesn't apply"),
        ("toy.arff", ["--no-header"], "header .* doesn't apply"),
    ],
)
def test_options_that_do_not_fit_the_file(name, flags, message, tmp_path, capsys):
    assert main(["analyze", str(INPUTS / name), *flags, "--out", str(tmp_path / "out")]) == 1
    assert re.search(message, capsys.readouterr().err)


def test_arff_matches_scipy():
    table, (rows, _) = cl.read_table(INPUTS / "toy.arff"), arff.loadarff(INPUTS / "toy.arff")
    assert_array_equal(table.X, np.column_stack([rows["a"], rows["b"]]))
    assert (table.y.tolist(), table.lines.tolist()) == (list("pqpq"), [9, 10, 11, 12])


def test_arff_as_weka_writes_it(read):
    text = (
        "% note\n@RELATION r\n@ATTRIBUTE 'my size' REAL [0, 9]\n@attribute id string\n"
        "@attribute level{1, 2}\n@attribute y { é, 'it\\'s, so' }\n@DATA\n"
        "1,a,1,é\n% 7,b,1,é\n?,c,1,é\n3, d, 2, 'it\\'s, so'\n"
    )
    table = read(text, drop="id", missing="drop")
    assert table.feature_names == ("my size", "level=1", "level=2")
    assert (table.X.tolist(), table.y.tolist()) == ([[1, 1, 0], [3, 0, 1]], ["é", "it's, so"])
    assert (table.lines.tolist(), table.rows_dropped) == ([8, 11], 1)
    assert read(ARFF.replace("'", '"')).y.tolist() == ["p", "q r"]


@pytest.mark.parametrize(
    ("name", "features", "X", "y"),
    [
        ("declared_na", ["region=EU", "region=NA"], [[0, 1], [1, 0], [1, 0], [0, 1]], list("pqpq")),
        ("declared_null", ["a"], [[1], [2], [3], [4]], ["null", "weak", "strong", "null"]),
        ("string_digits", ["code=10", "code=20"], [[1, 0], [0, 1], [1, 0]], list("pqq")),
        ("two_quotes", ["a"], [[1], [2]], ["p 1", "q 2"]),
    ],
)
@pytest.mark.parametrize("missing", ["refuse", "drop"])
def test_arff_follows_its_declarations(name, features, X, y, missing):
    table = cl.read_table(INPUTS / f"{name}.arff", missing=missing)
    assert (list(table.feature_names), table.X.tolist(), table.y.tolist()) == (features, X, y)


@pytest.mark.parametrize(
    ("old", "new", "X"),
    [
        ("attribute a numeric", "attribute\ta\tinteger", [[1.5], [2]]),
        ("{p,'q r'}", "{ 'p' , 'q r' } % the class", [[1.5], [2]]),
        ("1.5,p", "{1 p}", [[0], [2]]),
        ("1.5,p", "{0 7}", [[7], [2]]),  # a nominal value that is left out is the first
    ],
)
def test_other_ways_to_write_arff(read, old, new, X):
    table = read(ARFF.replace("1,p", "1.5,p").replace(old, new))
    assert (table.X.tolist(), table.y.tolist()) == (X, ["p", "q r"])


def test_arff_takes_the_options_for_columns(read):
    table = read(ARFF + "?,p\n", categorical="a", missing="category")
    assert (table.feature_names, table.X.tolist()) == (("a=1", "a=2", "a=?"), np.eye(3).tolist())
    assert read(ARFF, target="a", decimal=".").y.tolist() == [1, 2]
    assert read(ARFF.replace("numeric", "date"), categorical="a").feature_names == ("a=1", "a=2")
    with pytest.raises(ValueError, match=r"thousands .* doesn't apply"):
        read(ARFF, thousands=".")


def test_keel_names_the_target_and_the_features(read):
    table = cl.read_table(INPUTS / "keel.arff")
    assert (table.X.tolist(), table.y.tolist()) == ([[1.5], [2.5], [3.5]], list("npp"))
    assert "@outputs" in table.choices["target"]
    assert cl.read_table(INPUTS / "keel.arff", target="a").feature_names == ("c=n", "c=p")
    head = "@relation r\n" + "".join(f"@attribute {name} real\n" for name in "ywab")
    table = read(head + "@inputs a\n@output y\n@data % rows\n0,1,2,3\n1,4,5,6\n", weights="w")
    assert (table.X.tolist(), table.weights.tolist()) == ([[2], [5]], [1, 4])
    assert "'b' (not in @inputs)" in table.choices["dropped columns"]


def test_quoted_text_in_a_sparse_row_is_no_index_or_weight(read):
    text = ARFF.replace("{p,'q r'}", "string").replace("1,p", "{0 1, 1 'x,0 y {2}'}")
    assert read(text).y.tolist() == ["x,0 y {2}", "q r"]


def test_a_drop_that_leaves_one_class_says_so():
    with pytest.raises(ValueError, match="dropping 2 rows with missing cells left a single class"):
        cl.read_table(INPUTS / "dropped_to_one.arff", missing="drop")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF + "3,p,7%\n", "line 7: '3,p,7%' doesn't have one value for each"),
        (ARFF + "3,P\n", "line 7: '3,P' has a value that its attribute doesn't declare"),
        (ARFF + "x,p\n", "line 7: 'x,p'.*declared numeric"),
        (ARFF + "nan,p\n", "line 7: 'a' is not finite"),
        (ARFF + "?,p\n", "line 7: column 'a' has a missing cell.*--missing drop"),
        (ARFF.replace("numeric", "relational"), "line 2"),
        (ARFF.replace("numeric", "date 'd'"), "line 5: column 'a' holds dates.*--drop a"),
        (ARFF.replace("'q r'}", "a," * 60 + "q r}"), "line 3.*Quote"),
        (ARFF.replace("numeric", "string") + "".join(f"n{n},p\n" for n in range(20)), "--drop a"),
        (ARFF.partition("1,p")[0], "no rows of data"),
        ((INPUTS / "word_in_numeric.arff").read_text(), "line 5: 'low,p'.*declared numeric"),
        ((INPUTS / "row_on_data_line.arff").read_text(), "line 4: '@data 1,n'.*next line"),
        ((INPUTS / "repeated_index.arff").read_text(), "line 5: .* repeats the index 0"),
        ((INPUTS / "instance_weights.arff").read_text(), "line 5: .*instance weight.*--weights"),
        (ARFF + "{0 3}, {0.5}\n", "line 7: .*instance weight"),
        (ARFF.replace("@data\n1,p", "1,p\n@data"), "line 4: '1,p' is above @data"),
        (ARFF.replace("@data", "@outputs a, y\n@data"), "@outputs names 'a', 'y'.*--target"),
        (ARFF.replace("@data", "@outputs z\n@data"), "line 4: '@outputs z'.*isn't declared"),
        ((INPUTS / "remark.arff").read_text(), "line 5: '1,p % first'"),
        ((INPUTS / "spaced.arff").read_text(), "line 5: '1 \"p\"'"),
    ],
)
def test_faulty_arff_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["toy.mat", "toy.npz"])
def test_files_of_arrays(name, read, tmp_path):
    content = (INPUTS / name).read_bytes()
    (tmp_path / "packed.gz").write_bytes(gzip.compress(content))
    for X, y in (cl.read_data(INPUTS / name), cl.read_data(tmp_path / "packed.gz")):
        assert (X.tolist(), y.tolist()) == (np.eye(3).tolist(), [1, 0, 1])
    with pytest.raises(ValueError, match="can't be read as plain arrays"):
        read(content[:-20])


def test_matlab_sparse_matrices_words_and_other_names(tmp_path):
    words = np.array(["no", "yes", "no"], dtype=object)
    savemat(tmp_path / "t.mat", {"fea": sparse.csc_array(np.eye(3)), "gnd": words, "seed": 7})
    X, y = cl.read_data(tmp_path / "t.mat")
    assert (X.toarray().tolist(), y.tolist()) == (np.eye(3).tolist(), ["no", "yes", "no"])


@pytest.mark.parametrize(
    ("name", "target", "X_name", "y_name"),
    [
        ("held_out.mat", None, "Xval", "yval"),
        ("splits.mat", None, "X", "y"),
        ("splits.mat", "ytest", "Xtest", "ytest"),
        ("splits.npz", "y_train", "x_train", "y_train"),
        ("with_note.mat", None, "X", "y"),
        ("v4.mat", None, "X", "y"),
        ("sparse_y.mat", None, "X", "y"),
    ],
)
def test_features_are_paired_with_their_own_target(name, target, X_name, y_name):
    arrays = (loadmat if name.endswith(".mat") else np.load)(INPUTS / name)
    X, y = cl.read_data(INPUTS / name, target=target)
    assert X.shape == (6, 2)
    assert_array_equal(sparse.csr_array(X).toarray(), sparse.csr_array(arrays[X_name]).toarray())
    assert_array_equal(y, sparse.coo_array(arrays[y_name]).toarray().ravel())


def test_other_names_are_paired_only_where_the_rows_leave_no_doubt(tmp_path):
    X, other, labels = np.eye(3), np.ones((3, 2)), [0, 1, 1]
    np.savez(tmp_path / "t.npz", X=X, trainX=other, trainY=labels)
    assert_array_equal(cl.read_data(tmp_path / "t.npz")[0], other)
    np.savez(tmp_path / "t.npz", X=X, W=other.T, labels=labels)
    assert_array_equal(cl.read_data(tmp_path / "t.npz")[0], X)
    np.savez(tmp_path / "t.npz", X=X, test_data=other, test_labels=labels)
    with pytest.raises(ValueError, match=r"holds X \(3, 3\), test_data \(3, 2\), test_labels"):
        cl.read_data(tmp_path / "t.npz")


def test_no_vector_is_guessed_beside_a_matlab_string_that_may_be_the_target(read):
    # In the file, a name of one letter is a tag of four bytes, and then the letter.
    content = (INPUTS / "with_note.mat").read_bytes().replace(b"\1\0\1\0y", b"\1\0\1\0w")
    with pytest.raises(ValueError, match=r"w \(6,\).*--target.*cellstr"):
        read(content)
    assert read(content, target="w").X.shape == (6, 2)


def test_target_names_one_of_several_vectors(tmp_path):
    np.savez(tmp_path / "t.npz", X=np.ones((2, 1)), age=[3, 4], kind=["é", "b"])
    with pytest.raises(ValueError, match=r"age \(2,\).*--target"):
        cl.read_data(tmp_path / "t.npz")
    X, y = cl.read_data(tmp_path / "t.npz", target="kind")
    assert (X.tolist(), y.tolist()) == ([[1], [1]], ["é", "b"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.eye(2), "y": np.array([{}, {}])}, "allow_pickle"),
        ({"X": np.ones((3, 2)), "y": [0, 1]}, "each of the 3 rows"),
        ({"X": [[1, 2], [np.nan, 3]], "y": [0, 1]}, "t.npz: X is nan in row 1"),
        ({"train": np.eye(2), "test": np.eye(2), "y": [0, 1]}, "a matrix X and a vector y"),
        ({"X": np.eye(2), "y": np.eye(2), "weights": [1, 2]}, "a matrix X and a vector y"),
    ],
)
def test_faulty_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "t.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        cl.read_data(tmp_path / "t.npz")
