"""Every recipe key, with its default and its meaning. docs/recipe.md is generated from this file."""

import codecs
import contextlib
import ipaddress
import math
import re
import shlex
from collections.abc import Callable, Iterator
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializationInfo,
    TypeAdapter,
    field_validator,
    model_serializer,
    model_validator,
)

from spotfit.masking import remember, secrets_in
from spotfit.recipe.filters import parse_filter
from spotfit.recipe.task_registry import DEFAULT_TASK, TASKS
from spotfit.recipe.templates import parse_template


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _as_arguments(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else _as_list(value)


def _folded(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _four_bits(value: Any) -> Any:
    word = str(value).strip().lower()
    if word in ("4", "4bit", "4-bit", "int4", "true"):
        return "nf4"
    return None if word in ("none", "false") else word


def _yes_or_no(value: Any) -> Any:
    word = str(value).strip().lower()
    return {"true": "full", "yes": "full", "false": "none", "no": "none"}.get(word, word)


def _as_width_and_height(value: Any) -> Any:
    if value is None:
        return None
    sides = value if isinstance(value, list | tuple) else re.split(r"\s*[xX×*,]\s*", str(value).strip())
    if len(sides) not in (1, 2) or not all(str(side).isdecimal() for side in sides):
        raise ValueError("must be a width and a height in pixels, as in 832x1216, or one number for both")
    return (int(sides[0]), int(sides[-1]))


def _decay(value: Any) -> Any:
    word = str(value).strip().lower()
    if word in ("true", "yes", "on"):
        return USUAL_EMA_DECAY
    return 0 if word in ("false", "no", "off", "none") else value


def _steps_or_share(value: Any) -> Any:
    """A count, or a share below 1, which may be written as `3%`."""
    word = str(value).strip()
    with contextlib.suppress(ValueError):
        is_percentage = word.endswith("%")
        number = round(float(word.removesuffix("%")) / 100, 12) if is_percentage else float(word)
        if 0 <= number < 1 or (number >= 1 and number.is_integer() and not is_percentage):
            return int(number) if number.is_integer() else number
    raise ValueError("must be a whole number of steps, as in 100, or a share of the run below 1, as in 0.03 or 3%")


def _mask_setting(value: Any) -> Any:
    word = str(value).strip().lower()
    if "://" in word.removeprefix("file://"):
        raise ValueError("must be a folder on this machine. Download the masks, or put them in the shards")
    if word in ("alpha", "files"):
        return word
    if word in ("true", "yes", "on"):
        return True
    return False if word in ("false", "no", "off", "none") else value


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("is empty, but must name a place")
    return text


def text_codec(name: str) -> str:
    """The one name, out of an encoding's many, that the decoder knows it by."""
    with contextlib.suppress(LookupError, ValueError):
        codec = codecs.lookup(name).name.removesuffix("-sig").replace("-", "_")
        if "escape" not in codec and "a".encode(codec).decode(codec) == "a":  # Python has codecs that are no encodings
            return codec
    raise ValueError("must name a text encoding, such as cp1252, cp1251, gbk, big5 or shift_jis")


def _is_no_volume(location: str) -> str:
    if location.lower().startswith("runpod://"):
        raise ValueError("cannot be on a RunPod volume, which only its own run reaches. Use `pull`, or a bucket")
    return location


Folded = BeforeValidator(_folded)
Auto = Annotated[Literal["auto"], Folded]
Count = Annotated[int, Field(ge=1, le=10**12)]
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=16, le=3072, multiple_of=16)]
Resolution = Annotated[int, Field(ge=16, le=3072, multiple_of=16)]
Text = Annotated[str, Field(min_length=1)]
Words = Annotated[list[Text], BeforeValidator(_as_list)]
# min_length would refuse a file name that is not UTF-8.
Location = Annotated[str, AfterValidator(_not_empty), AfterValidator(_is_no_volume)]
Locations = Annotated[list[Location], BeforeValidator(_as_list)]
Name = Annotated[str, Field(pattern=r"^\w[\w.,-]*$")]
Flavour = Literal["cuda", "cu126", "cpu"]
Precision = Literal["bf16", "fp16", "fp32"]
Sharding = Literal["none", "node", "full"]
if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(TASKS)]
NO_MODEL = "none"
OLDER_BASE_KEY = ("sd3", "base")  # the section and the key that were released for `base`
USUAL_EMA_DECAY = 0.99
EVERY_KEY = "every key"  # as the `context` of `model_dump`, it keeps the later keys that are not used


