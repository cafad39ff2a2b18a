"""PyTorch and JAX models as problems, against each library's own plain use."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coupling_lab as cl
from coupling_lab.storage.fingerprint import fingerprint

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(22, 4)).astype(np.float32), RANDOM.integers(3, size=22)
TOKENS = RANDOM.integers(3, size=(22, 5)).astype(np.int32)


def network(*middle, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 5), *(middle or [nn.Tanh()]), nn.Linear(5, 3))


def jax_loss(params, X, y):
    import jax

    first, first_bias, second, second_bias = params
    scores = jax.numpy.tanh(X @ first.T + first_bias) @ second.T + second_bias
    return -jax.numpy.take_along_axis(jax.nn.log_softmax(scores), y[:, None], axis=1).mean()


@pytest.fixture(params=["torch", "jax"])
def adapt(request):
    """Builds the same problem from `network()` through either adapter."""
    if request.param == "torch":
        return lambda model, X=X, y=Y, **more: cl.from_torch(model, F.cross_entropy, X, y, **more)
    pytest.importorskip("jax")
    return lambda model, X=X, y=Y, **more: cl.from_jax(
        jax_loss, [p.detach().numpy() for p in model.parameters()], X, y, **more
    )


def plain(model, loss, X, y, x, rows):
    """One minibatch's loss and gradient, by loading x into a copy of the model."""
    model = copy.deepcopy(model).double()
    trained = [p for p in model.parameters() if p.requires_grad]
    nn.utils.vector_to_parameters(torch.tensor(x), trained)
    inputs = torch.tensor(X[rows])
    inputs = inputs.double() if inputs.is_floating_point() else inputs
    value = loss(model(inputs), torch.tensor(y[rows]))
    gradients = torch.autograd.grad(value, trained, materialize_grads=True)
    return value.item(), torch.cat([g.ravel() for g in gradients]).numpy()


def assert_matches(problem, model, X=X, y=Y, loss=F.cross_entropy):
    random = np.random.default_rng(1)
    x = problem.start(None) + 0.3 * random.normal(size=(3, problem.d))
    rows = random.integers(problem.n, size=(3, 5))
    expected = [plain(model, loss, X, y, *each)[1] for each in zip(x, rows, strict=True)]
    assert_allclose(problem.batch_gradient(x, rows), expected, atol=1e-13)
    values = [[plain(model, loss, X, y, x[k], [r])[0] for r in rows[k]] for k in range(3)]
    assert_allclose(problem.losses(x, rows), values, atol=1e-13)
    value, gradient = plain(model, loss, X, y, x[0], np.arange(problem.n))
    assert problem.value(x[0]) == pytest.approx(value, abs=1e-13)
    assert_allclose(problem.full_gradient(x)[0], gradient, atol=1e-13)


@pytest.mark.parametrize("block", [2**21, 64])
def test_values_and_gradients_in_blocks_of_any_size(adapt, block, monkeypatch):
    model = network()
    problem = adapt(model)
    monkeypatch.setattr(type(problem), "_block_elements", block)
    assert_array_equal(problem.start(None), nn.utils.parameters_to_vector(model.parameters()).data)
    assert_matches(problem, model)


class Tied(nn.Module):
    """Integer inputs, a weight used twice, a buffer, a frozen layer and an unused parameter."""

    def __init__(self):
        super().__init__()
        self.embed, self.frozen, self.out = nn.Embedding(3, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.out.weight = self.embed.weight
        self.frozen.requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(()))
        self.register_buffer("scale", torch.rand(4))

    def forward(self, tokens):
        return self.out(self.scale * self.frozen(self.embed(tokens).mean(1)).tanh())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 3, batch_first=True)

    def forward(self, X):
        return self.lstm(X[..., None])[0][:, -1]


def convolutional():
    layers = nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(6, 3)
    return nn.Sequential(*layers)


@pytest.mark.parametrize(
    "build, inputs",
    [
        (Tied, TOKENS),
        (Recurrent, X),
        (convolutional, X),
        (lambda: network(nn.BatchNorm1d(5), nn.Dropout(0.5)).eval(), X),
        (lambda: network(nn.LayerNorm(5), nn.Dropout(0.0)), X),
    ],
)
def test_awkward_torch_models(build, inputs):
    torch.manual_seed(0)
    model = build()
    problem = cl.from_torch(model, nn.CrossEntropyLoss(), torch.tensor(inputs), Y.astype(np.int32))
    assert problem.d == sum(p.numel() for p in model.parameters() if p.requires_grad)
    with torch.inference_mode():
        found = problem.full_gradient(problem.start(None))
    assert_allclose(found, problem.full_gradient(problem.start(None)), atol=1e-15)
    assert_matches(problem, model, inputs)


