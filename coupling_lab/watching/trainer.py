"""A watch that follows a Hugging Face Trainer, as one of its callbacks.

A model's first pass may finish building it, and a look would undo that. So the first look waits
until the training has made its own first pass, and comes just before the first update.

Callbacks are not told which batches a step had, or its loss. So the watch also listens in on a few
of the Trainer's methods, and passes their arguments and answers on. It calls none of them itself.
On several processes, they pool each step's rows, and share out each look.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np

from coupling_lab import seeds
from coupling_lab.arguments import lists_arguments
from coupling_lab.checks import Integers
from coupling_lab.storage.saving import write_value
from coupling_lab.unmet import Unmet
from coupling_lab.watching import checkpoint
from coupling_lab.watching.loader import Feed
from coupling_lab.watching.losses import Losses, Measured, NotOwnLossError
from coupling_lab.watching.order_faults import is_fresh
from coupling_lab.watching.processes import SharedError, exchanged, together
from coupling_lab.watching.results import WatchedRun
from coupling_lab.watching.watch import Watch

_AGAIN = "training began again on the same model, which repeats the first orders"
_RESUMED = Unmet(
    "checkpoint",
    f"it has no {checkpoint.FILE} for this model, order and settings, so the resumed epoch has no "
    "unused_loss and no bias",
)
_TRACE = (
    "a few rows' losses changed when they were evaluated again. So a look has left a trace in the "
    "model, unless they are random in a way that no seed controls. Load the model again before you "
    "train it"
)
_EARLY_UPDATES = "first look: this optimiser updates during the backward pass, so it is a step late"
_UNCOMPARED = (
    "loss: the Trainer's is the usual one for the model's logits. A training step showed none, so "
    "the two could not be compared"
)


def _not_skipped(steps: int) -> Unmet:
    return Unmet(
        "rows",
        "the resumed run began its epoch again, since ignore_data_skip is on. So it replays the "
        f"rows of the {steps} steps that the epoch had taken",
    )


def _listen(owner: Any, name: str, listener: Callable[..., Any]) -> None:
    """The listener gets the method, and then its arguments."""
    method = getattr(owner, name)
    setattr(owner, name, functools.wraps(method)(functools.partial(listener, method)))


class TrainerWatch(Watch):
    """See `watch_trainer`."""

    def __init__(self, trainer: Any, losses: Losses | None, *options: Any) -> None:
        super().__init__(len(trainer.train_dataset), self._shared_out, *options)
        self._settings["problem"] = f"a Trainer on {self._settings['n']} rows"
        self._trainer, self._given, self._trained_model = trainer, losses, None
        self._checkpoint, self._may_refuse, self._refusal = None, True, ""
        self._is_training = False
        _listen(trainer, "train", self._train)
        _listen(trainer, "get_batch_samples", self._get_batch_samples)
        _listen(trainer, "training_step", self._training_step)
        _listen(trainer.callback_handler, "on_log", self._add_to_log)
        trainer.add_callback(self)

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The other events. Inheriting them would import transformers."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: None

    def _clear(self) -> None:
        super()._clear()
        self._failure: Exception | None = None  # of this process, until the others hear of it
        self._fed: list[tuple[list[int], Any]] = []  # this step's batches: their rows and loss
        self._batches_in_epoch, self._looks_logged, self._looks_compared = 0, 0, -1
        self._held_out_name, self._has_begun, self._step_size = "", False, math.nan

    def result(self) -> WatchedRun:
        if not self._looks:
            why = self._refusal or self._why_stopped
            early = "there is no result before trainer.train() has reached a step"
            raise ValueError(f"there is no result: {why}" if why else early)
        return super().result()

    # Failures

    @property
    def _is_on(self) -> bool:
        return self._is_training and not self._why_stopped

    @contextlib.contextmanager
    def _quietly(self) -> Iterator[None]:
        """For what one process does alone. A failure waits for the next event."""
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error.with_traceback(None)

    def _attempt(self, action: Any, *arguments: Any) -> None:
        """Unlike a plain watch, one process must not stop by itself."""
        with self._quietly():
            action(*arguments)

    def _event(self, action: Callable[..., None], *arguments: Any) -> None:
        """For what all processes do."""

        def unless_failed() -> None:
            if self._failure:
                raise self._failure
            action(*arguments)

        try:
            if self._is_on:
                together(unless_failed)
        except SharedError as error:
            if not self._may_refuse:
                self._stop(str(error))
                return
            self._refusal, self._is_training = str(error), False
            self._looks.clear()
            raise ValueError(f"{error}. No step was taken, and this watch is now off") from error

    # Looks

    def _shared_out(self, rows: Integers) -> Measured:
        """The source is made anew for each call of train."""
        return self._source(rows)

    def _check_losses(self) -> None:
        try:
            super()._check_losses()
        except NotOwnLossError:
            if self._given or self._source.found.rows_alone:
                raise
            self._source.found.rows_alone = True
            super()._check_losses()

    # The methods that are listened in on

    def _train(self, train: Any, *args: Any, **options: Any) -> Any:
        """Callbacks are not told of the checkpoint."""
        self._checkpoint = args[0] if args else options.get("resume_from_checkpoint")
        self._may_refuse = not self._checkpoint  # a run that is resumed has taken its first step
        try:
            return train(*args, **options)
        finally:
            self._is_training = False

    def _get_batch_samples(self, get: Any, epoch_iterator: Any, *args: Any, **options: Any) -> Any:
        if not self._is_on:
            return get(epoch_iterator, *args, **options)
        taken = 0

        def count(batch: Any) -> Any:
            nonlocal taken
            taken += 1
            return batch

        answer = get(map(count, epoch_iterator), *args, **options)
        with self._quietly():
            self._fed.clear()
            self._feed.fetched(taken, len(answer[0]))
        return answer

    def _training_step(self, step: Any, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        if not self._is_on:
            return step(model, inputs, *args, **options)
        rows, comparison = [], None
        with contextlib.ExitStack() as hooks:
            with self._quietly():
                rows = self._feed.next_rows()
                if not self._given and self._looks_compared < len(self._looks):
                    self._looks_compared = len(self._looks)
                    comparison = self._overhear(model, rows, inputs, hooks)
            loss = step(model, inputs, *args, **options)
        with self._quietly():
            self._fed.append((rows, loss.detach().clone()))
            if comparison:
                if comparison.heard_nothing and _UNCOMPARED not in self._assumed:
                    self._assumed.append(_UNCOMPARED)
                items = args[0] if args else options.get("num_items_in_batch")
                self._source.compare(comparison, loss, items)
        return loss

    def _overhear(
        self, model: Any, rows: list[int], batch: Any, hooks: contextlib.ExitStack
    ) -> Any:
        from coupling_lab.watching.comparison import overheard

        comparison = self._source.comparison(rows, batch)
        if self._trainer.args.n_gpu <= 1:  # DataParallel's loss is a mean of unequal means
            hooks.enter_context(overheard(model, functools.partial(self._attempt, comparison.hear)))
        return comparison

    def _add_to_log(
        self, on_log: Any, args: Any, state: Any, control: Any, logs: Any, **kw: Any
    ) -> Any:
        """An entry of our own would change what other callbacks see, so a look joins the next."""
        with self._quietly():
            if self._looks_logged < len(self._looks) and logs.keys() & {"loss", "train_loss"}:
                self._looks_logged, row = len(self._looks), self._looks[-1].row
                names = ["step", "loss", "unused_loss"] + ["bias"] * is_fresh(self._of_the_order())
                known = [name for name in names if name == "loss" or not math.isnan(row[name])]
                added = {f"watch_{name}": row[name] for name in known}
                logs.update(added)
                if state.log_history:
                    state.log_history[-1].update(added)
        return on_log(args, state, control, logs, **kw)

    # The Trainer's events

    def on_train_begin(
        self, args: Any, state: Any, *_: Any, train_dataloader: Any, **__: Any
    ) -> None:
        if not self._refusal:
            self._clear()
            self._is_training, self._steps = True, state.global_step
            self._epochs.epoch = int(state.epoch or 0)
            self._event(self._attach, args, state, train_dataloader)

    def _attach(self, args: Any, state: Any, loader: Any) -> None:
        from coupling_lab.watching.trainer_losses import TrainerLosses

        if len(getattr(loader, "dataset", ())) != self._settings["n"]:
            raise ValueError("trainer's loader does not hold the rows that its train_dataset had")
        size = min(args.per_device_train_batch_size, state.train_batch_size)
        self._source = TrainerLosses(self._trainer, self._given, loader, size)
        self._feed = Feed(loader)
        self._seed = exchanged(self._seed)[0]

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        if self._is_on:
            self._feed.begin_epoch()

    def on_step_begin(self, args: Any, *_: Any, **__: Any) -> None:
        """Only here has a resumed loader shown what it skips."""
        if not self._has_begun:
            self._has_begun = True
            self._event(self._begin, args)

    def _begin(self, args: Any) -> None:
        from coupling_lab.watching.no_trace import buffers_of

        epochs, feed, accumulated = self._epochs, self._feed, args.gradient_accumulation_steps
        epochs.epoch, self._resumed_at = divmod(
            self._steps, math.ceil(feed.batches_in_an_epoch / accumulated)
        )
        self._knows_the_rows = all(exchanged(feed.is_followed))
        if not self._steps:  # a resumed run first takes up the looks that it had
            feed.require_rows()
        if self._resumed_at and self._knows_the_rows and not args.ignore_data_skip:
            self._batches_in_epoch = self._resumed_at * accumulated
            skipped = [row for _ in range(self._batches_in_epoch) for row in feed.next_rows()]
            epochs.step(np.concatenate(exchanged(skipped)))
            epochs.position = self._resumed_at
        # The first pass moves some, such as batch normalisation's, off the checkpoint's.
        self._saved_buffers = buffers_of(self._trainer.model) if self._steps else []

    def on_pre_optimizer_step(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        """In the first step, this is the last moment to refuse."""
        with self._quietly():
            sizes = (group.get("lr") for group in self._trainer.optimizer.param_groups)
            self._step_size = max((float(x) for x in sizes if x is not None), default=math.nan)
        if not self._looks:
            waiting = None
            if self._steps:  # a resumed run takes up its looks even if this step has failed
                waiting, self._failure = self._failure, None
            self._event(self._look_first, args, state)
            self._failure, self._may_refuse = waiting, False

    def _look_first(self, args: Any, state: Any) -> None:
        epochs, found = self._epochs, self._source.found
        kinds, fused = zip(*exchanged((found.kind, found.is_fused)), strict=True)
        found.kind, found.is_fused = max(kinds), any(fused)
        is_repeated = self._source.repeater()
        self._require(is_repeated())  # at once, as the look's own checks would blame dropout
        if not (self._steps and self._restore()):
            if self._resumed_at or state.epoch != epochs.epoch:
                epochs.saw_start = False
                self._unmet.append(_RESUMED)
            if self._resumed_at and args.ignore_data_skip and epochs.used_before is None:
                self._unmet.append(_not_skipped(self._resumed_at))
            if not self._steps and self._trained_model is self._trainer.model:
                epochs.told.append(_AGAIN)
            if "lomo" in args.optim or "layerwise" in args.optim:
                self._assumed.append(_EARLY_UPDATES)
            self._look()
        self._require(is_repeated())
        self._saved_buffers, self._looks_compared = [], len(self._looks)
        if (why := self._feed.why_not_uniform()) and why not in epochs.told:
            epochs.told.append(why)

    def _require(self, left_no_trace: bool) -> None:
        if not left_no_trace:
            self._may_refuse = True  # even a resumed run must not train a damaged model
            raise ValueError(_TRACE)

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self._trained_model, self._may_refuse = self._trainer.model, False
        self._event(self._end_step)

    def _end_step(self) -> None:
        if not (self._fed and self._looks):
            raise ValueError("a step bypassed training_step or on_pre_optimizer_step")
        batches, losses = zip(*self._fed, strict=True)
        self._fed.clear()
        own = [row for batch in batches for row in batch], sum(each.item() for each in losses)
        rows, logged = zip(*exchanged(own), strict=True)
        self._step(np.concatenate(rows), np.mean(logged), self._step_size)
        self._batches_in_epoch += len(batches)
        if self._batches_in_epoch == self._feed.batches_in_an_epoch:
            self._end_epoch()  # now, so that a checkpoint has this look

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._batches_in_epoch = 0
        if not control.should_training_stop:  # a callback may have cut the epoch short
            self._event(self._end_epoch)

    def on_evaluate(self, args: Any, state: Any, *_: Any, metrics: Any = None, **__: Any) -> None:
        """Of several evaluation sets, the first."""
        names = [
            x.removesuffix("runtime") + "loss" for x in metrics or () if x.endswith("_runtime")
        ]
        for name in [*names, "eval_loss"] if self._is_on and metrics else ():
            if name.startswith("eval_") and name in metrics and self._held_out_name in ("", name):
                self._held_out_name = name
                self.held_out(metrics[name])
                break

    # Checkpoints

    def _folder(self) -> Path:
        return Path(self._trainer.args.output_dir, f"checkpoint-{self._steps}")

    def on_save(self, args: Any, *_: Any, **__: Any) -> None:
        if self._looks:
            self._event(self._save, args)

    def _save(self, args: Any) -> None:
        own = {"kind": self._source.found.kind, "rows_alone": self._source.found.rows_alone}
        own["fingerprint"] = self._source.fingerprint([])
        if args.should_save and self._folder().is_dir():
            write_value(checkpoint.state_of(self) | own, self._folder() / checkpoint.FILE)

    def _restore(self) -> bool:
        """Go on from the checkpoint's watch, if it has one and the run goes on as it was."""
        given, epochs = self._checkpoint, self._epochs
        folder = self._folder() if given in (None, True) else Path(given)
        state = checkpoint.read_state(folder / checkpoint.FILE)
        is_ours = (
            state is not None
            and state["result"].settings == self._settings
            and state["epochs"]["epoch"] == epochs.epoch
        )
        if not all(exchanged(is_ours)) or state is None:
            return False
        found = self._source.found
        found.kind = state.get("kind") or found.kind
        found.rows_alone = state.get("rows_alone", False)
        fingerprint = self._source.fingerprint(self._saved_buffers)
        if not np.allclose(state["fingerprint"], fingerprint, rtol=1e-4, equal_nan=True):
            return False
        if self._knows_the_rows and not np.array_equal(state["epochs"]["is_used"], epochs.is_used):
            epochs.used_before = state["epochs"]["is_used"]
            return False
        checkpoint.restore(self, state)
        self._looks_logged = len(self._looks)
        return True