class Section(BaseModel):
    """A mapping in a recipe. It cannot be changed, and refuses a key that it does not know."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
    later_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that are stored only if they are used, since an earlier release's image would refuse them."""

    @model_serializer(mode="wrap")
    def _without_unused_later_keys(self, dump: Callable[[Self], dict[str, Any]], info: SerializationInfo) -> Any:
        defaults = {} if info.context == EVERY_KEY else type(self).model_fields
        unused = [key for key in self.later_keys if key in defaults and getattr(self, key) == defaults[key].default]
        return {key: value for key, value in dump(self).items() if key not in unused}


class Source(Section):
    path: Location
    """A folder, a file, a glob or braces; local or `https://`, `hf://`, `az://`, `gs://`, `s3://`."""
    repeats: int = Field(default=1, ge=1, le=1000)
    """How many times an epoch holds each of its samples."""
    caption: str | None = None
    """The caption of its pictures that have none."""
    weight: float = Field(default=1.0, gt=0)
    """Multiplies the loss of its samples."""
    trigger: bool = True
    """`false` makes its pictures regularisation pictures, whose captions do not get `data.trigger`."""

    @property
    def takes_folder_name(self) -> bool:
        """Whether its own name `10_name` counts. Whoever gives it repeats or a caption does not mean both."""
        return self.repeats == 1 and not self.caption

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


Sources = Annotated[list[Source], BeforeValidator(_as_list)]


class Tags(Section):
    columns: Words = ["tags"]
    """The fields that hold tag lists. `txt` is the sample's caption file."""
    separator: Annotated[Literal["auto", "comma", "space", "semicolon", "bar"], Folded] = "auto"
    """`auto` decides once for each column: by its commas, semicolons or bars, or on spaces if it has underscores."""
    underscores_as_spaces: bool = True
    """Writes `long_hair` as `long hair`."""
    shuffle: bool = False
    """A new order in each epoch. Turns off the prompt cache."""
    dropout: Share = 0.0
    """The chance of leaving out each tag. Turns off the prompt cache."""
    keep_first: int = Field(default=0, ge=0)
    """How many leading tags are never moved or dropped."""

    @property
    def vary(self) -> bool:
        return self.shuffle or self.dropout > 0


class Chat(Section):
    system: Text | None = None
    """The system message: a column, or a template such as `"You help with {topic}."`, or one text for every row."""
    user: Text | None = None
    """The user's message: a column, or a template such as `"{context} {question}"`."""
    assistant: Text | None = None
    """The reply, likewise."""
    thinking: Text | None = None
    """The reasoning before the reply, likewise."""

    @field_validator("*")
    @classmethod
    def _template_parses(cls, text: str | None) -> str | None:
        if text:
            parse_template(text)
        return text


