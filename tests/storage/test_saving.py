"""Results come back from a file whole, or not at all."""

import dataclasses
import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from calibration_suite.watching import watched_ones

import coupling_lab as cl
from coupling_lab.storage.atomic import atomic_write

PROBLEM = cl.example(n=6)
FIXTURE = Path(__file__).parents[1] / "reference" / "saved_run_v1.zip"
RELEASED = FIXTURE.parent
EXPECTED = {
    f"{folder}/{name}": expected
    for folder in ("saved-v1", "saved-0.2.0", "saved-0.3.0", "saved-0.4.0")
    for name, expected in json.loads((RELEASED / folder / "expected.json").read_bytes()).items()
}
RESULTS = {
    "Run": lambda: cl.record(
        PROBLEM, [0.1, 0.2], epochs=2, replicas=3, given=(1, 2, 3), rng=2**200
    ),
    "CouplingDistance": lambda: cl.coupling_distance(PROBLEM, 0.1, position=3, component=1),
    "CouplingMap": lambda: cl.coupling_map(PROBLEM, cl.decreasing(0.1)),
    "IterateBias": lambda: cl.iterate_bias(PROBLEM, 0.1, position=3, replicas=64),
    "VarianceReduction": lambda: cl.variance_along_run(PROBLEM, 0.1, epochs=2, replicas=64),
    "Comparison": lambda: cl.compare(PROBLEM, ["cyclic", {"step_size": [0.2, 0.1]}], epochs=2),
    "Convergence": lambda: cl.convergence(PROBLEM, epochs=[2, 4], rule=lambda n, K: 1 / (n * K)),
    "Drift": lambda: cl.drift(PROBLEM, 0.1, replicas=64),
    "LossCurve": lambda: cl.loss_curve(PROBLEM, 0.1, optimizer=cl.adam(), replicas=64),
    "SettledOffset": lambda: cl.settled_offset(PROBLEM, 0.5, epochs=8),
    "ShuffleQuality": lambda: cl.shuffle_quality({"y": [0, 1] * 40}, ordering="reshuffle"),
    "ShufflingVariance": lambda: cl.shuffling_variance(PROBLEM, 0.1),
    "WatchedRun": lambda: watched(0),
    "WatchedCurve": lambda: cl.mean_curve(map(watched, range(8))),
}


def watched(seed):
    return watched_ones(np.linspace(0, 1, 64), 1, 0.1, np.random.default_rng(seed), rng=seed)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Holder(cl.Result):
    content: object


def holder(content):
    return Holder(settings={}, seed=0, content=content)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if dataclasses.is_dataclass(expected):
        assert_same(vars(got), vars(expected))
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(got, expected, check_exact=True, check_index_type=True)
    elif isinstance(expected, dict):
        assert_same(sorted(got.items(), key=str), sorted(expected.items(), key=str))
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert repr(got) == repr(expected)


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, change(data) if member == name else data)


def edit_header(path, **changes):
    rewrite(path, "coupling-lab.json", lambda data: json.dumps({**json.loads(data), **changes}))


@pytest.fixture
def saved(tmp_path):
    holder([np.arange(3.0), 0.25]).save(tmp_path / "saved")
    return tmp_path / "saved"


def test_every_kind_of_result_comes_back_whole_in_a_fresh_process_too(tmp_path):
    public = (getattr(cl, name) for name in cl.__all__ if name[0].isupper())
    assert set(RESULTS) == {kind.__name__ for kind in public if cl.Result in kind.__mro__[1:]}
    for name, measure in RESULTS.items():
        cl.save(result := measure(), tmp_path / name)
        loaded = cl.load(tmp_path / name)
        assert_same(loaded, result)
        assert_same(loaded.to_frame(), result.to_frame())
        assert repr(loaded) == repr(result)
    script = (
        "import sys, coupling_lab as cl\nfor p in sys.argv[1:]: print(type(cl.load(p)).__name__)"
    )
    command = [sys.executable, "-c", script, *RESULTS]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).split() == list(RESULTS)


@pytest.mark.parametrize("ordering", ["flip_flop", np.array([[[5, 0, 0, 1, 2, 3]]])])
def test_a_loaded_run_has_its_orders(ordering, tmp_path):
    run = cl.record(PROBLEM, 0.1, ordering=ordering, rng=2**70)
    run.save(tmp_path / "run")
    assert_same(cl.load(tmp_path / "run").orders(), run.orders())


