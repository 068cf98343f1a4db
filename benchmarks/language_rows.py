"""The rows of `benchmarks.language`, made of Debian's fortunes, and their losses by stock transformers and peft."""

from pathlib import Path
from typing import Any

MOST_CHARACTERS, MOST_IN_A_PAIR = 800, 200  # of one saying
Row = dict[str, Any]


def completions(sayings: list[tuple[str, str]]) -> list[Row]:
    return [
        {"prompt": f"A saying about {topic}:", "completion": f" {text}"}
        for text, topic in _short(sayings, MOST_CHARACTERS)
    ]


def pairs(sayings: list[tuple[str, str]]) -> list[Row]:
    """Chats that ask for a saying like a given one. The chosen reply has its topic, and the rejected one another."""
    rows, waiting, unused = [], {}, _short(sayings, MOST_IN_A_PAIR)
    while len(unused) > 1:
        text, topic = unused.pop(0)
        if topic not in waiting:
            waiting[topic] = text
        elif unused[0][1] != topic:
            question = f"Tell me a saying about {topic}, like this one: {waiting.pop(topic)}"
            turns = {"prompt": ("user", question), "chosen": ("assistant", text)}
            turns["rejected"] = ("assistant", unused.pop(0)[0])
            rows.append({name: [{"role": role, "content": content}] for name, (role, content) in turns.items()})
    return rows


def _short(sayings: list[tuple[str, str]], most: int) -> list[tuple[str, str]]:
    return [(text, topic) for text, topic in sayings if len(text) <= most]


def completion_loss(base: str, adapter: Path | None, rows: list[Row]) -> float:
    tokenizer, model = _loaded(base, adapter)
    total = count = 0.0
    for row in rows:
        ids = tokenizer.encode(row["prompt"] + row["completion"] + tokenizer.eos_token)
        start = len(tokenizer.encode(row["prompt"]))
        total, count = total - _log_chance(model, ids, start), count + len(ids) - start
    return total / count


def dpo_loss(base: str, adapter: Path | None, rows: list[Row], beta: float = 0.1) -> float:
    import torch

    def leads(tokenizer: Any, model: Any) -> torch.Tensor:
        found = []
        for row in rows:
            start = len(tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"])
            sides = (tokenizer.apply_chat_template(row["prompt"] + row[name]) for name in ("chosen", "rejected"))
            chosen, rejected = (_log_chance(model, side["input_ids"], start) for side in sides)
            found.append(chosen - rejected)
        return torch.tensor(found)

    gained = leads(*_loaded(base, adapter)) - leads(*_loaded(base, None))
    return -torch.nn.functional.logsigmoid(beta * gained).mean().item()


def _loaded(base: str, adapter: Path | None) -> tuple[Any, Any]:
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(base, dtype="float32")
    return AutoTokenizer.from_pretrained(base), PeftModel.from_pretrained(model, adapter) if adapter else model


def _log_chance(model: Any, ids: list[int], start: int) -> float:
    """Of the tokens from `start` on."""
    import torch

    labels = torch.tensor([[-100] * start + ids[start:]])
    with torch.no_grad():
        return -model(torch.tensor([ids]), labels=labels).loss.item() * (len(ids) - start)