class Data(Section):
    source: Sources
    """One source or a list. Each is a path, or a mapping with the keys below."""
    validation: Sources = []
    """Held-out data, scored at each snapshot. A share such as 0.05 sets `data.holdout`."""
    validation_samples: Auto | Count = "auto"
    """The most that are scored. `auto`: 64 pictures, 1,000 rows for a language model, 20,000 for a classifier."""
    holdout: float = Field(default=0, ge=0, le=0.5)
    """With no `data.validation`: the share of pictures or rows that are scored and never trained on."""
    metadata: Location | None = None
    """A table (CSV, gzipped CSV, TSV, JSONL, Parquet) with a row for each sample."""
    key: Text = "id"
    """The table's column that holds the sample's key or file name."""
    image: Text | None = None
    """The column of pictures, in Parquet or Arrow. Default: the only one."""
    encoding: Annotated[Text, AfterValidator(text_codec)] | None = None
    """The encoding of text files that are not Unicode, such as `gbk` or `cp1251`. Default: a guess, and a warning."""
    caption: Text | None = None
    """A template such as `"{title}, {tags}"`. Default: the sample's `.txt`."""
    caption_lines: Annotated[Literal["joined", "alternatives"], Folded] = "joined"
    """What a caption file's lines are. Of `alternatives`, one is drawn each time that the picture is trained."""
    trigger: Text | None = None
    """A word put first in every caption. It also captions pictures that have none."""
    caption_dropout: Share = 0.0
    """The chance of training a sample with the empty caption."""
    tags: Tags = Tags()
    filter: Text | None = None
    """Keeps the samples for which it holds, as in `score >= 10 and rating != 'e'`."""
    blocklist: Words = []
    """Leaves out samples that have any of these tags."""
    min_size: int = Field(default=0, ge=0)
    """Leaves out pictures whose shorter side has fewer pixels."""
    max_skipped: Share = 0.25
    """The share of bad samples past which the run stops. Filtered samples do not count."""
    resolution: Resolution = 1024
    """A bucket's area is at most its square. Small pictures are scaled up. With a list, an epoch holds each size."""
    smaller_resolutions: Annotated[list[Resolution], BeforeValidator(_as_list)] = []
    """Those that are trained beside `data.resolution`. A list there sets this, and keeps its largest."""
    buckets: bool = True
    """Keeps each picture's aspect ratio. With `false`, all are cropped square."""
    crop: Annotated[Literal["center", "random"], Folded] = "center"
    """`random` turns off the latent cache."""
    flip: bool = False
    """Mirrors each sample from left to right, with a chance of one half."""
    masks: Annotated[bool | Location, BeforeValidator(_mask_setting)] = False
    """Weights the loss by masks: `files`, `alpha`, `true` for a file or else the alpha, or a folder of masks."""
    workers: Auto | Annotated[int, Field(ge=0, le=256)] = "auto"
    """Decoding threads in each process."""
    cache: Annotated[Literal["auto", "gpu", "ram", "disk", "none"], Folded] = "auto"
    """Where the frozen encoders' outputs are kept."""
    disk_gb: Auto | Annotated[float, Field(gt=0)] = "auto"
    """The most disk that downloaded and unpacked shards may take. `auto`: half of what is free."""
    window: Auto | Count = "auto"
    """How many shards are shuffled together. `auto`: about 4 GB, at most 64."""
    max_length: Count = 2048
    """For text: the most tokens in a sample, if the model takes as many. See `data.long` for longer rows."""
    long: Annotated[Literal["cut", "split"], Folded] = "cut"
    """For language models: a longer row is `cut` and counted, or is `split` into samples that hold all of it."""
    text: Text | None = None
    """For text: the column of text, or of chat messages. Default: found by its name."""
    text_pair: Text | None = None
    """For classifiers: the column of each row's second text. Default: found by its name, such as `hypothesis`."""
    prompt: Text | None = None
    """For language models: the column of prompts, which are not trained on."""
    completion: Text | None = None
    """For language models: the column of replies to `data.prompt`."""
    chosen: Text | None = None
    """For preferences: the column of the better replies. Default: found by its name."""
    rejected: Text | None = None
    """For preferences: the column of the worse replies. Default: found by its name."""
    chat: Chat = Chat()
    chat_template: Text | None = None
    """For language models: a Jinja template, or a file with one, in place of the tokenizer's own."""
    thinking: Annotated[Literal["train", "mask", "drop"], Folded] = "train"
    """For language models: a reply's reasoning is trained; or is seen and not trained; or is left out."""
    new_tokens: Words = []
    """For language models: tokens to add to the vocabulary. Their embeddings are trained, beside a LoRA too."""
    label: Text | None = None
    """For classifiers: the column of labels. Default: found by its name."""
    labels: Words = []
    """For classifiers: every label, in order. Default: those in the data, which is then all read before step 1."""
    multi_label: Auto | bool = "auto"
    """For classifiers: a text may have several labels. `true` also splits a cell at commas, semicolons and bars."""

    later_keys = ("long", "chosen", "rejected", "chat", "thinking", "new_tokens")

    @property
    def resolutions(self) -> list[int]:
        """All that are trained, from the smallest."""
        return sorted({*self.smaller_resolutions, self.resolution})

    @property
    def mask_folder(self) -> str | None:
        return self.masks if isinstance(self.masks, str) and self.masks not in ("alpha", "files") else None

    @property
    def takes_mask_files(self) -> bool:
        return self.masks not in (False, "alpha")

    @property
    def takes_alpha(self) -> bool:
        return self.masks in (True, "alpha")

    def as_scored(self) -> Self:
        """The settings for validation samples, which are the same at each snapshot."""
        fixed = {"crop": "center", "caption_dropout": 0.0, "flip": False, "smaller_resolutions": []}
        return self.model_copy(update=fixed)

    @model_validator(mode="before")
    @classmethod
    def _several_resolutions(cls, settings: Any) -> Any:
        if not isinstance(settings, dict) or not isinstance(listed := settings.get("resolution"), list) or not listed:
            return settings
        sizes = set()
        for each in listed:
            try:
                sizes.add(TypeAdapter(Resolution).validate_python(each))
            except ValueError:
                return settings | {"resolution": each}  # so that the error names the key as it was typed
        *smaller, largest = sorted(sizes)
        return settings | {"resolution": largest, "smaller_resolutions": smaller}

    @model_validator(mode="before")
    @classmethod
    def _validation_share(cls, settings: Any) -> Any:
        if isinstance(settings, dict) and re.fullmatch(r"0?\.\d+", str(settings.get("validation"))):
            return settings | {"validation": [], "holdout": settings["validation"]}
        return settings

    @field_validator("filter")
    @classmethod
    def _filter_parses(cls, text: str | None) -> str | None:
        if text:
            parse_filter(text)
        return text

    @field_validator("caption")
    @classmethod
    def _template_parses(cls, text: str | None) -> str | None:
        if text:
            parse_template(text)
        return text


