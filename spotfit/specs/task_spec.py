"""All that Spotfit must know of a task before torch is loaded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from spotfit.errors import SpotfitError
from spotfit.recipe.schema import Recipe
from spotfit.specs.cost_model import Shape
from spotfit.specs.data_specs import DataSpec
from spotfit.specs.host_costs import HostCosts
from spotfit.specs.model_sources import ModelFormat, ModelSource
from spotfit.specs.setting_scopes import Ignored, Scope, idle_sentences, ignored_by_every_loop
from spotfit.specs.source_accounts import Told

TINY_PRODIGY_LR = 0.1


class TaskSpec(ABC):
    """A task's data, models, rules and costs, and where its trainer is. `task_registry.py` lists each one.

    The trainer's parts are named as `module:name`, so that the user's side never imports them.
    """

    @property
    @abstractmethod
    def data(self) -> DataSpec:
        """What `data.source` may name."""

    models: ModelFormat | None = None
    """What `model` may name. None if the task finds or builds its own, so that Spotfit need not check it."""

    trainer: str | None = None
    """Its `Task` for the training loop. None if it has a loop of its own, which `workers` then starts."""
    workers: str = "train.launch.processes:Accelerate"
    """The `WorkerGroup` that starts its processes."""
    fetcher: str | None = None
    """A function of a model's source, the recipe and the scratch folder that brings the model, without torch."""
    tokenizer: str | None = None
    """What `inspect` measures samples with. The task's `DataKind` says what it must be."""
    splitter: str | None = None
    """What cuts long rows into pieces for `data.long: split`. It loads no weights, since indexing needs it."""

    scopes: tuple[Scope, ...] = (Scope.LOOP,)
    """The groups of recipe keys that it reads, beside those of every task. Any other key that is set gets a warning."""
    methods: tuple[str, ...] = ("full", "lora")
    can_shard = False
    can_quantize = False
    can_quantize_to_fp8 = False
    takes_initial_lora = False
    has_frozen_encoders = False
    """Whether frozen encoders lie on the GPU beside the model, and can be parked to make room."""
    sequences_in_a_sample = 1
    """For text: how many pass through the model for one sample, each of up to `data.max_length` tokens."""
    host_costs = HostCosts()
    """What its trainer holds in RAM and on disk, for the planner."""
    validation_samples = 1000
    """What `data.validation_samples: auto` means."""
    fewest_useful_steps = 0
    """A shorter run gets a warning."""
    previews_show_progress = True
    """Whether the report shows the previews of several steps, and not only the last."""
    loader_work = "reading samples"
    """What the loader's threads spend their time on, for the verdict on a run that waits for them."""
    lighter_data_advice = ""
    """A sentence on how the data could be made quicker to fetch and to read."""
    rerun_advice = "To train it for longer, raise train.steps or train.epochs."
    """What a user can do with a run that has finished."""

    @property
    def has_own_loop(self) -> bool:
        """Whether the user's program reads the data and counts the steps, in place of Spotfit's loop."""
        return self.trainer is None

    @property
    def reads_text(self) -> bool:
        return self.data.is_tokenised

    def is_tiny_model(self, model: str) -> bool:
        """Whether that value of `model` names a small model that the trainer builds itself, and so is no path."""
        return bool(self.models.tiny(model)) if self.models else model == "tiny"

    def with_defaults(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The recipe's settings as typed, with the defaults that only this task has."""
        return settings

    def with_absolute_paths(self, settings: dict[str, Any], absolute: Callable[[str], str]) -> dict[str, Any]:
        """The recipe's settings, with the paths that only this task reads made absolute."""
        return settings

    def conflicts(self, recipe: Recipe) -> Iterator[str]:
        """A sentence for each setting that this task cannot take, with its fix."""
        train = recipe.train
        if not recipe.data.source and not self.has_own_loop:
            yield "data.source is missing. Add it; docs/recipe.md says what it takes."
        if bool(recipe.data.prompt) != bool(recipe.data.completion) and Scope.PREFERENCES not in self.scopes:
            yield "data.prompt and data.completion go together. Set both."
        if train.method not in self.methods:
            allowed = " or ".join(self.methods)
            yield f"train.method is {train.method}, which `task: {recipe.task}` does not take. Set it to {allowed}."
        if train.lora.quantize and not self.can_quantize:
            yield "train.lora.quantize is for language models and diffusion models. Remove it."
        elif train.lora.quantize and train.method != "lora":
            yield "train.lora.quantize is for the frozen weights under `method: lora`. Remove it."
        if train.lora.init and not self.takes_initial_lora:
            yield "train.lora.init is for diffusion models. Remove it, and name the earlier run in `model`."
        if train.sharding in ("node", "full") and recipe.why_not_sharded:
            yield f"train.sharding is {train.sharding}, but {recipe.why_not_sharded}. Set it to auto."

    def idle_settings(self, recipe: Recipe) -> list[str]:
        """Sentences on the keys that are set and have no effect, or not the one meant, as far as the recipe shows."""
        sentences = idle_sentences(recipe, (Scope.EVERY_TASK, *self.scopes), list(self.ignored_keys(recipe)))
        train = recipe.train
        if train.optimizer == "prodigy" and train.lr <= TINY_PRODIGY_LR and not self.has_own_loop:
            sentences.append(
                f"train.lr is {train.lr:g}, but Prodigy finds its own rate and multiplies it by that, "
                "so this run may learn next to nothing. Set train.lr to 1."
            )
        return sentences

    def ignored_keys(self, recipe: Recipe) -> Iterator[Ignored]:
        """The keys of its scopes that the recipe's other settings leave with no effect."""
        yield from ignored_by_every_loop(recipe)
        if not self.caches_frozen_outputs(recipe):
            yield Ignored(("data.cache",), "no frozen encoder's outputs can be kept in this run")

    def why_not_sharded(self, optimizer: str, is_quantized: bool) -> str | None:
        """None if the model can be split over several GPUs."""
        if not self.can_shard:
            return "this task is never sharded"
        if is_quantized:
            return "quantized weights cannot be sharded"
        if optimizer != "adamw":
            return f"the state of {optimizer} cannot be sharded"
        return None

    def program_files(self, recipe: Recipe) -> dict[str, Path]:
        """The user's own code that the run needs, by name in the folder that it runs in."""
        return {}

    def program_digest(self, recipe: Recipe) -> str | None:
        """Changes when that code does, so that a finished run is started again."""
        return None

    def made_by_program(self, digest: str | None, stored: Recipe, recipe: Recipe) -> bool:
        """Whether a model with this digest, of a run with the `stored` recipe, came from the recipe's code."""
        return digest == self.program_digest(recipe)

    def requirements(self, recipe: Recipe) -> list[str]:
        """The packages to add to the trainer's environment."""
        return []

    def shape(self, recipe: Recipe, offline: bool = False) -> Shape:
        """The model's sizes and costs, for the planner. They are found without its weights."""
        raise SpotfitError(
            f"`task: {recipe.task}` builds its own model, so it cannot be planned.\nUse `plan --params`."
        )

    def told_of_model(self, recipe: Recipe, model: ModelSource) -> Told:
        """What a user should know of the model before training it."""
        return Told([], [])

    def plan_notes(self, recipe: Recipe, offline: bool) -> list[str]:
        """What `told_of_model` would say, for `plan` and `init`. It needs no more than `shape` does."""
        return []

    def sample_settings(self, recipe: Recipe) -> tuple[object, ...]:
        """The settings that decide how long one sample takes. A measured speed holds while they stay."""
        return (recipe.data.source,)

    def memory_savings(self, recipe: Recipe, model: ModelSource) -> list[str]:
        """This task's own settings that would take less memory, as a user would write them."""
        return []

    def half_size(self, tokens: float) -> str:
        """How a user would halve the samples, so that the longest has this many tokens."""
        return f"data.max_length: {tokens / self.sequences_in_a_sample:.0f}"

    @property
    def can_split(self) -> bool:
        """Whether it reads `data.long`."""
        return Scope.SUPERVISED in self.scopes

    def splits_rows(self, recipe: Recipe) -> bool:
        return self.can_split and recipe.data.long == "split"

    def told_of_cuts(self, fact: str, share: float) -> str:
        """The `fact` that rows are cut, with the share of all tokens that this loses, and the remedy."""
        amount = "under 1%" if share < 0.01 else "over 99%" if share > 0.99 else f"{share:.0%}"
        loss = f", which loses {amount} of the tokens" if share else ""
        if self.can_split:
            return f"{fact}{loss}. To train on all of them, set `data.long: split`."
        return f"{fact}{loss}. Raise data.max_length, as far as the model allows."

    def caches_frozen_outputs(self, recipe: Recipe) -> bool:
        """Whether `data.cache` has an effect."""
        return self.has_frozen_encoders or self.has_reference(recipe)

    def has_reference(self, recipe: Recipe) -> bool:
        """Whether it keeps a copy of the trained weights' start, and scores each sample once with that."""
        return False


def spec_of(recipe: Recipe) -> TaskSpec:
    return cast(TaskSpec, recipe.rules)
