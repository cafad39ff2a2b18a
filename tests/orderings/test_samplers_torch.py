"""Runs under PyTorch's and Hugging Face's samplers, against loops over real DataLoaders."""

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal

import coupling_lab as cl

torch = pytest.importorskip("torch")
data = torch.utils.data

N, BATCH, EPOCHS, STEP_SIZE = 50, 6, 3, 0.1  # three workers need one row of padding
X, Y = truth.data("least_squares", N, 3)
PROBLEM, ROWS = cl.least_squares(X, Y), data.TensorDataset(torch.tensor(X), torch.tensor(Y))
LENGTHS = np.random.default_rng(0).integers(5, 99, N).tolist()


def own(seed):
    return torch.Generator().manual_seed(seed)


def distributed(seed, **options):
    return [data.DistributedSampler(ROWS, 3, rank, seed=seed, **options) for rank in range(3)]


def hugging_face():
    return pytest.importorskip("transformers.trainer_pt_utils")


SAMPLERS = {
    "sequential": lambda seed: data.SequentialSampler(ROWS),
    "random": lambda seed: data.RandomSampler(ROWS),
    "random, own generator": lambda seed: data.RandomSampler(ROWS, generator=own(seed)),
    "weighted": lambda seed: data.WeightedRandomSampler(LENGTHS, 75),
    "weighted, no repeats": lambda seed: data.WeightedRandomSampler(LENGTHS, 20, False, own(seed)),
    "subset": lambda seed: data.SubsetRandomSampler(np.arange(0, N, 3)),
    "subset of a tensor": lambda seed: data.SubsetRandomSampler(torch.randperm(N)[:31]),
    "batches": lambda seed: data.BatchSampler(data.RandomSampler(ROWS), BATCH, False),
    "whole batches": lambda seed: data.BatchSampler(data.RandomSampler(ROWS), BATCH, True),
    "distributed": distributed,
    "distributed, cut": lambda seed: distributed(seed, drop_last=True),
    "distributed batches": lambda seed: [
        data.BatchSampler(sampler, BATCH // 3, False) for sampler in distributed(seed)
    ],
    "grouped": lambda seed: hugging_face().LengthGroupedSampler(BATCH, lengths=LENGTHS),
    "grouped, distributed": lambda seed: [
        hugging_face().DistributedLengthGroupedSampler(2, None, 3, rank, seed, lengths=LENGTHS)
        for rank in range(3)
    ],
}


def train(made, drop_last):
    """Data-parallel SGD: each worker has a DataLoader, and a step averages their losses."""
    workers, loaders = made if isinstance(made, list) else [made], []
    for sampler in workers:
        how = {"sampler": sampler, "batch_size": BATCH // len(workers), "drop_last": drop_last}
        if isinstance(sampler, data.BatchSampler):
            how = {"batch_sampler": sampler}
        # Without a generator of its own, a loader would draw from the samplers' global one.
        loaders.append(data.DataLoader(ROWS, generator=own(0), **how))
    weights = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([weights], STEP_SIZE, momentum=0.5)
    for epoch in range(EPOCHS):
        for sampler in (getattr(worker, "sampler", worker) for worker in workers):
            if isinstance(sampler, data.DistributedSampler):
                sampler.set_epoch(epoch)
        for batches in zip(*loaders, strict=True):
            optimizer.zero_grad()
            losses = [((rows @ weights - y) ** 2).mean() / 2 for rows, y in batches]
            torch.stack(losses).mean().backward()
            optimizer.step()
    return weights.detach().numpy()


@pytest.mark.parametrize(
    "name, drop_last", [*((name, False) for name in SAMPLERS), ("distributed", True)]
)
def test_a_run_replays_a_real_loop(name, drop_last):
    calls = []

    def make(seed):
        calls.append((seed, torch.get_rng_state()))
        return SAMPLERS[name](seed)

    how = {"batch_size": BATCH, "drop_last": drop_last, "optimizer": cl.sgd(0.5), "epochs": EPOCHS}
    run = cl.record(PROBLEM, STEP_SIZE, ordering=cl.from_sampler(make), replicas=3, rng=0, **how)
    for end, (seed, state) in zip(run.iterates[:, 0], calls[-3:], strict=True):
        torch.set_rng_state(state)
        assert_allclose(end, train(SAMPLERS[name](seed), drop_last), rtol=1e-12)
    assert len(np.unique(run.iterates, axis=0)) == (1 if name == "sequential" else 3)
    is_biased = name.startswith(("weighted", "subset"))
    expected = ["objective"] * is_biased + ["same orders"] * (name == "sequential")
    assert [entry.kind for entry in run.unmet] == expected


def test_threads_share_the_global_generator_and_leave_it_alone():
    def orders(threads):
        shuffled = cl.from_sampler(lambda seed: data.RandomSampler(range(569)))
        how = {"epochs": 2, "replicas": 1024, "threads": threads, "rng": 0}
        return cl.record(cl.example(), 0.01, ordering=shuffled, **how).orders()

    state = torch.manual_seed(5).get_state()
    found = orders(4)
    assert torch.equal(torch.get_rng_state(), state) and torch.initial_seed() == 5
    assert len(np.unique(found.reshape(2048, -1), axis=0)) == 2048
    torch.manual_seed(6)
    assert_array_equal(found, orders(1))


def test_a_seed_that_does_not_reach_the_sampler_is_pointed_out():
    forgotten = cl.from_sampler(lambda seed: distributed(0))
    run = cl.record(PROBLEM, 0.1, epochs=8, ordering=forgotten, batch_size=3, replicas=2)
    assert [entry.kind for entry in run.unmet] == ["same orders"]
    outside = own(0)
    shared = cl.from_sampler(lambda seed: data.RandomSampler(ROWS, generator=outside))
    with pytest.raises(ValueError, match="two orders for one seed"):
        cl.record(PROBLEM, 0.1, ordering=shared)


def test_a_batch_sampler_must_agree_with_the_batch_size():
    with pytest.raises(ValueError, match="Pass batch_size=6"):
        cl.record(PROBLEM, 0.1, ordering=cl.from_sampler(SAMPLERS["distributed batches"]))


def orders_of(make, batch_size=BATCH):
    how = {"epochs": 3, "replicas": 2, "batch_size": batch_size, "rng": 0}
    return cl.record(PROBLEM, 0.1, ordering=cl.from_sampler(make), **how).orders().reshape(6, N)


def assert_fresh_shuffles(orders):
    assert (np.sort(orders) == np.arange(N)).all() and len(np.unique(orders, axis=0)) == len(orders)


@pytest.mark.parametrize("batch_size", [1, 7])  # each has a last batch of one row
@pytest.mark.parametrize("rows", [range(N), data.TensorDataset(torch.arange(N))])
def test_a_loader_over_the_rows_numbers(rows, batch_size):
    assert_fresh_shuffles(orders_of(lambda _: data.DataLoader(rows, batch_size, True), batch_size))


def test_a_loader_over_the_data_itself_is_refused():
    with pytest.raises(ValueError, match=r"2 columns.*TensorDataset\(torch.arange"):
        orders_of(lambda seed: data.DataLoader(ROWS, BATCH))


def test_a_loader_over_a_stream_is_told_the_epoch():
    stream = pytest.importorskip("datasets").Dataset.from_dict({"row": range(N)})
    stream, seeds = stream.to_iterable_dataset(num_shards=2), []

    def make(seed):
        seeds.append(seed)
        return data.DataLoader(stream.shuffle(seed=seed, buffer_size=20), BATCH)

    orders = orders_of(make)
    assert_fresh_shuffles(orders)
    loader = make(seeds[-1])
    loader.dataset.set_epoch(2)
    assert_array_equal(torch.cat([batch["row"] for batch in loader]), orders[-1])