class Lora(Section):
    rank: int = Field(default=16, ge=1, le=4096)
    """The adapter's rank."""
    alpha: float = Field(default=16, gt=0)
    """The adapter is scaled by alpha / rank."""
    dropout: float = Field(default=0, ge=0, lt=1)
    """Dropout on the adapter's input."""
    targets: Auto | Annotated[Words, Field(min_length=1)] = "auto"
    """Endings of the names of the layers to adapt. `auto`: [by family](images.md#families), or for text
    [the linear layers and experts](text.md#lora-targets), as `all-linear`."""
    init: Location | None = None
    """For diffusion models: a LoRA to start from, as a file, a folder, a run, a snapshot, an address or a Hub id. Its
    ranks and layers are kept, unless `rank` or `targets` ask for more. With `method: full` it is merged in."""
    quantize: Annotated[Literal["fp8", "nf4", "fp4"] | None, BeforeValidator(_four_bits)] = None
    """Keeps the frozen weights in 8 or 4 bits. `4bit` means `nf4`. `fp8` is for diffusion models, on any GPU."""
    merge: bool = False
    """For language models: `model/` gets the adapter merged into the base model's own weights."""
    embeddings: bool = False
    """For language models: the embeddings and the head are trained whole, beside the adapter."""

    later_keys = ("embeddings",)


