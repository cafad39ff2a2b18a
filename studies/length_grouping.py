"""Why does the log swing when batches are grouped by length?

Setting: distilgpt2, fine-tuned by Hugging Face's Trainer for two epochs on 160 texts of 3 to 16
tokens, in batches of 8 at a constant 1e-4, without dropout. The texts are the openings of
paragraphs in Python's own help, and 32 more are held out. It needs the `transformers` extra, and
downloads the model.
Method: `watch_trainer` on one shuffled run, and on one with the Trainer's length-grouped sampler.
Output: each run's figure, with its diagnosis beside it.
"""

import tempfile
import textwrap
from pydoc_data.topics import topics

import numpy as np
import pandas as pd
import transformers
from harness import options, publish

import coupling_lab as cl
from coupling_lab import plots

args = options(__doc__)

# Setting
NAME, ROWS, HELD_OUT, LENGTHS = "distilbert/distilgpt2", 160, 32, range(3, 17)
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
ORDERS = {"shuffled": "random", "grouped by length": "group_by_length"}
random = np.random.default_rng(args.seed)
lengths = random.choice(LENGTHS, ROWS + HELD_OUT)
if args.quick:  # a tiny model from scratch, on four random words and then a filler
    texts = [[*random.integers(2, 200, 4).tolist(), *[1] * 12] for _ in lengths]
else:
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    paragraphs = [" ".join(x.split()) for topic in topics.values() for x in topic.split("\n\n")]
    tokens = tokenizer(paragraphs, verbose=False)["input_ids"]
    # A row with a twin would never be quite unused.
    distinct = {tuple(x[: LENGTHS[0]]): x for x in tokens if len(x) >= LENGTHS[-1]}
    texts = list(distinct.values())
    random.shuffle(texts)
data = [{"input_ids": text[:length]} for text, length in zip(texts, lengths, strict=False)]


def padded(rows):
    """No token predicts the first, so it has no label."""
    width = max(len(row["input_ids"]) for row in rows)
    ids = np.array([row["input_ids"] + [-100] * (width - len(row["input_ids"])) for row in rows])
    return transformers.default_data_collator(
        [
            {"input_ids": x.clip(0), "attention_mask": 1 * (x >= 0), "labels": [-100, *x[1:]]}
            for x in ids
        ]
    )


def new_model():
    transformers.set_seed(args.seed)
    if not args.quick:
        return transformers.AutoModelForCausalLM.from_pretrained(NAME, **NO_DROPOUT)
    sizes = {"vocab_size": 200, "n_embd": 32, "n_layer": 1, "n_head": 1, "n_positions": 16}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **sizes, **NO_DROPOUT)
    return transformers.GPT2LMHeadModel(config)


# Method
def watched(strategy):
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            num_train_epochs=2,
            learning_rate=1e-2 if args.quick else 1e-4,
            lr_scheduler_type="constant",
            train_sampling_strategy=strategy,
            eval_strategy="steps",
            eval_steps=10,
            save_strategy="no",
            dataloader_pin_memory=False,
            seed=args.seed,
        )
        trainer = transformers.Trainer(new_model(), settings, padded, data[:ROWS], data[ROWS:])
        watch = cl.watch_trainer(trainer, points=4, rng=args.seed)
        trainer.train()
    return watch.result()


results = {name: watched(strategy) for name, strategy in ORDERS.items()}

# Output
args.out.mkdir(parents=True, exist_ok=True)
figure, axes = plots.panels(2, 2, size=(5.6, 4.0))
for (name, result), ax, beside in zip(results.items(), axes[::2], axes[1::2], strict=True):
    result.save(args.out / f"length_grouping_{ORDERS[name]}.zip")
    plots.watched(result, ax).set_title(name, loc="left")
    words = "\n\n".join(textwrap.fill(each, 72) for each in result.diagnosis.splitlines())
    beside.text(0, 1, words, va="top", fontsize=9)
    beside.set_axis_off()
    print(f"{name}:\n{result}\n")
causes = pd.DataFrame(
    {"order": list(results), "causes": [" ".join(x.causes) for x in results.values()]}
)
publish(args, "length_grouping", figure, causes=causes)