def test_the_model_and_global_settings_are_left_alone(adapt):
    model = network()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    problem = adapt(model)
    start = problem.start(None)
    cl.record(problem, 0.1, replicas=3, rng=0)
    for name, p in model.named_parameters():
        assert torch.equal(p, before[name])
        assert (p.dtype, p.grad, model.training) == (torch.float32, None, True)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_default_dtype() == torch.float32
    nn.init.zeros_(model[0].weight)
    assert_array_equal(problem.start(None), start)


def test_jax_keeps_its_precision_setting_and_its_order_and_compiles_few_shapes():
    jax = pytest.importorskip("jax")
    from jax.flatten_util import ravel_pytree

    traces = []

    def loss(params, X, y):
        traces.append(1)
        return ((X @ params["w"] + params["b"] - y) ** 2).mean() / 2

    with jax.enable_x64(False):
        params = {"w": jax.numpy.arange(4.0), "b": jax.numpy.array(7.0)}
        problem = cl.from_jax(loss, params, X, Y, convex=True)
        assert_array_equal(problem.start(None), ravel_pytree(params)[0])
        traces.clear()
        for m in range(1, 33):
            problem.batch_gradient(np.ones((m, 5)), np.zeros((m, 2), dtype=int))
        assert 1 <= len(traces) <= 7
        expected = np.linalg.lstsq(np.c_[np.ones(22), X], Y)[0]
        assert_allclose(problem.minimizer(), expected, atol=1e-12)
        assert jax.numpy.ones(1).dtype == np.float32


def test_threads_and_copies_agree(adapt):
    problem = adapt(network())
    x, rows = RANDOM.normal(size=(40, 4, problem.d)), RANDOM.integers(22, size=(40, 4, 3))
    expected = list(map(problem.batch_gradient, x, rows))
    for each in (problem, pickle.loads(pickle.dumps(problem)), copy.deepcopy(problem)):
        with ThreadPoolExecutor(4) as pool:
            assert_array_equal(list(pool.map(each.batch_gradient, x, rows)), expected)
        assert fingerprint(each) == fingerprint(adapt(network()))


def test_the_content_follows_weights_and_data(adapt):
    variants = [(network(),), (network(seed=1),), (network(), X + 1), (network(), X, Y[::-1])]
    assert len({fingerprint(adapt(*each)) for each in variants}) == 4


def test_the_content_follows_structure_loss_and_frozen_parts():
    frozen = [network(), network()]
    for value, model in enumerate(frozen):
        nn.init.constant_(model[0].bias, value).requires_grad_(False)
    models = [network(), network(nn.ELU(1.0)), network(nn.ELU(2.0)), *frozen]
    problems = [cl.from_torch(model, F.cross_entropy, X, Y) for model in models]
    problems += [cl.from_torch(network(), nn.MultiMarginLoss(margin=m), X, Y) for m in (1.0, 2.0)]
    assert len({fingerprint(problem) for problem in problems}) == 7


def test_one_row_for_each_replica_needs_its_own_axis(adapt):
    problem = adapt(network())
    with pytest.raises(ValueError, match=r"rows\[:, None\]"):
        problem.losses(np.zeros((3, problem.d)), np.arange(3))


def test_what_needs_a_minimiser_is_refused_at_once(adapt):
    problem = adapt(network(), L=3.0, G=2.0)
    assert (problem.convex, problem.L, problem.G, problem.G_source) == (False, 3.0, 2.0, "given")
    with pytest.raises(cl.NoMinimizerError, match=r"not convex.*x0=.*loss_curve"):
        problem.minimizer()


class Single(nn.Module):
    def forward(self, X):
        return X.float().double()


@pytest.mark.parametrize(
    "middle, loss, words",
    [
        (nn.Dropout(0.1), F.cross_entropy, "dropout.*paired_runs"),
        (nn.RReLU(), F.cross_entropy, "random.*paired_runs"),
        (nn.BatchNorm1d(5), F.cross_entropy, "batch normalisation.*paired_runs"),
        (Single(), F.cross_entropy, "float32"),
        (nn.Tanh(), nn.CrossEntropyLoss(reduction="sum"), "mean over the batch"),
        (nn.Tanh(), nn.CrossEntropyLoss(reduction="none"), "one number"),
        (nn.Tanh(), nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3])), "class weights"),
    ],
)
def test_torch_losses_that_are_no_finite_sum_in_float64(middle, loss, words):
    model = network(middle)
    state = torch.get_rng_state()
    with pytest.raises(ValueError, match=words):
        cl.from_torch(model, loss, X, Y)
    assert torch.equal(state, torch.get_rng_state())


