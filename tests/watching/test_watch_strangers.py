"""Other people's models, Trainers and loaders: a watch leaves no trace in them, and ends no run."""

import runpy
import warnings

import numpy as np
import pytest

import coupling_lab as cl

hf, torch = map(pytest.importorskip, ["transformers", "torch"])

import trainers  # noqa: E402
from trainers import N, assert_knows_the_rows, build, compared, watched, weights, with_layer  # noqa: E402

nn, data = torch.nn, torch.utils.data


@pytest.mark.parametrize("options", [{}, {"packing": True, "max_length": 16}], ids=str)
def test_trl_keeps_its_metrics_and_its_best_model(options, tmp_path):
    pytest.importorskip("trl")
    trainer, result = compared(lambda: trainers.build_sft(tmp_path, **options))
    logs = trainer.state.log_history
    assert result.unmet == result.assumed == ()
    assert all("mean_token_accuracy" in entry for entry in logs if "loss" in entry)
    assert result.held_out["loss"].tolist() == [x["eval_loss"] for x in logs if "eval_loss" in x]


class Merging(nn.Module):
    """An adapter that goes into the weight in eval(), and out again in train()."""

    def __init__(self):
        super().__init__()
        self.linear, self.change = nn.Linear(8, 8), nn.Parameter(torch.randn(8, 8) / 3)
        self.is_merged = False

    def train(self, mode=True):
        if self.is_merged == mode:
            self.linear.weight.data += self.change.data * (-1 if mode else 1)
            self.is_merged = not mode
        return super().train(mode)

    def forward(self, x):
        return self.linear(x) + (0 if self.is_merged else x @ self.change.T)


class Counting(nn.Module):
    """In training, it scales by how often it has been called, which it keeps in five ways."""

    def __init__(self):
        super().__init__()
        self.calls, self.tensor, self.nested = 0, torch.zeros(()), {"calls": []}
        self.helper, self.generator = hf.TrainerState(), torch.Generator().manual_seed(0)

    def forward(self, x):
        self.calls += 1
        self.tensor += 1
        self.nested["calls"].append(torch.rand((), generator=self.generator))
        self.helper.global_step += 1
        total = self.calls + self.tensor + sum(self.nested["calls"]) + self.helper.global_step
        return x * (1 + total / 1000) if self.training else x


def with_max_norm(model):
    model.transformer.wte.max_norm = 0.05
    return model


MODELS = {
    "FakeQuantize": with_layer(torch.ao.quantization.FakeQuantize),
    "merging adapter": with_layer(Merging),
    "counters": with_layer(Counting),
    "batch normalisation": with_layer(lambda: trainers.Normalised(8)),
    "max_norm": with_max_norm,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_keeps_state(name, tmp_path):
    result = compared(lambda: build(tmp_path, adapt=MODELS[name]))[1]
    assert result.unmet == () and len(result.table) == 7


def test_losses_of_your_own_may_call_eval(tmp_path):
    def make():
        built.append(build(tmp_path, adapt=MODELS["merging adapter"]))
        return built[-1]

    built = []
    compared(make, lambda rows: rows + built[-1].model.eval().lm_head.weight.sum().item())


def test_a_model_that_changes_its_parameters_when_evaluated_is_refused(tmp_path):
    class Clipping(nn.Linear):
        def forward(self, x):
            with torch.no_grad():
                self.weight.clamp_(-0.1, 0.1)
            return super().forward(x)

    with pytest.raises(ValueError, match="changed its parameters"):
        watched(build(tmp_path, adapt=with_layer(lambda: Clipping(8, 8))))


class Noisy(data.Dataset):
    """It replaces a word now and then, with a generator of its own."""

    def __init__(self, rows):
        self.rows, self.random = rows, np.random.default_rng(0)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        ids = [5 if self.random.random() < 0.3 else x for x in self.rows[row]["input_ids"]]
        return self.rows[row] | {"input_ids": ids}


def left_padded(rows):
    return {
        name: x.flip(-1) if x.ndim > 1 else x
        for name, x in trainers.TASKS["causal"][2]()(rows).items()
    }


def flattened(rows):
    batch = hf.DataCollatorWithFlattening()(rows)
    return {**batch, "row": torch.tensor([row["row"] for row in rows])}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("train_dataset", Noisy),
        ("data_collator", lambda _: left_padded),
        ("data_collator", lambda _: flattened),
    ],
    ids=["own generator", "left padding", "rows packed into one"],
)
def test_rows_whose_losses_depend_on_their_batch_are_taken_alone(name, change, tmp_path):
    def make(**options):
        trainer = build(tmp_path, **options)
        setattr(trainer, name, change(getattr(trainer, name)))
        return trainer

    trainer, result = compared(make)
    assert result.unmet == ()
    assert_knows_the_rows(result, trainer.fed)
    if name == "data_collator":
        model, rows = trainer.model.eval(), trainer.train_dataset
        alone = [model(**trainer.data_collator([row])).loss.item() for row in rows]
        assert result.probe_losses[-1] == pytest.approx(alone, rel=1e-4)


