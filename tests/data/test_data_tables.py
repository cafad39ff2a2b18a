"""One table as a zipped CSV file, JSON lines, Parquet and Excel, saved as people save them."""

import datetime
import gzip
import io
import re
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import coupling_lab as cl
from coupling_lab.cli import main, parse_arguments
from coupling_lab.data import limits
from coupling_lab.report.subject import load_subject

FRAME = pd.DataFrame(
    {
        "length": [1.5, 2.25, 0.125, 7],
        "site": ["north", "south", "north", "south"],
        "mass": [-20, 300, 4, 0],
        "label": ["yes", "no", "no", "yes"],
    }
)
CSV = FRAME.to_csv(index=False)
JSON = FRAME.to_json(orient="records", lines=True)
HEADER, ROWS = list(FRAME), FRAME.to_numpy().tolist()
X = [[1.5, 1, 0, -20], [2.25, 0, 1, 300], [0.125, 1, 0, 4], [7, 0, 1, 0]]
Y = ["yes", "no", "no", "yes"]
FORMATS = ["csv", "csv.zip", "jsonl", "json", "parquet", "xlsx"]


def saved(frame, suffix):
    if suffix == "parquet":
        pytest.importorskip("pyarrow")
        return frame.to_parquet()
    if suffix == "xlsx":
        return workbook(
            Sheet1=[list(frame), *frame.astype(object).to_numpy(na_value=None).tolist()]
        )
    if suffix in ("jsonl", "json"):
        return frame.to_json(orient="records", lines=suffix == "jsonl", date_format="iso").encode()
    text = frame.to_csv(index=False)
    return zipped({"t.csv": text}) if suffix == "csv.zip" else text.encode()


