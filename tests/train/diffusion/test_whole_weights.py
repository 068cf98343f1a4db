"""No weight of a pipeline is left random, or left out, in silence."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import Qwen3Config, Qwen3ForCausalLM, Qwen3Model, T5Config, T5EncoderModel

from spotfit.errors import SpotfitError
from tests.support import data, runs
from tests.train.diffusion.test_families import Family
from train.diffusion.streamed_models import load_streamed
from train.gpu.device import Device


def train_with_changed(tmp_path, part, change):
    data.shards("shards", [2], ((32, 32),))
    (file,) = shutil.copytree(Family("z_image").folder, tmp_path / "changed").glob(f"{part}/*.safetensors")
    change(weights := {name: tensor.clone() for name, tensor in load_file(file).items()})
    file.unlink()
    save_file(weights, file, {"format": "pt"})
    runs.train("model=./changed", "train.steps=1")


@pytest.mark.parametrize(
    ("part", "name"),
    [
        ("text_encoder", "layers.1.mlp.up_proj.weight"),
        ("transformer", "layers.0.attention.to_q.weight"),
        ("vae", "encoder.conv_in.bias"),
    ],
)
def test_a_part_that_lacks_a_weight_is_refused(tmp_path, part, name):
    with pytest.raises(SpotfitError, match=f"model: its {part} lacks 1 weight that its config asks for: {name}"):
        train_with_changed(tmp_path, part, lambda weights: weights.pop(name))


def test_a_denoisers_weights_that_its_config_has_no_place_for_are_named(tmp_path, caplog):
    train_with_changed(tmp_path, "transformer", lambda weights: weights.update({"layers.1.bias": torch.ones(1)}))
    assert "leaving out 1 weight of its transformer that its config has no place for: layers.1.bias" in caplog.text


@torch.no_grad()
@pytest.mark.parametrize("is_tied", [True, False])
def test_an_encoder_is_read_from_the_shards_of_a_model_with_a_head(tmp_path, is_tied, caplog):
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8, "vocab_size": 50}
    config = Qwen3Config(**shape, num_attention_heads=2, num_key_value_heads=1, tie_word_embeddings=is_tied)
    Qwen3ForCausalLM(config).bfloat16().save_pretrained(tmp_path, max_shard_size="3KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    streamed = load_streamed(Qwen3Model, tmp_path, Device(torch.device("cpu"), torch.float32, True))
    stock, ids = Qwen3ForCausalLM.from_pretrained(tmp_path, dtype=torch.float32).model, torch.arange(9)[None]
    torch.testing.assert_close(streamed(ids, use_cache=False)[0], stock(ids)[0])
    assert "leaving out" not in caplog.text


def test_a_t5_whose_config_says_untied_takes_its_only_embedding(tmp_path):
    """As the published T5-XXL encoders are stored."""
    T5EncoderModel(T5Config(vocab_size=50, d_model=8, d_kv=4, d_ff=8, num_layers=1)).save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    stored = load_file(tmp_path / "model.safetensors")
    assert "encoder.embed_tokens.weight" not in stored
    streamed = load_streamed(T5EncoderModel, tmp_path, Device(torch.device("cpu"), torch.float32, True))
    assert torch.equal(streamed.encoder.embed_tokens.weight, stored["shared.weight"])
