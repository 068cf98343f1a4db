"""The library that loads a model, and the Python that does it. The files decide, so a script's model is known too."""

import json
from collections.abc import Callable
from typing import NamedTuple

from spotfit.inputs.pipeline_files import ADAPTER_FILE, CONFIG, INDEX
from spotfit.publishing.base_model import BaseModel
from spotfit.publishing.chosen_model import ChosenModel
from spotfit.publishing.cleaned_files import header_of, json_in
from spotfit.publishing.hub import Files
from spotfit.recipe.schema import Preview
from spotfit.specs.lora_lookup import PEFT_CONFIG, PEFT_FILE
from spotfit.specs.setting_scopes import Scope
from spotfit.specs.task_spec import spec_of

BASE_PLACEHOLDER = "path/to/the/base"
_DEVICE = 'device = "cuda" if torch.cuda.is_available() else "cpu"'


class Usage(NamedTuple):
    """What a model is to the Hub, and to whoever loads it."""

    noun: str
    code: str
    library: str | None = None
    pipeline_tag: str | None = None
    is_adapter: bool = False


def usage_of(model: ChosenModel, files: Files, repository: str, base: BaseModel, hidden: Callable[[str], str]) -> Usage:
    """`hidden` is applied to the user's own words."""
    name = _quoted(repository)
    if ADAPTER_FILE in files or INDEX in files:
        return _for_pictures(model, files, name, base, hidden(model.recipe.data.trigger or ""))
    if PEFT_CONFIG in files:
        if json_in(files[PEFT_CONFIG]).get("task_type") != "CAUSAL_LM":
            return Usage("LoRA", _download(name), "peft", is_adapter=True)
        code = _generation(model, files, name, base, is_adapter=True)
        return Usage("LoRA for a language model", code, "peft", "text-generation", is_adapter=True)
    classes = str(json_in(files[CONFIG]).get("architectures")) if CONFIG in files else ""
    if "ForSequenceClassification" in classes and "tokenizer_config.json" in files:
        return Usage("text classifier", _classification(name), "transformers", "text-classification")
    if Scope.LANGUAGE_MODELS in spec_of(model.recipe).scopes or "ForCausalLM" in classes or "LMHeadModel" in classes:
        code = _generation(model, files, name, base, is_adapter=False)
        return Usage("language model", code, "transformers", "text-generation")
    return Usage("model", _download(name))


def _quoted(text: str) -> str:
    """A string in Python."""
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _base_arguments(base: BaseModel) -> str:
    name, revision = base.for_adapters
    return _quoted(name or BASE_PLACEHOLDER) + (f", revision={_quoted(revision)}" if revision else "")


def _download(name: str) -> str:
    return f"from huggingface_hub import snapshot_download\n\nfolder = snapshot_download({name})"


def _classification(name: str) -> str:
    lines = [
        "from transformers import pipeline\n",
        f'classify = pipeline("text-classification", {name}, top_k=None)',
        '# For a pair of texts, pass {"text": ..., "text_pair": ...}.',
        'print(classify("A text to label.", truncation=True))',
    ]
    return "\n".join(lines)


def _generation(model: ChosenModel, files: Files, name: str, base: BaseModel, is_adapter: bool) -> str:
    has_tokenizer, loader = "tokenizer_config.json" in files, _loader(files, is_adapter)
    if not (has_tokenizer or is_adapter):
        return f"from transformers import {loader}\n\nmodel = {loader}.from_pretrained({name})"
    lines = ["from peft import PeftModel"] if is_adapter else []
    lines += [
        f"from transformers import {loader}, AutoTokenizer\n",
        f"tokenizer = AutoTokenizer.from_pretrained({name if has_tokenizer else _base_arguments(base)})",
        f"model = {loader}.from_pretrained({_base_arguments(base) if is_adapter else name})",
    ]
    if is_adapter:
        lines += [
            "if len(tokenizer) > model.get_input_embeddings().num_embeddings:  # tokens were added",
            "    model.resize_token_embeddings(len(tokenizer))",
            f"model = PeftModel.from_pretrained(model, {name})",
        ]
    if _is_for_chats(model, files):
        lines += [
            '\nmessages = [{"role": "user", "content": "Hello!"}]',
            'inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")',
        ]
    else:
        lines.append('\ninputs = tokenizer("Once upon a time", return_tensors="pt")')
    settings = ""
    if is_adapter and "generation_config.json" in files:  # the base's own may lack the token that ends a reply
        ends = json_in(files["generation_config.json"]).get("eos_token_id")
        settings = f", eos_token_id={ends!r}" if ends else ""
    lines += [f"output = model.generate(**inputs, max_new_tokens=64{settings})", "print(tokenizer.decode(output[0]))"]
    return "\n".join(lines)


def _loader(files: Files, is_adapter: bool) -> str:
    """transformers' class for the whole model. On that for text alone, an adapter would find none of its layers."""
    if is_adapter:
        tensors = header_of(files[PEFT_FILE]) if PEFT_FILE in files else {}
        has_tower = any(".language_model." in name for name in tensors)
    else:
        has_tower = CONFIG in files and "vision_config" in json_in(files[CONFIG])
    return "AutoModelForImageTextToText" if has_tower else "AutoModelForCausalLM"


def _is_for_chats(model: ChosenModel, files: Files) -> bool:
    if rows := model.frozen.preview_rows:
        return any("messages" in row for row in rows)
    return "chat_template.jinja" in files


def _for_pictures(model: ChosenModel, files: Files, name: str, base: BaseModel, trigger: str) -> Usage:
    recipe, is_adapter = model.recipe, ADAPTER_FILE in files
    if is_adapter:
        source = _base_arguments(base)
    else:  # diffusers must be told of the parts that the run did without
        absent = (part for part, kind in json_in(files[INDEX]).items() if kind == [None, None] and part.isidentifier())
        source = name + "".join(f", {part}=None" for part in absent)
    lines = [
        "import torch",
        "from diffusers import DiffusionPipeline\n",
        _DEVICE,
        f"pipeline = DiffusionPipeline.from_pretrained({source}, dtype=torch.bfloat16).to(device)",
    ]
    if is_adapter:
        lines.append(f'pipeline.load_lora_weights({name}, weight_name="{ADAPTER_FILE}")')
    (width, height), steps = recipe.preview_size, recipe.preview.steps or Preview().steps
    prompt = _quoted(f"{trigger}, a photo" if trigger else "a photo")
    lines += [
        f"picture = pipeline(prompt={prompt}, width={width}, height={height}, num_inference_steps={steps}).images[0]",
        'picture.save("picture.png")',
    ]
    noun = "LoRA for a text-to-image model" if is_adapter else "text-to-image model"
    return Usage(noun, "\n".join(lines), "diffusers", "text-to-image", is_adapter)
