"""Finds out what `model` names, and refuses what cannot be trained, without downloading any weights."""

import json
import os
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from spotfit.errors import PassingError, SpotfitError, did_you_mean
from spotfit.inputs.pipeline_files import CONFIG, INDEX
from spotfit.inputs.scripts import script_files
from spotfit.recipe.schema import Recipe, TaskName
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.locations import login_advice, scheme_of
from spotfit.storage.retry import http_status, patiently

PIPELINE = "StableDiffusion3Pipeline"
ADAPTER_FILE = "pytorch_lora_weights.safetensors"
MAX_HEADER_BYTES = 100 << 20
ONLY_SD3 = "`task: sd3` trains Stable Diffusion 3 and 3.5, such as stabilityai/stable-diffusion-3-medium-diffusers."
TAKES = {
    "sd3": ONLY_SD3,
    "causal-lm": "`task: causal-lm` trains transformers' decoders, such as HuggingFaceTB/SmolLM2-135M-Instruct.",
    "text-classification": "`task: text-classification` trains models such as distilbert/distilbert-base-uncased.",
}
_FAMILY_BY_KEY = {
    "joint_blocks.": "sd3",
    "double_blocks.": "FLUX",
    "conditioner.embedders.": "Stable Diffusion XL",
    "label_emb.": "Stable Diffusion XL",
    "input_blocks.": "Stable Diffusion 1 or 2",
    "lora_": "a LoRA",
}


@dataclass(frozen=True)
class ModelSource:
    kind: Literal["tiny", "hub", "folder", "file", "run", "adapter", "script"]
    """`run` is an earlier whole model; `adapter` is an earlier LoRA run, over its `base`. A `script` loads its own."""
    location: str
    revision: str | None = None
    base: "ModelSource | None" = None


def find_model(recipe: Recipe, revision: str | None = None) -> ModelSource:
    """`revision` is the one that the run's first start froze."""
    if recipe.task == "script":
        script_files(recipe.script)
        return ModelSource("script", recipe.model)
    return _find(recipe.model, recipe.sd3.base, revision, recipe.task)


def _find(model: str, base: str | None, revision: str | None, task: TaskName = "sd3") -> ModelSource:
    path = Path(model)
    if model == "tiny":
        return ModelSource("tiny", model)
    if not scheme_of(model) and not path.is_absolute():
        return _on_hub(model, revision, task)
    if path.is_file() and task == "sd3":
        return _single_file(path, base, revision)
    if (index := path / index_file(task)).exists():
        _check_family(model, index.read_bytes(), task)
        weights = path.glob("transformer/*.safetensors" if task == "sd3" else "*.safetensors")
        return ModelSource("folder", model, _stamp(sorted(weights)))
    if not path.is_file() and (earlier := _earlier_run(model.rstrip("/").removesuffix("/model"), task)):
        return earlier
    if not path.exists():
        hint = did_you_mean(path.name, ["tiny", *(os.listdir(path.parent) if path.parent.is_dir() else ())])
        raise SpotfitError(f"model: {model} does not exist.{hint}\nName a Hub id, a folder, a file, a run or `tiny`.")
    raise _wrong_kind(model, task)


def index_file(task: TaskName) -> str:
    return INDEX if task == "sd3" else CONFIG


def _wrong_kind(model: str, task: TaskName, what: str | None = None) -> SpotfitError:
    library = "diffusers pipeline" if task == "sd3" else "transformers model"
    return SpotfitError(
        f"model: {model} has no {index_file(task)}, so it is no {library}{f' ({what})' if what else ''}.\n{TAKES[task]}"
    )


def _stamp(files: list[Path]) -> str:
    """Tells one local model from another without reading gigabytes: sizes, and a slice from each file's end."""
    import xxhash

    digest = xxhash.xxh3_64()
    for file in files:
        with file.open("rb") as stream:
            digest.update(str(stream.seek(max(0, file.stat().st_size - (4 << 20)))).encode())
            digest.update(stream.read())
    return digest.hexdigest()


def _check_family(model: str, index: bytes, task: TaskName) -> None:
    try:
        config = json.loads(index)
        family = str(config["_class_name" if task == "sd3" else "model_type"])
    except (ValueError, KeyError, TypeError):
        raise SpotfitError(f"model: {model} has a damaged {index_file(task)}.\nDownload the model again.") from None
    if task == "sd3" and not family.startswith("StableDiffusion3"):
        raise SpotfitError(f"model: {model} is a {family}, which Spotfit does not train.\n{ONLY_SD3}")
    sees_ahead = config.get("is_encoder_decoder") or "ForMaskedLM" in str(config.get("architectures"))
    if task == "causal-lm" and sees_ahead:
        raise SpotfitError(f"model: {model} ({family}) is no causal language model.\n{TAKES[task]}")
    if "quantization_config" in config:
        raise SpotfitError(f"model: {model} is already quantized.\nName its 16-bit form, and set train.lora.quantize.")


