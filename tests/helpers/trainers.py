"""Tiny Trainers with dropout on, whose models note the rows that they are fed.

Under torchrun this file trains with and without a watch, and saves what each process saw.
"""

import copy
import importlib.util
import re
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


def llama():
    """Its rotary frequencies change when a batch is longer than any before, and rows are."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    sizes |= {"num_attention_heads": 1, "max_position_embeddings": 4, "rope_parameters": rope}
    return hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, **_TOKENS))


def prompt_then_answer(tokens):
    return [-100, -100, *tokens[2:]]


_FOR_SEQUENCES = hf.DataCollatorForSeq2Seq(TOKENIZER)
_PADDING = hf.DataCollatorWithPadding(TOKENIZER)
# The model, a row's labels from its tokens, and the collator.
TASKS = {
    "causal": (gpt, prompt_then_answer, lambda: _FOR_SEQUENCES),
    "dynamic RoPE": (llama, prompt_then_answer, lambda: _FOR_SEQUENCES),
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


def build_sft(folder, n=N, **options):
    """TRL's Trainer keeps running averages in compute_loss, and flushes them in log."""
    import datasets
    import trl

    hf.set_seed(0)
    rows = [{"input_ids": row["input_ids"]} for row in rows_of(None, n + 6)]
    data, held_out = map(datasets.Dataset.from_list, (rows[:n], rows[n:]))
    defaults = {"per_device_train_batch_size": 4, "num_train_epochs": 2, "learning_rate": 0.05}
    defaults |= {"logging_steps": 2, "disable_tqdm": True, "use_cpu": True, "bf16": False}
    defaults |= {"eval_strategy": "steps", "eval_steps": 3, "save_steps": 3, "report_to": "none"}
    defaults |= {"load_best_model_at_end": True, "metric_for_best_model": "mean_token_accuracy"}
    args = trl.SFTConfig(str(folder), **defaults | options)
    tokenizer = copy.deepcopy(TOKENIZER)
    tokenizer.eos_token = "w2"
    return trl.SFTTrainer(gpt(), args, None, data, held_out, processing_class=tokenizer)


def build_dpo(folder, n=10, **options):
    """Its compute_loss records metrics, and gathers them from all processes."""
    import datasets
    import trl

    hf.set_seed(0)
    words = np.random.default_rng(0).integers(3, WORDS, (n + 4, 3))
    names = "prompt", "chosen", "rejected"
    rows = [{name: f" w{k} " for name, k in zip(names, row, strict=True)} for row in words]
    data, held_out = map(datasets.Dataset.from_list, (rows[:n], rows[n:]))
    defaults = {"per_device_train_batch_size": 4, "num_train_epochs": 1, "learning_rate": 0.05}
    defaults |= {"logging_steps": 1, "disable_tqdm": True, "use_cpu": True, "bf16": False}
    defaults |= {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "no"}
    args = trl.DPOConfig(str(folder), report_to="none", **defaults | options)
    tokenizer, model = copy.deepcopy(TOKENIZER), gpt()
    tokenizer.eos_token = "w2"
    tokenizer.backend_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    sets = {"train_dataset": data, "eval_dataset": held_out}
    return trl.DPOTrainer(model, copy.deepcopy(model), args, processing_class=tokenizer, **sets)


def weights(trainer):
    """With the buffers."""
    tensors = [*trainer.model.parameters(), *trainer.model.buffers()]
    return torch.cat([each.detach().float().flatten() for each in tensors])


def own_logs(trainer):
    """Every entry, without timings and the watch's keys."""
    return [
        {k: x for k, x in entry.items() if not re.search("^watch_|runtime|per_second", k)}
        for entry in trainer.state.log_history
    ]


def assert_same_training(one, other):
    assert torch.equal(weights(one), weights(other))
    np.testing.assert_equal(own_logs(one), own_logs(other))


def watched(trainer, *args, checkpoint=None, **options):
    watch = cl.watch_trainer(trainer, *args, **{"points": 3, "rng": 0} | options)
    trainer.train(resume_from_checkpoint=checkpoint)
    return watch.result()


def compared(make, *args, **options):
    """Train with and without a watch, which must make no difference."""
    plain = make()
    plain.train(options.get("checkpoint"))
    result = watched(trainer := make(), *args, **options)
    assert_same_training(trainer, plain)
    assert getattr(trainer, "fed", None) == getattr(plain, "fed", None)
    return trainer, result


class Normalised(torch.nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


def with_layer(layer):
    def adapt(model):
        model.transformer.ln_f = torch.nn.Sequential(model.transformer.ln_f, layer())
        return model

    return adapt


def assert_knows_the_rows(result, fed, n=N):
    """At each look, the unused rows are those that the model was not fed in that epoch."""
    looks = result.table.query("position > 0")
    assert len(looks)
    for look in looks.itertuples():
        used = {row for step in range(look.step - look.position, look.step) for row in fed[step]}
        assert look.epochs_elapsed == pytest.approx(look.epoch + len(used) / n)
        coefficients = result.coefficients[look.Index]  # 0 for a row without labels
        unlabelled = set(np.flatnonzero(coefficients == 0))
        assert set(np.flatnonzero(coefficients < 0)) == used - unlabelled


def _fails_on_one_process(trainer):
    def losses(rows):
        if trainer.args.process_index == 1 and trainer.state.global_step > 2 and len(rows) == 10:
            raise OSError("the disk is gone")
        return rows + weights(trainer).sum().item()

    return losses


def by_compute_loss(trainer):
    def losses(rows):
        batches = (trainer.data_collator([trainer.train_dataset[row]]) for row in rows.tolist())
        return [trainer.compute_loss(trainer.model, batch).item() for batch in batches]

    return losses


if __name__ == "__main__":
    folder, seen = Path(sys.argv[1]), {}
    options = {"ddp_backend": "gloo", "per_device_train_batch_size": 2, "n": 21}
    options |= {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 4}
    for name in ("plain", "watched", "resumed", "failing"):
        trainer = build(folder / name, **options)
        losses = _fails_on_one_process(trainer) if name == "failing" else None
        watch = None if name == "plain" else cl.watch_trainer(trainer, losses, points=21)
        trainer.train(str(folder / "watched" / "checkpoint-4") if name == "resumed" else None)
        seen[name] = {"weights": weights(trainer), "fed": trainer.fed}
        if watch:
            watch.result().save(folder / f"{name}-{trainer.args.process_index}.zip")
    for name in ("plain TRL", "watched TRL") if importlib.util.find_spec("trl") else ():
        trainer = build_sft(folder / name, 41, ddp_backend="gloo", num_train_epochs=1)
        watch = cl.watch_trainer(trainer, points=3) if name == "watched TRL" else None
        trainer.train()
        seen[name] = {"weights": weights(trainer), "logs": own_logs(trainer)}
        seen[name]["unmet"] = watch and watch.result().unmet
    if importlib.util.find_spec("trl"):  # the processes' shares of a look differ in size
        trainer = build_dpo(folder / "preferences", 17, ddp_backend="gloo")
        watch = cl.watch_trainer(trainer, by_compute_loss(trainer), points=1)
        trainer.train()
        seen["preferences"] = watch.result().unmet, len(watch.result().table)
    torch.save(seen, folder / f"seen-{trainer.args.process_index}.pt")
    torch.distributed.destroy_process_group()