class Train(Section):
    method: Annotated[Literal["full", "lora", "head"], Folded] = "lora"
    """What is trained."""
    lora: Lora = Lora()
    epochs: Count = 1
    """Passes over the data."""
    steps: Count | None = None
    """Optimizer steps. If given, it wins over `epochs`."""
    batch_size: int = Field(default=32, ge=1, le=1_000_000)
    """Samples in a step, the same on any number of GPUs."""
    micro_batch: Auto | Count = "auto"
    """Samples on a GPU at once. `auto` shrinks to fit and grows back, by tokens for text."""
    activation_checkpointing: Auto | bool = "auto"
    """Recomputes activations to save memory. `auto`: in as many blocks as one sample needs to fit."""
    sharding: Annotated[Literal["auto"] | Sharding, BeforeValidator(_yes_or_no)] = "auto"
    """Splits weights, gradients and optimizer over a node's GPUs, or over all. `auto`: the least that fits."""
    optimizer: Annotated[Literal["adamw", "adamw8bit", "adafactor", "prodigy"], Folded] = "adamw"
    """AdamW keeps 8 bytes for each trained parameter, 8-bit AdamW 2, Adafactor almost none. Prodigy keeps 16, and
    finds its own rate."""
    lr: float = Field(default=1e-4, gt=0)
    """The rate after warm-up. For Prodigy it multiplies the rate that is found, and its default is 1."""
    schedule: Annotated[Literal["constant", "linear", "cosine"], Folded] = "constant"
    """How the rate falls after warm-up."""
    warmup_steps: Annotated[int | float, BeforeValidator(_steps_or_share)] = 10
    """Steps over which the rate rises, or their share of the run as it was first started, such as 0.03 or 3%."""
    weight_decay: float = Field(default=0.01, ge=0)
    """Decoupled weight decay."""
    max_grad_norm: float = Field(default=1.0, ge=0)
    """Gradients are clipped to this norm; 0 turns that off."""
    router_loss: Auto | Annotated[float, Field(ge=0)] = "auto"
    """For expert models: the weight of the loss that balances the experts' load. `auto`: the model's own."""
    ema: Annotated[float, Field(ge=0, lt=1), BeforeValidator(_decay)] = 0
    """The decay of a moving average of the trained weights, which is then what is previewed, scored and exported.
    `true` means 0.99, and 0 or `false` keeps none."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides the order of samples, the noise and the adapter's start."""
    precision: Annotated[Literal["auto"] | Precision, Folded] = "auto"
    """`auto`: bf16 from compute capability 8.0, fp16 on older GPUs, fp32 on a CPU."""
    deterministic: bool | None = None
    """Slower kernels, and encoders that take one sample at a time, for bit-equal weights after a resume.
    Default: true on a CPU, false on a GPU."""
    compile: Auto | bool = False
    """Runs the model's blocks through [`torch.compile`](compiling.md). `auto`: if the run is long enough to repay it,
    and it works."""
    trial_minutes: Annotated[float, Field(gt=0)] | None = None
    """Times other settings for this long, in place of training. `tune` sets it."""
    log_samples: bool = False
    """Writes `samples-seen.jsonl`."""

    later_keys = ("router_loss",)

    @model_validator(mode="before")
    @classmethod
    def _prodigys_own_lr(cls, settings: Any) -> Any:
        is_prodigy = isinstance(settings, dict) and _folded(settings.get("optimizer")) == "prodigy"
        return {"lr": 1.0} | settings if is_prodigy else settings

    def warmup_in(self, steps: int) -> int:
        """The steps of the warm-up, in a run of this length."""
        if self.warmup_steps >= 1:
            return int(self.warmup_steps)
        return math.ceil(round(self.warmup_steps * steps, 9))  # in floats, 0.07 × 100 is just over 7


class Preference(Section):
    loss: Annotated[Literal["dpo", "simpo"], Folded] = "dpo"
    """DPO compares the model with the one that the run began with. SimPO needs no such reference."""
    beta: float = Field(default=0.1, gt=0)
    """Scales the rewards. The higher it is, the less the model moves. For SimPO, its default is 2."""
    margin: float = Field(default=0.5, ge=0)
    """For SimPO: by how much the better reply's reward should lead."""

    @model_validator(mode="before")
    @classmethod
    def _simpos_own_beta(cls, settings: Any) -> Any:
        is_simpo = isinstance(settings, dict) and _folded(settings.get("loss")) == "simpo"
        return {"beta": 2.0} | settings if is_simpo else settings


class Sd3(Section):
    t5: bool = True
    """Uses the T5 encoder if the model has one. `false` saves 9.5 GB."""
    t5_length: int = Field(default=256, ge=1, le=512)
    """T5 tokens in a prompt, for training and previews. diffusers draws with 256."""
    base: Location | None = None
    """The older name of `base`."""


class Preview(Section):
    prompts: Words = []
    """Drawn or answered at each snapshot, from the same seeds. Default: those of the first two samples."""
    steps: int = Field(default=20, ge=0, le=1000)
    """Denoising steps; 0 turns previews off."""
    guidance: float = Field(default=5.0, ge=0)
    """As `guidance_scale` in the model's diffusers pipeline, and `true_cfg_scale` in Qwen-Image's."""
    negative_prompt: Annotated[str, BeforeValidator(lambda value: "" if value is None else value)] = ""
    """What guidance steers the pictures away from."""
    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_as_width_and_height)] = None
    """The pictures' width and height, as in `832x1216`, or one number for both. Default: `data.resolution`."""
    tokens: int = Field(default=64, ge=0, le=100_000)
    """The longest reply that a language model's preview may have."""


