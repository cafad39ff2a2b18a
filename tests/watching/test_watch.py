"""`watch` on a loop of one's own, against direct computation, and its figure."""

import threading

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import coupling_lab as cl
from coupling_lab import plots

THREE = ["loss", "unused_loss", "bias"]


class Loop:
    """SGD on (x − y_r)²/2. `path` holds every row's loss before each step, and after the last."""

    def __init__(self, n, weights=None, **options):
        self.y, self.x = np.random.default_rng(0).normal(size=n), 1.0
        weighted = lambda rows: (self.losses(rows), weights[rows])  # noqa: E731
        self.watch = cl.watch(n, self.losses if weights is None else weighted, rng=0, **options)
        self.path = [self.losses(slice(None))]

    def losses(self, rows):
        return (self.x - self.y[rows]) ** 2 / 2

    def step(self, rows, convert=np.asarray):
        logged = self.losses(rows).mean()
        self.x -= 0.2 * (self.x - self.y[rows].mean())
        self.path.append(self.losses(slice(None)))
        self.watch.step(convert(rows), logged)

    def run(self, orders, size=8, convert=np.asarray):
        for order in orders:
            for begin in range(0, len(order), size):
                self.step(order[begin : begin + size], convert)
            self.watch.end_epoch()
        return self.watch.result()


def shuffles(n, epochs=2, seed=1):
    random = np.random.default_rng(seed)
    return [random.permutation(n) for _ in range(epochs)]