def test_a_version_1_file_loads_with_its_iterates_and_orders():
    run = cl.load(FIXTURE)
    orders = [
        [[0, 2, 1, 3], [0, 2, 3, 1]],
        [[1, 3, 0, 2], [0, 2, 3, 1]],
        [[1, 3, 0, 2], [1, 2, 3, 0]],
    ]
    assert run.orders().tolist() == orders
    # On the linear example a step adds 1/4 to x, or takes 1/4 off at component 0.
    walks = np.cumsum(np.where(np.reshape(orders, (3, 8)) == 0, -0.25, 0.25), axis=1)
    assert_same(run.iterates, walks[:, [1, 4, 7], None])
    assert (run.seed, run.at) == (2**70, ((0, 2), (1, 1), (1, 4)))


def test_awkward_values_come_back_whole(tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["é", None],
            "mixed": [(1, 2.0), "a"],
            "objects": pd.Series(["a", "b"], dtype=object),
            "kind": pd.Categorical(["b", "a"], ["b", "a"], ordered=True),
            "count": pd.array([2**62 + 1, None], dtype="Int64"),
            "single": np.float32([np.nan, -np.inf]),
            3: [True, False],
        }
    )
    content = [
        *(float("nan"), float("inf"), -0.0, 5e-324, 0.1 + 0.2, 1, 1.0, True, None, -(2**64)),
        *(np.float32(0.1), np.float64(2), np.int8(3), np.True_, np.array(1.5), "float"),
        *((), [("list", [])], {1: 2, (3,): 4}, range(1, 9, 2), cl.Estimate(1.0, -np.inf, np.nan)),
        *(np.empty((0, 3), np.int32), np.eye(3)[::2].T, np.array(["a", "bc"])),
        *(frame, frame[:0], frame[::-1], frame.set_index(["kind", 3]), pd.DataFrame()),
    ]
    result = Holder(settings={}, seed=10**5000, content=content)
    result.save(tmp_path / "file")
    loaded = cl.load(tmp_path / "file")
    assert_same(loaded.content, content)
    assert loaded.seed == 10**5000


def test_a_truncated_file_is_refused_wherever_it_ends(saved):
    data = saved.read_bytes()
    for length in range(len(data)):
        saved.write_bytes(data[:length])
        with pytest.raises(cl.FileFormatError, match="truncated"):
            cl.load(saved)


def test_no_damaged_byte_gives_other_numbers(saved):
    data, original, refused = saved.read_bytes(), cl.load(saved), 0
    for place, byte in enumerate(data):
        saved.write_bytes(data[:place] + bytes([byte ^ 1]) + data[place + 1 :])
        try:
            assert_same(cl.load(saved), original)
        except cl.FileFormatError:
            refused += 1
    assert refused > len(data) / 2


def test_foreign_newer_and_missing_files_are_told_apart(saved, tmp_path):
    np.savez(tmp_path / "foreign.npz", x=np.ones(3))
    with pytest.raises(cl.FileFormatError, match="not a file saved by coupling-lab"):
        cl.load(tmp_path / "foreign.npz")
    edit_header(saved, format=2)
    with pytest.raises(cl.FileFormatError, match=r"format version 2.*Upgrade"):
        cl.load(saved)
    with pytest.raises(FileNotFoundError):
        cl.load(tmp_path / "missing")


