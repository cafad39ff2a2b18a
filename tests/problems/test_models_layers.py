"""Ordinary layers through both adapters, against each framework's own loop in every replica."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coupling_lab as cl
from coupling_lab.storage.fingerprint import fingerprint

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(7, 4)), RANDOM.integers(2, size=7)
TOKENS = RANDOM.integers(3, size=(7, 4))
PIXELS = RANDOM.integers(256, size=(7, 4), dtype=np.uint8)
STEP = 0.3


class Net(nn.Module):
    """Layers, joined by a function of them and the input."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, inputs):
        return self.function(inputs, *self.layers)


def assert_replayed(problem, own_loop):
    """Batches of 3, 3 and 1 row, for two epochs."""
    run = cl.record(problem, STEP, batch_size=3, epochs=2, replicas=3, rng=0)
    for orders, found in zip(run.orders(), run.iterates[:, -1], strict=True):
        batches = [rows for order in orders for rows in np.split(order, [3, 6])]
        assert_allclose(found, own_loop(batches), rtol=0, atol=1e-12)


def assert_torch_replayed(model, inputs, loss=F.cross_entropy, plain=None, plain_loss=None):
    """`plain` is the model's function as one would write it for float64 and any batch."""

    def own_loop(batches):
        own = copy.deepcopy(model).double()
        if plain:
            own.function = plain
        optimizer = torch.optim.SGD(own.parameters(), STEP)
        for rows in batches:
            optimizer.zero_grad()
            (plain_loss or loss)(own(torch.tensor(inputs[rows])), torch.tensor(Y[rows])).backward()
            optimizer.step()
        return nn.utils.parameters_to_vector(own.parameters()).data

    assert_replayed(cl.from_torch(model, loss, inputs, Y), own_loop)


def on_tokens(layer, **options):
    embedding = nn.Embedding(3, 4, **options)
    return nn.Sequential(embedding, layer, nn.Flatten(), nn.Linear(16, 2))


def recurrent(kind):
    return on_tokens(Net(lambda x, layer: layer(x)[0], kind(4, 4, batch_first=True)))


TORCH_MODELS = {
    "embedding": lambda: on_tokens(nn.Tanh()),
    "padding": lambda: on_tokens(nn.Tanh(), padding_idx=0),
    "bag": lambda: nn.EmbeddingBag(3, 2, padding_idx=1),
    "attention": lambda: on_tokens(
        Net(lambda x, layer: layer(x, x, x)[0], nn.MultiheadAttention(4, 2, batch_first=True))
    ),
    "transformer": lambda: on_tokens(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)).eval(),
    "conv1d": lambda: on_tokens(nn.Sequential(nn.Conv1d(4, 4, 3, padding=1), nn.GroupNorm(2, 4))),
    "conv2d": lambda: on_tokens(
        nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv2d(1, 4, 3, padding=1), nn.MaxPool2d(2))
    ),
    "rnn": lambda: recurrent(nn.RNN),
    "gru": lambda: recurrent(nn.GRU),
    "lstm": lambda: recurrent(nn.LSTM),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", TORCH_MODELS)
def test_torch_layers(name):
    torch.manual_seed(0)
    assert_torch_replayed(TORCH_MODELS[name](), TOKENS)


def test_padding_in_a_single_row_is_noticed_and_other_models_stay_vectorised():
    torch.manual_seed(0)
    tokens, y = np.ones((3000, 4), dtype=int), np.arange(3000) % 2
    model = on_tokens(nn.Tanh(), padding_idx=0)
    assert cl.from_torch(model, F.cross_entropy, tokens, y)._is_vectorised
    for row in (0, 1500, 2999):
        padded = np.where(np.arange(3000)[:, None] == row, 0, tokens)
        problem = cl.from_torch(model, F.cross_entropy, padded, y)
        gradients = problem.gradient(np.tile(problem.start(None), (3, 1)), np.full(3, row))
        assert_array_equal(gradients[:, :4], 0.0)


