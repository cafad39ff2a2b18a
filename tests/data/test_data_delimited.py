import gzip

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from coupling_lab.data.reading import read_data, read_table

HEADER = "length,site,mass,label\n"
ROWS = "1.5,north,-20,yes\n2.25,south,3e2,no\n0.125,north,4.5,no\n7,south,0,yes\n"
CLEAN = HEADER + ROWS
X = [[1.5, 1, 0, -20], [2.25, 0, 1, 300], [0.125, 1, 0, 4.5], [7, 0, 1, 0]]
Y = ["yes", "no", "no", "yes"]


def in_quotes(text, quote):
    rows = (line.split(",") for line in text.splitlines())
    return "".join(",".join(quote + cell + quote for cell in row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return write_and_read


SAME_TABLE = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "the same without a header": ROWS.replace(",", ";").replace(".", ","),
    "quoted decimal commas": in_quotes(CLEAN, '"').replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned with spaces": CLEAN.replace(",", "   "),
    "a space after each comma": CLEAN.replace(",", ", "),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and no header": "\ufeff" + ROWS,
    "double quotes": in_quotes(CLEAN, '"'),
    "single quotes": in_quotes(CLEAN, "'"),
    "no header": ROWS,
    "title": "Field survey\n\n" + CLEAN,
    "title with a comma": "Field survey, 2024\n" + CLEAN,
    "padded title": "Field survey,,,\nExported:,2024-05-01,,\n,,,\n" + CLEAN,
    "title and no header": "Field survey\n" + ROWS,
    "blank trailing rows": CLEAN + "\n,,,\n  \n",
    "trailing separators": HEADER + ROWS.replace("\n", ",\n"),
    "an empty first column": "".join("," + line for line in CLEAN.splitlines(keepends=True)),
    "no final newline": CLEAN.rstrip(),
    "accented names": "längd,côté,größe,étiquette\n" + ROWS,
    "typographic minus": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_variants_give_the_clean_table(read, content):
    table = read(content)
    assert (table.X.tolist(), table.y.tolist()) == (X, Y)


def test_names_lines_and_choices(read):
    table = read("Survey\n\n" + CLEAN.replace(",", ";").replace(".", ","))
    assert table.feature_names == ("length", "site=north", "site=south", "mass")
    assert (table.target_name, table.source) == ("label", "data.csv")
    assert table.lines.tolist() == [4, 5, 6, 7]
    for topic, words in {
        "separator": "semicolon",
        "decimal mark": "comma",
        "header": "Line 3",
        "title": "line 1",
        "target": "'label', the last column",
        "encoded columns": "'site' ('north', 'south')",
        "dropped rows": "No row",
    }.items():
        assert words in table.choices[topic]


def test_markup_and_formulas_stay_text(read):
    table = read("<script>,=1+1,$é$\n1,2,0\n3,4,1\n")
    assert (*table.feature_names, table.target_name) == ("<script>", "=1+1", "$é$")


@pytest.mark.parametrize("target", ["length", 0, "0", -4, np.int64(0)])
def test_target_by_name_or_index(read, target):
    table = read(CLEAN, target=target)
    assert table.y.tolist() == [1.5, 2.25, 0.125, 7]
    assert table.X[0].tolist() == [1, 0, -20, 0, 1]


def test_floats_survive_pandas_and_its_index_is_no_feature(read):
    values = np.random.default_rng(0).normal(size=(50, 3)) * [1e-200, 1, 1e200]
    table = read(pd.DataFrame(values, columns=["a", "b", "y"]).to_csv())
    assert_array_equal(np.column_stack([table.X, table.y]), values)
    assert "row labels" in table.choices["dropped columns"]


def test_compressed_table(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert read_data(tmp_path / "t.csv.gz")[0].tolist() == X


@pytest.mark.parametrize(
    "values",
    [
        ("a;b", "c;d"),
        ("'80s", "'90s"),
        ("<=50K", ">50K"),
        ("+", "-"),
        ("None", "Some"),
        ("TRUE", "FALSE"),
    ],
)
def test_awkward_words_are_categories(read, values):
    table = read("".join(f"{row}.5,{values[row % 2]},{row}\n" for row in range(6)))
    assert table.feature_names[1:] == tuple(f"column 1={value}" for value in sorted(values))
    assert table.y.tolist() == list(range(6))


@pytest.mark.parametrize("header", ["", "cap,odour,class\n"])
def test_a_table_of_words_keeps_every_row(read, header):
    assert read(header + "x,a,p\nb,n,e\nx,n,p\nb,a,e\n").y.tolist() == list("pepe")


@pytest.mark.parametrize("time", ["2024-01-01 12:30", "1/2/2024 9:05:00", "12:30:00"])
def test_times_do_not_make_a_table_libsvm(read, time):
    assert read(f"t,a,y\n{time},1,0\n{time},2,1\n", drop="t").X.tolist() == [[1], [2]]


def test_one_column_of_decimal_commas_does_not_split_the_rows(read):
    table = read("red;big;0,25\nblue;big;1,5\nred;big;2,5\nblue;big;3,5\n")
    assert (table.X.shape, table.y.tolist()) == ((4, 3), [0.25, 1.5, 2.5, 3.5])


def test_row_labels_beside_words_are_no_feature(read):
    assert read(",a,y\n1,red,p\n2,blue,q\n").X.tolist() == [[0, 1], [1, 0]]


def test_many_categories_are_stored_sparse(read):
    table = read("site,y\n" + "".join(f"s{row % 200:03},{row}\n" for row in range(400)))
    assert sparse.issparse(table.X)
    assert_array_equal(table.X.toarray(), np.tile(np.eye(200), (2, 1)))


def test_dropped_rows_are_listed_and_leave_no_category(read):
    table = read(HEADER + "?,east,1,no\n" + ROWS + "1,north,2,\n", missing="drop")
    assert (table.X.tolist(), table.lines.tolist()) == (X, [3, 4, 5, 6])
    assert "2 of 6 rows" in table.choices["dropped rows"]
    assert "lines 2, 7" in table.choices["dropped rows"]


def test_line_numbers_count_the_lines_inside_a_cell(read):
    assert read('a,note,y\n1,"two\nlines",0\n2,one,1\n').lines.tolist() == [2, 4]


def test_a_column_is_judged_on_every_row(read):
    numbers = "".join(f"{row},{row % 2}\n" for row in range(60))
    assert read("a,y\n" + numbers).X.ravel().tolist() == list(range(60))
    with pytest.raises(ValueError, match=r"line 62: column 'a'.*'oops'"):
        read("a,y\n" + numbers + "oops,1\n")
    with pytest.raises(ValueError, match="line 2: column 'a' looks numeric"):
        read("a,y\nmm,1\n" + "".join(f"{row},{row % 2}\n" for row in range(11_000)))
    with pytest.raises(ValueError, match="line 2: column 'a' looks numeric"):
        read("a,y\n" + "low,1\n" * 20 + numbers, header=True)


RESOLVED = [
    (
        "a,y\n1,0\n?,1\n3,1\n",
        r"line 3: column 'a'.*'\?'.*--missing drop",
        {"missing": "drop"},
        [[1], [3]],
    ),
    ("a,y\nEU,0\nNA,1\n", "line 3.*--missing category", {"missing": "category"}, [[1, 0], [0, 1]]),
    (
        "a,b,y\n1,1,0\n2,1,1\n3,x,1\n",
        "line 4: column 'b'.*'x'.*--drop b",
        {"drop": "b"},
        [[1], [2], [3]],
    ),
    (
        "a,y\n2,0\n2,1\nmore,1\n",
        "line 4.*'more'.*--categorical a",
        {"categorical": ["a"]},
        [[1, 0], [1, 0], [0, 1]],
    ),
    (
        "a,y\nAa,0\naa,1\n",
        "line 3.*'Aa' and 'aa'.*--categorical a",
        {"categorical": [0]},
        [[1, 0], [0, 1]],
    ),
    ("a;y\n1,234;0\n5;1\n", "line 2.*'1,234'.*--decimal ,", {"decimal": ","}, [[1.234], [5]]),
    ("a;y\n1.234;0\n5;1\n", "line 2.*'1.234'.*--thousands .", {"thousands": "."}, [[1234], [5]]),
    ('a,y\n"1,234.5",0\n5.5,1\n', "line 2.*--thousands ,", {"thousands": ","}, [[1234.5], [5.5]]),
    (
        "a;y\n1\xa0234,5;0\n5,5;1\n",
        "line 2.*--thousands ' '",
        {"thousands": " "},
        [[1234.5], [5.5]],
    ),
    ("0,1,2\n5,3,0\n6,1,1\n", "line 1.*--header", {"header": True}, [[5, 3], [6, 1]]),
    ("0,1,2\n5,3,0\n", "line 1.*--no-header", {"header": False}, [[0, 1], [5, 3]]),
    ("400,450,kind\n" + "1,2,a\n1,2,b\n" * 4, "line 1.*--header", {"header": True}, [[1, 2]] * 8),
    ("a§y\n1§0\n2§1\n", "single column.*--separator", {"separator": "§"}, [[1], [2]]),
    ("a~y\n1~0\n2~1\n", "single column.*--separator", {"separator": "~"}, [[1], [2]]),
    ("é,y\n1,0\n2,1\n".encode("cp1252"), "--encoding cp1252", {"encoding": "cp1252"}, [[1], [2]]),
    (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}, X),
]


@pytest.mark.parametrize(("content", "message", "options", "expected"), RESOLVED)
def test_the_message_names_the_option_that_resolves_it(read, content, message, options, expected):
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, **options).X.tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n ,,\n", "is empty"),
        (HEADER, "no rows of data"),
        (CLEAN + "1,north,2\n", "line 6: the row has 3 cells"),
        (CLEAN + "1,north,2,5,no\n", "line 6: the row has 5 cells"),
        (HEADER + "1,north\n" + ROWS, "line 2: the row has 2 cells"),
        ("1,north,2\n" + ROWS, "line 1: the row has 3 cells"),
        ("site,mass,label\n" + ROWS, "line 1: the row has 3 cells"),
        ("1,2\n" + CLEAN, "line 1: the row has 2 cells"),
        ("1.5,north,oops,yes\n" + ROWS, "line 1: the row could be column names or data"),
        (CLEAN + CLEAN, "line 6: column 'length'.*'length'"),
        (CLEAN + '1,"north,2,no\n', "line 6.*quote"),
        (CLEAN + '1,",2,no\n2,",3,no\n', "line 6.*quote"),
        (CLEAN.replace("-20", "inf"), "line 2: column 'mass'.*'inf'"),
        (CLEAN.replace("-20", "1e999"), "line 2: column 'mass'.*'1e999'"),
        ("a;y\n1.5;0,5\n2.5;1,5\n3;2,5\n", "line 2: column 'a'.*'1.5'"),
        ("a;y\n1,5;0\n2,5;1\ninf;1\n", "line 4: column 'a'.*'inf'"),
        (CLEAN.replace("-20", "1_0"), "line 2: column 'mass'.*'1_0'"),
        (CLEAN.replace("no\n", "yes\n"), "'label' has a single class, 'yes'"),
        ("a,y\n5%,0\n6%,1\n7%,1\n", "line 2: column 'a' looks numeric"),
        ("a,y\n$5,0\n$6,1\n$7,1\n", "line 2: column 'a' looks numeric"),
        ("a,y\n2024-01-01,0\n2024-01-02,1\n2024-01-03,1\n", "line 2: column 'a'.*--drop a"),
        ("a,b,y\nx,1,2\nz,3,4\nTotal,4,6\n", "line 4: column 'a' has 'Total'"),
        ("a,b,y\n1,,0\n2,,1\n", "every cell of column 'b' is missing"),
    ],
)
def test_faulty_files_are_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "weight"}, "no column 'weight' for target.*'length', 'site'"),
        ({"target": 4}, "no column 4 for target"),
        ({"target": "mass", "drop": ["mass"]}, "target can't also be"),
        ({"drop": [0, 1, 2]}, "no column left"),
        ({"missing": "zero"}, "missing .* must be one of"),
        ({"separator": "::"}, "separator .* one character"),
        ({"encoding": "nonsense"}, "encoding .* not a text encoding"),
    ],
)
def test_bad_options_are_named(read, options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, **options)