def _on_hub(model: str, frozen_revision: str | None, task: TaskName) -> ModelSource:
    from huggingface_hub import HfApi, constants, hf_hub_download, try_to_load_from_cache

    repository, _, named_revision = model.partition("@")
    revision = frozen_revision or named_revision or None

    def fetch_index() -> str:
        try:
            info = HfApi().model_info(repository, revision=revision)
            if index_file(task) not in {file.rfilename for file in info.siblings or ()}:
                raise _wrong_kind(model, task, (info.config or {}).get("model_type") or info.pipeline_tag)
            return hf_hub_download(repository, index_file(task), revision=info.sha)
        except Exception as error:
            _explain_refusal(model, error)
            cached = try_to_load_from_cache(repository, index_file(task), revision=revision)
            if isinstance(cached, str) and not isinstance(error, SpotfitError):
                return cached  # the Hub is out of reach, but this model has been used here
            if constants.HF_HUB_OFFLINE:
                raise PassingError(f"model: {model} is not in the Hub cache.\nUnset HF_HUB_OFFLINE.") from None
            raise

    index = Path(patiently(f"hf://{repository}", fetch_index))
    _check_family(model, index.read_bytes(), task)
    return ModelSource("hub", repository, index.parent.name)


def _explain_refusal(model: str, error: Exception) -> None:
    from huggingface_hub.errors import GatedRepoError

    if isinstance(error, GatedRepoError):
        page = f"https://huggingface.co/{model.partition('@')[0]}"
        raise SpotfitError(
            f"model: {model} is gated, and this machine has no access to it.\n"
            f"Accept its licence at {page}, then run `hf auth login` or set HF_TOKEN."
        ) from None
    if http_status(error) in (401, 403, 404):
        raise SpotfitError(
            f"model: {model} is not a folder here, and the Hub shows no such model or revision.\n"
            f"Check the name. If it is private: {login_advice('hf://')}"
        ) from None


def safetensors_header(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8).ljust(8, b"\xff"))
        try:
            header = json.loads(file.read(length if length < MAX_HEADER_BYTES else 0))
            end = max(entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__")
        except (ValueError, AttributeError, KeyError, TypeError):
            raise SpotfitError(f"model: {path} is not a safetensors file.\nUse the .safetensors download.") from None
    if path.stat().st_size < 8 + length + end:
        raise SpotfitError(f"model: {path} is cut short.\nDownload it again.")
    return header


def _single_file(path: Path, base: str | None, revision: str | None) -> ModelSource:
    header = safetensors_header(path)
    families = (name for part, name in _FAMILY_BY_KEY.items() if any(part in key for key in header))
    family = "a LoRA" if any("lora_" in key for key in header) else next(families, "not a known diffusion model")
    if family != "sd3":
        raise SpotfitError(f"model: {path} is {family}, which Spotfit does not train.\n{ONLY_SD3}")
    source = ModelSource("file", str(path), _stamp([path]))
    return replace(source, base=_find(base or _official_base(header), None, None))


def _official_base(header: dict[str, Any]) -> str:
    blocks = {match[1] for key in header if (match := re.search(r"joint_blocks\.(\d+)\.", key))}
    if len(blocks) > 24:
        return "stabilityai/stable-diffusion-3.5-large"
    if any(".attn2." in key for key in header):
        return "stabilityai/stable-diffusion-3.5-medium"
    return "stabilityai/stable-diffusion-3-medium-diffusers"


def _earlier_run(location: str, task: TaskName) -> ModelSource | None:
    run = RunFolder(location)
    if not (stored := run.read_recipe()):
        return None
    recipe, frozen = stored
    if not (manifest := run.read_manifest("model")):
        raise SpotfitError(f"model: the run {location} has not finished.\nFinish it, or name an `export` of it.")
    if recipe.task == "script" or (recipe.task == "sd3") != (task == "sd3"):
        raise SpotfitError(f"model: {location} is a run of `task: {recipe.task}`.\n{TAKES[task]}")
    if index_file(task) in manifest.files:
        return ModelSource("run", location, manifest.digest)
    base = _find(recipe.model, recipe.sd3.base, frozen.model_revision, task)
    return ModelSource("adapter", location, manifest.digest, base)
