"""`watch_trainer` changes nothing, and reports the rows and losses that the Trainer really had."""

import dataclasses
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import coupling_lab as cl
from coupling_lab.storage.saving import read_value, write_value

hf, torch, peft = map(pytest.importorskip, ["transformers", "torch", "peft"])

import trainers  # noqa: E402
from trainers import TASKS, N, assert_knows_the_rows, assert_same_training, build, watched, weights  # noqa: E402


def own_losses(trainer):
    """The Trainer's loss for each row alone, with no padding."""
    model = trainer.model.eval()
    with torch.no_grad():
        batches = (dict(trainer.data_collator([row])) for row in trainer.train_dataset)
        return np.array([trainer.compute_loss(model, batch).item() for batch in batches])


def lora(model):
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, lora_dropout=0.1, fan_in_fan_out=True)
    return peft.get_peft_model(model, config)


def prompt_tuning(model):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    return peft.get_peft_model(model, config)


WORKERS = {"dataloader_num_workers": 2}
SETTINGS = {
    **{task: {"task": task} for task in TASKS},
    "accumulation": {"gradient_accumulation_steps": 4, "per_device_train_batch_size": 2},
    "drop_last": {"dataloader_drop_last": True},
    "workers": {**WORKERS, "task": "masked"},
    "persistent workers": {**WORKERS, "dataloader_persistent_workers": True},
    "max_steps": {"max_steps": 9},
    "sparse logs": {"logging_steps": 2},
    "lora": {"adapt": lora},
    "prompt tuning": {"adapt": prompt_tuning},
    "label smoothing": {"label_smoothing_factor": 0.2},
    "mixed precision": {"bf16": True},
    "bfloat16 weights": {"task": "token classes", "adapt": lambda model: model.bfloat16()},
    "unseeded sampler": {"accelerator_config": {"use_seedable_sampler": False}},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_watching_changes_nothing_and_finds_the_rows_and_their_losses(name, tmp_path):
    plain = build(tmp_path, **SETTINGS[name])
    start = weights(plain)
    plain.train()
    trainer = build(tmp_path, **SETTINGS[name])
    result = watched(trainer)
    for each in (plain, trainer):  # the collector would wait 5 s for each persistent worker
        each.callback_handler.train_dataloader.base_dataloader._iterator = None
    assert_same_training(trainer, plain)
    assert not torch.equal(weights(plain), start)
    assert result.unmet == result.assumed == ()
    assert result.table["bias"].notna().all()
    assert_knows_the_rows(result, trainer.fed)
    if name not in ("sparse logs", "masked"):  # which logs 0 for a batch without a mask
        logged = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        assert result.log["loss"].tolist() == pytest.approx(logged, rel=1e-5, nan_ok=True)
    last = result.table.iloc[-1]
    if name == "max_steps":  # the epoch did not end
        assert (last["epoch"], last["position"]) == (1, 2)
    elif "masked" not in SETTINGS[name].get("task", "") and name != "dynamic RoPE":
        assert (last["epoch"], last["position"]) == (2, 0)
        is_coarse = name in ("mixed precision", "bfloat16 weights")
        expected = pytest.approx(own_losses(trainer), rel=0.02 if is_coarse else 1e-4, abs=1e-6)
        assert result.probe_losses[-1] == expected


def test_rows_count_by_their_labelled_tokens_as_in_the_log(tmp_path):
    trainer = build(tmp_path)
    result = watched(trainer)
    whole = trainer.model.eval()(**trainer.data_collator(trainer.train_dataset)).loss.item()
    assert result.table["loss"].iloc[-1] == pytest.approx(whole, rel=1e-5)
    assert result.probe_losses[-1].mean() != pytest.approx(whole, rel=1e-3)


def test_without_dropout_a_full_batch_logs_F(tmp_path):
    trainer = build(tmp_path, per_device_train_batch_size=N)
    for module in trainer.model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    result = watched(trainer)
    assert result.log["loss"].tolist() == pytest.approx(result.table["loss"][:2].tolist(), rel=1e-5)


def test_looks_have_the_training_s_precision(tmp_path):
    full, mixed = (watched(build(tmp_path, max_steps=1, bf16=is_on)) for is_on in (False, True))
    assert 1e-5 < np.abs(full.probe_losses[0] - mixed.probe_losses[0]).max() < 0.02


@pytest.mark.parametrize("task", ["masked", "masked with a seed"])
def test_a_row_has_the_same_mask_at_every_look(task, tmp_path):
    losses = watched(build(tmp_path, task, learning_rate=0.0)).probe_losses
    assert len(losses) == 7 and (losses == losses[0]).all() and np.ptp(losses[0]) > 0


def test_a_probe_stands_for_many_rows(tmp_path):
    options = {"n": 300, "per_device_train_batch_size": 50, "num_train_epochs": 1}
    exact, sampled = (watched(build(tmp_path, **options), probe_rows=size) for size in (300, 128))
    assert sampled.probe_rows.shape[1] < 170
    for name in ("loss", "unused_loss", "bias"):
        limits = sampled.table[f"{name}_lower"] - 1e-6, sampled.table[f"{name}_upper"] + 1e-6
        assert exact.table[name].between(*limits).all()


def test_the_trainer_s_next_log_entry_gains_a_look(tmp_path):
    class Logger(hf.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            entries.append(dict(logs))

    entries, trainer = [], build(tmp_path, logging_steps=3)
    trainer.add_callback(Logger)
    table, names = watched(trainer).table, ["step", "loss", "unused_loss", "bias"]
    for seen in (entries, trainer.state.log_history):
        looks = pd.DataFrame(seen).dropna(subset="loss")[[f"watch_{name}" for name in names]]
        np.testing.assert_array_equal(looks, table.query("step in [2, 6, 8, 12]")[names])


def test_the_log_has_every_step_and_the_evaluations_whatever_is_logged(tmp_path):
    options = {"eval_strategy": "epoch", "eval_on_start": True, "logging_steps": 500}
    trainer = build(tmp_path)
    args = dataclasses.replace(trainer.args, **options)
    sets = {"near": trainer.train_dataset[:4], "far": trainer.train_dataset[4:8]}
    trainer = hf.Trainer(trainer.model, args, trainer.data_collator, trainer.train_dataset, sets)
    watch = cl.watch_trainer(trainer)
    trainer.train()
    logged = pd.DataFrame(trainer.state.log_history)
    trainer.evaluate()  # the best model may have been loaded by now, so this is no part of the run
    result = watch.result()
    assert result.log["step"].tolist() == list(range(12))
    assert result.log["loss"].mean() == pytest.approx(logged["train_loss"].max())
    assert result.held_out["epochs_elapsed"].tolist() == [0, 1, 2]
    assert result.held_out["loss"].tolist() == logged["eval_near_loss"].dropna().tolist()


def test_unused_columns_are_removed_and_a_model_may_come_from_model_init(tmp_path):
    def trainer():
        args = hf.TrainingArguments(tmp_path, max_steps=3, save_strategy="no", use_cpu=True)
        data = [row | {"text": "no tensor"} for row in trainers.rows_of(None, N)]
        collator = TASKS["masked with a seed"][2]()
        return hf.Trainer(None, args, collator, data, model_init=TASKS["masked"][0])

    plain, other = trainer(), trainer()
    plain.train()
    assert watched(other).unmet == () and torch.equal(weights(plain), weights(other))


class Penalised(hf.Trainer):
    """Its loss gains a term that belongs to no row, from the step `since`."""

    since = 0

    def compute_loss(self, model, inputs, return_outputs=False, **options):
        loss, outputs = super().compute_loss(model, inputs, True, **options)
        loss = loss + 0.01 * (self.state.global_step >= self.since)
        return (loss, outputs) if return_outputs else loss


def test_an_unknown_loss_is_refused_before_training_and_another_watch_can_follow(tmp_path):
    trainer = build(tmp_path, kind=Penalised)
    start = weights(trainer)
    with pytest.raises(ValueError, match=r"none of the usual ones.*losses="):
        watched(trainer)
    assert torch.equal(weights(trainer), start)
    assert watched(trainer, lambda rows: rows + weights(trainer).sum().item()).unmet == ()


def test_a_loss_that_disagrees_later_stops_the_watch_and_training_goes_on(tmp_path):
    trainer = build(tmp_path, kind=Penalised)
    trainer.since = 5
    with pytest.warns(UserWarning, match="none of the usual ones"):
        result = watched(trainer)
    assert trainer.state.global_step == 12 and result.table["step"].max() == 6
    assert "none of the usual ones" in result.unmet[0]


def test_your_own_losses_and_weights_are_called_safely(tmp_path):
    def losses(rows):
        assert not trainer.model.training and not torch.is_grad_enabled()
        torch.rand(1)
        return rows + weights(trainer).sum().item(), rows % 2

    plain = build(tmp_path, kind=Penalised)
    plain.train()
    trainer = build(tmp_path, kind=Penalised)
    result = watched(trainer, losses)
    assert torch.equal(weights(trainer), weights(plain))
    assert result.table["loss"].iloc[-1] == pytest.approx(11 + weights(trainer).sum().item())


@pytest.mark.parametrize(
    ("strategy", "cause"), [("group_by_length", "LengthGrouped"), ("sequential", "Sequential")]
)
def test_another_order_gets_its_losses_but_no_bias(strategy, cause, tmp_path):
    trainer = build(tmp_path, train_sampling_strategy=strategy)
    result = watched(trainer)
    assert result.table["bias"].isna().all() and result.table["unused_loss"].notna().all()
    assert cause in result.unmet[0]
    assert not any("watch_bias" in entry for entry in trainer.state.log_history)
    assert_knows_the_rows(result, trainer.fed)


def test_a_second_call_of_train_repeats_the_orders(tmp_path):
    trainer = build(tmp_path, num_train_epochs=1)
    watch = cl.watch_trainer(trainer)
    trainer.train()
    assert watch.result().unmet == ()
    trainer.train()
    assert trainer.fed[0][:4] == trainer.fed[0][4:]
    assert "began again" in watch.result().unmet[0] and watch.result().table["bias"].isna().all()


def test_an_epoch_that_a_callback_cuts_short(tmp_path):
    class Cut(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_epoch_stop = state.global_step == 3

    trainer = build(tmp_path, **WORKERS)
    trainer.add_callback(Cut)
    result = watched(trainer)
    assert result.table.query("position == 0")["step"].tolist() == [0, 3, 9]
    assert_knows_the_rows(result, trainer.fed)


SAVING = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A run of 6 steps an epoch, with its checkpoints."""
    folder = tmp_path_factory.mktemp("whole")
    trainer = build(folder, save_strategy="steps", save_steps=3, **SAVING)
    return folder, trainer, watched(trainer)


@pytest.mark.parametrize("step", [3, 6, 9])
def test_a_resumed_run_goes_on_with_its_watch(step, whole, tmp_path):
    folder, uninterrupted, expected = whole
    checkpoint = shutil.copytree(folder / f"checkpoint-{step}", tmp_path / f"checkpoint-{step}")
    trainer = build(tmp_path if step == 9 else tmp_path / "elsewhere", **SAVING)
    result = watched(trainer, checkpoint=True if step == 9 else str(checkpoint), rng=None)
    assert torch.equal(weights(trainer), weights(uninterrupted))
    pd.testing.assert_frame_equal(result.table, expected.table, check_exact=True)
    pd.testing.assert_frame_equal(result.log, expected.log)
    assert (result.unmet, result.seed) == ((), expected.seed)
    assert cl.load(checkpoint / "watch.zip").table.equals(expected.table.query("step <= @step"))


@pytest.mark.parametrize("cause", ["unwatched", "another model", "another order", "no skipping"])
def test_a_resumed_epoch_whose_start_is_unknown_has_only_F(cause, whole, tmp_path):
    folder, uninterrupted, expected = whole
    checkpoint = shutil.copytree(folder / "checkpoint-3", tmp_path / "copy")
    if cause == "unwatched":
        (checkpoint / "watch.zip").unlink()
    if cause == "another model":
        shutil.copy(folder / "checkpoint-6" / "model.safetensors", checkpoint)
    options = {"another order": {"data_seed": 1}, "no skipping": {"ignore_data_skip": True}}
    trainer = build(tmp_path, **SAVING, **options.get(cause, {}))
    result = watched(trainer, checkpoint=str(checkpoint))
    resumed, later = result.table.query("epoch == 0"), result.table.query("epoch > 0")
    assert resumed["step"].iloc[0] == 3 and resumed["loss"].notna().all()
    assert resumed[["unused_loss", "bias"]].isna().all(axis=None)
    assert later["bias"].notna().all() and "resumed epoch" in result.unmet[0]
    first = {row for step in range(3) for row in uninterrupted.fed[step]}
    ends = int(later["step"].iloc[0])
    replayed = first & {row for step in range(3, ends) for row in trainer.fed[step]}
    opening = f"The order. The resumed run replayed {len(replayed)} rows"
    assert result.diagnosis.startswith(opening) == (cause in options) == bool(replayed)
    if cause == "unwatched":
        np.testing.assert_array_equal(later, expected.table.query("epoch > 0"))


def test_a_resumed_run_that_skips_nothing_says_so_without_a_saved_watch(whole, tmp_path):
    checkpoint = shutil.copytree(whole[0] / "checkpoint-9", tmp_path / "copy")
    (checkpoint / "watch.zip").unlink()
    result = watched(build(tmp_path, ignore_data_skip=True, **SAVING), checkpoint=str(checkpoint))
    assert "replays the rows of the 3 steps" in result.diagnosis.splitlines()[0]


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
def test_the_checkpoint_of_a_release_resumes(release, tmp_path):
    path = Path(__file__).parents[1] / f"reference/saved-{release}/checkpoint_watch.zip"
    saved = read_value(path)
    build(tmp_path, n=16, save_strategy="steps", save_steps=6).train()
    shutil.copy(path, tmp_path / "checkpoint-6" / "watch.zip")
    trainer = build(tmp_path / "on", n=16, num_train_epochs=3)

    def losses(rows):  # at first those of the model that was saved
        values, counts = saved["fingerprint"][:, rows]
        return values * 0.99 ** (trainer.state.global_step - 6), counts

    result = watched(trainer, losses, checkpoint=str(tmp_path / "checkpoint-6"), points=2)
    assert result.unmet == () and result.table["step"].tolist() == [0, 2, 4, 6, 8, 10, 12]
    assert result.table.head(4).equals(saved["result"].table) and result.table["bias"].notna().all()
    assert len(result.log) == len(saved["result"].log) + 6 and result.diagnosis


def test_a_trainer_s_cut_of_the_step_size_is_named(tmp_path):
    class Linear(torch.nn.Linear):
        def forward(self, x, labels):
            logits = super().forward(x)[:, 0]
            return {"loss": torch.nn.functional.mse_loss(logits, labels), "logits": logits}

    hf.set_seed(0)
    model, X = Linear(50, 1), torch.randn(520, 50)
    data = [{"x": x, "labels": y} for x, y in zip(X, X[:, 0] + torch.randn(520), strict=True)]
    optimizer = torch.optim.SGD(model.parameters(), 0.15)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [80])
    options = {"per_device_train_batch_size": 13, "max_steps": 130, "max_grad_norm": 0.0}
    args = build(tmp_path, logging_steps=500, **options).args
    result = watched(
        hf.Trainer(model, args, None, data, optimizers=(optimizer, schedule)), points=8
    )
    assert result.log["step_size"][79:81].tolist() == pytest.approx([0.15, 0.015])
    assert "step size" in result.causes and "At step 80 it was cut" in result.diagnosis


@pytest.mark.parametrize("probe_rows", [128, 2048])
def test_a_checkpoint_in_the_first_format_resumes(probe_rows, tmp_path):
    sizes = {"n": 200, "per_device_train_batch_size": 50}
    how = {"points": 4, "probe_rows": probe_rows}
    expected = watched(build(tmp_path, save_strategy="steps", save_steps=2, **sizes), **how)
    path = tmp_path / "checkpoint-2" / "watch.zip"
    state = read_value(path)
    released = read_value(Path(__file__).parents[1] / "reference/saved-0.3.0/checkpoint_watch.zip")
    run, look = state["result"], state["result"].looks()[0]
    state["result"] = dataclasses.replace(
        released["result"],
        settings=run.settings,
        table=run.table.head(1),
        log=run.log[released["result"].log.columns],
        probe_rows=look.rows,
        probe_chances=look.chances,
        probe_losses=look.losses[None],
        coefficients=look.coefficients[None],
    )
    state["epochs"] = {name: state["epochs"].get(name, x) for name, x in released["epochs"].items()}
    state |= {"version": released["version"], "at_epoch_start": look.losses}
    write_value({name: state[name] for name in released}, path)
    result = watched(build(tmp_path / "on", **sizes), checkpoint=str(path.parent), **how)
    assert result.table["step"].tolist() == [0, 3, 4, 5, 6, 7, 8] and len(result.log) == 8
    is_whole = probe_rows == 2048
    assert ["0.3.0" in words for words in result.unmet] == [True] * (not is_whole)
    same = 6 if is_whole else 5
    np.testing.assert_array_equal(result.table.tail(same), expected.table.tail(same))


def test_two_processes(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    subprocess.run([*torchrun, trainers.__file__, tmp_path], check=True, env=loopback, timeout=300)
    seen = [torch.load(tmp_path / f"seen-{rank}.pt") for rank in (0, 1)]
    for each in seen:
        assert torch.equal(each["plain"]["weights"], each["watched"]["weights"])
        assert torch.equal(each["plain"]["weights"], each["failing"]["weights"])
        if "plain TRL" in each:
            assert torch.equal(each["plain TRL"]["weights"], each["watched TRL"]["weights"])
            assert each["plain TRL"]["logs"] == each["watched TRL"]["logs"]
            assert each["watched TRL"]["unmet"] == () and each["preferences"] == ((), 2)
    for rank in (0, 1):
        assert "disk is gone" in cl.load(tmp_path / f"failing-{rank}.zip").unmet[0]
    result = cl.load(tmp_path / "watched-0.zip")
    assert result.unmet == result.assumed == () and result.table["epoch"].max() == 2
    first, second = (each["watched"]["fed"] for each in seen)
    assert_knows_the_rows(result, {step: first[step] + second[step] for step in first}, 21)
    for name in ("watched-1", "resumed-0", "resumed-1"):
        other = cl.load(tmp_path / f"{name}.zip")
        assert other.table.equals(result.table) and other.seed == result.seed
    alone = build(tmp_path, n=21)
    torch.nn.utils.vector_to_parameters(seen[0]["plain"]["weights"], alone.model.parameters())
    assert result.probe_losses[-1] == pytest.approx(own_losses(alone), rel=1e-4)


def test_what_can_not_be_watched_is_refused_at_once(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __len__(self):
            return N

        def __iter__(self):
            return iter(trainers.rows_of(None, N))

    trainer = build(tmp_path)
    with pytest.raises(TypeError, match=r"transformers\.Trainer"):
        cl.watch_trainer(trainer.model)
    with pytest.raises(TypeError, match="losses"):
        cl.watch_trainer(trainer, 8)
    with pytest.raises(ValueError, match="points"):
        cl.watch_trainer(trainer, points=0)
    with pytest.raises(ValueError, match=r"before trainer\.train"):
        cl.watch_trainer(trainer).result()
    trainer.is_fsdp_enabled = True
    with pytest.raises(ValueError, match="splits its model"):
        cl.watch_trainer(trainer)
    trainer.train_dataset = Stream()
    with pytest.raises(ValueError, match="streamed"):
        cl.watch_trainer(trainer)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({**WORKERS, "dataloader_in_order": False}, "dataloader_in_order"),
        ({"accelerator_config": {"dispatch_batches": True}}, "dispatch_batches"),
        ({}, "stateful"),
    ],
)
def test_a_loader_that_hides_its_order_is_refused(options, cause, tmp_path):
    if cause == "stateful":
        pytest.importorskip("torchdata")
    trainer = build(tmp_path, **options)
    trainer.accelerator.dataloader_config.use_stateful_dataloader = cause == "stateful"
    with pytest.raises(ValueError, match=cause):
        watched(trainer)
    assert trainer.fed == {}


def test_the_name_is_there_without_importing_torch():
    code = "import sys, coupling_lab as cl; cl.watch_trainer; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