def test_a_shared_name_cannot_pick_the_target(read):
    with pytest.raises(ValueError, match="columns 0, 1 share"):
        read("a,a,b\n1,2,3\n4,6,8\n", target="a")


def test_a_column_of_weights_is_neither_a_feature_nor_the_target(read, tmp_path):
    table = read("a,y,w\n1,p,2\n2,q,NA\n3,q,0.5\n4,p,0\n", weights="w", missing="drop")
    assert (table.X.tolist(), table.y.tolist()) == ([[1], [3], [4]], ["p", "q", "p"])
    assert (table.weights.tolist(), table.lines.tolist()) == ([2, 0.5, 0], [2, 4, 5])
    assert "'w'" in table.choices["weights"]
    assert read(CLEAN).weights is None
    with pytest.raises(ValueError, match="Call read_table"):
        read_data(tmp_path / "data.csv", weights=0)


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [
        ("-1", {}, "line 3: column 'w' holds the weights, but '-1' is negative"),
        ("heavy", {}, "line 3: column 'w' holds the weights, so it needs numbers, not 'heavy'"),
        ("inf", {}, "line 3: column 'w' holds the weights, so it needs numbers, not 'inf'"),
        ("", {"missing": "category"}, "line 3: column 'w' has a missing cell"),
        ("1", {"target": "w"}, "can't also be the target"),
        ("1", {"drop": "w"}, "can't also be the target, or in drop"),
    ],
)
def test_faulty_weights_are_refused(read, cell, options, message):
    with pytest.raises(ValueError, match=message):
        read(f"w,a,y\n2,1,p\n{cell},2,q\n1,3,q\n", weights="w", **options)
