"""Small text encoders with random weights, and tokenizers that know the demo's words."""

import string
from typing import Any

import torch

WORDS = ("a", "an", "the", "of", "and", "photo", "red", "green", "blue", "yellow", "black", "white", "circle", "square")
# As in Qwen3's template, a reply that is not to think starts with an empty thought.
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)


def clip_tokenizer(**settings: Any) -> Any:
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPTokenizer

    letters = sorted(ByteLevel.alphabet())
    tokens, merges = _merged([[*word[:-1], f"{word[-1]}</w>"] for word in WORDS])
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), *tokens, "<|startoftext|>", "<|endoftext|>"]
    return CLIPTokenizer(vocab=_numbered(tokens), merges=merges, model_max_length=77, **settings)


def qwen_tokenizer(words: tuple[str, ...] = WORDS) -> Any:
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import Qwen2Tokenizer

    words = (*words, "user", "assistant")
    tokens, merges = _merged([[*start, *word] for start in ("", "Ġ") for word in words])  # Ġ is a leading space
    return Qwen2Tokenizer(
        vocab=_numbered([*sorted(ByteLevel.alphabet()), *tokens, "<|endoftext|>"]),
        merges=merges,
        extra_special_tokens=["<|im_start|>", "<|im_end|>", "<think>", "</think>"],
        chat_template=CHAT_TEMPLATE,
    )


def _merged(words: list[list[str]]) -> tuple[list[str], list[tuple[str, str]]]:
    """The tokens and the merges that make each word of its letters. They run from its end, so none splits another."""
    tokens, merges = [], []
    for *letters, tail in words:
        for letter in reversed(letters):
            merges.append((letter, tail))
            tokens.append(tail := letter + tail)
    return tokens, list(dict.fromkeys(merges))


def _numbered(tokens: list[str]) -> dict[str, int]:
    return {token: at for at, token in enumerate(dict.fromkeys(tokens))}


def t5_tokenizer() -> Any:
    from transformers import T5Tokenizer

    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.printable.strip(), *(f"▁{word}" for word in WORDS)]
    return T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0, model_max_length=512)


def clip_encoder(kind: Any, tokenizer: Any, width: int, **settings: Any) -> Any:
    from transformers import CLIPTextConfig

    usual = {
        "vocab_size": len(tokenizer),
        "hidden_size": width,
        "projection_dim": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    return with_averaging_attention(kind(CLIPTextConfig(**usual | settings)).eval())


def t5_encoder(tokenizer: Any, width: int) -> Any:
    from transformers import T5Config, T5EncoderModel

    config = T5Config(vocab_size=len(tokenizer), d_model=width, d_kv=16, d_ff=64, num_layers=1, num_heads=2)
    return T5EncoderModel(config).eval()


def qwen3_encoder(kind: Any, tokenizer: Any, width: int, layers: int) -> Any:
    from transformers import Qwen3Config

    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=width,
        num_hidden_layers=layers,
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=width,
        tie_word_embeddings=True,
        initializer_range=0.5 / width**0.5,  # large enough for each layer to mix the words in
    )
    return kind(config).eval()


def with_averaging_attention(encoder: Any) -> Any:
    """Untrained, the states after a caption hardly depend on its words. Attention that averages them fixes that."""
    for name, parameter in encoder.named_parameters():
        if name.endswith(("v_proj.weight", "out_proj.weight")):
            torch.nn.init.orthogonal_(parameter)
    return encoder
