"""What stands around a table: sums, units and notes. And one table as an array, or in parts."""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import coupling_lab as cl
from coupling_lab.data.limits import MAX_LINE_CHARACTERS

INPUTS = Path(__file__).parents[1] / "inputs"
TWELVE = np.loadtxt(INPUTS / "sum_row.csv", delimiter=",", skiprows=1, max_rows=12)
FRAME = pd.DataFrame(TWELVE, columns=["a", "b", "y"])
CSV = FRAME.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "t").write_text(text)
        return cl.read_table(tmp_path / "t", **options)

    return from_text


@pytest.mark.parametrize(
    "name, package, said",
    [
        ("records.json", "json", "a JSON array"),
        ("records.ods", "python_calamine", "The sheet 'Sheet1'"),
        ("parts.parquet", "pyarrow", "in 2 parts"),
        ("units_row.csv", "csv", "second header row (line 2) was skipped"),
        ("footnote.csv", "csv", "note below the table (line 15) was skipped"),
    ],
)
def test_the_twelve_rows_are_read(name, package, said):
    pytest.importorskip(package)
    table = cl.read_table(INPUTS / name)
    assert_array_equal(np.column_stack([table.X, table.y]), TWELVE)
    assert table.feature_names == ("a", "b") and said in " ".join(table.choices.values())


def test_a_sum_row_is_refused_and_without_it_there_are_twelve(read):
    with pytest.raises(ValueError, match="line 15: the last row holds the sums"):
        cl.read_table(INPUTS / "sum_row.csv")
    assert len(read((INPUTS / "sum_row.csv").read_text().rpartition("-1.19")[0]).y) == 12


@pytest.mark.parametrize(
    "text",
    [
        CSV + "-1.18,54,3.92\n",  # summed before the cells were rounded
        "a,y\n" + "".join(f"{k % 5 + 3},{k % 2}\n" for k in range(10)) + "5,5\n",  # a mean beside
        "who,y\n" + "".join(f"{'pq'[k % 2]},{k}\n" for k in range(10)) + "Summe,45\n",
    ],
)
def test_other_sum_rows_are_refused(read, text):
    with pytest.raises(ValueError, match="holds the sums"):
        read(text)


@pytest.mark.parametrize(
    "rows",
    [
        [[1, -2], [-1, 2], [3, 1], [-3, -1], [0, 0]],
        [[1, 2], [2, 3], [3, 5]],
        [[1, 0], [0, 0], [0, 1], [0, 0], [1, 1]],
        [[1, 1], [2, 0], [3, 1], [6, 0]],
        [TWELVE.sum(axis=0).tolist(), *TWELVE.tolist()],
    ],
)
def test_a_row_that_happens_to_be_a_sum_is_kept(read, rows):
    assert len(read(pd.DataFrame(rows).add_prefix("x").to_csv(index=False)).y) == len(rows)


@pytest.mark.parametrize(
    "text",
    [
        CSV + "Source: made up\n",  # or a row that was cut short
        CSV + "\n-1.2\n",
        CSV + "\nSecond table\n1,2,3\n",
        CSV + "\nSecond table,,\n1,2,3\n",
        CSV.replace("y\n", "y\nlow,low,4\n"),
        CSV.replace("y\n", "y\nNA,NA,NA\n"),
        CSV.replace("y\n", "y\nlow,low,low\n") + "low,1,2\n",
    ],
)
def test_what_may_be_data_is_not_skipped(read, text):
    with pytest.raises(ValueError, match=r"line \d"):
        read(text)


def test_an_array_may_be_one_long_line(read):
    text = FRAME.to_json(orient="records")
    assert len(read(text[:-1] + " " * MAX_LINE_CHARACTERS + "]").y) == 12


def test_an_error_that_ods_saves_as_zero_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("content.xml", '<cell office:value="0"><text:p>#DIV/0!</text:p></cell>')
    with pytest.raises(ValueError, match="#DIV/0! in a cell that it saves as 0"):
        cl.read_table(tmp_path / "t.ods")


def test_parts_are_joined_by_their_numbers(tmp_path):
    pytest.importorskip("pyarrow")
    frame = FRAME.assign(kind=list("pq" * 6)).rename_axis("row")
    for row in range(13):  # the last is empty
        frame[row : row + 1].astype({"kind": "category"}).to_parquet(tmp_path / f"part.{row}.pq")
    (tmp_path / ".part.0.pq.crc").touch()
    table = cl.read_table(tmp_path)
    assert_array_equal(table.X, TWELVE)
    assert list(table.y) == list("pq" * 6)


@pytest.mark.parametrize(
    "name, frame, message",
    [
        ("test-0.parquet", FRAME, r"several splits \(test, train\)"),
        ("train-1.parquet", FRAME[["b", "a", "y"]], "other columns"),
        ("year=2020/0.parquet", FRAME, "folders inside"),
        ("notes.txt", None, "'notes.txt' is not one"),
    ],
)
def test_a_folder_of_more_than_one_table_is_refused(tmp_path, name, frame, message):
    pytest.importorskip("pyarrow")
    FRAME.to_parquet(tmp_path / "train-0.parquet")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"" if frame is None else frame.to_parquet())
    with pytest.raises(ValueError, match=message):
        cl.read_table(tmp_path)
