import bz2
import gzip
import lzma

import pytest
from scipy import sparse

from coupling_lab.data.reading import read_table

CLEAN = "-1\n+1 1:0.5 3:-2\n-1 2:1e-3\n+1 1:3 4:1\n-1\n"
X = [[0, 0, 0, 0], [0.5, 0, -2, 0], [0, 0.001, 0, 0], [3, 0, 0, 1], [0, 0, 0, 0]]
Y = [-1, 1, -1, 1, -1]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return write_and_read


SAME_TABLE = {
    "clean": CLEAN,
    "comments": "# a, b; c 123456789:1\n" + CLEAN.replace("\n", " # nan 9:9\n"),
    "unsorted": CLEAN.replace("1:0.5 3:-2", "3:-2 1:0.5"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(" ", "\t"),
    "blank lines": CLEAN.replace("\n", " \n\n"),
    "query ids": CLEAN.replace("+1", "+1 qid:7"),
    "indices from zero": "-1\n+1 0:0.5 2:-2\n-1 1:1e-3\n+1 0:3 3:1\n-1",
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_variants_give_the_clean_table(read, content):
    table = read(content)
    assert isinstance(table.X, sparse.csr_array)
    assert table.X.has_canonical_format
    assert (table.X.toarray().tolist(), table.y.tolist()) == (X, Y)


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".xz", lzma)])
def test_compressed_files(read, suffix, codec):
    packed = codec.compress(CLEAN.encode())
    assert read(packed, "data" + suffix).X.toarray().tolist() == X
    with pytest.raises(ValueError, match="damaged, cut short"):
        read(packed[:-9], "data" + suffix)


def test_lines_names_and_index_base(read):
    table = read("# title\n1 1:1\n\n2 2:1\n")
    assert (table.lines.tolist(), table.feature_names) == ([2, 4], ("1", "2"))
    assert "start at 1" in table.choices["index base"]
    assert "start at 0" in read("1 0:1\n2 2:1\n").choices["index base"]


def test_words_as_labels(read):
    assert read("spam 1:1\nham 2:1\n").y.tolist() == ["spam", "ham"]


def test_the_widest_file_stays_sparse(read):
    table = read("1 1:1\n2 2000000:5\n")
    assert (table.X.shape, table.X.nnz, table.X[1, 1_999_999]) == ((2, 2_000_000), 2, 5)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2:nan", "'2:nan'"),
        ("1 2:-inf", "'2:-inf'"),
        ("1 2:1e999", "'2:1e999'"),
        ("1 2:0,5", "'2:0,5'"),
        ("1 2:", "'2:'"),
        ("1 2:1e 3:7", "'2:1e'"),
        ("1 2:1 3", "'3'"),
        ("1 -2:1", "'-2:1'"),
        ("1 2:1 2:3", "index 2 occurs twice"),
        ("1 2000001:1", "past the limit"),
        ("1 1000000000000:1", "past the limit"),
        ("nan 2:1", "label 'nan'"),
        ("inf 2:1", "label 'inf'"),
        ("1,2 2:1", "label '1,2'"),
        ("yes 2:1", "words"),
        ("1:1 2:1", "not with a label"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(read, row, message):
    with pytest.raises(ValueError, match=f"data, line 6: .*{message}"):
        read(CLEAN + row + "\n" + CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# nothing\n\n", "is empty"),
        ("1 1:1\n1 2:1\n", "single class"),
        ("1 1: 5 2: 6\n2 1: 7 2: 8\n", "line 1"),
        ("1 1:nan\n2 1:inf\n", "line 1"),
        ("1 1:0,5 2:1,5\n2 1:2,5 2:3,5\n", "line 1.*decimal point"),
    ],
)
@pytest.mark.parametrize("name", ["data", "data.csv"])
def test_a_faulty_file_is_refused(read, name, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_column_options_are_not_ignored(read):
    with pytest.raises(ValueError, match="LIBSVM file, to which target"):
        read(CLEAN, target=0)
