"""The model's card: README.md, with the front matter that the Hub reads."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import yaml

from spotfit import __version__
from spotfit.console import counted
from spotfit.inputs.pipeline_files import COMFYUI_ENDING
from spotfit.publishing.base_model import BaseModel
from spotfit.publishing.chosen_model import ChosenModel
from spotfit.publishing.markdown import block, inline, printable, table
from spotfit.publishing.previews import Previews
from spotfit.publishing.usage import BASE_PLACEHOLDER, Usage
from spotfit.runfolder.metrics_log import read_metrics
from spotfit.runfolder.records import METRICS
from spotfit.runfolder.soundness import recorded_status
from spotfit.specs.setting_scopes import Scope, changed_keys, scope_of
from spotfit.specs.task_spec import spec_of

MOST_CLASSES = 100
# Only keys that are listed here are shown, so a key that names a place, a column or a machine never is.
USUAL_SETTINGS = (
    *("task", "train.method", "train.lora.rank", "train.lora.alpha", "preference.loss", "preference.beta"),
    *("train.batch_size", "train.optimizer", "train.lr", "train.schedule", "train.warmup_steps", "train.seed"),
    *("data.resolution", "data.max_length"),
)
SETTINGS_IF_CHANGED = (
    *("train.lora.dropout", "train.lora.targets", "train.lora.quantize", "train.lora.embeddings", "preference.margin"),
    *("train.weight_decay", "train.max_grad_norm", "train.router_loss", "train.ema", "train.precision"),
    *("data.smaller_resolutions", "data.caption_dropout", "data.flip", "data.long", "data.thinking"),
    *("data.new_tokens", "data.holdout"),
)
MEANINGS = {
    "train_loss": "The training loss, over the steps before this one",
    "loss": "The training loss, as last logged",
    "eval_loss": "The loss on held-out data",
    "accuracy": "The share of right answers",
    "f1": "The mean F1 over the classes",
    "reward_margin": "By how much the better reply's reward leads, in the last training step",
    "reward_accuracy": "The share of pairs in which it leads, in the last training step",
    "eval_reward_margin": "By how much the better reply's reward leads, on held-out pairs",
    "eval_reward_accuracy": "The share of held-out pairs in which it leads",
    "eval_reward_chosen": "The better replies' mean reward, on held-out pairs",
    "eval_reward_rejected": "The worse replies' mean reward, on held-out pairs",
}


@dataclass(frozen=True)
class Card:
    """All that a card is made from. `text` writes it."""

    model: ChosenModel
    repository: str
    base: BaseModel
    usage: Usage
    previews: Previews
    files: list[str]
    hidden: Callable[[str], str]
    """Takes what is private out of a user's words."""

    def text(self) -> str:
        front_matter = yaml.safe_dump(self._front_matter(), sort_keys=False, allow_unicode=True, width=math.inf)
        sections = {
            "How to load it": self._loading(),
            "Previews": self._previews(),
            "Scores": self._scores(),
            "Settings": self._settings(),
            "Licence": self._licence(),
        }
        parts = [f"---\n{front_matter}---", f"# {inline(self.repository.rpartition('/')[2])}", *self._summary()]
        for heading, section in sections.items():
            if paragraphs := list(section):
                parts += [f"## {heading}", *paragraphs]
        return "\n\n".join(parts) + "\n"

    @property
    def _trigger(self) -> str:
        recipe = self.model.recipe
        return self.hidden(recipe.data.trigger or "") if Scope.PICTURES in spec_of(recipe).scopes else ""

    def _front_matter(self) -> dict[str, Any]:
        tags = ["spotfit", *(["lora"] if self.usage.is_adapter else [])]
        if Scope.PREFERENCES in spec_of(self.model.recipe).scopes:
            tags.append(self.model.recipe.preference.loss)
        relation = "adapter" if self.usage.is_adapter else "finetune"
        # The Hub would offer to load an adapter on whatever is named here.
        base = self.base.name if self.base.is_direct or not self.usage.is_adapter else None
        gallery = [
            {"text": printable(self.hidden(prompt)) or "-", "output": {"url": file}}
            for file, prompt in self.previews.pictures.items()
        ]
        keys = {
            "base_model": base,
            "base_model_relation": base and relation,
            **self.base.licence,
            "library_name": self.usage.library,
            "pipeline_tag": self.usage.pipeline_tag,
            "tags": tags,
            "instance_prompt": printable(self._trigger),
            "widget": gallery,
        }
        return {key: value for key, value in keys.items() if value}

    def _summary(self) -> Iterator[str]:
        origin = ""
        if name := self.base.name:
            origin = f" from [{inline(name)}](https://huggingface.co/{name})"
            origin += "" if self.base.is_direct else ", by way of an earlier fine-tune,"
        step, status = self.model.manifest.step, recorded_status(self.model.run)
        length = f" for {counted(step, 'step')}" if step else ""
        yield f"A {self.usage.noun}, trained{origin}{length} with Spotfit {__version__}."
        if status.state != "finished":
            yield "This is a snapshot of a run that had not finished."
        elif step < status.step:
            yield f"This is a snapshot of a run of {counted(status.step, 'step')}."
        if self._trigger:
            yield f"Put the trigger word {inline(self._trigger)} first in a prompt."

    def _loading(self) -> Iterator[str]:
        if BASE_PLACEHOLDER in self.usage.code:
            yield f"It needs the model that it was trained on, which is not on the Hub, at `{BASE_PLACEHOLDER}`."
        yield block(self.usage.code, "python")
        for file in self.files:
            if file.endswith(COMFYUI_ENDING):
                yield f"For ComfyUI, use {inline(file)}."

    def _previews(self) -> Iterator[str]:
        for file, prompt in self.previews.pictures.items():
            yield f"![A preview]({file})"
            if prompt:
                yield block(self.hidden(prompt))
        for each in self.previews.replies:
            yield from ("Prompt:", block(self.hidden(each.prompt)))
            yield from ("Reply:" if each.stopped else "Reply, cut short:", block(self.hidden(each.reply)))

    def _scores(self) -> Iterator[str]:
        if scores := scores_of(self.model):
            rows = (
                [inline(self.hidden(name)), f"{value:.4g}", MEANINGS.get(name, "")] for name, value in scores.items()
            )
            yield table(["Score", "Value", "Meaning"], rows)
            if spec_of(self.model.recipe).has_own_loop:
                yield "These are the last scores that the script logged. The weights may be those of another step."
        recipe = self.model.recipe
        if not (recipe.data.validation or recipe.data.holdout or spec_of(recipe).has_own_loop):
            yield "No data was held out, so nothing here shows how it does on new data."
        if self.previews.evaluation and len(classes := self.previews.evaluation.classes) <= MOST_CLASSES:
            rows = ([inline(self.hidden(name)), f"{each.f1:.3f}", f"{each.texts:,}"] for name, each in classes.items())
            yield table(["Class", "F1", "Held-out texts"], rows)

    def _settings(self) -> Iterator[str]:
        recipe, rows = self.model.recipe, []
        changed, scopes = set(changed_keys(recipe)), (Scope.EVERY_TASK, *spec_of(recipe).scopes)
        for key in (*USUAL_SETTINGS, *filter(changed.__contains__, SETTINGS_IF_CHANGED)):
            if scope_of(key) in scopes and (recipe.train.method == "lora" or not key.startswith("train.lora.")):
                value = reduce(getattr, key.split("."), recipe)
                values = value if isinstance(value, list) else [value]
                rows.append([inline(key), ", ".join(inline(self.hidden(str(each))) for each in values)])
        yield table(["Setting", "Value"], rows)

    def _licence(self) -> Iterator[str]:
        if not (licence := self.base.licence):
            yield "The licence of the model that this was trained from is unknown. Find it out before you use this one."
            return
        named = licence.get("license_name") or licence["license"]
        names = " and ".join(map(inline, named if isinstance(named, list) else [named]))
        yield f"The base model's card gives its licence as {names}. The training data may have terms of its own."


def scores_of(model: ChosenModel) -> dict[str, float]:
    """The scores of the model's step. For a script, the last that it logged of each."""
    step, has_own_loop = model.manifest.step, spec_of(model.recipe).has_own_loop
    figures: dict[str, Any] = {}
    for line in read_metrics(model.run.store.read(METRICS) or b"").steps:
        if line["step"] == step or (has_own_loop and line["step"] < step):
            figures |= line
    figures |= model.manifest.details
    if "train_loss" in figures:
        figures.pop("loss", None)
    names = [*MEANINGS, *sorted(name for name in figures if name.startswith("eval_") and not _is_a_speed(name))]
    return {name: figures[name] for name in names if isinstance(figures.get(name), int | float)}


def _is_a_speed(name: str) -> bool:
    return name.endswith(("_runtime", "_per_second"))
