"""What `train.lora.init` may name, and what is refused from a header alone."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from spotfit.errors import SpotfitError
from spotfit.planning.workloads import recipe_workload
from spotfit.runfolder.folder import RunFolder
from spotfit.specs.families.initial_lora import checked_init
from spotfit.specs.model_lookup import find_model
from spotfit.specs.task_spec import spec_of
from spotfit.storage.store import open_store
from spotfit.targets.container_mounts import read_paths
from tests.support import data, runs

FILE = "pytorch_lora_weights.safetensors"
WIDTH = 128  # of the tiny model
TO_Q = "transformer.transformer_blocks.0.attn.to_q"


def lora(*layers, width=WIDTH, others=None, **metadata):
    sides = {"A": np.ones((2, width), "f"), "B": np.ones((width, 2), "f")}
    tensors = {f"{layer}.lora_{side}.weight": each for layer in layers or [TO_Q] for side, each in sides.items()}
    return save(tensors | {name: np.ones(shape, "f") for name, shape in (others or {}).items()}, metadata or None)


OURS, ANOTHER = lora(), lora(step="1")


def checked(init, *settings):
    recipe = runs.recipe(f"train.lora.init={init}", *settings)
    return checked_init(recipe.train.lora.init, find_model(recipe))


def run_with_snapshots(location):
    run = RunFolder(location)
    run.store.write("recipe.yaml", b"")
    for step, content in ((1, ANOTHER), (2, OURS)):
        file = data.files(f"made-{step}", {FILE: content}) / FILE
        run.commit(f"snapshots/step-{step:08}", {FILE: file}, step, {}, lambda: None)


@pytest.mark.parametrize(
    ("files", "init"),
    [
        ({"a b.safetensors": OURS}, "a b.safetensors"),
        ({"loras/mine/a.safetensors": OURS, "loras/mine/._a.safetensors": b"x"}, "loras/mine"),
        ({f"out/{FILE}": OURS, "out/x-comfyui.safetensors": ANOTHER, f"out/checkpoint-5/{FILE}": ANOTHER}, "out/"),
        ({}, "runs/earlier"),
        ({}, "runs/earlier/snapshots/step-00000002"),
    ],
)
def test_a_local_lora_is_found_and_mounted(files, init):
    data.files(".", files)
    data.shards("shards", [1])
    run_with_snapshots(os.path.abspath("runs/earlier"))
    found, warnings = checked(init)
    assert (found.weights.read_bytes(), warnings) == (OURS, [])
    mounted = read_paths(runs.recipe(f"train.lora.init={init}"), None)
    assert any(found.weights.is_relative_to(path) for path in mounted)


def test_a_lora_on_the_hub_is_found(web):
    peft = {"peft/adapter_model.safetensors": OURS, "peft/adapter_config.json": b"{}"}
    web.publish("models/me/style", {"style.safetensors": OURS, "old/style.safetensors": ANOTHER, **peft})
    assert checked("me/style")[0].weights.read_bytes() == OURS
    assert checked("hf://me/style/old/style.safetensors")[0].weights.read_bytes() == ANOTHER
    assert checked("hf://me/style/peft")[0].config.read_bytes() == b"{}"
    with pytest.raises(SpotfitError, match="me/absent is no folder here, and the Hub does not show it"):
        checked("me/absent")


@pytest.mark.servers
def test_a_lora_in_a_bucket_is_found(s3_bucket):
    open_store(s3_bucket).write("loras/a.safetensors", OURS)
    run_with_snapshots(f"{s3_bucket}/earlier")
    for name in ("loras/a.safetensors", "loras", "earlier", "earlier/snapshots/step-00000002"):
        assert checked(f"{s3_bucket}/{name}")[0].weights.read_bytes() == OURS
    with pytest.raises(SpotfitError, match=r"b\.safetensors does not exist"):
        checked(f"{s3_bucket}/loras/b.safetensors")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (lora(others={f"{TO_Q}.dora_scale": 8}), "is a DoRA adapter"),
        (lora(others={f"{TO_Q}.lokr_w1": (2, 2)}), "is a LoKr adapter"),
        (lora(others={f"{TO_Q}.hada_w1_a": (2, 2)}), "is a LoHa adapter"),
        (lora("text_encoder.layers.0.q_proj"), "holds no LoRA of a denoiser"),
        (lora(family="qwen-image"), "is a LoRA for Qwen-Image, but the model is Stable Diffusion 3"),
        (lora("lora_unet_input_blocks_4_1_proj_in"), "is a LoRA for Stable Diffusion XL, as its layers show"),
        (lora("diffusion_model.double_blocks.0.img_attn.qkv"), r"is a LoRA for FLUX\.2 klein or FLUX\.1,"),
        (lora(width=6), "another size: its transformer_blocks.0.attn.to_q takes 6 inputs, and the model's 128"),
        (lora("transformer_blocks.2.attn.to_q"), "but the model has 2 blocks"),
        (OURS[:-4], "is cut short"),
        (b"PK pickle", "is not a safetensors file"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_lora_that_cannot_serve_is_refused_from_its_header(content, said):
    config = {"num_attention_heads": 2, "attention_head_dim": WIDTH // 2, "num_layers": 2}
    index = {"_class_name": "StableDiffusion3Pipeline"}
    data.files("base", {"model_index.json": json.dumps(index), "transformer/config.json": json.dumps(config)})
    Path("a.safetensors").write_bytes(content)
    with pytest.raises(SpotfitError, match=rf"^train\.lora\.init: .*a\.safetensors .*{said}"):
        checked("a.safetensors", "model=base")


@pytest.mark.parametrize(
    ("init", "settings", "said"),
    [
        ("two/aa.safetensors", (), r"does not exist\. Did you mean a\.safetensors"),
        ("two", (), r"holds several files: a\.safetensors, b\.safetensors"),
        ("whole", (), "holds a whole model"),
        ("runs/earlier/checkpoints/000001-2", (), "is a checkpoint"),
        ("https://example.com/a.safetensors", (), "is a web address"),
        ("two/a.safetensors", ("model=two/b.safetensors",), "`model` is a LoRA too"),
        ("two/a.safetensors", ("task=causal-lm",), r"train\.lora\.init is for diffusion models"),
    ],
)
def test_what_is_no_single_lora_is_refused(init, settings, said):
    data.files("two", {"a.safetensors": OURS, "b.safetensors": lora(software="spotfit", base_model="tiny")})
    data.files(".", {"whole/model_index.json": "{}", "runs/earlier/checkpoints/000001-2/weights.safetensors": OURS})
    data.files("runs/earlier", {"recipe.yaml": ""})
    with pytest.raises(SpotfitError, match=said):
        checked(init, *settings)


def test_the_plan_makes_room_for_a_lora_that_is_larger_than_the_recipes():
    Path("a.safetensors").write_bytes(lora(width=50_000))
    recipe = runs.recipe("train.method=lora", "train.lora.init=a.safetensors")
    shape = spec_of(recipe).shape(recipe)
    assert shape.added_parameters(recipe_workload(recipe, shape).setup) == pytest.approx(200_000, rel=0.03)


def test_all_that_is_left_out_is_named():
    convolution = {f"transformer.pos_embed.proj.lora_{side}.weight": (2, 2, 1, 1) for side in "AB"}
    Path("adapter_model.safetensors").write_bytes(
        lora(TO_Q, "lora_te1_q_proj", others=convolution | {f"{TO_Q}.diff_b": 8})
    )
    told = " ".join(checked("adapter_model.safetensors")[1])
    assert "no adapter_config.json, so its alpha is taken to equal its rank" in told
    for part in ("2 tensors for text encoders, such as lora_te1", "2 tensors for convolutions", "1 tensor for other"):
        assert part in told


@pytest.mark.parametrize(
    ("base", "said"),
    [(None, "does not name its base"), ("gone", "gone does not exist"), ("a.safetensors", "that is a LoRA too")],
)
def test_a_lora_whose_base_is_unknown_is_no_model(base, said):
    named = {"software": "spotfit", "base_model": os.path.abspath(base)} if base else {}
    Path("a.safetensors").write_bytes(lora(**named))
    with pytest.raises(SpotfitError, match=rf"(?s){said}.*train\.lora\.init to this LoRA"):
        find_model(runs.recipe("model=a.safetensors"))
