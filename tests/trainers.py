"""Tiny Trainers with dropout on, whose models note the rows that they are fed.

Under torchrun this file trains with and without a watch, and saves what each process saw.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import coupling_lab as cl

# pytest imports this file too, in search of doctests.
torch = pytest.importorskip("torch")
hf = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

N, WORDS = 22, 40
_VOCABULARY = {"[PAD]": 0, "[MASK]": 1, **{f"w{k}": k for k in range(2, WORDS)}}
TOKENIZER = hf.PreTrainedTokenizerFast(
    tokenizer_object=tokenizers.Tokenizer(tokenizers.models.WordLevel(_VOCABULARY, "w2")),
    pad_token="[PAD]",
    mask_token="[MASK]",
)
_TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 2}


def gpt():
    config = hf.GPT2Config(n_embd=8, n_layer=1, n_head=1, n_positions=16, **_TOKENS)
    return hf.GPT2LMHeadModel(config)


def t5():
    sizes = {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    return hf.T5ForConditionalGeneration(hf.T5Config(decoder_start_token_id=0, **sizes, **_TOKENS))


def bert(head, **options):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = hf.BertConfig(num_attention_heads=1, **sizes, **_TOKENS, **options)
    return lambda: getattr(hf, f"BertFor{head}")(config)


def prompt_then_answer(tokens):
    return [-100, -100, *tokens[2:]]


_FOR_SEQUENCES = hf.DataCollatorForSeq2Seq(TOKENIZER)
_PADDING = hf.DataCollatorWithPadding(TOKENIZER)
# The model, a row's labels from its tokens, and the collator.
TASKS = {
    "causal": (gpt, prompt_then_answer, lambda: _FOR_SEQUENCES),
    "seq2seq": (t5, lambda tokens: tokens[:1:-1], lambda: _FOR_SEQUENCES),
    "masked": (bert("MaskedLM"), None, lambda: hf.DataCollatorForLanguageModeling(TOKENIZER)),
    "masked with a seed": (
        bert("MaskedLM"),
        None,
        lambda: hf.DataCollatorForLanguageModeling(TOKENIZER, mlm_probability=0.5, seed=1),
    ),
    "classes": (bert("SequenceClassification", num_labels=3), lambda x: x[0] % 3, lambda: _PADDING),
    "regression": (
        bert("SequenceClassification", num_labels=1),
        lambda tokens: tokens[0] / WORDS,
        lambda: _PADDING,
    ),
    "several labels": (
        bert("SequenceClassification", num_labels=2),
        lambda tokens: [float(token % 2) for token in tokens[:2]],
        lambda: _PADDING,
    ),
    "token classes": (
        bert("TokenClassification", num_labels=3),
        lambda tokens: [-100, *(token % 3 for token in tokens[1:])],
        lambda: hf.DataCollatorForTokenClassification(TOKENIZER),
    ),
}


def rows_of(labelled, n):
    random, data = np.random.default_rng(0), []
    for row in range(n):
        tokens = random.integers(2, WORDS, random.integers(4, 10)).tolist()
        labels = {"labels": labelled(tokens)} if labelled else {}
        data.append({"input_ids": tokens, "row": row, **labels})
    return data


def build(folder, task="causal", *, n=N, adapt=None, kind=hf.Trainer, **options):
    """`trainer.fed` lists the rows that the model was trained on in each step."""
    make, labelled, collator = TASKS[task]
    hf.set_seed(0)
    model = adapt(make()) if adapt else make()
    defaults = {"per_device_train_batch_size": 4, "num_train_epochs": 2, "learning_rate": 0.02}
    defaults |= {"save_strategy": "no", "logging_steps": 1, "disable_tqdm": True, "use_cpu": True}
    args = hf.TrainingArguments(str(folder), remove_unused_columns=False, **defaults | options)
    trainer = kind(model, args, collator(), rows_of(labelled, n))
    trainer.fed = {}

    def note(module, args, inputs):
        rows = inputs.pop("row", None)
        if module.training:
            trainer.fed.setdefault(trainer.state.global_step, []).extend(rows.tolist())
        return args, inputs

    model.register_forward_pre_hook(note, with_kwargs=True)
    return trainer


def weights(trainer):
    return torch.cat([each.detach().float().flatten() for each in trainer.model.parameters()])


if __name__ == "__main__":
    folder, seen = Path(sys.argv[1]), {}
    options = {"ddp_backend": "gloo", "per_device_train_batch_size": 2, "n": 21}
    options |= {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 4}
    for name in ("plain", "watched", "resumed"):
        trainer = build(folder / name, **options)
        watch = None if name == "plain" else cl.watch_trainer(trainer, points=21)
        trainer.train(str(folder / "watched" / "checkpoint-4") if name == "resumed" else None)
        seen[name] = {"weights": weights(trainer), "fed": trainer.fed}
        if watch:
            watch.result().save(folder / f"{name}-{trainer.args.process_index}.zip")
    torch.save(seen, folder / f"seen-{trainer.args.process_index}.pt")
    torch.distributed.destroy_process_group()
