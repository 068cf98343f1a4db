"""`model: tiny` for text: a real Llama or BERT with a byte-level tokenizer, built from configs and cached."""

from pathlib import Path
from typing import Any

from spotfit.paths import cache_folder
from spotfit.storage.seals import sealed_folder
from train.libraries import quieten

VERSION = 1  # stored runs depend on these weights: a change to them needs a new name for the model
START, END = "<|start|>", "<|end|>"
CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>{{ '\n' }}{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant{{ '\n' }}{% endif %}"
)


def tiny_decoder() -> Path:
    return _cached("tiny-causal-lm", is_causal=True)


def tiny_classifier() -> Path:
    return _cached("tiny-text-classification", is_causal=False)


def _cached(name: str, is_causal: bool) -> Path:
    return sealed_folder(cache_folder() / f"{name}-{VERSION}", lambda folder: _build(is_causal, folder))


def byte_tokenizer(is_causal: bool = True) -> Any:
    """As in many real models, the pad token is the end token."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    tokens = [END, START, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    inner = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    if not is_causal:
        inner.post_processor = processors.TemplateProcessing(single=f"{START} $A", special_tokens=[(START, 1)])
    template = CHAT_TEMPLATE if is_causal else None
    return PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token=START, eos_token=END, pad_token=END, chat_template=template
    )


def _build(is_causal: bool, folder: Path) -> None:
    import torch
    from transformers import BertConfig, BertModel, LlamaConfig, LlamaForCausalLM

    quieten()  # saving draws a progress bar
    (tokenizer := byte_tokenizer(is_causal)).save_pretrained(folder)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 0}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        if is_causal:
            model = LlamaForCausalLM(LlamaConfig(**shape, num_key_value_heads=2, tie_word_embeddings=True))
        else:
            model = BertModel(BertConfig(**shape, pad_token_id=0, initializer_range=0.1))
    model.save_pretrained(folder)