@lists_arguments
def watch_trainer(
    trainer: Any,
    losses: Losses | None = None,
    *,
    points: int = 8,
    probe_rows: int = 2048,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> Watch:
    """Watch a Hugging Face Trainer's run. Call `trainer.train()` as before, then `result()`.

    What can't be watched is refused before the first update. A later failure stops the watch, and
    not the training. The Trainer's first log entry after a look gains `watch_step`, `watch_loss`,
    `watch_unused_loss` and `watch_bias`. Each checkpoint gets a watch.zip, from which a resumed run
    goes on, and which `load` reads.

    After a look it puts back the attributes and generators of the model, its parameters, the
    collator and the data set, and the Trainer's if you give `losses`. It can't put back state kept
    elsewhere, such as in a hook's closure, so it refuses to go on if the first look changes a few
    rows' losses. A look needs memory for a copy of the model's buffers.

    Where a row's loss depends on its batch, as with random masks or left padding, each row is
    collated by itself and keeps one mask at all looks, which is slower. For GPT-2 the Trainer
    counts each row's first label, which nothing predicts, so rows of 16 tokens log 15/16 of their
    loss.

    Args:
        trainer: a `transformers.Trainer` whose training set has rows that can be indexed
        losses: as for `watch`, but called with dropout and gradients off. By default it is the
            model's own loss, for language models and classifiers, and rows count by their labels.
        points: the looks in an epoch
        probe_rows: about how many rows a look evaluates. With n or more, the results are exact.
        <shared arguments>
    """
    if not hasattr(trainer, "callback_handler"):
        raise TypeError(f"trainer must be a transformers.Trainer, not {type(trainer).__name__}")
    if losses is not None and not callable(losses):
        raise TypeError(f"losses must be None or a function of an array of rows, not {losses!r}")
    from torch.utils.data import IterableDataset

    data = trainer.train_dataset
    if isinstance(data, IterableDataset) or not isinstance(data, Sized):
        raise ValueError(
            "trainer's train_dataset is streamed or missing, so its unused rows can't be "
            "evaluated. Give it one with a length and indices"
        )
    is_split = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled or trainer.get_tp_size() > 1
    if is_split or getattr(trainer.accelerator, "parallelism_config", None):
        raise ValueError(
            "trainer splits its model between processes, as with FSDP or DeepSpeed, but each must "
            "evaluate rows alone. Use watch, with a losses of your own"
        )
    return TrainerWatch(trainer, losses, points, probe_rows, confidence, seeds.resolve_seed(rng))
