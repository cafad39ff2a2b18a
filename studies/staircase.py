"""Why does a language model's training loss drop at the start of every epoch?

Setting: distilgpt2, fine-tuned by Hugging Face's Trainer for three epochs on 192 rows of 16 tokens
from Python's own help texts, in batches of 8 at a constant 1e-4. Dropout is off, since it would
lift the whole log. It needs the `transformers` extra, and downloads the model.
Method: `watch_trainer` on one run. A curve's drop at an epoch's end is the distance there between
two lines, fitted to the half epochs before and after.
Output: the staircase, and the drops of the log, of the unused rows' loss and of F.
"""

import tempfile
from pydoc_data.topics import topics

import numpy as np
import pandas as pd
import transformers
from harness import options, publish, show

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
NAME, ROWS, LENGTH, EPOCHS = "distilbert/distilgpt2", 192, 16, 3
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
# Several topics share paragraphs, and a row with a twin would never be quite unused.
paragraphs = (" ".join(each.split()) for topic in topics.values() for each in topic.split("\n\n"))
text = " ".join(dict.fromkeys(paragraphs))
transformers.set_seed(args.seed)
if args.quick:  # a tiny model from scratch, on the commonest words
    ranks = pd.Series(text.split()).value_counts().rank(method="first", ascending=False)
    tokens, step_size = ranks[text.split()].clip(upper=999).to_numpy(int), 1e-2
    config = transformers.GPT2Config(
        vocab_size=1000, n_embd=64, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    config.update(NO_DROPOUT)
    model = transformers.GPT2LMHeadModel(config)
else:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokens, step_size = np.array(tokenizer(text, verbose=False)["input_ids"]), 1e-4
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, **NO_DROPOUT)
pieces = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)
chosen = np.random.default_rng(args.seed).choice(pieces, ROWS, replace=False)
# No token predicts the first. For GPT-2 the Trainer would count its label all the same, and log
# 15/16 of the loss.
data = [{"input_ids": row, "labels": [-100, *row[1:]]} for row in chosen.tolist()]

# Method
with tempfile.TemporaryDirectory() as folder:
    settings = transformers.TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        learning_rate=step_size,
        lr_scheduler_type="constant",
        save_strategy="no",
        dataloader_pin_memory=False,
        seed=args.seed,
    )
    trainer = transformers.Trainer(model, settings, train_dataset=data)
    watch = cl.watch_trainer(trainer, rng=args.seed)
    trainer.train()
result = watch.result()
curve = result.to_frame()


def drop(table: pd.DataFrame, name: str, end: int) -> tuple[float, float]:
    """With its standard error, from the scatter about the lines."""
    x, y = table["epochs_elapsed"] - end, table[name]
    sides = (x >= -0.5) & (x < 0), (x >= 0) & (x < 0.5)
    (before, one), (after, other) = (np.polyfit(x[side], y[side], 1, cov=True) for side in sides)
    return before[1] - after[1], np.sqrt(one[1, 1] + other[1, 1])


records = []
for end in range(1, EPOCHS):
    logged, error = drop(result.log, "loss", end)
    others = {name: drop(curve, name, end)[0] for name in ("unused_loss", "loss")}
    records.append({"epochs": end, "logged": logged, "standard_error": error, **others})
drops = pd.DataFrame(records)

# Output
figure, (ax,) = plots.panels(1, size=(6.0, 4.0))
plots.watched(result, ax).set_title("a tiny model" if args.quick else "distilgpt2", loc="left")
publish(args, "staircase", figure, curve=curve, log=result.log, drops=drops)
print(result, end="\n\n")
show(drops)
