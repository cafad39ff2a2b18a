"""A look is never a model's first pass, and what it can't undo is refused before any update."""

import numpy as np
import pytest
from page_examples import ROOT, examples

import coupling_lab as cl

hf, torch = map(pytest.importorskip, ["transformers", "torch"])

import trainers  # noqa: E402
from trainers import build, compared, watched, with_layer  # noqa: E402

nn = torch.nn


def parameters(trainer):
    return nn.utils.parameters_to_vector(trainer.model.parameters())


def test_lora_on_a_model_in_8_bits(tmp_path):
    peft = pytest.importorskip("peft")
    pytest.importorskip("bitsandbytes")
    hf.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = hf.LlamaConfig(num_attention_heads=1, vocab_size=trainers.WORDS, **sizes)
    config.initializer_range = 0.5  # so that its layers matter
    hf.LlamaForCausalLM(config).save_pretrained(tmp_path / "model")

    def in_8_bits(_):
        how = {"quantization_config": hf.BitsAndBytesConfig(load_in_8bit=True), "device_map": "cpu"}
        model = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "model", **how)
        return peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", r=2))

    options = {"adapt": in_8_bits, "per_device_train_batch_size": 16, "n": 16}
    trainer, result = compared(lambda: build(tmp_path, **options))
    assert any(each.dtype == torch.int8 for each in trainer.model.parameters())
    assert result.unmet == ()
    assert result.table["loss"][0] == pytest.approx(result.log["loss"][0], rel=0.02)


class Unbuilt(nn.Linear):
    """Its first pass moves a scale from the weight to the module. With `is_rare`, as for an expert
    that the first batch skips, the training reaches it only in its third pass."""

    def __init__(self, is_rare):
        super().__init__(8, 8)
        self.weight.scale, self.scale, self.is_rare, self.passes = 3.0, 1.0, is_rare, 0

    def forward(self, x):
        self.passes += 1
        assert self.training or self.passes > 1, "a look made the first pass"
        if self.is_rare and self.training and self.passes < 3:
            return x
        if self.weight.scale:
            self.scale, self.weight.scale = self.weight.scale, None
        return super().forward(x) * self.scale


@pytest.mark.parametrize("is_rare", [False, True])
def test_a_layer_that_its_first_pass_builds(is_rare, tmp_path):
    adapt = with_layer(lambda: Unbuilt(is_rare))
    assert compared(lambda: build(tmp_path, adapt=adapt, max_steps=4))[1].unmet == ()


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize("passes", [1, 12])
def test_a_trace_that_can_not_be_undone_is_refused_before_any_update(passes, is_resumed, tmp_path):
    """It shows after so many passes of a look: at once, or only within the census."""
    calls = []

    def hook(module, args, output):
        calls.append(module.training)
        return output * (3 if calls.count(False) > passes else 1)

    if is_resumed:
        build(tmp_path, save_strategy="steps", save_steps=1, max_steps=1).train()
    trainer = build(tmp_path)
    trainer.model.transformer.ln_f.register_forward_hook(hook)
    with pytest.raises(ValueError, match=r"left a trace.*Load the model again"):
        watched(trainer, checkpoint=is_resumed or None)
    assert trainer.state.global_step == is_resumed
    assert is_resumed or torch.equal(parameters(trainer), parameters(build(tmp_path)))


def test_a_resumed_watch_knows_a_model_whose_first_pass_moves_its_buffers(tmp_path):
    options = {"adapt": with_layer(lambda: trainers.Normalised(8)), "max_steps": 4}
    whole = watched(build(tmp_path, save_strategy="steps", save_steps=3, **options))
    result = watched(build(tmp_path / "on", **options), checkpoint=str(tmp_path / "checkpoint-3"))
    assert result.unmet == () and result.table.equals(whole.table)


def test_a_model_that_is_compiled_as_one_graph(tmp_path):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(trainers.WORDS, 3)

        def forward(self, input_ids, labels):
            logits = self.words(input_ids).mean(1)
            return {"loss": nn.functional.cross_entropy(logits, labels), "logits": logits}

    def make():
        torch.compiler.reset()
        args, model = build(tmp_path).args, Bag()
        model.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
        rows = trainers.rows_of(lambda tokens: tokens[0] % 3, 16)
        data = [{"input_ids": row["input_ids"][:4], "labels": row["labels"]} for row in rows]
        return hf.Trainer(model, args, train_dataset=data)

    graphs = []
    result = compared(make)[1]
    assert result.unmet == result.assumed == ()  # so its loss was compared with ours
    assert len(graphs) == 2  # one for each run


