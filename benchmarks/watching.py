"""What watching costs on one core, in CPU time, with default settings and in float32."""

import contextlib
import io
import multiprocessing
import resource
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers
from torch import nn

import coupling_lab as cl

_ROWS, _MANY_ROWS, _EPOCHS, _BATCH = 50_000, 5_000_000, 3, 32


def _losses(rows: np.ndarray) -> np.ndarray:
    return 2 + np.sin(rows)


class Clock:
    """The CPU time within the watch's calls, as a share of the rest of the same run. A second run
    without a watch would differ by as much through the machine's other work."""

    def __init__(self) -> None:
        self.inside, self.start = 0.0, time.process_time()

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            start = time.process_time()
            answer = function(*args, **options)
            self.inside += time.process_time() - start
            return answer

        return call

    def percent_added(self) -> float:
        return 100 * self.inside / (time.process_time() - self.start - self.inside)


def plain_loop() -> float:
    X, y = torch.randn(_ROWS, 64), torch.randint(10, (_ROWS,))
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer, loss = torch.optim.Adam(model.parameters()), nn.functional.cross_entropy
    clock = Clock()
    losses = torch.no_grad()(lambda rows: loss(model(X[rows]), y[rows], reduction="none"))
    watch = clock.timed(cl.watch)(_ROWS, losses)
    step, end_epoch = clock.timed(watch.step), clock.timed(watch.end_epoch)
    for _ in range(_EPOCHS):
        for rows in torch.randperm(_ROWS).split(_BATCH):
            optimizer.zero_grad()
            (logged := loss(model(X[rows]), y[rows])).backward()
            optimizer.step()
            step(rows, logged)
        end_epoch()
    return clock.percent_added()


def with_trainer(uses_lora: bool = False) -> float:
    sizes = {"vocab_size": 256, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(256, (_ROWS, 16))]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        options = {"per_device_train_batch_size": _BATCH, "num_train_epochs": _EPOCHS}
        quiet = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        args = transformers.TrainingArguments(folder, **options, **quiet)
        model = transformers.GPT2LMHeadModel(config)
        if uses_lora:  # a step then costs less, and a look more
            import peft

            model = peft.get_peft_model(
                model, peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True)
            )
        trainer = transformers.Trainer(model, args, train_dataset=data)
        watch, clock = cl.watch_trainer(trainer), Clock()
        # All of its work goes through these, but for noting each batch's rows and comparing a loss.
        for name in ("_event", "_overhear", "_attempt"):
            setattr(watch, name, clock.timed(getattr(watch, name)))
        trainer.train()
    return clock.percent_added()


def microseconds_a_step(n: int) -> float:
    """In a second epoch, which also checks its order against the first's, and between looks."""
    random, watch = np.random.default_rng(0), cl.watch(n, _losses, points=1)
    watch.step(random.permutation(n))
    watch.end_epoch()
    batches = random.permutation(n)[: 1500 * _BATCH].reshape(-1, _BATCH)
    start = time.process_time()
    for rows in batches:
        watch.step(rows, 0.0)
    return 1e6 * (time.process_time() - start) / len(batches)


def megabytes(n: int) -> float:
    """The peak of all that the watch allocates, with a log of every step, and its result."""
    random = np.random.default_rng(0)
    orders = [random.permutation(n).reshape(-1, _BATCH) for _ in range(_EPOCHS)]
    tracemalloc.start()
    watch = cl.watch(n, _losses)
    for order in orders:
        for rows in order:
            watch.step(rows, 0.0)
        watch.end_epoch()
    watch.result()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def peak_on_long_rows(uses_trl: bool, is_watched: bool) -> int:
    """The process's peak memory in one step on two rows of 512 tokens, with 150,000 words."""
    torch.set_num_threads(1)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=150_000, num_attention_heads=1, **sizes)
    model, rows = transformers.LlamaForCausalLM(config), torch.randint(150_000, (2, 512)).tolist()
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        options = {"max_steps": 1, "save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
        data = [{"input_ids": row, "labels": row} for row in rows]
        if uses_trl:
            import datasets
            import tokenizers
            import trl

            words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"end": 0}, "end"))
            tokenizer = transformers.PreTrainedTokenizerFast(
                tokenizer_object=words, eos_token="end"
            )
            args, data = (
                trl.SFTConfig(folder, bf16=False, **options),
                datasets.Dataset.from_list(data),
            )
            trainer = trl.SFTTrainer(model, args, train_dataset=data, processing_class=tokenizer)
        else:
            args = transformers.TrainingArguments(folder, **options)
            trainer = transformers.Trainer(model, args, train_dataset=data)
        if is_watched:
            cl.watch_trainer(trainer, points=1)
        trainer.train()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def memory_ratio(uses_trl: bool) -> float:
    """With a watch and without, each in a new process."""
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        watched, plain = pool.map(peak_on_long_rows, [uses_trl] * 2, [True, False])
    return watched / plain


def run() -> pd.DataFrame:
    torch.set_num_threads(1)
    cl.watch(2, np.sin)  # its imports are no part of a run's cost
    records = [
        ("% added to three epochs of a PyTorch loop", _ROWS, plain_loop(), 60),
        ("% added to three epochs of a Trainer", _ROWS, with_trainer(), 60),
        ("% added to three epochs of a Trainer with LoRA", _ROWS, with_trainer(True), None),
        *(("µs a step", n, microseconds_a_step(n), None) for n in (_ROWS, _MANY_ROWS)),
        ("MB at the peak of three epochs", _MANY_ROWS, megabytes(_MANY_ROWS), 200),
        ("times the peak memory of a Trainer on long rows", 2, memory_ratio(False), 1.2),
        ("times the peak memory of TRL's on long rows", 2, memory_ratio(True), 1.2),
    ]
    return pd.DataFrame(records, columns=["cost", "rows", "measured", "target"])