class Script(Section):
    file: Location = "custom_train.py"
    """Your own training script. The `.py` files beside it go along."""
    args: Annotated[list[str], BeforeValidator(_as_arguments)] = []
    """Its arguments, as a list or one line."""
    requirements: Locations = []
    """Packages to add, as pip names them, or a requirements file. They may replace any but torch and `datasets`."""
    files: Locations = []
    """Other files or folders beside the script that it reads."""

    @model_validator(mode="before")
    @classmethod
    def _from_file(cls, value: Any) -> Any:
        return {"file": value} if isinstance(value, str) else value


class Log(Section):
    tensorboard: bool = False
    """Writes events to `tensorboard/` in the run folder."""
    wandb: Text | None = None
    """The Weights & Biases project to log to. The key comes from `WANDB_API_KEY`."""


class Checkpoint(Section):
    every_steps: Count | None = None
    """Default: by time, from the measured cost of a save."""
    keep: Count = 2
    """How many checkpoints are kept."""
    snapshot_every: Auto | Annotated[int, Field(ge=0)] | None = "auto"
    """Steps between snapshots. `auto`: about five in a run. 0 or null: none."""


class Compute(Section):
    target: Text | None = None
    """`native`, `local`, `ssh://user@host`, a cloud such as `aws`, `cheapest` or `slurm`, as for `--on`.
    Default: `local` if Docker answers, else `native`."""
    gpu: Text | None = None
    """`any` or a GPU's name makes a missing GPU an error; `none` trains on the CPU. Default: what is there.
    On a cloud, a name such as `A100-80` or `L4` chooses the machine."""
    processes: Auto | Annotated[int, Field(ge=1, le=1024)] = "auto"
    """On each machine. `auto`: one for each GPU."""
    scratch: Location | None = None
    """A fast disk for shards, caches and checkpoints. Default: `$SPOTFIT_SCRATCH`, else the cache folder."""
    nodes: Count = 1
    """For Slurm or a list of SSH hosts: machines in the job."""
    leader: Annotated[str, Field(pattern=r"^\w[\w.-]*$")] | None = None
    """For a list of SSH hosts: the first one's address, as the others reach it. Default: its host name."""
    serving: Location | None = None
    """A folder or bucket that also gets the finished model, as `NAME-step-N`."""
    spot: bool = True
    """For clouds: rent spot VMs."""
    instance: Text | None = None
    """For clouds: the VM's size. Default: the cheapest for the job that `compute.gpu` and `processes` allow."""
    region: Text | None = None
    """For clouds: where to rent, or several with commas, tried in turn. Default: three in the USA."""
    budget_usd: Annotated[float, Field(gt=0)] | None = None
    """For clouds: the most that the run's VMs may cost, over all its launches."""
    max_hours: float = Field(default=24, gt=0, le=8000)
    """For clouds: the longest that a launch may last, waiting included. For Slurm: its jobs together."""
    price_per_hour: Annotated[float, Field(gt=0)] | None = None
    """For clouds and `cluster-up`: your own rate in dollars, in place of the price list's."""
    capacity_minutes: float = Field(default=10, gt=0)
    """For clouds: how long to wait for a first VM in each region."""
    stall_minutes: float = Field(default=45, gt=0)
    """For clouds and SSH: the run is ended after this long with no step and no download."""
    webhook: Text | None = None
    """For clouds and SSH: gets a POST at each ending and at 80% of the budget. Default: `$SPOTFIT_WEBHOOK`."""
    ssh_from: Text | None = None
    """For clouds and `cluster-up`: the address range that may reach SSH. Default: this machine's public address."""
    vm_image: Text | None = None
    """For clouds: another Ubuntu image for the VM."""
    disk_gb: Annotated[int, Field(ge=20, le=20_000)] | None = None
    """For RunPod: the pod's own disk, for the trainer, the model and data. Default: what the plan needs."""
    volume_gb: Annotated[int, Field(ge=10, le=4096)] | None = None
    """For RunPod: the run's network volume, for uploads and results. It never shrinks. Default: what the plan needs."""
    format_disks: Words = []
    """For SSH: blank disks to stripe, format and mount as scratch, as in `/dev/nvme1n1`."""
    container: Annotated[Literal["auto", "docker", "none"], Folded] = "auto"
    """For SSH: `none` runs the trainer as a plain process. `auto` does so on a host that cannot run Docker."""
    end_command: Text | None = None
    """For SSH: a shell command that stops the host's bill, run there once the run has ended and its results are safe.
    Default: `$SPOTFIT_END_COMMAND`."""
    end_keeps_disk: bool = False
    """For SSH: `end_command` keeps the host's disk, so it need not wait until results there have been pulled."""

    later_keys = ("container", "end_command", "end_keeps_disk", "disk_gb", "volume_gb")

    @field_validator("ssh_from")
    @classmethod
    def _range_is_narrow(cls, text: str | None) -> str | None:
        with contextlib.suppress(ValueError):
            if text is None or (network := ipaddress.IPv4Network(text, strict=False)).prefixlen:
                return text and str(network)
        raise ValueError("must be an IPv4 address or range, as in 192.0.2.0/24, and not the whole internet")

    @field_validator("webhook")
    @classmethod
    def _webhook_is_an_address(cls, text: str | None) -> str | None:
        if text and not re.fullmatch(r"https?://\S+", text):
            raise ValueError("must be an https:// address")
        return text

    @property
    def wants_cpu(self) -> bool:
        return (self.gpu or "").lower() in ("none", "cpu")


