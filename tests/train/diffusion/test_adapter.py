"""Starting from a LoRA, a snapshot or an export, and what exported files say of themselves."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from spotfit.errors import SpotfitError
from spotfit.remote.shipment import Shipment
from spotfit.runfolder.export import export_snapshot
from spotfit.runfolder.folder import RunFolder
from spotfit.storage.store import Folder
from tests.support import data, runs
from tests.support.runs import train
from tests.train.diffusion.test_sd3 import LORA, direct_loss, losses, pipeline
from train.diffusion.exported_files import ROOM_FOR_METADATA, save_weights, write_metadata

FILE = "pytorch_lora_weights.safetensors"
RANKS = {"transformer_blocks.0.attn.to_q": 2, "transformer_blocks.0.ff.net.2": 6, "proj_out": 2}
INIT = ("train.method=lora", "train.lora.init=theirs.safetensors", "train.steps=1")
SNAPSHOTS = ("name=earlier", "train.steps=2", "checkpoint.snapshot_every=1")


@pytest.fixture(autouse=True)
def shards():
    return data.shards("shards", [5, 3])


@pytest.fixture
def adapted():
    """The stock pipeline, with a LoRA of mixed ranks that is also in `theirs.safetensors`."""
    pipe, weights, generator = pipeline(), {}, torch.Generator().manual_seed(0)
    for name, rank in RANKS.items():
        outputs, inputs = pipe.transformer.get_submodule(name).weight.shape
        for side, shape in (("A", (rank, inputs)), ("B", (outputs, rank))):
            weights[f"transformer.{name}.lora_{side}.weight"] = torch.randn(shape, generator=generator) / 5
    save_file(weights, "theirs.safetensors")
    pipe.load_lora_weights(".", weight_name="theirs.safetensors")
    return pipe


def ranks_in(run):
    weights = load_file(run / "model" / FILE)
    return {name[12:-14]: len(each) for name, each in weights.items() if "lora_A" in name}


def metadata(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


@pytest.mark.parametrize(
    ("settings", "ranks", "said"),
    [
        ((), RANKS, "a LoRA of 3 layers at rank 2 to 6, which is kept"),
        (
            ("train.lora.rank=4", "train.lora.alpha=1", "train.lora.targets=[0.attn.to_k]"),
            dict.fromkeys(RANKS, 4) | {"transformer_blocks.0.ff.net.2": 6, "transformer_blocks.0.attn.to_k": 4},
            "widened to train.lora.rank, 4. train.lora.targets adds 1 layer",
        ),
        (("train.method=full",), None, "merged into the model"),
    ],
)
def test_the_first_step_has_the_loss_of_the_stock_pipeline_with_that_lora(adapted, settings, ranks, said, caplog):
    run = train(*INIT, *settings)
    assert losses(run) == [direct_loss(adapted)]
    assert said in caplog.text
    assert "train.lora.init has no effect" not in caplog.text
    if ranks:
        assert ranks_in(run) == ranks


def test_a_resume_needs_no_original_and_writes_the_same_bytes(adapted, caplog):
    settings = (*INIT, "train.steps=3", "checkpoint.every_steps=1", "data.trigger=ohwx", "train.lora.quantize=fp8")
    unbroken = train(*settings, "name=unbroken")
    runs.train_until_evicted(1, *settings)
    assert Path("theirs.safetensors").stat().st_nlink == 1
    shutil.copyfile(unbroken / "model" / FILE, "theirs.safetensors")
    runs.train_until_evicted(2, *settings)
    assert "has changed. The run goes on from what it was" in caplog.text
    os.remove("theirs.safetensors")
    run = train(*settings)
    for ours, theirs in ((FILE, FILE), ("run-comfyui.safetensors", "unbroken-comfyui.safetensors")):
        assert (run / "model" / ours).read_bytes() == (unbroken / "model" / theirs).read_bytes()
    with pytest.raises(SpotfitError, match=r"train\.lora\.init was"):
        train(*settings, "train.lora.init=other.safetensors")


@pytest.mark.slow
def test_a_damaged_copy_is_made_again_only_from_the_same_lora(adapted):
    kept = train(*INIT) / "init" / FILE
    kept.write_bytes(b"damaged")
    os.rename("theirs.safetensors", "original")
    shutil.copyfile(f"runs/run/model/{FILE}", "theirs.safetensors")
    with pytest.raises(SpotfitError, match="the run's own copy is damaged"):
        train(*INIT, "train.steps=2")
    shutil.copyfile("original", "theirs.safetensors")
    train(*INIT, "train.steps=2")
    assert kept.read_bytes() == Path("original").read_bytes()


def shipped_loss(*settings):
    """The first loss on a machine that has only what was shipped."""
    from spotfit.runfolder.job import Job
    from train.launch.run import launch

    root = os.path.abspath("there")
    shipment = Shipment(runs.recipe(*settings, "train.steps=1", "compute.gpu=none"), root, root)
    shipment.check_initial_lora(shipment.find_model(None))
    shipment.send(Folder(root))
    for folder in filter(os.path.exists, ("runs", "exports", "theirs.safetensors")):
        os.rename(folder, f"{folder}.away")
    launch(Job(recipe=shipment.recipe), runs.InProcess)
    return losses(Path(shipment.recipe.run_location))


def test_a_shipped_lora_keeps_its_remote_name_once_it_is_gone(adapted):
    before = Shipment(runs.recipe(*INIT), "/there", "/scratch").recipe
    assert shipped_loss(*INIT) == [direct_loss(adapted)]
    assert Shipment(runs.recipe(*INIT), "/there", "/scratch").recipe == before


@pytest.mark.parametrize(("key", "was_here"), [("train.lora.init", True), ("train.lora.init", False), ("model", False)])
def test_a_remote_resume_is_unchanged_by_pulling_or_deleting_the_run_that_it_starts_from(key, was_here):
    recipe, earlier = runs.recipe("train.method=lora", f"{key}=./runs/earlier"), Path("runs/earlier")
    if was_here:
        earlier.mkdir(parents=True)
    begun = Shipment(recipe, "/there", "/scratch").recipe
    if was_here:
        earlier.rmdir()
    else:
        earlier.mkdir(parents=True)
    assert Shipment(recipe, "/there", "/scratch", begun=begun).recipe == begun


def test_a_loras_snapshot_and_export_say_what_they_are_and_serve_as_models():
    earlier = train(*LORA, *SNAPSHOTS, "data.trigger=ohwx")
    for _ in range(2):
        folder = export_snapshot(RunFolder(str(earlier)), "1", None)
    assert sorted(os.listdir(folder)) == ["earlier-comfyui-step-1.safetensors", "earlier-comfyui.safetensors", FILE]
    for file in folder.iterdir():
        found = metadata(file)
        assert (found["base_model"], found["trigger"], found["step"], found["format"]) == ("tiny", "ohwx", "1", "pt")
        assert (found["modelspec.trigger_phrase"], found["ss_steps"]) == ("ohwx", "1")
        assert json.loads(found["ss_tag_frequency"]) == {"1_ohwx": {"ohwx": 1}}
    (pipe := pipeline()).load_lora_weights(folder)
    wanted = [direct_loss(pipe)]
    run = train("model=runs/earlier/snapshots/step-00000001", "train.method=lora", "train.steps=1")
    assert losses(run) == wanted
    assert metadata(run / "model" / FILE)["base_model"] == "tiny"
    assert shipped_loss(f"model={folder}", "name=shipped") == wanted


@pytest.mark.slow
def test_a_full_runs_snapshot_serves_as_a_model_before_the_run_has_finished():
    runs.train_until_evicted(1, *SNAPSHOTS)
    folder = export_snapshot(RunFolder(os.path.abspath("runs/earlier")), "1", None)
    for file in ("transformer/diffusion_pytorch_model.safetensors", "earlier-comfyui-step-1.safetensors"):
        assert metadata(folder / file)["step"] == "1"
    wanted = [direct_loss(pipeline(folder))]
    assert shipped_loss("model=runs/earlier/snapshots/step-00000001", *LORA) == wanted


@pytest.mark.parametrize("text", ['é\n"', "x" * 2 * ROOM_FOR_METADATA])
def test_metadata_of_any_length_leaves_the_tensors_as_they_are(text):
    save_weights(weights := {"a": torch.arange(5.0)}, Path("file.safetensors"))
    write_metadata(Path("file.safetensors"), {"trigger": text})
    assert metadata("file.safetensors") == {"format": "pt", "trigger": text}
    torch.testing.assert_close(load_file("file.safetensors"), weights)
