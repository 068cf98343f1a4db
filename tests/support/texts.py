"""Text data and small models of several families, made on the spot."""

import io
import json
import os
import zipfile
from pathlib import Path

from tests.support import runs

# The tests' small recipe is for pictures. Its keys go back to their defaults, or they would be named as idle.
_ROWS = ("data.source=rows.jsonl", "data.resolution=1024", "sd3.t5_length=256", "preview.steps=20")
LANGUAGE = ("task=causal-lm", *_ROWS, "preview.tokens=3")
CLASSIFIER = ("task=text-classification", *_ROWS)
SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def jsonl(rows, name="rows.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def chat(*turns):
    return {"messages": [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]}


def chats(count=13):
    return [chat(f"Count to {number}.", " ".join(map(str, range(number + 1)))) for number in range(count)]


def labelled(count=24):
    return [{"text": "ab"[n % 2] * (3 + n) + "?" * (n % 3), "label": ("ays", "bees")[n % 2]} for n in range(count)]


def small_model(family, folder="small", **settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    from train.language.tiny_text import byte_tokenizer

    (tokenizer := byte_tokenizer()).save_pretrained(folder)
    usual = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 0, "pad_token_id": None}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SHAPE | usual | {"initializer_range": 0.2} | settings)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return os.path.abspath(folder)


def lengths_tokenised(monkeypatch):
    """A list that gets the length of every text that is tokenised from now on."""
    from transformers import PreTrainedTokenizerFast

    call, lengths = PreTrainedTokenizerFast._encode_plus, []

    def measuring(self, text, *arguments, **options):
        lengths.append(len(text))
        return call(self, text, *arguments, **options)

    monkeypatch.setattr(PreTrainedTokenizerFast, "_encode_plus", measuring)
    return lengths


def column(run, name):
    return [line.get(name) for line in runs.lines(run / "metrics.jsonl")]


def zipped(contents):
    """The bytes of a zip of these texts or bytes, by name."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()
