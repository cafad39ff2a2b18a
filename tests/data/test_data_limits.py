import gzip
import tracemalloc
from pathlib import Path

import pytest

from coupling_lab.data import limits
from coupling_lab.data.reading import read_table


def test_a_file_that_expands_hugely_is_refused(tmp_path):
    # Joined gzip members are one file; this one expands to 16 GiB.
    (tmp_path / "big.gz").write_bytes(gzip.compress(b"1" * 2**24) * 1024)
    with pytest.raises(ValueError, match="limit of 256 MiB"):
        read_table(tmp_path / "big.gz")


@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [
        ("\n", limits.MAX_ROWS + 1, "5,000,001 lines; the limit"),
        ("1", limits.MAX_LINE_CHARACTERS + 1, "line 1: longer than the limit"),
        ("1,", limits.MAX_COLUMNS, "line 1: 100,001 columns"),
    ],
)
def test_oversized_files_are_refused(tmp_path, piece, count, message):
    (tmp_path / "big.csv").write_text(piece * count)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / "big.csv")


def test_too_many_cells_are_refused_before_the_rows_are_split(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUES", 29)
    (tmp_path / "t.csv").write_text("a,b,y\n" + "1,5,0\n\n" * 9 + "a ragged row\n")
    with pytest.raises(ValueError, match="30 stored values; the limit is 29"):
        read_table(tmp_path / "t.csv")


def test_a_huge_index_is_refused_before_the_rows_are_parsed(tmp_path):
    (tmp_path / "t").write_text("0 1:1\n1 1:faulty\n1 2:1 1000000000000:1\n")
    with pytest.raises(ValueError, match=r"line 3.*past the limit"):
        read_table(tmp_path / "t")


def test_a_column_of_identifiers_is_refused_before_the_rest_is_read(tmp_path):
    rows = "".join(f"user{row},{row},{row % 2}\n" for row in range(70_000))
    (tmp_path / "ids.csv").write_text("id,a,y\n" + rows + "a ragged row\n")
    with pytest.raises(ValueError, match=r"line 10002: text column 'id'.*--drop id"):
        read_table(tmp_path / "ids.csv")


@pytest.mark.parametrize("row", ["{0} 1:{1} 900:1\n", "{1},site{2},{0}\n"])
def test_memory_grows_no_faster_than_the_rows(tmp_path, row):
    def peak(rows):
        text = "".join(row.format(n % 2, n / 7, n % 200) for n in range(rows))
        (tmp_path / "data").write_text(text)
        tracemalloc.start()
        try:
            assert len(read_table(tmp_path / "data").y) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    read_first = tmp_path / "first"
    read_first.write_text("0 1:1\n1 1:2\n")
    read_table(read_first)  # so that imports aren't counted
    assert peak(10_000) < 11 * peak(1000)


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert (f"{value // 2**20} MiB" if "BYTES" in name else f"| {value:,} |") in page