ENDS = {
    "short": lambda order: order,
    "dropped": lambda order: order[:96],
    "padded": lambda order: np.r_[order, order[:4]],
}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("end", ENDS)
def test_a_probe_of_all_rows_is_exact(end, is_weighted):
    n, orders = 100, [ENDS[end](order) for order in shuffles(100)]
    weights = np.arange(n) % 5 if is_weighted else np.ones(n)
    loop = Loop(n, weights if is_weighted else None, points=4)
    result = loop.run(orders)
    table, steps = result.to_frame(), -(-len(orders[0]) // 8)
    assert table["position"].tolist() == [0, 4, 7, 10] * 2 + [0]
    assert result.unmet == result.assumed == ()
    for look in table.itertuples():
        unused = np.setdiff1d(np.arange(n), orders[min(look.epoch, 1)][: 8 * look.position])
        now, start = (loop.path[look.epoch * steps + k] for k in (look.position, 0))
        F, of_unused, start_F, start_of_unused = (
            np.average(losses[rows], weights=weights[rows])
            for losses in (now, start)
            for rows in (slice(None), unused)
        )
        expected = F, of_unused, of_unused - F - (start_of_unused - start_F)
        assert (look.loss, look.unused_loss, look.bias) == pytest.approx(expected, abs=1e-12)
    for name in THREE:
        assert table[f"{name}_lower"].equals(table[name]) and table[f"{name}_upper"].equals(
            table[name]
        )
    assert result.log["loss"][1] == loop.path[1][orders[0][8:16]].mean()
    assert result.log["epochs_elapsed"][[0, 1, steps]].tolist() == [0, 0.08, 1]


@pytest.mark.parametrize("form", ["list", "tuple", "uint8", "tensor", "tensors"])
def test_rows_in_any_form(form):
    if form.startswith("tensor"):
        tensor = pytest.importorskip("torch").tensor
    convert = {
        "list": np.ndarray.tolist,
        "tuple": tuple,
        "uint8": lambda rows: rows.astype(np.uint8),
        "tensor": lambda rows: tensor(rows),
        "tensors": lambda rows: list(tensor(rows)),
    }[form]
    assert (
        Loop(64).run(shuffles(64), convert=convert).table.equals(Loop(64).run(shuffles(64)).table)
    )


def test_a_lone_row_a_range_and_tensors_with_gradients():
    torch = pytest.importorskip("torch")
    x = torch.arange(4.0, requires_grad=True)
    watch = cl.watch(4, lambda rows: x[rows, None].bfloat16(), points=4)
    watch.step(3, x.sum())
    watch.step(range(1, 3), x[:2])
    assert watch.result().table["unused_loss"].tolist() == [1.5, 1, 0]
    assert watch.result().log["loss"].tolist() == [6, 0.5]


def test_a_look_evaluates_only_the_probe_and_each_epoch_starts_with_a_census():
    def losses(rows):
        asked.extend(rows)
        return 3 + np.sin(rows) + len(asked) / 1e9

    asked, order = [], shuffles(5000)[0]
    watch = cl.watch(5000, losses, probe_rows=200, rng=0)
    assert set(asked) == set(range(5000)) and len(asked) < 5100
    asked.clear()
    watch.step(order[:700])
    assert 150 < len(asked) < 300 and "rare rows" in watch.result().assumed[0]
    asked.clear()
    watch.end_epoch()
    assert set(asked) == set(range(5000)) and len(asked) < 5100
    first, second, third = (set(look.rows) for look in watch.result().looks())
    assert first == second and len(second & third) < 50


def test_a_vague_look_becomes_a_census_once_an_epoch_and_a_sample_has_width():
    n, x = 100_000, 0.0
    y = np.arange(n) < 30
    watch = cl.watch(n, lambda rows: np.logaddexp(0, x) - y[rows] * x, rng=0)
    for rows in shuffles(n)[0].reshape(8, -1):
        x = -8.0 - 0.3 * (x < 0)
        watch.step(rows)
    looks = watch.result().table[1:]
    assert looks["loss"].iloc[0] == pytest.approx(np.logaddexp(0, -8) + 8 * 30 / n)
    assert (looks["loss_lower"] < looks["loss_upper"]).tolist() == [False] + [True] * 6


def test_with_a_few_wrong_labels_the_limits_of_F_stay_within_a_factor_of_two():
    def losses(rows):
        asked.append(len(rows))
        return np.logaddexp(0, -x * margins[rows])

    n, x, asked, truths = 64_000, 0.0, [], {}
    margins = np.random.default_rng(0).uniform(1, 3, n) * np.where(np.arange(n) < 15, -1, 1)
    watch = cl.watch(n, losses, rng=0)
    for step, rows in enumerate(shuffles(n)[0].reshape(-1, 250), 1):
        x += 2 * np.mean(margins[rows] / (1 + np.exp(x * margins[rows])))
        truths[step] = x
        watch.step(rows)
    looks = watch.result().table[1:]
    F = [np.logaddexp(0, -truths[step] * margins).mean() for step in looks["step"]]
    assert (looks["loss_lower"] - 1e-12 <= F).all() and (looks["loss_upper"] + 1e-12 >= F).all()
    assert (looks["loss_upper"] <= 2 * looks["loss_lower"]).all() and F[-1] < 0.004
    assert sum(asked) < 4 * n  # a census at each look would take 8


def test_a_probe_of_zeros_is_not_trusted():
    x = np.zeros(20_000)
    watch = cl.watch(len(x), lambda rows: x[rows], rng=0)
    for index, rows in enumerate(shuffles(len(x))[0].reshape(8, -1)[:2]):
        x[np.setdiff1d(np.arange(len(x)), watch.result().probe_rows[-1])[0]] = index
        watch.step(rows)
    assert watch.result().table["loss"].iloc[-1] == 1 / len(x)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_log_has_each_batch_s_composition(is_weighted):
    weights, orders = 1 + is_weighted * (np.arange(64) % 5), shuffles(64)
    loop = Loop(64, weights, points=2)
    log = loop.run(orders).log
    for step, found in enumerate(log["composition"]):
        census, unused = loop.path[step // 4 * 4], orders[step // 8][step % 8 * 8 :]
        batch, rest = (np.average(census[x], weights=weights[x]) for x in (unused[:8], unused))
        assert found == pytest.approx(batch - rest, abs=1e-12)


def buffered(n, size):
    return np.argsort(np.arange(n) + size * np.random.default_rng(0).exponential(size=n))


ORDER = shuffles(400)[0]
NOT_FRESH = {
    "repeated": ([ORDER] * 2, "set_epoch"),
    "repeated, with a dropped batch": ([ORDER[:392]] * 2, "set_epoch"),
    "flip-flop": ([ORDER, ORDER[::-1]], "depends on the last"),
    "stored": ([np.arange(400)], "stored order"),
    "reversed": ([np.arange(400)[::-1]], "stored order"),
    "small buffer": ([buffered(400, 40)], "stored order"),
    "replacement": ([np.random.default_rng(0).integers(400, size=400)], "replacement"),
    "an earlier order": ([ORDER, shuffles(400)[1], ORDER], "epoch 2 began with the same batches"),
    "no end_epoch": ([np.concatenate(shuffles(400))], "end_epoch"),
}


@pytest.mark.parametrize("name", NOT_FRESH)
def test_an_order_that_is_not_fresh_gets_its_losses_but_no_bias(name):
    orders, cause = NOT_FRESH[name]
    result = Loop(400).run(orders)
    assert result.table.filter(like="bias").isna().all(axis=None)
    assert result.table[["loss", "unused_loss"]].notna().all(axis=None)
    assert cause in result.unmet[0] and result.unmet[-1].kind == "bias"
    assert result.unmet[0].kind == "order" and repr(result).startswith("The order.")


@pytest.mark.parametrize(("n", "size"), [(2, 1), (5, 1), (12, 4), (30, 30), (100, 7), (600, 32)])
def test_a_fresh_order_raises_no_alarm(n, size):
    for end in (n, n - n % size):
        orders = [order[:end] for order in shuffles(n, 150, seed=end)]
        result = Loop(n, points=1).run(orders, size)
        assert result.unmet == result.assumed == ()


def test_one_process_s_share_of_the_rows_is_pointed_out():
    result = Loop(400).run([order[::2] for order in shuffles(400)])
    assert "other processes" in result.assumed[0] and result.table["bias"].notna().all()
    assert result.diagnosis.startswith("The order. Epoch 0 missed 200 of the 400 rows (1 later")


@pytest.mark.parametrize(
    ("losses", "error", "words"),
    [
        (lambda rows: rows.mean(), ValueError, 'reduction="none"'),
        (lambda rows: np.full(len(rows), rows.mean()), ValueError, "the mean of those asked"),
        (lambda rows: np.ones((len(rows), 3)), ValueError, r"shape \(16, 3\)"),
        (lambda rows: np.arange(3000.0), ValueError, "each of the 16 rows"),
        (lambda rows: None, TypeError, "returned nothing"),
        (lambda rows: np.where(rows == 2500, np.inf, rows), ValueError, "infinite for row 2500"),
        (lambda rows: (rows, np.where(rows == 7, -1, 1)), ValueError, "weight for row 7"),
        (lambda rows: (rows, np.where(rows == 7, np.nan, 1)), ValueError, "weight for row 7"),
        (lambda rows: (rows, 0 * rows), ValueError, "weight 0"),
        (np.ones(3000), TypeError, "a function"),
    ],
)
@pytest.mark.parametrize("probe_rows", [128, 3000])
def test_bad_losses_are_refused_at_once(losses, error, words, probe_rows):
    with pytest.raises(error, match=words):
        cl.watch(3000, losses, probe_rows=probe_rows)


@pytest.mark.parametrize(
    "option", [{"n": 1}, {"points": 0}, {"probe_rows": 10}, {"confidence": 95}, {"rng": -1}]
)
def test_bad_settings_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        cl.watch(**{"n": 1000, "losses": np.sin} | option)


@pytest.mark.parametrize("rows", [[0, 64], [-1], [], [0.0, 1.0], [[0, 1]], [True, False]])
def test_bad_rows_are_refused_and_leave_no_trace(rows):
    loop = Loop(64)
    with pytest.raises(ValueError, match="rows"):
        loop.watch.step(rows, 1.0)
    result, expected = loop.run(shuffles(64)), Loop(64).run(shuffles(64))
    assert result.table.equals(expected.table) and result.log.equals(expected.log)


def test_a_row_of_weight_zero_may_have_no_loss():
    watch = cl.watch(4, lambda rows: (np.where(rows, rows, np.nan), rows > 0))
    assert watch.result().table["loss"].tolist() == [2]


@pytest.mark.parametrize(
    ("layer", "words"), [("Dropout", "dropout"), ("BatchNorm1d", "batch norm")]
)
def test_a_model_in_training_mode_is_refused_or_stops_the_watch(layer, words):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    middle = torch.nn.Dropout() if layer == "Dropout" else torch.nn.BatchNorm1d(8)
    model = torch.nn.Sequential(torch.nn.Linear(2, 8), middle, torch.nn.Linear(8, 1))
    X, y = torch.randn(64, 2), torch.randn(64, 1)

    def losses(rows):
        return (model(X[rows]) - y[rows]) ** 2

    with pytest.raises(ValueError, match=words):
        cl.watch(64, losses)
    model.eval()
    watch = cl.watch(64, losses)
    model.train()
    with pytest.warns(UserWarning, match=words):
        watch.step(shuffles(64)[0][:8])
    assert len(watch.result().table) == 1


def test_losses_that_never_change_are_pointed_out():
    frozen = cl.watch(64, np.sin)
    frozen.step(shuffles(64)[0][:32])
    assert "no look differed" in frozen.result().unmet[0]


@pytest.mark.parametrize("fault", ["rows", "loss", "held_out", "losses"])
def test_a_later_failure_stops_the_watch_with_one_warning_and_keeps_its_looks(fault):
    loop, (first, second) = Loop(64), shuffles(64)
    before, watch = loop.run([first]).table, loop.watch
    if fault == "losses":
        loop.y = None
    with pytest.warns(UserWarning, match="stopped at step [89]") as caught:
        watch.held_out("low" if fault == "held_out" else 1.0)
        for rows in second.reshape(-1, 8):
            watch.step(rows + 64 * (fault == "rows"), "low" if fault == "loss" else 1.0)
        watch.end_epoch()
    result = watch.result()
    assert len(caught) == 1 and caught[0].filename == __file__ and result.table.equals(before)
    assert "stopped" in repr(result).splitlines()[0]


@pytest.mark.parametrize("probe_rows", [128, 400])
@pytest.mark.parametrize("x", [np.nan, np.inf, 1e100, 1e154])
def test_a_run_that_diverges_goes_on(x, probe_rows):
    loop, (first, second) = Loop(400, probe_rows=probe_rows), shuffles(400)
    before = loop.run([first]).table
    loop.x = x
    for rows in second.reshape(-1, 50):
        loop.watch.step(rows, x)
    loop.watch.end_epoch()
    result = loop.watch.result()
    assert result.table.head(len(before)).equals(before) and result.table["epoch"].max() == 2
    if not np.isfinite(x):
        assert result.table[THREE].tail(8).isna().all(axis=None) and "step 51" in result.unmet[0]
        assert "step 51" in plots.caption(plots.watched(result, Figure().subplots()))


def test_a_result_can_be_read_at_any_time():
    loop, order = Loop(64, points=4), shuffles(64)[0]
    first = loop.watch.result()
    loop.step(order[:16])
    second = loop.watch.result()
    second.table["loss"] = 0.0  # the watch keeps its own
    loop.step(order[16:32])
    assert (len(first.table), len(first.log), len(second.table), len(second.log)) == (1, 0, 2, 1)
    assert loop.watch.result().table.equals(Loop(64, points=4).run([order], 16).table.head(3))


def test_another_thread_reads_whole_looks():
    loop = Loop(64)
    training = threading.Thread(target=loop.run, args=[shuffles(64, 200)])
    training.start()
    while training.is_alive():
        result = loop.watch.result()
        assert len(result.table) == len(result.probe_losses) == len(result.coefficients)
    assert len(loop.watch.result().log) == 1600


def test_end_epoch_twice_is_once():
    loop = Loop(64)
    expected = loop.run(shuffles(64)).table
    loop.watch.end_epoch()
    assert loop.watch.result().table.equals(expected)


def test_a_result_is_saved_printed_and_repeated(tmp_path):
    result = Loop(1000, probe_rows=128).run(shuffles(1000), 50)
    result.save(tmp_path / "run.zip")
    loaded = cl.load(tmp_path / "run.zip")
    assert type(loaded) is cl.WatchedRun and repr(loaded) == repr(result)
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert loaded.log.equals(result.log)
    np.testing.assert_array_equal(loaded.probe_losses, result.probe_losses)
    heading, settings, columns, *lines = repr(result).split("\n\n")[-1].splitlines()
    assert "1000 rows" in heading and "seed=0" in settings
    assert columns.split() == ["epoch", "position", *THREE]
    assert [line.count("[") for line in lines[:5]] == [0, 3, 0, 3, 0] and "5 of 17" in lines[5]
    assert "<table" in result._repr_html_()
    assert Loop(1000, probe_rows=128).run(shuffles(1000), 50).table.equals(result.table)


def lines_of(result, **options):
    ax = plots.watched(result, Figure().subplots(), **options)
    return ax, {line.get_label(): line.get_xydata() for line in ax.lines}


def test_the_figure_has_the_three_curves():
    result = Loop(64, points=4).run(shuffles(64))
    ax, lines = lines_of(result)
    logged, unused, F = (lines[text.get_text()] for text in ax.get_legend().get_texts())
    np.testing.assert_array_equal(logged, result.log[["epochs_elapsed", "loss"]])
    np.testing.assert_array_equal(F, result.table[["epochs_elapsed", "loss"]])
    is_break = np.isnan(unused[:, 1])
    np.testing.assert_array_equal(unused[~is_break, 1], result.table["unused_loss"][:-1])
    assert unused[is_break, 0] == pytest.approx([1, 2])
    assert not ax.collections and "band" not in plots.caption(ax).lower()


def test_the_figure_has_the_held_out_loss_and_a_grouped_log_s_composition():
    loop = Loop(400)
    loop.watch.held_out(2.0)
    blocks = shuffles(400)[0].reshape(4, -1)
    result = loop.run([np.concatenate([rows[np.argsort(loop.y[rows] ** 2)] for rows in blocks])])
    lines = lines_of(result)[1]
    assert lines["held-out rows"].tolist() == [[0, 2]]
    assert np.corrcoef(lines["composition"][:, 1], lines["logged loss"][:, 1])[0, 1] > 0.8


def test_the_figure_averages_a_long_log_within_epochs_and_draws_bands():
    result = Loop(1001, probe_rows=128).run(shuffles(1001), 1)
    result.log["loss"] = result.log["epochs_elapsed"] // 1
    ax, lines = lines_of(result)
    (logged,) = (points for label, points in lines.items() if label.startswith("logged"))
    assert 50 < len(logged) <= 400 and set(logged[:, 1]) == {0, 1}
    assert len(ax.collections) >= 2 and "95% confidence" in plots.caption(ax)


def test_the_figure_of_the_bias():
    result = Loop(64).run(shuffles(64))
    drawn = lines_of(result, show="bias")[1]["bias"][:, 1]
    np.testing.assert_array_equal(drawn[~np.isnan(drawn)], result.table["bias"][:-1])
    with pytest.raises(ValueError, match="set_epoch"):
        lines_of(Loop(400).run([ORDER] * 2), show="bias")
    with pytest.raises(TypeError, match=r"watch\.result\(\)"):
        lines_of(Loop(64).watch)


def test_the_figure_of_a_mean_curve_and_of_a_first_look():
    curve = cl.mean_curve([Loop(64).run(shuffles(64, seed=seed)) for seed in range(8)])
    assert "95% confidence" in plots.caption(lines_of(curve)[0])
    assert len(lines_of(Loop(64).watch.result())[0].get_legend().get_texts()) == 2
