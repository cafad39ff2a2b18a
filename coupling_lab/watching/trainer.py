"""A watch that follows a Hugging Face Trainer, as one of its callbacks.

Every process keeps the same watch: they pool each step's rows, and share out each look.
"""

import functools
import math
from collections.abc import Callable, Sized
from pathlib import Path
from typing import Any

import numpy as np

from coupling_lab import seeds
from coupling_lab.arguments import lists_arguments
from coupling_lab.checks import Floats, Integers
from coupling_lab.storage.saving import read_value, write_value
from coupling_lab.watching.loader import Tap
from coupling_lab.watching.probe import Probe
from coupling_lab.watching.row_losses import RowLosses, undisturbed
from coupling_lab.watching.watch import Losses, Watch, WatchedRun, evaluate

_FILE = "watch.zip"
_STATE_VERSION = 1  # of what that file holds, which includes the fields of Epochs
_AGAIN = "order: train() was called again on the same model, which repeats the first call's orders"
_RESUMED = (
    f"checkpoint: it has no {_FILE} for this model, order and settings, so the resumed epoch has "
    "no unused_loss and no bias"
)


def _from_every_process(items: list[Any]) -> list[Any]:
    from accelerate.utils import gather_object

    return gather_object(items)


class TrainerWatch(Watch):
    """See `watch_trainer`."""

    def __init__(self, trainer: Any, losses: Losses | None, *options: Any) -> None:
        super().__init__(len(trainer.train_dataset), self._shared_out, *options)
        self._settings["problem"] = f"a Trainer on {self._settings['n']} rows"
        self._trainer, self._given, self._trained_model = trainer, losses, None
        train = trainer.train

        @functools.wraps(train)
        def noting_the_checkpoint(resume_from_checkpoint: Any = None, *args: Any, **kw: Any) -> Any:
            self._checkpoint = resume_from_checkpoint  # which callbacks are not told
            return train(resume_from_checkpoint, *args, **kw)

        trainer.train, self._checkpoint = noting_the_checkpoint, None
        trainer.add_callback(self)

    def __getattr__(self, name: str) -> Callable[..., None]:
        """The other events. Inheriting them would import transformers."""
        if not name.startswith("on_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: None

    def result(self) -> WatchedRun:
        if not self._looks:
            raise ValueError("there is no result before trainer.train() has reached a step")
        return super().result()

    def _shared_out(self, rows: Integers) -> tuple[Floats, Floats]:
        args, share = self._trainer.args, np.empty((2, 0))
        if len(own := np.array_split(rows, args.world_size)[args.process_index]):
            with undisturbed(self._trainer.model, args.device, int(own[0])):
                share = evaluate(self._given or self._found, own)
        shares, causes = zip(*_from_every_process([(share, self._found.disagreement)]), strict=True)
        if cause := max(causes):
            words = f"losses: each row's can't be found for this model, since {cause}"
            if not self._looks:
                raise ValueError(f"{words}. Pass your own as losses=")
            if not any(each.startswith("losses") for each in self._unmet):
                self._unmet.append(words)
        losses, weights = np.hstack(shares)
        return losses, weights

    def _look(self) -> None:
        super()._look()
        row, control = self._looks[-1][0], self._trainer.control
        names = ["loss", "unused_loss"] + ([] if self._epochs.why_not_fresh else ["bias"])
        is_due = control.should_log  # any log clears it, which would swallow the Trainer's own
        self._trainer.log({f"watch_{x}": row[x] for x in names if x == "loss" or row[x] == row[x]})
        control.should_log = is_due

    def _pooled_rows(self, batches: int) -> Integers:
        own = [row for _ in range(batches) for row in self._tap.drawn.popleft()]
        return np.array(_from_every_process(own))

    def on_train_begin(self, *_: Any, train_dataloader: Any, **__: Any) -> None:
        self._tap, self._found = Tap(train_dataloader), RowLosses(self._trainer, train_dataloader)
        if len(train_dataloader.dataset) != self._settings["n"]:
            raise ValueError("trainer's loader does not hold the rows that its train_dataset had")
        self._seed = _from_every_process([self._seed])[0]
        self._clear()
        self._batches_in_step, self._batches_in_epoch = 0, 0
        self._unlogged = np.zeros(3)  # sums over steps: of 1, the step, and the epochs elapsed

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        """The first look waits until here, when a resumed loader has shown what it skips."""
        if self._looks:
            return
        epochs, accumulated = self._epochs, args.gradient_accumulation_steps
        self._steps, epochs.why_not_fresh = state.global_step, self._tap.why_not_uniform()
        epochs.epoch, position = divmod(self._steps, math.ceil(len(self._tap) / accumulated))
        if position and not args.ignore_data_skip:
            self._batches_in_epoch = position * accumulated
            epochs.step(self._pooled_rows(self._batches_in_epoch))
            epochs.position = position
        if self._steps and self._restore():
            return
        if position or state.epoch != epochs.epoch:
            epochs.saw_start = False
            self._unmet.append(_RESUMED)
        if not self._steps and self._trained_model is self._trainer.model:
            epochs.why_not_fresh = _AGAIN
        self._begin()

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._batches_in_step += 1

    def on_step_end(self, *_: Any, **__: Any) -> None:
        batches, self._batches_in_step = self._batches_in_step + 1, 0
        self._batches_in_epoch += batches
        self._unlogged += 1, self._steps, self._elapsed
        self._trained_model = self._trainer.model
        self.step(self._pooled_rows(batches))
        if self._batches_in_epoch == len(self._tap):  # now, so that a checkpoint has this look
            self.end_epoch()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._batches_in_step, self._batches_in_epoch = 0, 0
        if not control.should_training_stop:  # a callback may have cut the epoch short
            self.end_epoch()

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        """The Trainer logs a mean over steps, which belongs in the middle of them."""
        if "loss" in logs and self._looks and self._unlogged[0]:
            self._log.extend((*self._unlogged[1:] / self._unlogged[0], logs["loss"]))
            self._unlogged[:] = 0

    def _folder(self) -> Path:
        return Path(self._trainer.args.output_dir, f"checkpoint-{self._steps}")

    def _fingerprint(self) -> Floats:
        """A few rows' losses, which tell whether a saved watch was of this model and data."""
        return evaluate(self._losses, np.arange(min(self._settings["n"], 16)))

    def on_save(self, args: Any, *_: Any, **__: Any) -> None:
        state: dict[str, Any] = {"version": _STATE_VERSION, "result": self.result()}
        state |= {"fingerprint": self._fingerprint()}
        state |= {"epochs": self._epochs.state(), "at_epoch_start": self._at_epoch_start}
        state |= {"unmet": self._unmet, "assumed": self._assumed}
        if args.should_save and self._folder().is_dir():
            write_value(state, self._folder() / _FILE)

    def _restore(self) -> bool:
        """Go on from the checkpoint's watch, if it has one and the run goes on as it was."""
        given = self._checkpoint
        path = (self._folder() if given in (None, True) else Path(given)) / _FILE
        if not path.exists():
            return False
        state = read_value(path)
        run = state["result"]
        if not (
            state["version"] == _STATE_VERSION
            and run.settings == self._settings
            and state["epochs"]["epoch"] == self._epochs.epoch
            and np.array_equal(state["epochs"]["is_used"], self._epochs.is_used)
            and np.allclose(state["fingerprint"], self._fingerprint(), rtol=1e-4, equal_nan=True)
        ):
            return False
        self._epochs.restore(state["epochs"])
        self._epochs.why_not_fresh = self._epochs.why_not_fresh or self._tap.why_not_uniform()
        self._seed, self._at_epoch_start = run.seed, state["at_epoch_start"]
        self._unmet, self._assumed = state["unmet"], state["assumed"]
        self._probe = Probe(self._epochs.n, run.probe_rows, run.probe_chances)
        self._log.extend(run.log.to_numpy().ravel())
        rows = run.table.to_dict("records")
        self._looks = list(zip(rows, run.probe_losses, run.coefficients, strict=True))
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

    Its loggers get `watch_loss`, `watch_unused_loss` and `watch_bias` at each look. Each checkpoint
    gets a watch.zip, from which a resumed run goes on, and which `load` reads.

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