@pytest.mark.parametrize(
    ("name", "message"),
    [("colorsys.Thing", "not defined"), ("sweep", "not defined"), ("Run", "other fields")],
)
def test_a_file_cannot_choose_what_is_imported_or_called(saved, name, message, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    edit_header(saved, value=["dataclass", name, ["dict"]])
    with pytest.raises(cl.FileFormatError, match=message):
        cl.load(saved)
    assert "colorsys" not in sys.modules


def test_a_pickled_array_is_refused(saved):
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    rewrite(saved, "0.npy", lambda _: pickled.getvalue())
    with pytest.raises(cl.FileFormatError, match="allow_pickle"):
        cl.load(saved)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(saved):
    data = saved.read_bytes()
    with pytest.raises(TypeError, match="type function can't be saved"):
        holder(holder).save(saved)
    with pytest.raises(TypeError, match="result must be"):
        cl.save(0.5, saved)
    with pytest.raises(KeyboardInterrupt), atomic_write(saved) as file:
        file.write(b"half")
        file.flush()
        assert saved.read_bytes() == data
        raise KeyboardInterrupt
    assert saved.read_bytes() == data
    assert list(saved.parent.iterdir()) == [saved]


def stored_fields(path):
    """The names of the outermost result's fields, read without the library."""
    tree = json.loads(zipfile.ZipFile(path).read("coupling-lab.json"))["value"]
    if tree[0] == "dict":  # a checkpoint's watch
        tree = next(part for _, name, part in tree[1:] if name == "result")
    return [name for _, name, _ in tree[2][1:]]


@pytest.mark.parametrize("name", EXPECTED)
def test_what_an_earlier_release_saved_opens_whole(name, tmp_path):
    result, expected = cl.load(RELEASED / name), EXPECTED[name]
    assert result.seed == expected["seed"]
    if "frame" in expected:
        table = pd.DataFrame(expected["frame"])
        for column, values in result.to_frame()[table.columns].items():
            assert values.isna().tolist() == table[column].isna().tolist()
            assert values.dropna().tolist() == table[column].dropna().tolist()
    elif "runs" in expected:
        runs = [[run.seed, run.component, [rows.tolist() for rows in run.orders]] for run in result]
        assert runs == expected["runs"]
    else:
        assert result.iterates.tolist() == expected["iterates"]
        assert result.orders().tolist() == expected["orders"]
    assert all(hasattr(result, field) for field in stored_fields(RELEASED / name))
    assert all(entry.startswith(f"{entry.kind}: ") for entry in getattr(result, "unmet", ()))
    assert type(result).__name__ in repr(result)
    assert "runs" in expected or "<table" in result._repr_html_()
    result.save(tmp_path / "again")
    assert_same(cl.load(tmp_path / "again"), cl.load(RELEASED / name))


def test_a_stores_cell_opens(tmp_path):
    cells = [cl.load(path) for path in sorted((RELEASED / "saved-v1/store").iterdir())]
    assert [cell.to_frame()["step_size"][0] for cell in cells] == [0.1, 0.2]
    assert [cell.seed for cell in cells] == [3317948402180022, 881681401013790]
    cl.sweep(lambda problem: {"x": 0.5}, PROBLEM, grid={}, store=tmp_path)
    assert cl.load(*tmp_path.iterdir()) == {"x": 0.5}


def test_fields_that_a_class_has_gained_or_lost_are_no_obstacle(saved):
    @dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
    class Changed(cl.Result):
        gained: float = 2.0

    rename = b"test_saving.Holder", f"test_saving.{Changed.__qualname__}".encode()
    rewrite(saved, "coupling-lab.json", lambda data: data.replace(*rename))
    for _ in ("as released", "saved again"):
        result = cl.load(saved)
        assert (type(result), result.gained, result.content[1]) == (Changed, 2.0, 0.25)
        result.save(saved)


def test_saving_over_a_private_file_keeps_it_private(saved):
    saved.chmod(0o600)
    holder(1).save(saved)
    assert (saved.stat().st_mode & 0o777, cl.load(saved).content) == (0o600, 1)


def test_a_write_that_finds_no_room_names_the_path(saved):
    resource, data = pytest.importorskip("resource"), saved.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, limits[1]))
    try:
        with pytest.raises(OSError, match=re.escape(str(saved))):
            holder(np.zeros(2**21)).save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [data]


@pytest.mark.parametrize("rows", [1, 10**5])
def test_a_notebook_shows_a_short_table_in_which_text_stays_text(rows):
    class Table(Holder):
        def _columns(self):
            return {"<i>": ["<b>"] * rows, "x": np.full(rows, 1 / 3)}

    page = Table(settings={"problem": "<s>", "a": "<u>"}, seed=0, content=None)._repr_html_()
    assert not re.search("<[bisu]>", page)
    assert all(f"&lt;{letter}&gt;" in page for letter in "bisu")
    assert "<td>0.3333</td>" in page
    assert len(page) < 5000