def test_a_penalty_on_the_users_own_model_is_refused():
    model = network()
    with pytest.raises(ValueError, match="penalty"):
        cl.from_torch(model, lambda o, y: F.cross_entropy(o, y) + model[0].weight.norm(), X, Y)


def test_jax_losses_that_are_no_finite_sum_in_float64():
    jax = pytest.importorskip("jax")

    def dropped(w, X, y):
        return (X * jax.random.bernoulli(jax.random.key(0), 0.5, X.shape) @ w).mean()

    for loss, words in [
        (dropped, "dropout.*paired_runs"),
        (lambda w, X, y: (((X - X.mean(0)) @ w - y) ** 2).mean(), "normalisation.*paired_runs"),
        (lambda w, X, y: (((X @ w)[:, None] - y) ** 2).mean(), "different shapes"),
        (lambda w, X, y: ((X @ w.astype("float32") - y) ** 2).mean(), "float32"),
        (lambda w, X, y: X @ w, "one number"),
    ]:
        with pytest.raises(ValueError, match=words):
            cl.from_jax(loss, np.ones(4), X, Y)


def test_data_is_checked_and_paired_by_index(adapt):
    for arguments, words in [((X[1:], Y), "21 rows"), ((X * np.nan, Y), "X must be finite")]:
        with pytest.raises(ValueError, match=words):
            adapt(network(), *arguments)
    assert_array_equal(adapt(network(), pd.DataFrame(X), pd.Series(Y)[::-1]).y, Y)


def test_nothing_else_imports_the_frameworks():
    code = (
        "import sys, coupling_lab as cl; [getattr(cl, name) for name in cl.__all__]; "
        "assert not {'torch', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("batch_size", [1, 8])
def test_a_plain_loop_with_adam_is_replayed(adapt, batch_size):
    settings = {"optimizer": cl.adam(), "batch_size": batch_size, "epochs": 3}
    run = cl.record(adapt(network()), 0.01, replicas=3, rng=0, **settings)
    inputs, targets = torch.tensor(X).double(), torch.tensor(Y)
    for orders, found in zip(run.orders(), run.iterates[:, 0], strict=True):
        model = network().double()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for rows in (rows for order in orders for rows in torch.tensor(order).split(batch_size)):
            optimizer.zero_grad()
            F.cross_entropy(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
        assert_allclose(found, nn.utils.parameters_to_vector(model.parameters()).data, atol=1e-10)


def test_measurements_agree_with_the_same_model_as_a_built_in_problem():
    pytest.importorskip("jax")
    rows, targets = X.astype(float), Y.astype(float)
    linear = nn.Linear(4, 1, bias=False)
    nn.init.zeros_(linear.weight)
    built_in = cl.least_squares(rows, targets)
    known = {"convex": True, "L": built_in.L, "mu": built_in.mu}
    problems = [
        built_in,
        cl.from_torch(
            linear, lambda out, y: ((out[:, 0] - y) ** 2).mean() / 2, rows, targets, **known
        ),
        cl.from_jax(
            lambda w, X, y: ((X @ w - y) ** 2).mean() / 2, np.zeros(4), rows, targets, **known
        ),
    ]
    options = {
        cl.coupling_distance: {"position": 2, "component": "worst"},
        cl.coupling_map: {"positions": [2], "components": [1]},
        cl.iterate_bias: {"position": 2},
        cl.loss_curve: {"at": [(0, 2)]},
        cl.settled_offset: {"epochs": 2},
        cl.drift: {"positions": [2]},
        cl.variance_reduction: {"methods": ["sgdo", "saga"]},
        cl.shuffling_variance: {},
    }
    for measure, own in options.items():
        expected, *others = (
            measure(each, 0.05, batch_size=6, replicas=64, rng=0, **own)
            .to_frame()
            .select_dtypes("number")
            for each in problems
        )
        for table in others:
            pd.testing.assert_frame_equal(table, expected, rtol=1e-5, atol=1e-12)