def zipped(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def workbook(**sheets):
    book, content = pytest.importorskip("openpyxl").Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def edited(content, old, new):
    """A workbook with a change in its XML, for what openpyxl itself doesn't write."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return zipped({name: re.sub(old, new, archive.read(name)) for name in archive.namelist()})


def is_clean(table):
    return (table.X.tolist(), table.y.tolist()) == (X, Y)


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="data", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cl.read_table(tmp_path / name, **options)

    return write_and_read


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_table_under_any_name(read, suffix):
    content = saved(FRAME, suffix)
    for table in (
        read(content),
        read(content, f"T.{suffix.upper()}"),
        read(gzip.compress(content), f"t.{suffix}.GZ"),
    ):
        assert is_clean(table)
        assert table.feature_names == ("length", "site=north", "site=south", "mass")


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_takes_the_options_for_columns(read, suffix):
    frame = FRAME.assign(
        flag=[True, False, False, True],
        code=["10", "20", "10", "30"],
        level=[2, 1, 2, 2],
        share=pd.array([1, 2, None, 4], dtype="Int64"),
    )
    options = {"target": "label", "drop": ["length", "mass"], "categorical": "level"}
    table = read(saved(frame, suffix), **options, weights="share", missing="drop")
    assert table.feature_names[2:] == ("flag=False", "flag=True", "code", "level=1", "level=2")
    assert table.X[:, 2:].tolist() == [[0, 1, 10, 0, 1], [1, 0, 20, 1, 0], [0, 1, 30, 0, 1]]
    assert (table.y.tolist(), table.weights.tolist()) == (["yes", "no", "yes"], [1, 2, 4])
    content = saved(FRAME.assign(site=["north", None] * 2), suffix)
    assert read(content, missing="category").feature_names[1:3] == ("site=", "site=north")


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_reads_decimal_commas_on_request(read, suffix):
    frame = FRAME.assign(mass=["-20,0", "300", "4", "1.000,5"])
    with pytest.raises(ValueError, match="looks numeric"):
        read(saved(frame.drop(columns="length"), suffix))
    if "csv" not in suffix:  # A cell that is stored as a number has no marks: 2.125 is not 2125.
        table = read(saved(frame.assign(length=2.125), suffix), thousands=".")
        assert table.X[:, [0, 3]].tolist() == [[2.125, m] for m in (-20, 300, 4, 1000.5)]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1, 2, None, 4], "[34]: column 'mass' has a missing cell.*--missing drop"),
        (["1", "2", "x", "4"], "[34]: column 'mass' looks numeric, but 'x'"),
        (pd.date_range("2020-01-01", periods=4), "[12]: column 'mass'.*2020-01-01.*--drop mass"),
    ],
)
def test_every_format_names_a_faulty_cell(read, suffix, column, message):
    content = saved(FRAME.assign(mass=column), suffix)
    with pytest.raises(ValueError, match=message):
        read(content)
    assert read(content, drop="mass").X.tolist() == [row[:3] for row in X]


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_command_builds_the_same_problem_from_every_format(tmp_path, suffix):
    (path := tmp_path / f"t.{suffix}").write_bytes(saved(FRAME, suffix))
    args = parse_arguments(["analyze", str(path), "--scale", "none", "--out", "report"])
    problem = load_subject(args).problem
    assert (problem.X.tolist(), problem.y.tolist()) == (X, [1, -1, -1, 1])


@pytest.mark.parametrize("suffix", FORMATS[1:])
def test_a_file_that_is_cut_short_or_has_no_rows_is_refused(read, suffix):
    with pytest.raises(ValueError, match=r"cut short|line [14]: .* is not JSON"):
        read(saved(FRAME, suffix)[:-20])
    with pytest.raises(ValueError, match="no rows of data"):
        read(saved(FRAME[:0], suffix))


@pytest.mark.parametrize(
    ("suffix", "package", "extra"),
    [("parquet", "pyarrow", "parquet"), ("xlsx", "openpyxl", "excel")],
)
def test_a_missing_package_is_named(tmp_path, monkeypatch, capsys, suffix, package, extra):
    content = b"PAR1\x15" if suffix == "parquet" else zipped({"xl/workbook.xml": ""})
    (path := tmp_path / "t").write_bytes(content)
    monkeypatch.setitem(sys.modules, package, None)
    assert main(["analyze", str(path), "--out", str(tmp_path / "out")]) == 1
    assert re.search(rf"pip install {package}.*\[{extra}\]", capsys.readouterr().err)


@pytest.mark.parametrize("start", ["PAR1", "PK", "{a}", "[cm]"])
def test_a_header_that_starts_like_another_format_is_csv(read, start):
    assert is_clean(read(CSV.replace("length", start)))


def test_a_zipped_folder_from_macos(read):
    text = "Survey\n" + CSV.replace(",", ";").replace(".", ",")
    members = {"d/": "", "d/.DS_Store": "\0", "d/T.CSV": text, "__MACOSX/d/._T.CSV": "\0"}
    assert is_clean(read(zipped(members)))


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "xlsx"])
def test_other_formats_can_be_zipped(read, suffix):
    assert is_clean(read(zipped({f"t.{suffix}": saved(FRAME, suffix)})))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"train.csv": CSV, "test.csv": CSV}, r"2 files \('train.csv', 'test.csv'\)"),
        ({}, "holds no file"),
        ({"t.csv": CSV + "1,2\n"}, "data/t.csv, line 6"),
        ({"xl/workbook.bin": ""}, r"\.xlsb.*Save it as \.xlsx"),
    ],
)
def test_faulty_archives_are_refused(read, members, message):
    with pytest.raises(ValueError, match=message):
        read(zipped(members))


def test_json_lines_keep_every_digit_and_their_line_numbers(read):
    values = (np.random.default_rng(0).normal(size=20) * 1e-7).tolist()
    text = "".join(f'{{"date": {a!r}, "y": {10**20 * n}}}\r\n\r\n' for n, a in enumerate(values))
    table = read("\ufeff" + text)
    assert (table.X[:, 0].tolist(), table.y[-1]) == (values, 19e20)
    assert table.lines.tolist() == list(range(1, 40, 2))


def test_a_key_that_the_first_line_lacks_does_not_become_the_target(read):
    table = read('{"length": 1, "mass": 2, "label": "no"}\n' + JSON, missing="drop")
    assert is_clean(table)


def test_keys_in_different_orders_need_a_target(read):
    text = JSON.replace('"mass":0,"label":"yes"', '"label":"yes","mass":0')
    with pytest.raises(ValueError, match=r"different orders.*--target"):
        read(text)
    assert is_clean(read(text, target="label"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FRAME.to_json(), "single JSON object.*lines=True"),
        (FRAME.to_json(orient="values"), "row 1: .* is not an object.*lines=True"),
        (FRAME.to_json(orient="records", indent=2)[:-9], "line 24: this is not JSON"),
        ('[{"a": 1, "y": 2}, {"a": 3, "a": 4}]', "the key 'a' is repeated"),
        ("[]", "is empty"),
        ("[0,1,0]\n[1,2,1]\n[0,3,1]\n", "line 2: this is not JSON.*must be an object"),
        (JSON.replace('"mass":4', '"mass":4,"mass":5'), "line 3: the key 'mass' is repeated"),
        (JSON.replace('"mass":4', '"mass":[4]'), "line 3: column 'mass' holds nested.*--drop mass"),
        (JSON.replace(":300", ":1").replace(":4", ":true"), "line 3: .* but 'True' is not"),
    ],
)
def test_faulty_json_is_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, "t.json")


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.set_axis([7, 3, 9, 4]),
        FRAME.rename_axis("id"),
        FRAME.set_axis(pd.date_range("2020", periods=4, name="day")),
        FRAME.set_axis(pd.MultiIndex.from_product([["a", "b"], [1, 2]], names=["k", None])),
        FRAME.convert_dtypes(),
        FRAME.astype({"length": "float32", "site": "category", "mass": "int16"}),
        FRAME.assign(site=pd.Categorical(FRAME.site, ["west", "south", "north"], ordered=True)),
        FRAME.assign(site=pd.Categorical([1, 2, 1, 2])),
        FRAME.assign(length=[Decimal(length) for length in FRAME.length]),
    ],
)
def test_parquet_with_an_index_or_other_types(read, frame):
    assert is_clean(read(saved(frame, "parquet")))


def test_a_named_index_is_left_out_unless_asked_for(read):
    content = saved(FRAME.set_index("label"), "parquet")
    assert "'label' (row labels)" in read(content).choices["dropped columns"]
    assert is_clean(read(content, target="label"))


@pytest.mark.parametrize(
    ("cell", "held"),
    [
        ([1.0, 2.0], "nested"),
        ({"a": 1}, "nested"),
        (b"1", "bytes"),
        (datetime.date(2020, 1, 1), "dates"),
        (pd.Timestamp("2020-01-01", tz="UTC"), "dates"),
        (pd.Timedelta(days=1), "dates or times"),
    ],
)
def test_parquet_columns_that_are_neither_numbers_nor_words(read, cell, held):
    content = saved(FRAME.assign(extra=[None, cell, cell, cell]), "parquet")
    with pytest.raises(ValueError, match=f"row 2: column 'extra' holds {held}.*--drop extra"):
        read(content)
    assert is_clean(read(content, drop="extra"))


def test_a_sheet_with_a_title_margins_and_empty_rows(read):
    table = [HEADER, ROWS[0], [], *ROWS[1:], [], [" "]]
    rows = [
        [None, *row] for row in [["Field\nsurvey"], ["Date:", datetime.date.today()], [], *table]
    ]
    table = read(workbook(Empty=[], Data=rows))
    assert is_clean(table)
    assert table.lines.tolist() == [5, 7, 8, 9]
    assert "'Data'" in table.choices["format"]
    assert "rows 1, 2" in table.choices["title"]


def test_a_sheet_without_a_header_or_with_row_labels(read):
    assert is_clean(read(workbook(Data=ROWS)))
    FRAME.to_excel(content := io.BytesIO())
    assert is_clean(read(content.getvalue()))


def test_one_of_several_sheets_must_be_chosen(read):
    content = workbook(Notes=[["About the survey"]], Data=[HEADER, *ROWS])
    with pytest.raises(ValueError, match=r"sheets 'Notes', 'Data'.*--sheet"):
        read(content)
    assert all(is_clean(read(content, sheet=sheet)) for sheet in ("Data", 1, "1"))
    with pytest.raises(ValueError, match=r"no sheet 'data'.*'Notes', 'Data'"):
        read(content, sheet="data")
    with pytest.raises(ValueError, match=r"sheet .* doesn't apply"):
        read(CSV, sheet=0)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, *ROWS, [11, "Total", 284, "no"]], "row 6: .*as a summary would"),
        ([HEADER, *ROWS, ["Source: survey"]], "row 6: .*'Source: survey'"),
        ([HEADER, *ROWS, [1, "north", "#DIV/0!", "no"]], "row 6: column 'mass' has a missing"),
        ([[line] for line in CSV.splitlines()], "single column.*Text to Columns"),
        ([HEADER, *ROWS, {"XFD": 1}, *[[]] * 7000, [1]], "16,384 columns.*the limit is"),
    ],
)
def test_faulty_sheets_are_refused(read, rows, message):
    with pytest.raises(ValueError, match=message):
        read(workbook(Data=rows, Empty=[]))


def test_tables_side_by_side_are_joined_only_on_request(read):
    content = workbook(Data=[[*HEADER, None, "z"], *([*row, None, row[0]] for row in ROWS)])
    with pytest.raises(ValueError, match=r"side by side.*\(--drop 'column 4'\).*--drop z"):
        read(content)
    assert is_clean(read(content, drop=["column 4", "z"]))
    assert read(content, drop="column 4").target_name == "z"


def test_formulas_count_only_once_they_are_calculated(read):
    content = workbook(Data=[HEADER, *ROWS[:3], [7, "south", "=1-1", "yes"]])
    zero = edited(content, rb"</f><v ?/>|</f><v></v>", b"</f><v>0</v>")
    for uncalculated in (content, zero):
        with pytest.raises(ValueError, match="formulas that were never calculated"):
            read(uncalculated)
    assert is_clean(read(edited(zero, rb'fullCalcOnLoad="1"', b"")))


def test_the_older_excel_format():
    pytest.importorskip("python_calamine")
    assert is_clean(cl.read_table(Path(__file__).parents[1] / "inputs" / "survey.xls"))


@pytest.mark.parametrize("suffix", FORMATS[1:])
def test_limits_are_checked_before_pandas_builds_the_table(read, monkeypatch, suffix):
    content = saved(FRAME, suffix)
    monkeypatch.setattr(pd.DataFrame, "__init__", None)
    if suffix == "parquet":
        monkeypatch.setattr("pyarrow.parquet.read_table", None)
    monkeypatch.setattr(limits, "MAX_VALUES", 15)
    with pytest.raises(ValueError, match=r"(16|20) stored values; the limit is 15"):
        read(content)


@pytest.mark.parametrize("suffix", ["csv.zip", "parquet", "xlsx"])
def test_the_limit_on_bytes_counts_them_uncompressed(read, monkeypatch, suffix):
    content = saved(FRAME.assign(site=[letter * 30_000 for letter in "abcd"]), suffix)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", len(content))
    monkeypatch.setattr(pd.DataFrame, "__init__", None)
    with pytest.raises(ValueError, match="MiB, uncompressed"):
        read(content)


def test_identifiers_in_parquet_are_refused_but_numbers_saved_as_text_are_not(read):
    numbers = pd.Series(range(limits.MAX_CATEGORIES + 1))
    frame = pd.DataFrame({"a": numbers.astype(str), "y": numbers % 2})
    assert_array_equal(read(saved(frame, "parquet")).X[:, 0], numbers)
    with pytest.raises(ValueError, match=r"'a' passes the limit.*--drop a"):
        read(saved(frame.assign(a="user" + frame.a), "parquet"))