def test_a_loss_function_that_divides_by_the_step_s_labels(tmp_path):
    def loss(outputs, labels, num_items_in_batch):
        logits, targets = outputs.logits[:, :-1].transpose(1, 2), labels[:, 1:]
        return nn.functional.cross_entropy(logits, targets, reduction="sum") / num_items_in_batch

    def make():
        trainer = build(tmp_path, gradient_accumulation_steps=2)
        trainer.compute_loss_func = loss
        return trainer

    assert compared(make)[1].unmet == ()


def test_a_plain_module_whose_kind_of_loss_shows_only_in_training(tmp_path):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(trainers.WORDS, 2)

        def forward(self, input_ids):
            return self.words(input_ids[:, :4]).mean(1)

    class Own(hf.Trainer):
        def compute_loss(self, model, inputs, **_):
            return loss(model(inputs["input_ids"]), inputs["labels"])

    def make():
        hf.set_seed(0)
        like = build(tmp_path, "several labels")
        return Own(Bag(), like.args, like.data_collator, like.train_dataset)

    loss, start = nn.functional.binary_cross_entropy_with_logits, make()
    batch = start.data_collator(start.train_dataset)
    expected = loss(start.model(batch["input_ids"]), batch["labels"]).item()
    assert compared(make)[1].table["loss"][0] == pytest.approx(expected, rel=1e-5)


