from pathlib import Path

import psutil
import pytest
import torch
from transformers import T5Config, T5EncoderModel

from tests.support import data, runs
from train.diffusion import encoded_samples
from train.diffusion.families.sd3.sd3_encoders import Sd3TextEncoders
from train.diffusion.streamed_models import load_streamed
from train.gpu.device import Device

IDS = torch.randint(0, 50, (11, 11), generator=torch.Generator().manual_seed(0))


@pytest.fixture
def t5():
    config = T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=64, num_layers=3, feed_forward_proj="gated-gelu")
    T5EncoderModel(config).half().save_pretrained("t5")
    return Path("t5").absolute()


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_streamed_model_gives_each_sample_the_loaded_models_bits(t5, dtype):
    streamed = load_streamed(T5EncoderModel, t5, Device(torch.device("cpu"), dtype, True))
    loaded = T5EncoderModel.from_pretrained(t5, dtype=dtype)
    assert torch.equal(streamed(IDS)[0], torch.cat([loaded(row[None])[0] for row in IDS]))


@torch.no_grad()
def test_several_samples_at_once_change_only_rounding(t5):
    streamed = load_streamed(T5EncoderModel, t5, Device(torch.device("cpu"), torch.float32, False))
    torch.testing.assert_close(streamed(IDS)[0], T5EncoderModel.from_pretrained(t5, dtype=torch.float32)(IDS)[0])


@torch.no_grad()
@pytest.mark.skipif(not psutil.LINUX, reason="it reads Linux's table of mapped files")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_every_weight_stays_in_its_file(t5, dtype):
    (streamed := load_streamed(T5EncoderModel, t5, Device(torch.device("cpu"), dtype, True)))(IDS)
    maps = [each.addr.split("-") for each in psutil.Process().memory_maps(False) if each.path.startswith(str(t5))]
    for name, weight in streamed.named_parameters():
        assert any(int(start, 16) <= weight.data_ptr() < int(end, 16) for start, end in maps), name


@pytest.fixture
def passes(monkeypatch):
    """How many captions each pass through the text encoders was given. The first is for the previews."""
    data.shards("shards", [24], ((32, 32),))
    sizes, encode = [], Sd3TextEncoders.encode

    def counting(self, captions):
        sizes.append(len(captions))
        if len(captions) > 12:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return encode(self, captions)

    monkeypatch.setattr(Sd3TextEncoders, "encode", counting)
    return sizes


def test_captions_are_encoded_ahead_for_several_steps_at_once(passes, monkeypatch):
    monkeypatch.setattr(encoded_samples, "CAPTIONS_AT_ONCE", 10)
    ahead = runs.train("data.cache=none")
    assert passes[1:] == [10, 8, 6]  # each begins at a step whose first two captions the last one has left
    monkeypatch.setattr(encoded_samples, "CAPTIONS_AT_ONCE", 1)
    runs.assert_same_run(ahead, runs.train("name=singly", "data.cache=none"))


def test_a_pass_that_does_not_fit_is_halved_and_the_micro_batch_is_left_alone(passes):
    run = runs.train()
    assert passes[1:] == [24, 12, 12]
    assert {line["micro_batch"] for line in runs.lines(run / "metrics.jsonl")} == {4}
