import json
import shutil

import numpy as np
import pytest
import torch
from tokenizers.processors import TemplateProcessing
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from spotfit.errors import SpotfitError
from tests.support import runs
from tests.support.texts import CLASSIFIER, column, jsonl, labelled, small_model
from train.language.embeddings import Embeddings
from train.language.scores import Scorecard
from train.language.tiny_text import tiny_classifier

SCORED = ("data.validation=rows.jsonl", "train.lr=0.005", "train.epochs=3")


@pytest.fixture(autouse=True)
def rows():
    jsonl(labelled())


def train(*settings):
    return runs.train(*CLASSIFIER, *settings)


@pytest.mark.parametrize("method", ["full", "lora", "head"])
@pytest.mark.parametrize("family", ["tiny", "gpt2", "roberta"])
def test_the_pipeline_gives_the_reported_scores_alone_and_in_a_batch(method, family):
    """GPT-2 is a decoder with no pad id."""
    model = family if family == "tiny" else small_model(family, **{"pad_token_id": 0} if family == "roberta" else {})
    run = train(*SCORED, f"train.method={method}", f"model={model}")
    classify, texts = pipeline("text-classification", str(run / "model"), top_k=None), [r["text"] for r in labelled()]
    for batch_size in (1, 8):
        chances = [
            next(each["score"] for each in answer if each["label"] == row["label"])
            for answer, row in zip(classify(texts, batch_size=batch_size), labelled(), strict=True)
        ]
        assert -np.log(chances).mean() == pytest.approx(column(run, "eval_loss")[-1], rel=1e-3, abs=1e-5)
    assert np.mean(np.array(chances) > 0.5) == column(run, "accuracy")[-1] > 0.5


def test_several_labels_for_a_text():
    jsonl([{"text": "".join(labels) * 4, "labels": labels} for labels in (["a"], ["b"], ["a", "b"], ["c"])] * 2)
    run = train(*SCORED, "train.epochs=30")
    answer = pipeline("text-classification", str(run / "model"), top_k=None)(["abababab"])[0]
    assert {each["label"] for each in answer if each["score"] > 0.5} == {"a", "b"}
    assert json.loads((run / "model/evaluation.json").read_text())["confusion"]["each"][0] == [[4, 0], [0, 4]]


def test_the_scores_are_those_worked_out_by_hand():
    (card := Scorecard("abc", False)).add(np.eye(3)[[0, 0, 1, 1, 1]], np.eye(3, dtype=bool)[[0, 0, 0, 1, 2]])
    report = card.report(list)
    assert (report["accuracy"], report["confusion"]["rows"]) == (0.6, [[2, 1, 0], [0, 1, 0], [0, 1, 0]])
    assert [each["f1"] for each in report["classes"].values()] == [0.8, 0.5, 0]


@pytest.mark.parametrize("place", ["gpu", "ram", "disk"])
def test_a_head_embeds_each_text_once_and_the_cache_changes_nothing(place, monkeypatch):
    uncached = train(*SCORED, "train.method=head", "data.cache=none", "name=uncached")
    embedded, embed = [], Embeddings._embed
    monkeypatch.setattr(Embeddings, "_embed", lambda self, rows: embedded.extend(rows) or embed(self, rows))
    runs.assert_same_run(train(*SCORED, "train.method=head", f"data.cache={place}"), uncached)
    assert len([row for row in embedded if row.ids[0] == 1]) == 24  # the others are the probe's


@pytest.mark.parametrize("method", ["full", "lora", "head"])
def test_a_resume_gives_the_same_weights(method):
    train(setting := f"train.method={method}", "train.steps=4")
    runs.assert_same_run(train(setting, "train.steps=9"), train(setting, "name=unbroken", "train.steps=9"))


def test_one_label_is_refused_before_a_run_exists():
    jsonl(labelled()[::2])
    with pytest.raises(SpotfitError, match="only the label ays"):
        train()


def test_a_frozen_model_that_overflows_in_fp16_is_named_as_that():
    model = AutoModelForSequenceClassification.from_pretrained(folder := shutil.copytree(tiny_classifier(), "large"))
    for name, weight in model.base_model.named_parameters():
        if weight.ndim == 2 and "embeddings" not in name:
            weight.data *= 1e4
    model.save_pretrained(folder)
    with pytest.raises(SpotfitError, match="overflows in fp16"):
        train("model=./large", "train.method=head", "train.precision=fp16")


@pytest.mark.parametrize(("family", "method"), [("bert", "full"), ("bert", "head"), ("llama", "full")])
def test_the_loss_of_pairs_is_that_of_transformers(family, method):
    rows = [{"premise": "a" * (3 + 5 * n), "hypothesis": "b?" * (9 - n), "label": n % 2} for n in range(6)]
    jsonl(rows)
    model = small_model(family)
    if family == "bert":
        names = ["input_ids", "token_type_ids", "attention_mask"]
        tokenizer = AutoTokenizer.from_pretrained(model, model_input_names=names)
        marks = [("<|start|>", 1), ("<|end|>", 0)]
        pair = "<|start|> $A <|end|> $B:1 <|end|>:1"
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing("<|start|> $A <|end|>", pair, marks)
        tokenizer.save_pretrained(model)
    settings = (f"model={model}", "data.max_length=30")
    run = train(*settings, "data.validation=rows.jsonl", f"train.method={method}", "train.steps=1")
    tokenizer = AutoTokenizer.from_pretrained(run / "model")
    first, second, labels = zip(*(row.values() for row in rows), strict=True)
    inputs = tokenizer(list(first), list(second), truncation=True, padding=True, return_tensors="pt")
    assert ("token_type_ids" in inputs, inputs.input_ids.shape[1]) == (family == "bert", 30)
    loss = AutoModelForSequenceClassification.from_pretrained(run / "model")(**inputs, labels=torch.tensor(labels)).loss
    assert column(run, "eval_loss")[-1] == pytest.approx(loss.item(), rel=1e-5)
    runs.inspected(*CLASSIFIER, *settings)
    last = runs.lines("seen/samples.jsonl")[-1]
    assert all(last[name] == inputs[name][-1].tolist() for name in inputs.keys() - {"attention_mask"})
