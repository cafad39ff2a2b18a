"""A watch's state in a Trainer's checkpoint."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from coupling_lab.storage.saving import FileFormatError, read_value
from coupling_lab.unmet import Unmet, restored
from coupling_lab.watching.census import Census
from coupling_lab.watching.results import LOG
from coupling_lab.watching.watch import Watch

FILE = "watch.zip"
_VERSION = 3  # of what that file holds, which includes the fields of Epochs and Census
_NO_START = Unmet(
    "checkpoint", f"its {FILE} is from 0.3.0, so the rest of the resumed epoch has no bias"
)
_UNCOUNTED = Unmet("rows", "an epoch before the checkpoint missed more than a batch of them")


def state_of(watch: Watch) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "result": watch.result(),
        "epochs": watch._epochs.state(),
        "census": watch._census.state(),
        "at_epoch_start": watch._at_epoch_start,
        "has_spare_census": watch._has_spare_census,
        "largest_loss": watch._largest_loss,
        "unmet": watch._unmet,
        "assumed": watch._assumed,
    }


def read_state(path: Path) -> dict[str, Any] | None:
    """None if there is no file, or none that this version can go on from."""
    try:
        state = read_value(path)
    except (OSError, FileFormatError):
        return None
    return state if state["version"] <= _VERSION else None


def restore(watch: Watch, state: dict[str, Any]) -> None:
    run = state["result"]
    watch._seed, watch._looks = run.seed, run.looks()
    watch._unmet, watch._assumed = list(restored(state["unmet"])), state["assumed"]
    epochs = dict(state["epochs"])
    if state["version"] < 3:  # these kept one sentence on the order, and no counts
        epochs["told"] = [x.reason for x in restored(filter(None, [epochs.pop("why_not_fresh")]))]
        watch._unmet += [_UNCOUNTED] * bool(epochs.pop("left_out_rows"))
        epochs["_opening_ways"] = math.inf  # this epoch's opening is past
    watch._epochs.restore(epochs)
    watch._held_out = list(run.held_out.itertuples(index=False, name=None))
    scores = run.batch_scores if len(run.batch_scores) else np.zeros(len(run.log))
    watch._log.extend(np.column_stack([run.log.reindex(columns=LOG), scores]).ravel())
    if state["version"] == 1:
        _make_up_the_census(watch, state["at_epoch_start"])
        return
    watch._census, watch._at_epoch_start = Census.restored(state["census"]), state["at_epoch_start"]
    watch._has_spare_census, watch._largest_loss = state["has_spare_census"], state["largest_loss"]


def _make_up_the_census(watch: Watch, start_losses: np.ndarray) -> None:
    """Version 1 had none. Of the epoch's start it kept only the probe's losses."""
    epochs = watch._epochs
    watch._check_losses()
    watch._take_census(~epochs.is_used)
    if epochs.position and epochs.saw_start:
        if len(start_losses) == epochs.n:
            watch._at_epoch_start = start_losses, watch._census.weights
        else:
            watch._unmet.append(_NO_START)