def test_a_trainer_that_alters_its_batches_is_refused(tmp_path):
    class Shifting(hf.Trainer):
        def _prepare_inputs(self, inputs):
            return {**inputs, "input_ids": inputs["input_ids"] // 2}

    with pytest.raises(ValueError, match="alters a batch"):
        watched(build(tmp_path, kind=Shifting))


def test_auto_find_batch_size(tmp_path):
    def with_little_memory(model):
        def check(module, args, inputs):
            if len(inputs["input_ids"]) > 4:
                raise RuntimeError("CUDA out of memory.")

        model.register_forward_pre_hook(check, with_kwargs=True)
        return model

    options = {"auto_find_batch_size": True, "per_device_train_batch_size": 6}
    trainer, result = compared(lambda: build(tmp_path, adapt=with_little_memory, **options))
    assert trainer.state.train_batch_size == 4 and result.unmet == ()
    assert_knows_the_rows(result, trainer.fed)


def peeking(folder, event, **options):
    class Peek(hf.TrainerCallback):
        pass

    def peek(self, args, state, control, train_dataloader, **_):
        if event != "on_step_end" or state.global_step in (2, 7):
            next(iter(train_dataloader))

    setattr(Peek, event, peek)
    trainer = build(folder, **options)
    trainer.add_callback(Peek)
    return trainer


@pytest.mark.parametrize("event", ["on_epoch_begin", "on_step_begin", "on_step_end"])
def test_a_callback_may_take_batches_from_the_loader(event, tmp_path):
    trainer, result = compared(lambda: peeking(tmp_path, event))
    assert result.unmet == ()
    assert_knows_the_rows(result, trainer.fed)


def test_a_callback_that_restarts_persistent_workers_stops_the_watch(tmp_path):
    options = {"dataloader_num_workers": 1, "dataloader_persistent_workers": True}
    trainer = peeking(tmp_path, "on_step_end", max_steps=4, **options)
    with pytest.warns(UserWarning, match="persistent workers"):
        assert watched(trainer).table["step"].tolist() == [0, 2]
    trainer.callback_handler.train_dataloader.base_dataloader._iterator = None


def test_a_loader_rebuilt_on_resume_stops_the_watch_with_its_looks(tmp_path):
    class Rebuilding(hf.Trainer):
        def get_resumed_dataloader(self, dataloader, num_batches):
            return super().get_resumed_dataloader(self.get_train_dataloader(), num_batches)

    before = watched(build(tmp_path, save_strategy="steps", save_steps=3, max_steps=3))
    with pytest.warns(UserWarning, match="rebuilt loader"):
        trainer, result = compared(
            lambda: build(tmp_path / "on", kind=Rebuilding),
            checkpoint=str(tmp_path / "checkpoint-3"),
        )
    assert trainer.state.global_step == 12 and result.table.equals(before.table)


class Skipping(hf.Trainer):
    def get_batch_samples(self, epoch_iterator, num_batches, device):
        if self.state.global_step == 3:
            next(epoch_iterator)
        return super().get_batch_samples(epoch_iterator, num_batches, device)


def test_a_trainer_that_skips_a_batch_stops_the_watch_once_even_if_warnings_are_errors(
    tmp_path, caplog
):
    trainer = build(tmp_path, kind=Skipping, max_steps=5)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "watch")
        result = watched(trainer)
    assert trainer.state.global_step == 5 and result.table["step"].tolist() == [0, 2]
    assert caplog.text.count("stopped at step 3") == 1


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_loader_of_your_own_is_followed_unless_it_reorders_its_batches(is_reversed, tmp_path):
    class Loader(data.DataLoader):
        def __iter__(self):
            return reversed(list(super().__iter__())) if is_reversed else super().__iter__()

    class Own(hf.Trainer):
        def get_train_dataloader(self):
            return Loader(self.train_dataset, 4, shuffle=True, collate_fn=self.data_collator)

    if is_reversed:
        with pytest.raises(ValueError, match="did not hold the rows"):
            watched(build(tmp_path, kind=Own))
    else:
        trainer, result = compared(lambda: build(tmp_path, kind=Own))
        assert_knows_the_rows(result, trainer.fed)


def test_a_checkpoint_that_can_not_be_written_stops_only_the_watch(tmp_path):
    (tmp_path / "checkpoint-3" / "watch.zip" / "taken").mkdir(parents=True)
    trainer = build(tmp_path, save_strategy="steps", save_steps=3, max_steps=4)
    with pytest.warns(UserWarning, match="stopped at step 3"):
        watched(trainer)
    assert trainer.state.global_step == 4


def test_two_watches_on_one_trainer_agree(tmp_path):
    trainer = build(tmp_path)
    first, start = cl.watch_trainer(trainer, points=3), weights(trainer)
    second = watched(trainer)
    assert second.unmet == () and second.table.equals(first.result().table)
    assert len(second.log) == 2 * -(-N // 4) and not torch.equal(weights(trainer), start)


def test_the_study_finds_grouping_by_length_and_none_in_a_shuffle(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--quick", "--out", str(tmp_path), "--dpi", "30"])
    results = runpy.run_module("length_grouping")["results"]
    assert ["grouping" in result.causes for result in results.values()] == [False, True]
    assert "Grouping." in capsys.readouterr().out and (tmp_path / "length_grouping.png").exists()