@pytest.mark.parametrize("is_recipe", [True, False], ids=["the recipe", "compute_loss"])
def test_preference_training_keeps_its_metrics(is_recipe, tmp_path):
    pytest.importorskip("trl")
    plain = trainers.build_dpo(tmp_path)
    plain.train()
    trainer = trainers.build_dpo(tmp_path)
    if is_recipe:
        (recipe,) = (x for x in examples(ROOT / "docs/watching.md") if "prediction_step" in x.code)
        recipe.run(names := {"trainer": trainer, "cl": cl})
        result = names["watch"].result()
    else:
        result = watched(trainer, trainers.by_compute_loss(trainer))
    trainers.assert_same_training(trainer, plain)
    assert any("eval_rewards/accuracies" in entry for entry in trainer.state.log_history)
    assert result.unmet == () and result.table["loss"][0] == pytest.approx(np.log(2))
    whole = trainer.data_collator(list(trainer.train_dataset))
    F = trainer.compute_loss(trainer.model.eval(), whole).item()
    assert result.table["loss"].iloc[-1] == pytest.approx(F, rel=1e-4) and F < 0.69


def test_preference_training_without_losses_is_pointed_to_the_recipe(tmp_path):
    pytest.importorskip("trl")
    with pytest.raises(ValueError, match="recipe for preference training"):
        watched(trainers.build_dpo(tmp_path))


def test_a_trainer_s_own_state_is_put_back_after_your_losses(tmp_path):
    class Counting(hf.Trainer):
        def compute_loss(self, model, inputs, **options):
            self.seen["rows"].append(len(inputs["labels"]))
            self.total += len(inputs["labels"])
            return super().compute_loss(model, inputs, **options)

    trainer = build(tmp_path, kind=Counting, max_steps=2)
    trainer.seen, trainer.total = {"rows": []}, torch.zeros(())
    assert watched(trainer, trainers.by_compute_loss(trainer)).unmet == ()
    assert trainer.seen == {"rows": [4, 4]} and trainer.total == 8


def test_a_look_builds_no_logits_where_trl_builds_none(tmp_path, monkeypatch):
    pytest.importorskip("trl")
    monkeypatch.setattr("coupling_lab.watching.row_losses._MOST_LOGITS", 0)  # as for long rows
    trainer, built = (
        trainers.build_sft(tmp_path, num_train_epochs=1, eval_steps=6, save_steps=6),
        [],
    )
    hook = trainer.model.lm_head.register_forward_hook(lambda *_: built.append(1))
    result = watched(trainer)
    hook.remove()
    rows = [torch.tensor([row["input_ids"]]) for row in trainer.train_dataset]
    expected = [trainer.model.eval()(row, labels=row).loss.item() for row in rows]
    assert not built and result.probe_losses[-1] == pytest.approx(expected, rel=1e-4)


def test_sentence_transformers_default_batches_are_a_plain_shuffle(tmp_path):
    st, datasets = map(pytest.importorskip, ["sentence_transformers", "datasets"])
    from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

    def make():
        hf.set_seed(0)
        model = st.SentenceTransformer(str(tmp_path / "model"), device="cpu")
        quiet = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "report_to": "none"}
        args = st.SentenceTransformerTrainingArguments(
            str(tmp_path), num_train_epochs=1, learning_rate=0.02, **quiet
        )
        built.append(
            st.SentenceTransformerTrainer(model, args, data, loss=CosineSimilarityLoss(model))
        )
        return built[-1]

    def losses(rows):
        trainer, some = built[-1], data[rows.tolist()]
        one, other = (trainer.model.encode(some[name], convert_to_tensor=True) for name in "ab")
        return (torch.cosine_similarity(one, other) - torch.tensor(some["score"])) ** 2

    trainers.bert("MaskedLM")().bert.save_pretrained(tmp_path / "model")
    trainers.TOKENIZER.save_pretrained(tmp_path / "model")
    words, built = [f"w{k}" for k in range(2, 26)], []
    data = datasets.Dataset.from_dict({"a": words, "b": words[::-1], "score": [0.0, 1.0] * 12})
    result = compared(make, losses)[1]
    assert result.unmet == () and result.table["bias"].notna().all()
