"""A very long row gives the tokens that it would give whole, though only a little of it is ever tokenised at once."""

import random

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import BertConfig, PreTrainedTokenizerFast

from spotfit.errors import BadSample
from spotfit.recipe.schema import Data
from tests.support import runs
from tests.support.texts import LANGUAGE, chat, chats, jsonl, lengths_tokenised
from train.language import long_texts
from train.language.encoders import LabelEncoder, ReplyEncoder

DATA = Data(source="rows.jsonl", max_length=64)
LENGTH = 60_011
WORDS = random.Random(0).choices(["cat", "naïve", "dogs", "1234", "猫", "the", "a,"], k=LENGTH // 4)
TEXTS = {
    "prose": " ".join(WORDS),
    "no spaces": "".join(WORDS),
    "one run": "go " + "a" * LENGTH,
    "a late run": " ".join(WORDS[:4000]) + "a" * LENGTH,
    "blanks between": "the cat" + " " * LENGTH + "dogs " * 99,
}


@pytest.fixture(scope="module", params=["bpe", "wordpiece"])
def folder(request, tmp_path_factory):
    """BPE has tokens of up to 32 letters. WordPiece gives one token for a long word, and none for blanks."""
    special = {"special_tokens": ["<unk>", "</s>"], "show_progress": False}
    if request.param == "bpe":
        inner = Tokenizer(models.BPE())
        inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **special)
    else:
        inner = Tokenizer(models.WordPiece(unk_token="<unk>"))
        inner.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**special)
    inner.train_from_iterator([" ".join(WORDS[:200]), "a" * 32], trainer)
    inner.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    folder = tmp_path_factory.mktemp("model")
    PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="</s>", unk_token="<unk>").save_pretrained(folder)
    BertConfig().save_pretrained(folder)
    return folder


def outcome(encode, example):
    try:
        tokens = encode(example)
    except BadSample as reason:
        return str(reason)
    return tokens.ids.tolist(), tokens.targets.tolist(), tokens.uncut > len(tokens.ids)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_every_form_keeps_its_tokens_and_its_mask(text, folder, monkeypatch):
    replies, labels = ReplyEncoder(folder, DATA), LabelEncoder(folder, DATA, ["x"])
    examples = [{"text": text}, {"prompt": text, "completion": "cat"}, chat("a", "cat", text, "the", text)]

    def outcomes(longest_whole):
        monkeypatch.setattr(long_texts, "LONGEST_WHOLE", longest_whole)
        found = [outcome(replies, example) for example in examples]
        for labels.tokenizer.truncation_side in ("left", "right"):
            found.append(outcome(labels, {"text": text, "labels": ["x"]}))
        return [*found, replies.prompt_ids({"prompt": text})[-DATA.max_length :]]

    assert outcomes(1000) == outcomes(10**9)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
@pytest.mark.parametrize("from_end", [False, True])
def test_what_is_left_is_short_however_long_the_text(text, from_end, folder):
    tokenizer = LabelEncoder(folder, DATA, []).tokenizer
    assert len(long_texts.shortened(tokenizer, text * 8, 64, from_end=from_end).text) <= 20 * long_texts.BLOCK


def test_a_huge_row_is_inspected_and_trained_without_being_tokenised_whole(monkeypatch):
    longest = lengths_tokenised(monkeypatch)
    jsonl([{"text": "cat " * 500_000}, {"prompt": "cat " * 500_000, "completion": "lost"}, *chats(1)])
    settings = (*LANGUAGE, "data.max_length=64")
    found = runs.inspected(*settings)
    assert (found.text.lengths["longest"], found.text.cut, found.text.no_target) == (2_000_001, 1, 1)
    run = runs.train(*settings)
    assert runs.status(run)["cut"] == 1
    assert max(longest) < 50_000
    assert (run / "recipe.yaml").stat().st_size < 50_000
