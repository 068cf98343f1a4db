"""`data.long: split` trains every target of a long row once, with the tokens that the whole row would have."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import LlamaConfig, PreTrainedTokenizerFast

from spotfit.commands.inspection import describe
from spotfit.errors import SpotfitError
from spotfit.inputs.remarks import Remarks
from spotfit.inputs.text_layouts import choose_texts
from spotfit.planning.workloads import recipe_workload
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from tests.support import runs
from tests.support.texts import LANGUAGE, chat, column, jsonl, lengths_tokenised, zipped
from train.data.batch_loader import Loader
from train.data.batch_plan import Position
from train.data.shared_indexes import SharedIndexes
from train.data.texts import text_rows
from train.data.texts.text_samples import TextReader
from train.language import row_splitter
from train.language.encoders import ReplyEncoder
from train.language.row_splitter import RowSplitter

CUT = (*LANGUAGE, "data.max_length=32")
SPLIT = (*CUT, "data.long=split")
WORDS = random.Random(0).choices(["cat", "naïve", "dogs", "1234", "猫", "the", "a,", "\n\n", "  "], k=3000)
PROSE = " ".join(WORDS)
EXAMPLES = {
    "prose": {"text": PROSE},
    "no spaces": {"text": "".join(WORDS).replace(" ", "")},
    "its own marks": {"text": "<s>" + "the cat<s>" * 900 + "</s>"},
    "a long prompt": {"prompt": PROSE, "completion": " the cat" * 40},
    "a chat": chat("the cat", PROSE[:3000], PROSE[:4000], "dogs", "cat", PROSE[:2000], PROSE[:999]),
}


def documents(count=5):
    return [{"text": " ".join(f"d{number}w{word}" for word in range(3 + 9 * number))} for number in range(count)]


@pytest.fixture(scope="module", params=["byte-level", "metaspace"])
def folder(request, tmp_path_factory):
    """Both put `<s>` first. As in Llama 2, the second also puts a space before a text, and knows no words."""
    inner, alphabet = Tokenizer(models.BPE()), [*set(PROSE), *"#:UserAsistan"]
    inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    if request.param == "byte-level":
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<s>", "</s>"], show_progress=False)
    inner.train_from_iterator([" ".join(WORDS[:200])], trainer)
    if request.param == "metaspace":
        inner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    folder = tmp_path_factory.mktemp("model")
    PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>").save_pretrained(folder)
    LlamaConfig(max_position_embeddings=10**6).save_pretrained(folder)
    (folder / "model.safetensors").touch()
    return folder


def splitter(*settings):
    recipe = runs.recipe(*SPLIT, *settings)
    return RowSplitter(recipe, Path("scratch"), find_model(recipe))


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_the_pieces_train_the_whole_rows_targets_once_each_after_its_own_token(example, folder, monkeypatch):
    monkeypatch.setattr(row_splitter, "BLOCK", 1009)
    whole = ReplyEncoder(folder, runs.recipe(*LANGUAGE, "data.max_length=1000000").data)(example)
    pieces = splitter(f"model={folder}")(example, [])

    def steps(tokens):
        return [(tokens.ids[at - 1], tokens.ids[at]) for at in np.flatnonzero(tokens.targets)]

    assert [step for piece in pieces for step in steps(piece)] == steps(whole)
    assert max(len(piece.ids) for piece in pieces) == 32
    assert all(piece.ids[0] == 0 and not piece.targets[0] and piece.targets[-1] for piece in pieces)
    if "text" in example:
        assert all(len(piece.ids) == 32 and piece.targets[2:].all() for piece in pieces[:-1])
    else:
        assert all(piece.targets.argmax() > 15 for piece in pieces[1:])


@pytest.mark.parametrize(("letters", "lengths"), [(31, []), (32, [32, 2]), (62, [32, 32]), (63, [32, 32, 2])])
def test_a_row_is_split_only_if_its_end_token_does_not_fit(letters, lengths):
    assert [len(piece.ids) for piece in splitter()({"text": "a" * letters}, [])] == lengths


def test_a_piece_keeps_to_the_models_own_limit_and_a_huge_row_is_never_tokenised_whole(monkeypatch):
    longest = lengths_tokenised(monkeypatch)
    pieces = splitter("data.max_length=9999")({"text": "cat " * 40_000}, [])
    assert (len(pieces[0].ids), sum(piece.targets.sum() for piece in pieces)) == (2048, 160_000)
    assert max(longest) < 50_000


def test_a_length_that_leaves_no_room_is_refused(folder):
    with pytest.raises(SpotfitError, match="Raise it to 3 or more"):
        splitter(f"model={folder}", "data.max_length=2")


def test_the_index_is_made_anew_for_another_length_tokenizer_or_template(folder):
    jsonl([{"text": PROSE[:600]}, chat("cat", "dogs")])
    changes = ("name=same", "data.max_length=40", f"model={folder}", "data.new_tokens=naïve", "data.long=cut")
    counts = [runs.dataset(runs.recipe(*SPLIT, change)).stage([0])[0].rows.num_rows for change in changes]
    assert len(set(counts)) == len(changes)
    template = "data.chat_template={% for message in messages %}{{ message.content }}{% endfor %}"
    assert splitter(template).fingerprint != splitter().fingerprint == splitter().fingerprint


def test_inspect_and_plan_count_the_pieces_and_a_document_is_held_out_whole():
    rows = documents(12)
    jsonl([*rows, {"text": " "}])
    found = runs.inspected(*SPLIT, "data.holdout=0.4")
    seen = runs.lines("seen/samples.jsonl")
    letters = sum(len(row["text"]) for row in rows)
    assert (found.usable, found.text.split, found.text.pieces) == (len(seen), 11, len(seen) - 1)
    assert (found.text.cut, found.text.target_tokens, found.text.lengths["longest"]) == (0, letters, 32)
    assert f"11 long rows are split into {len(seen) - 1} samples of at most 32 tokens." in describe(found)
    second = [line["text"] for line in seen if line["key"].startswith("line 2, piece ")]
    assert second[0] + "".join(text[1:] for text in second[1:]) == rows[1]["text"] + "<|end|>"

    recipe = runs.recipe(*SPLIT, "data.holdout=0.4")
    (shard,) = runs.dataset(recipe).stage([0]).values()
    trained, held_out = (set(shard.rows["offset"].take(side).to_pylist()) for side in (shard.usable, shard.held_out))
    assert (len(trained) + len(held_out), found.text.held_out) == (12, len(shard.held_out))
    shape, steps = spec_of(recipe).shape(recipe), -(-len(shard.usable) // 4)
    assert recipe_workload(recipe, shape, found).steps == steps
    guessed = recipe_workload(runs.recipe(*SPLIT), shape)
    assert guessed.samples * guessed.setup.length == pytest.approx(Path("rows.jsonl").stat().st_size / 4, rel=0.15)


def test_a_run_trains_each_piece_once_an_epoch_scores_pieces_and_resumes_to_the_same_weights(caplog):
    jsonl(rows := documents())
    jsonl([{"prompt": "a long prompt " * 5, "completion": "yes"}], "scored.jsonl")
    settings = (*SPLIT, "train.epochs=2", "data.validation=scored.jsonl", "checkpoint.every_steps=3")
    found = runs.inspected(*settings)
    keys = sorted(line["key"] for line in runs.lines("seen/samples.jsonl"))
    unbroken = runs.train(*settings, "name=unbroken")
    seen = runs.lines(unbroken / "samples-seen.jsonl")
    assert [sorted(line["key"] for line in seen if line["epoch"] == epoch) for epoch in (0, 1)] == [keys, keys]
    assert sum(column(unbroken, "tokens")) == 2 * found.text.tokens
    assert f"{len(keys)} samples in 1 shard, {len(column(unbroken, 'step')) // 2} steps an epoch" in caplog.text
    assert column(unbroken, "eval_loss")[-1] and runs.status(unbroken)["cut"] == 0
    assert "without the row's start in sight (1 row: line 1 in scored.jsonl)" in caplog.text
    prompts = {json.loads(path.read_text())["prompt"] for path in unbroken.glob("samples/*.json")}
    assert len(prompts) == 2 and all(any(prompt in row["text"] for row in rows) for prompt in prompts)

    runs.train_until_evicted(3, *settings)
    runs.assert_same_run(runs.train(*settings, "compute.scratch=another-disk"), unbroken)


def test_what_a_template_leaves_out_of_a_split_chat_is_told_and_so_is_an_empty_holdout():
    row = chat("Why?", "Because. " * 9)
    row["messages"][0]["name"] = "Ann"
    jsonl([row])
    found = runs.inspected(*SPLIT, "data.holdout=0.0001")
    assert sum("`name`" in warning and "line 1" in warning for warning in found.warnings) == 1, found.warnings
    assert found.refusal.startswith("data.holdout leaves no row")


def test_nodes_read_the_pieces_that_another_node_has_indexed():
    for number, row in enumerate(documents()):
        jsonl([row], f"{number}.jsonl")
    recipe = runs.recipe(*SPLIT, "data.source=?.jsonl")
    reader = TextReader(splitter().encoder)

    def epoch(node, count=2):
        dataset = runs.dataset(recipe, f"disk-{node}-of-{count}")
        dataset.stager.shared = SharedIndexes(recipe.run_location, node, count) if count > 1 else None
        batches = Loader(dataset, reader, node, count).batches(Position(), 1)
        return [(sample.id, sample.tokens.ids.tolist()) for batch in batches for sample in batch.samples]

    first, second = ThreadPoolExecutor(2).map(epoch, range(2))
    assert sorted(first + second) == sorted(epoch(0, 1))


def test_a_cut_is_told_with_the_share_of_tokens_that_it_loses(caplog):
    jsonl([{"text": "a" * 299}, *[{"text": letter * 19} for letter in "bcdef"]])
    told = "which loses 67% of the tokens. To train on all of them, set `data.long: split`."
    assert runs.inspected(*CUT, glance=True).warnings == [f"1 row is cut at 32 tokens, {told}"]
    run = runs.train(*CUT, "train.batch_size=6")
    assert f"Up to step 1, 1 row is cut to data.max_length or the model's limit, {told}" in caplog.text
    assert f"1 row was cut to data.max_length or the model's limit, {told}" in caplog.text
    assert runs.status(run)["cut_share"] == 268 / 400


@pytest.mark.parametrize("source", ["documents", "documents.zip", "documents/*"])
def test_each_text_or_markdown_file_is_one_document(source):
    files = {
        "a.txt": "One.\r\n\r\n  Two.\r\n",
        "b.md": '{"not": "JSON"}  \n\n# Title',
        "training.md": "<html>",
        "c.txt": "",
    }
    Path("documents").mkdir()
    for name, text in (files := files | {"README.md": "About these."}).items():
        Path("documents", name).write_bytes(text.encode())
    Path("documents.zip").write_bytes(zipped(files))
    found = runs.inspected(*SPLIT, f"data.source={source}", glance=True)
    texts = [line["text"].removesuffix("<|end|>") for line in runs.lines("seen/samples.jsonl")]
    assert (texts, found.warnings) == (["One.\n\n  Two.", files["b.md"], "<html>"], [])


def test_markdown_is_data_only_if_rows_are_split_and_no_table_is_beside_it():
    Path("documents").mkdir()
    Path("documents/notes.md").write_text("Notes.")
    with pytest.raises(SpotfitError, match="split` reads Markdown"):
        runs.inspected(*CUT, "data.source=documents")
    jsonl([{"text": "A row."}], "documents/rows.jsonl")
    found = runs.inspected(*SPLIT, "data.source=documents")
    assert found.samples == 1 and "notes.md" in found.warnings[0]


def test_folders_of_markdown_are_splits():
    names = ["train/testing.md", "valid/training.md"]
    for split, name in zip(("train", "validation"), names, strict=True):
        assert choose_texts(names, bytes, split, Remarks(), "documents", with_markdown=True).names == [name]


def test_a_huge_file_is_parted_at_blank_lines_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(text_rows, "MAX_TABLE_LINE_BYTES", 10)
    Path("corpus.txt").write_text(text := "one two\nthree\nfour\n\nfive six seven\n\neight")
    found = runs.inspected(*SPLIT, "data.source=corpus.txt")
    parts = [line["text"].removesuffix("<|end|>") for line in runs.lines("seen/samples.jsonl")]
    assert (len(parts), "".join(parts)) == (3, text)
    assert "each with an end token (1 file: corpus.txt)" in found.warnings[0]