def test_squeeze_before_a_binary_loss():
    torch.manual_seed(0)
    binary = F.binary_cross_entropy_with_logits
    assert_torch_replayed(
        nn.Linear(4, 1),
        X,
        loss=lambda out, y: binary(out.squeeze(), y.float()),
        plain_loss=lambda out, y: binary(out[:, 0], y.double()),
    )


@pytest.mark.parametrize("is_stored", [False, True])
def test_zeros_as_the_first_state(is_stored):
    def forward(x, rnn):
        state = rnn.first.expand(1, len(x), 2) if is_stored else torch.zeros(1, len(x), 2)
        return rnn(x[..., None], state)[1][0]

    torch.manual_seed(0)
    layer = nn.GRU(1, 2, batch_first=True)
    layer.first = torch.zeros(2)
    assert_torch_replayed(Net(forward, layer), X, plain=lambda x, rnn: rnn(x[..., None])[1][0])


@pytest.mark.parametrize("scale", [lambda x: x / 255, lambda x: x.float().div(255.0)])
def test_bytes_divided_by_255(scale):
    torch.manual_seed(0)
    model = Net(lambda x, layer: layer(scale(x)), nn.Linear(4, 2))
    assert_torch_replayed(model, PIXELS, plain=lambda x, layer: layer(x.double() / 255))
    assert torch.get_default_dtype() == torch.float32