class Slurm(Section):
    login: Annotated[str, Field(pattern=r"^(\w[\w.-]*@)?\w[\w.-]*(:\d{1,5})?$")] | None = None
    """`user@host` of the login node. Default: this machine is one."""
    partition: Name | None = None
    """Default: the cluster's own."""
    account: Name | None = None
    """The account to charge."""
    container: Annotated[Literal["auto", "pyxis", "apptainer", "native"], Folded] = "auto"
    """`auto`: the first that the cluster has, if `image.registry` or `image.name` is set; else `native`."""
    python: Text | None = None
    """For `native`: an interpreter there that has the trainer. Default: one that Spotfit installs."""
    folder: Annotated[str, Field(pattern=r"^/[\w./-]+$")] | None = None
    """A folder that every node sees, for the batch script, the log and uploads. Default: `~/spotfit`."""
    minutes: Annotated[int, Field(ge=1)] | None = None
    """One job's time limit. The run saves before it, and queues again. Default: `compute.max_hours`."""
    options: Annotated[
        list[Annotated[str, Field(pattern=r"^--[\w-]+(=[^\s\"'#\\]+)?$")]], BeforeValidator(_as_list)
    ] = []
    """More options for `sbatch`, as in `--qos=high`."""


class Cluster(Section):
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,28}[a-z0-9]$")] = "spotfit-a4"
    """The A4 High deployment that `cluster-up` makes, of `compute.nodes` machines."""
    blueprint: Annotated[Literal["slurm", "vms"], Folded] = "slurm"
    """A Slurm cluster, or plain VMs."""
    zone: Annotated[str, Field(pattern=r"^[a-z]+-[a-z]+\d+-[a-z]$")] | None = None
    """As in `us-central1-b`."""
    reservation: Annotated[str, Field(pattern=r"^[a-z][\w/-]*$")] | None = None
    """The reservation to use. Set exactly one of this, `spot` and `flex_start`."""
    spot: bool = False
    """Spot machines."""
    flex_start: bool = False
    """Machines that come when there is room, for at most seven days."""


class Image(Section):
    registry: Text | None = None
    """Where `push` sends the image, as in `ghcr.io/you`. The image is named `spotfit` under it.
    A cloud uses a private registry of its own."""
    name: Text | None = None
    """A public image of this version of Spotfit, to run in place of one that is built."""
    build: Annotated[Literal["auto", "here", "remote"], Folded] = "auto"
    """Where the image for a cloud or an SSH host is built. `remote` is on that machine, and needs no Docker here.
    `auto` is `here` if a Docker engine answers."""
    flavour: Annotated[Literal["auto"] | Flavour, Folded] = "auto"
    """`cu126` is for V100s and drivers before 580. `auto` follows this machine's GPU."""
    base: Text | None = None
    """Another Debian or Ubuntu base image, such as one of `nvidia/cuda`."""

    @field_validator("name")
    @classmethod
    def _name_is_a_reference(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[a-z0-9][\w.:-]*(/[\w.-]+)+(:[\w.-]+)?(@sha256:[0-9a-f]{64})?", name):
            raise ValueError("must name an image, as in ghcr.io/you/spotfit:cuda-main")
        return name

    @field_validator("registry")
    @classmethod
    def _registry_is_a_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[a-z0-9][a-z0-9.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)*/?", name):
            raise ValueError("must be a lower-case registry and path with no scheme or tag, as in ghcr.io/you")
        return name and name.rstrip("/")


class TaskRules(Protocol):
    """What a recipe asks of its task. `spotfit.specs.task_spec.TaskSpec` implements and explains each."""

    @property
    def reads_text(self) -> bool: ...

    def is_tiny_model(self, model: str) -> bool: ...

    def with_defaults(self, settings: dict[str, Any]) -> dict[str, Any]: ...

    def with_absolute_paths(self, settings: dict[str, Any], absolute: Callable[[str], str]) -> dict[str, Any]: ...

    def conflicts(self, recipe: "Recipe") -> Iterator[str]: ...

    def why_not_sharded(self, optimizer: str, is_quantized: bool) -> str | None: ...


@cache
def _rules_of(task: str) -> TaskRules:
    return resolve_name(TASKS[task])()


class Recipe(Section):
    """All the settings of one run. `load_recipe` reads one from a file."""

    name: Text
    """The run's folder under `output`. Default: the recipe file's name."""
    task: Annotated[TaskName, Folded] = DEFAULT_TASK
    """What is trained. `sd3` is another name for `text-to-image`, whose [family](images.md) follows from the model."""
    model: Location
    """A Hub id, a folder, an earlier run, `tiny`, or [for pictures](images.md#what-model-can-name) a single file."""
    base: Location | None = None
    """For a single-file model: the Hub id or folder that supplies its configs and missing parts."""
    output: Location = "runs"
    """A folder, or an `az://`, `gs://` or `s3://` address."""
    data: Data
    train: Train = Train()
    preference: Preference = Preference()
    sd3: Sd3 = Sd3()
    script: Script = Script()
    preview: Preview = Preview()
    checkpoint: Checkpoint = Checkpoint()
    log: Log = Log()
    compute: Compute = Compute()
    image: Image = Image()
    slurm: Slurm = Slurm()
    cluster: Cluster = Cluster()

    later_keys = ("preference",)

    @model_validator(mode="before")
    @classmethod
    def _with_the_tasks_defaults(cls, settings: Any) -> Any:
        task = _folded(settings.get("task", DEFAULT_TASK)) if isinstance(settings, dict) else None
        return _rules_of(task).with_defaults(settings) if isinstance(task, str) and task in TASKS else settings

    @field_validator("name")
    @classmethod
    def _name_is_a_folder_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.=+-]{0,99}", name):
            raise ValueError("must be up to 100 letters, digits, dots, dashes or underscores, as in my-cats")
        return name

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        data, conflicts = self.data, list(self.rules.conflicts(self))
        if data.holdout and data.validation:
            conflicts.append("data.holdout and data.validation are both set. Keep one.")
        if self.base and self.sd3.base:
            conflicts.append("base and sd3.base are both set. Keep one.")
        if data.resolutions[-1] > data.resolution:
            conflicts.append(
                "data.smaller_resolutions has one above data.resolution. List them all in data.resolution."
            )
        if conflicts:
            raise ValueError("\n".join(conflicts))
        return self

    @model_validator(mode="after")
    def _secrets_are_remembered(self) -> Self:
        """Every process that holds a recipe then masks its secrets, in whatever words a program repeats them."""
        paths = [source.path for source in (*self.data.source, *self.data.validation)]
        addresses = [each for each in (*paths, self.data.metadata or "", self.model) if "://" in each]
        remember([*secrets_in(addresses), *secrets_in(self.script.args), self.compute.webhook or ""])
        remember([self.compute.end_command or ""])
        return self

    @property
    def rules(self) -> TaskRules:
        return _rules_of(self.task)

    @property
    def reads_text(self) -> bool:
        return self.rules.reads_text

    @property
    def why_not_sharded(self) -> str | None:
        return self.rules.why_not_sharded(self.train.optimizer, bool(self.train.lora.quantize))

    @property
    def base_model(self) -> str | None:
        return self.base or self.sd3.base

    @property
    def preview_size(self) -> tuple[int, int]:
        """Width and height."""
        return self.preview.size or (self.data.resolution, self.data.resolution)

    @property
    def run_location(self) -> str:
        return f"{self.output.rstrip('/')}/{self.name}"