def pruned():
    from torch.nn.utils import prune

    return on_tokens(prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script", "ignore:The .grad attribute")
@pytest.mark.parametrize(
    "build, words",
    [
        (lambda: on_tokens(nn.Tanh(), sparse=True), "on a few rows"),
        (lambda: on_tokens(nn.Tanh(), max_norm=100.0), "changes its own parameters"),
        (lambda: on_tokens(nn.Tanh(), scale_grad_by_freq=True), "scale_grad_by_freq"),
        (lambda: on_tokens(Net(lambda x: x + 1e-3 * x.float())), "float32"),
        (lambda: torch.jit.script(on_tokens(nn.Tanh())), "on a few rows"),
        (pruned, "copy of the model"),
        (lambda: nn.LazyLinear(2), "copy of the model"),
    ],
)
def test_a_torch_model_that_fails_its_trial(build, words):
    torch.manual_seed(0)
    with pytest.raises(ValueError, match=f"(?s)from_torch tried.*{words}.*paired_runs"):
        cl.from_torch(build(), F.cross_entropy, TOKENS, Y)


def test_the_weight_of_a_class_with_a_single_row_is_refused():
    torch.manual_seed(0)
    inputs, loss = RANDOM.normal(size=(2049, 4)), nn.CrossEntropyLoss(torch.tensor([1.0, 9.0]))
    for row in range(0, 2049, 256):
        with pytest.raises(ValueError, match="class weights"):
            cl.from_torch(nn.Linear(4, 2), loss, inputs, 1 * (np.arange(2049) == row))


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def cross_entropy(scores, y):
    import jax

    return -jax.numpy.take_along_axis(jax.nn.log_softmax(scores), y[:, None], axis=1).mean()


def assert_jax_replayed(problem, loss, trained, inputs):
    """`loss` takes only the tree of arrays that are `trained`."""
    import jax
    from jax.flatten_util import ravel_pytree

    @jax.jit
    def step(params, X, y):
        return jax.tree.map(lambda p, g: p - STEP * g, params, jax.grad(loss)(params, X, y))

    def own_loop(batches):
        with jax.enable_x64(True):
            params = jax.tree.map(lambda p: np.asarray(p, np.float64), trained)
            for rows in batches:
                params = step(params, inputs[rows], Y[rows])
            return np.asarray(ravel_pytree(params)[0])

    assert_replayed(problem, own_loop)


def test_an_equinox_module_with_every_kind_of_layer(jax):
    eqx = pytest.importorskip("equinox")

    class Model(eqx.Module):
        layers: tuple
        scale: float  # a setting, which Equinox doesn't train

        def __call__(self, tokens):
            embed, attend, convolve, cell, head = self.layers
            x = jax.vmap(embed)(tokens) * (tokens > 0)[:, None]
            x = convolve(attend(x, x, x).T).T
            state, _ = jax.lax.scan(lambda h, x: (cell(x, h), None), jax.numpy.zeros(2), x)
            return self.scale * head(state)

    key = jax.random.key(0)
    layers = (
        eqx.nn.Embedding(3, 2, key=key),
        eqx.nn.MultiheadAttention(1, 2, key=key),
        eqx.nn.Conv1d(2, 2, 2, key=key),
        eqx.nn.GRUCell(2, 2, key=key),
        eqx.nn.MLP(2, 2, 2, 1, activation=jax.nn.tanh, key=key),
    )

    def loss(model, X, y):
        return cross_entropy(jax.vmap(model)(X), y)

    model = Model(layers, 2.0)
    trained, fixed = eqx.partition(model, eqx.is_inexact_array)
    problem = cl.from_jax(loss, model, TOKENS, Y)
    assert_jax_replayed(
        problem, lambda p, *rows: loss(eqx.combine(p, fixed), *rows), trained, TOKENS
    )


def test_an_equinox_problem_can_be_shipped_and_keyed(jax):
    eqx = pytest.importorskip("equinox")

    def build(activation):
        model = eqx.nn.MLP(4, 2, 2, 1, activation=activation, key=jax.random.key(0))
        return cl.from_jax(lambda model, X, y: cross_entropy(jax.vmap(model)(X), y), model, X, Y)

    problem = build(jax.nn.relu)
    shipped = pickle.loads(cloudpickle.dumps(problem))
    assert shipped.value(problem.start(None)) == problem.value(problem.start(None))
    assert (
        fingerprint(problem) == fingerprint(build(jax.nn.relu)) != fingerprint(build(jax.nn.tanh))
    )


def test_flax_layers(jax):
    linen = pytest.importorskip("flax.linen")

    class Model(linen.Module):
        state_type: type

        @linen.compact
        def __call__(self, tokens):
            x = linen.Conv(2, [2])(linen.MultiHeadAttention(1)(linen.Embed(3, 2)(tokens)))
            return linen.RNN(linen.GRUCell(2, param_dtype=self.state_type))(x)[:, -1]

    def loss_with(state_type):
        return lambda params, X, y: cross_entropy(Model(state_type).apply(params, X), y)

    shapes = jax.eval_shape(Model(np.float32).init, jax.random.key(0), TOKENS)
    random = np.random.default_rng(0)
    params = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), shapes)
    loss = loss_with(np.float64)
    assert_jax_replayed(cl.from_jax(loss, params, TOKENS, Y), loss, params, TOKENS)
    with pytest.raises(ValueError, match=r"(?s)from_jax tried.*float64.*carry.*paired_runs"):
        cl.from_jax(loss_with(np.float32), params, TOKENS, Y)


def test_the_running_statistics_of_an_nnx_module_are_not_trained(jax):
    nnx = pytest.importorskip("flax.nnx")
    model = nnx.BatchNorm(4, use_running_average=True, rngs=nnx.Rngs(0))
    problem = cl.from_jax(lambda model, X, y: model(X).mean(), model, X, Y)
    # The mean is 0 and the variance 1, so the output is bias + scale·X.
    expected = np.r_[np.ones(4), X.mean(axis=0) / np.sqrt(1 + model.epsilon)] / 4
    assert_allclose(problem.full_gradient(problem.start(None)), expected, rtol=1e-6)


def test_squeeze_and_bytes_in_jax(jax):
    optax = pytest.importorskip("optax")

    def loss(w, X, y):  # optax compares the shapes
        return optax.l2_loss((X / 255 @ w).squeeze(), 1.0 * y).mean()

    problem = cl.from_jax(loss, np.ones((4, 1)), PIXELS, Y)
    assert_jax_replayed(
        problem, lambda w, X, y: ((X @ w - y) ** 2).mean() / 2, np.ones(4), PIXELS / 255
    )
